"""What a model receives: inputs, labels, weights and `fit_params`. `cross_validate` is the reference."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import ShuffleSplit, cross_val_score
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from regsweep_pipeline.errors import InputError
from tests.pipeline.evaluation.in_process import (
    assert_matches_cross_validate,
    evaluate_study,
    make_table,
    plan_study,
)


@pytest.mark.parametrize(
    "transformer",
    [
        make_column_transformer((SimpleImputer(), [2])),
        make_column_transformer((OneHotEncoder(), ["ward"]), (StandardScaler(), ["level"])),
        make_column_transformer((make_pipeline(FunctionTransformer(np.log1p), SimpleImputer()), ["dose"])),
    ],
)
def test_a_pipeline_that_preprocesses_gets_the_table_as_read(transformer):
    table, model = make_table(missing=True), make_pipeline(transformer, LogisticRegression())
    actual = evaluate_study(table, model)
    assert "Preprocessing: none (model)." in actual.grid.notes
    assert_matches_cross_validate(model, table.drop(columns="y"), table.y, actual)


def test_missing_values_reach_a_model_that_can_use_them():
    table = make_table().drop(columns="ward").assign(level=np.arange(120) % 7 * 0.5)
    table.loc[table.y == "ill", "level"] = np.nan
    boosting = {"use": HistGradientBoostingClassifier, "max_iter": 5}
    assert evaluate_study(table, boosting)["test_error"] == 0
    assert evaluate_study(table, boosting | {"preprocessing": "standard"})["test_error"] > 0.03
    assert (
        evaluate_study(table, make_pipeline(SimpleImputer(add_indicator=True), GaussianNB()))["test_error"]
        == 0
    )


def test_preprocessing_is_resolved_once_for_all_settings():
    model = make_pipeline(StandardScaler(), LogisticRegression())
    table = make_table().drop(columns="ward")
    grid = plan_study(table, {"use": model, "standardscaler": ["passthrough", SimpleImputer()]})
    assert grid.trainers[0].preprocessing == "none"
    assert plan_study(table, model).trainers[0].preprocessing == "standard"


def test_text_columns_and_sparse_matrices_reach_the_model():
    table = make_table()
    table["note"] = [
        f"the {ward} ward reports case number{i} as {y}"
        for i, (ward, y) in enumerate(table[["ward", "y"]].values)
    ]
    model = make_pipeline(make_column_transformer((TfidfVectorizer(), "note")), MultinomialNB())
    assert_matches_cross_validate(model, table, table.y, evaluate_study(table, model))
    with pytest.raises(InputError, match='"note"'):
        plan_study(table, GaussianNB)

    counts = sparse.csr_matrix(TfidfVectorizer().fit_transform(table.note))
    actual = evaluate_study(
        {"source": (counts, table.y.to_numpy())}, {"use": MultinomialNB, "preprocessing": "none"}
    )
    assert_matches_cross_validate(MultinomialNB(), counts, table.y, actual)


def test_a_scikit_learn_splitter_defines_the_folds():
    table, splitter = make_table().drop(columns="ward"), ShuffleSplit(4, test_size=0.4, random_state=0)
    actual = evaluate_study(
        {"source": table, "split": splitter}, {"use": GaussianNB, "preprocessing": "none"}
    )
    np.testing.assert_allclose(
        1 - actual["fold_score"], cross_val_score(GaussianNB(), table.drop(columns="y"), table.y, cv=splitter)
    )


def test_keys_change_with_the_labels_and_column_names_that_a_model_sees():
    table = make_table().drop(columns="ward")
    relabeled, renamed = table.assign(y=table.y + "!"), table.rename(columns={"dose": "amount"})
    raw = {"use": GaussianNB, "preprocessing": "none"}
    assert plan_study(table, GaussianNB).keys != plan_study(relabeled, GaussianNB).keys
    assert plan_study(table, "sbllm").keys == plan_study(relabeled, "sbllm").keys
    assert plan_study(table, raw).keys != plan_study(renamed, raw).keys
    assert plan_study(table, GaussianNB).keys == plan_study(renamed, GaussianNB).keys


def test_weights_go_to_the_final_step_or_only_to_the_scores():
    table = make_table().drop(columns="ward")
    weights = np.where(table.y == "ill", 9.0, 1.0)
    dataset = {"source": table.assign(weight=weights), "sample_weight": "weight"}
    model = make_pipeline(SimpleImputer(), GaussianNB())
    for fit_params, step_weights in (({}, weights), ({"sample_weight": False}, np.ones(120))):
        actual = evaluate_study(dataset, {"use": model, "fit_params": fit_params})
        (train, test), inputs = actual.folds[0], table.drop(columns="y")
        model.fit(inputs.iloc[train], table.y[train], gaussiannb__sample_weight=step_weights[train])
        assert 1 - actual["fold_score"][0] == pytest.approx(
            model.score(inputs.iloc[test], table.y[test], sample_weight=weights[test])
        )


@pytest.mark.parametrize(
    ("trainer", "message"),
    [
        ({"use": KNeighborsClassifier}, r"KNeighborsClassifier.fit\(\) does not accept it"),
        ({"use": "sbllm"}, "cannot use sample_weight"),
        ({"use": GaussianNB, "fit_params": {"verbose": True}}, '"verbose", which GaussianNB.fit'),
        ({"use": GaussianNB, "fit_params": {"validation_fraction": 0.2}}, "accepts no validation set"),
        ({"use": GaussianNB, "fit_params": {"validation_fraction": 1}}, "between 0 and 1"),
        ({"use": GaussianNB, "fit_params": {"sample_weight": np.ones(120)}}, "must be true or false"),
        ({"use": GaussianNB, "preprocessing": "raw"}, 'must be "auto", "standard" or "none"'),
        ({"use": GaussianNB, "encode_labels": "yes"}, "must be true or false"),
        ({"use": "sbllm", "preprocessing": "none"}, "only to scikit-learn estimators"),
    ],
)
def test_unusable_input_options_are_refused_when_planning(trainer, message):
    dataset = {"source": make_table().assign(weight=np.linspace(0.5, 2, 120)), "sample_weight": "weight"}
    with pytest.raises(InputError, match=message):
        plan_study(dataset, trainer)
