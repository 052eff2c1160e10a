"""Conditional grids, random search and nested estimators, from a trainer's table to its settings."""

import tomllib

import pytest
from scipy import stats
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import BaggingClassifier, VotingClassifier
from sklearn.feature_selection import SelectKBest, f_classif
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from regsweep_pipeline.errors import InputError
from regsweep_pipeline.evaluation.fitting import SkippedCandidateWarning
from regsweep_pipeline.hashing.syntax import hash_json, hash_json_pairs
from tests.pipeline.evaluation.in_process import (
    assert_matches_cross_validate,
    evaluate_study,
    make_table,
    plan_study,
)

TABLE = make_table().drop(columns="ward")
INPUTS = TABLE.drop(columns="y")
RAW = {"preprocessing": "none"}
SVM = {"use": "sklearn.svm:SVC"}
LOG_UNIFORM = {"distribution": "loguniform", "low": 0.01, "high": 100}


def list_points(trainer, **options):
    return plan_study(TABLE, trainer, **options).trainers[0].points


def test_sub_grids_inherit_the_table_and_repeat_no_setting():
    settings = [
        {"kernel": "linear"},
        {"kernel": "rbf", "gamma": [1, 0.1], "C": 5},
        {"kernel": "linear", "C": 1.0},
    ]
    assert list_points(SVM | {"C": [1, 10], "settings": settings}) == [
        {"kernel": "linear", "C": 1.0},
        {"kernel": "linear", "C": 10.0},
        {"kernel": "rbf", "gamma": 0.1, "C": 5.0},
        {"kernel": "rbf", "gamma": 1.0, "C": 5.0},
    ]


def test_a_setting_has_one_key_however_it_is_written():
    grid = plan_study(TABLE, SVM | {"C": [2, 3], "kernel": "linear"})
    listed = plan_study(
        TABLE, SVM | {"settings": [{"C": 3}, {"C": 2}, {"C": 2, "degree": 3}], "kernel": "linear"}
    )
    assert sorted(listed.keys) == sorted(grid.keys)


def test_hashing_in_bulk_gives_the_same_keys():
    items = [[0, {"b": 'é", "', "a": [index, {"c": None}]}] for index in range(5000)]
    assert list(hash_json_pairs("group", items)) == [hash_json(["group", item]) for item in items]


def test_samples_are_a_prefix_and_ignore_the_order_of_keys():
    space = {"C": LOG_UNIFORM, "kernel": ["rbf", "poly"], "tol": stats.uniform(0.1, 0.1)}
    five = list_points(SVM | space | {"sample_count": 5})
    assert list_points(SVM | dict(reversed(space.items())) | {"sample_count": 70})[:5] == five
    assert list_points(SVM | space | {"sample_count": 5}, seed=1) != five


@pytest.mark.parametrize(
    ("entry", "reference"),
    [
        ({"distribution": "uniform", "low": 1000, "high": 1000.001}, stats.uniform(1000, 0.001)),
        (LOG_UNIFORM, stats.loguniform(0.01, 100)),
        (stats.expon(scale=1e-9), stats.expon(scale=1e-9)),
        (stats.Normal(mu=50, sigma=2), stats.norm(50, 2)),
    ],
)
def test_64_samples_take_one_from_each_of_64_quantile_intervals(entry, reference):
    values = [point["C"] for point in list_points(SVM | {"C": entry, "sample_count": 64})]
    assert sorted((reference.cdf(values) * 64).astype(int)) == list(range(64))


@pytest.mark.parametrize(
    "entry",
    [
        {"distribution": "integer", "low": 2, "high": 5},
        {"distribution": "integer", "low": 2, "high": 5, "log": True},
        {"distribution": "categorical", "values": [5, 4, 3, 2]},
        stats.randint(2, 6),
    ],
)
def test_a_small_discrete_space_is_exhausted_without_duplicates(entry):
    grid = plan_study(TABLE, SVM | {"degree": entry, "sample_count": 9})
    assert repr(sorted(point["degree"] for point in grid.trainers[0].points)) == "[2, 3, 4, 5]"
    assert "model: sample_count is 9, but sampling finds only 4 distinct settings." in grid.notes


def test_a_sampled_setting_has_the_key_of_the_same_listed_setting():
    table = {"C": LOG_UNIFORM, "tol": [0.001, 0.5], "degree": stats.randint(2, 5), "gamma": ["scale", 1]}
    sampled = plan_study(TABLE, SVM | table | {"sample_count": 16})
    assert sampled.keys == plan_study(TABLE, SVM | {"settings": sampled.trainers[0].points}).keys


def test_sampling_chooses_among_sub_grids():
    settings = [{"kernel": "linear"}, {"kernel": "rbf", "gamma": LOG_UNIFORM}]
    points = list_points(SVM | {"C": LOG_UNIFORM, "settings": settings, "sample_count": 16})
    assert (
        sorted((point["kernel"], "gamma" in point) for point in points)
        == [("linear", False)] * 8 + [("rbf", True)] * 8
    )


def test_a_large_search_is_checked_at_its_extremes():
    barely_invalid = {"distribution": "uniform", "low": -0.0002, "high": 1}
    with pytest.raises(InputError, match="The 'C' parameter"):
        plan_study(TABLE, SVM | {"C": barely_invalid, "sample_count": 2**14})


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"C": LOG_UNIFORM}, "C is a distribution, so the trainer needs a sample_count"),
        ({"sample_count": 5}, "no distribution or list to sample from"),
        ({"C": [1, 2], "sample_count": 0}, "one positive integer"),
        ({"C": LOG_UNIFORM, "sample_count": 10**12}, "the limit is 1,000,000"),
        ({"C": LOG_UNIFORM, "sample_count": 10**5, "nested": True}, "the limit is 10,000"),
        ({"C": LOG_UNIFORM | {"low": 0}, "sample_count": 2}, "low must be above 0"),
        ({"C": LOG_UNIFORM | {"high": 0.001}, "sample_count": 2}, "low < high"),
        (
            {"C": LOG_UNIFORM | {"distribution": "log_uniform"}, "sample_count": 2},
            'Did you mean "loguniform"',
        ),
        ({"C": LOG_UNIFORM | {"distribution": "integer"}, "sample_count": 2}, "needs integers"),
        ({"C": stats.norm(0, -1), "sample_count": 2}, "without finite quantiles"),
        ({"C": range(1, 10**4), "settings": [{}] * 10**4}, "the limit is 1,000,000"),
        ({"settings": []}, "settings must be a list of tables"),
        ({"settings": [{"gama": 1}]}, 'Did you mean "gamma"'),
        ({"settings": [{"C": {"choose": [1, 2]}}]}, "set nested = true"),
        ({"nested": True}, "no list, distribution or `settings` to tune"),
        ({"nested": {"folds": 1}, "C": [1, 2]}, "at least 2 folds"),
        ({"nested": True, "C": [-1, -2]}, "The 'C' parameter"),
        ({"datasets": ["dtaa"]}, 'unknown label "dtaa"'),
        ({"kernel": {"use": "sklearn.svm:SVC", "c": 1}}, r"cannot build SVC\(c=1\)"),
    ],
)
def test_an_invalid_search_space_is_refused_with_the_cause(table, message):
    with pytest.raises(InputError, match=message):
        plan_study(TABLE, SVM | table)


class Configurable(GaussianNB):
    def __init__(self, settings=None, options=None):
        super().__init__()
        self.settings, self.options = settings, options


def test_a_models_own_parameter_takes_precedence_unless_params_sets_it():
    assert list_points({"use": Configurable, "settings": [1, 2]}) == [{"settings": 1}, {"settings": 2}]
    table = {"use": Configurable, "settings": [{"options": 3}], "params": {"settings": 1}}
    assert plan_study(TABLE, table).groups[0].settings[0].candidates == ({"settings": 1, "options": 3},)


def test_dicts_that_differ_only_in_key_order_are_one_setting():
    values = [{"a": 1, "b": {"c": 2, "d": 3}}, {"b": {"d": 3, "c": 2}, "a": 1}]
    assert list_points({"use": Configurable, "options": values}) == [{"options": values[0]}]


def test_nested_tuning_selects_what_grid_search_selects_on_the_same_inner_folds():
    settings = [{"kernel": ["linear"], "C": [0.001, 1]}, {"kernel": ["rbf"], "gamma": [0.1, 100]}]
    actual = evaluate_study(TABLE, SVM | RAW | {"settings": settings, "nested": {"folds": 2}})
    candidates = actual.grid.trainers[0].parameters.tuning.points
    for fold, choice, error in zip(
        actual.grid.datasets[0].data.make_folds(0, 0), actual["choice"], actual["fold_score"], strict=True
    ):
        inner = [(each.train_index, each.test_index) for each in fold.make_inner_folds(2)]
        search = GridSearchCV(SVC(), settings, cv=inner, refit=False).fit(INPUTS, TABLE.y)
        assert candidates[int(choice)] == search.best_params_
        model = SVC(**search.best_params_).fit(INPUTS.iloc[fold.train_index], TABLE.y[fold.train_index])
        assert 1 - error == pytest.approx(model.score(INPUTS.iloc[fold.test_index], TABLE.y[fold.test_index]))


def test_nested_tuning_of_a_grid_has_the_key_of_choose():
    nested = plan_study(TABLE, SVM | {"gamma": [1, 2], "C": [1, 2], "nested": True})
    assert nested.keys == plan_study(TABLE, SVM | {"gamma": {"choose": [1, 2]}, "C": {"choose": [1, 2]}}).keys


@pytest.mark.parametrize("metrics", [[], ["roc_auc"]])
def test_invalid_and_raising_candidates_are_skipped_and_counted(metrics):
    table = {"use": KNeighborsClassifier, "n_neighbors": {"choose": [-1, 7, 500], "folds": 2}} | RAW
    with pytest.warns(SkippedCandidateWarning, match="n_neighbors"):
        actual = evaluate_study(TABLE, table, metrics=metrics)
    assert actual["skipped_candidates"].tolist() == [2, 2, 2]
    assert any("skipping 1 of 3 candidates as invalid" in note for note in actual.grid.notes)
    assert_matches_cross_validate(KNeighborsClassifier(7), INPUTS, TABLE.y, actual)


def test_an_invalid_candidate_of_a_built_in_trainer_is_skipped():
    actual = evaluate_study(
        TABLE, {"use": "backprop", "max_epochs": 2, "hidden_units": [-1, 2, 3], "nested": True}
    )
    assert actual["skipped_candidates"].tolist() == [1, 1, 1]
    assert actual["choice"].min() > 0


def test_a_trial_fails_with_the_cause_if_every_candidate_raises():
    with pytest.raises(ValueError, match="n_neighbors = 500"):
        evaluate_study(TABLE, {"use": KNeighborsClassifier, "n_neighbors": [500, 600], "nested": True})


BAGGING = BaggingClassifier(DecisionTreeClassifier(max_depth=1), 3, random_state=0)
VOTERS = [("linear", LogisticRegression(alpha=100)), ("bayes", GaussianNB())]
COLUMNS = ColumnTransformer([("scale", StandardScaler(), ["level", "dose"])])


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        (
            """
            use = "sklearn.ensemble:BaggingClassifier"
            estimator = { use = "sklearn.tree:DecisionTreeClassifier" }
            estimator__max_depth = [1, 3]
            n_estimators = 3
            random_state = 0
            """,
            BAGGING,
        ),
        (
            {"use": BaggingClassifier, "estimator": DecisionTreeClassifier(), "estimator__max_depth": [1, 3]}
            | {"n_estimators": 3, "random_state": 0},
            BAGGING,
        ),
        (
            """
            use = "sklearn.ensemble:VotingClassifier"
            estimators = [
                ["linear", { use = "sklearn.linear_model:LogisticRegression" }],
                ["bayes", { use = "sklearn.naive_bayes:GaussianNB" }],
            ]
            linear__alpha = 100
            """,
            VotingClassifier(VOTERS),
        ),
        ({"use": VotingClassifier, "estimators": VOTERS}, VotingClassifier(VOTERS)),
        ({"use": VotingClassifier, "estimators": {"value": VOTERS}}, VotingClassifier(VOTERS)),
        ({"use": VotingClassifier, "estimators": [VOTERS]}, VotingClassifier(VOTERS)),
        (
            """
            use = "sklearn.pipeline:Pipeline"
            steps = [
                ["columns", { use = "sklearn.compose:ColumnTransformer", transformers = [
                    ["scale", { use = "sklearn.preprocessing:StandardScaler" }, ["level", "dose"]],
                ] }],
                ["select", "passthrough"],
                ["model", { use = "sklearn.svm:SVC" }],
            ]
            model__C = 3
            [[settings]]
            select = { use = "sklearn.feature_selection:SelectKBest" }
            select__k = 1
            select__score_func = { use = "sklearn.feature_selection:f_classif" }
            [[settings]]
            model = [{ use = "sklearn.svm:SVC" }, { use = "sklearn.svm:LinearSVC" }]
            """,
            Pipeline([("columns", COLUMNS), ("select", SelectKBest(f_classif, k=1)), ("model", SVC(C=3))]),
        ),
    ],
)
def test_nested_estimators_score_as_in_scikit_learn(table, expected):
    table = tomllib.loads(table) if isinstance(table, str) else table
    assert_matches_cross_validate(expected, INPUTS, TABLE.y, evaluate_study(TABLE, table | RAW))


def test_a_misspelled_parameter_of_a_nested_estimator_is_refused():
    table = {"use": BaggingClassifier, "estimator": DecisionTreeClassifier(), "estimator__max_dept": 1}
    with pytest.raises(InputError, match='Did you mean "estimator__max_depth"'):
        plan_study(TABLE, table)
