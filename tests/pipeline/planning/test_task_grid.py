"""Validation and resolution of a study, before any work starts."""

import numpy as np
import pytest
from sklearn.svm import SVC

from regsweep_pipeline.errors import InputError
from regsweep_pipeline.planning.task_grid import build_task_grid
from regsweep_pipeline.study.schema import Study

IRIS = "[datasets.iris]\n"
SBLLM = "[trainers.sbllm]\n"
MINE = IRIS + "[trainers.mine]\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (IRIS + SBLLM + "alpah = 1", '[trainers.sbllm] has no parameter "alpah". Did you mean "alpha"?'),
        ("trails = 3\n" + IRIS + SBLLM, 'no key "trails". Did you mean "trials"?'),
        ("[dataset.iris]\n" + SBLLM, 'no key "dataset". Did you mean "datasets"?'),
        ("trials = 0\n" + IRIS + SBLLM, "`trials`: Input should be greater than or equal to 1, not 0"),
        ("trials = true\n" + IRIS + SBLLM, "`trials`"),
        (IRIS, "has no trainers"),
        (IRIS + "[trainers.sbllm", "not valid TOML"),
        (IRIS + "[trainers.sblm]", 'Did you mean "sbllm"?'),
        (IRIS + SBLLM + "alpha = [0, -1]", "[trainers.sbllm] alpha"),
        (IRIS + SBLLM + "alpha = []", "[trainers.sbllm] alpha is an empty list"),
        (IRIS + 'scael = "none"\n' + SBLLM, '[datasets.iris] has no option "scael". Did you mean "scale"?'),
        (IRIS + "params = { hiden_units = 3 }\n" + SBLLM, 'Did you mean "hidden_units"?'),
        (IRIS + "samples = { choose = [50, 60] }\n" + SBLLM, "belongs in a trainer's table"),
        (MINE + 'use = "sklearn.svm:SCV"', 'finds no "SCV" in "sklearn.svm". Did you mean'),
        (MINE + 'use = "no_such_package:Model"', "No module named 'no_such_package'"),
        (MINE + 'use = "absent.py:Model"', "finds no file"),
        (MINE + 'use = "broken.py:Model"', "ZeroDivisionError: division by zero (broken.py, line 2)"),
        (MINE + 'use = "broken.py"', 'must look like "package.module:Name"'),
        (
            MINE + 'use = "sklearn.linear_model:Ridge"',
            "is a regressor, but the dataset's task is classification",
        ),
        (MINE + 'use = "sklearn.cluster:KMeans"', "is a clusterer"),
        (MINE + 'use = "sklearn.preprocessing:StandardScaler"', "needs both fit() and predict()"),
        (MINE + 'use = "sklearn.svm:SVC"\nkernel = ["rbf", "lineal"]', "The 'kernel' parameter of SVC"),
        (MINE + 'use = "sklearn.pipeline:Pipeline"', "required positional argument: 'steps'"),
        (
            MINE + 'use = "sklearn.neural_network:MLPClassifier"\nhidden_layer_sizes = [100, 50]',
            "Write { value = [100, 50] } for one value",
        ),
        ('metrics = ["acuracy"]\n' + IRIS + SBLLM, 'Did you mean "accuracy"?'),
        ('metrics = ["f1"]\n' + IRIS + SBLLM, '"f1" cannot score 3 classes'),
        ('metrics = ["r2"]\n' + IRIS + SBLLM, '"r2" suits the task of no dataset'),
    ],
)
def test_an_invalid_study_is_refused_with_location_and_cause(tmp_path, text, message):
    (tmp_path / "broken.py").write_text("\n1 / 0\n")
    (tmp_path / "study.toml").write_text(text)
    with pytest.raises(InputError) as raised:
        build_task_grid(Study.from_file(tmp_path / "study.toml"))
    assert "study.toml: " in str(raised.value)
    assert message in str(raised.value)


def test_lists_in_a_datasets_table_are_axes_at_any_depth():
    iris = {"scale": ["standard", "none"], "split": {"kind": "kfold", "folds": [5, 3]}}
    grid = build_task_grid(Study(datasets={"iris": iris}, trainers={"sbllm": {}}))
    assert [(dataset.label, dataset.data.metadata.fold_count) for dataset in grid.datasets] == [
        ("iris(folds=3, scale=none)", 3),
        ("iris(folds=3, scale=standard)", 3),
        ("iris(folds=5, scale=none)", 5),
        ("iris(folds=5, scale=standard)", 5),
    ]


def test_params_go_to_trainers_that_have_them_and_do_not_set_them():
    trainers = {"sbllm": {}, "backprop": {"hidden_units": 3}, "nb": {"use": "sklearn.naive_bayes:GaussianNB"}}
    grid = build_task_grid(Study(datasets={"iris": {"params": {"hidden_units": 7}}}, trainers=trainers))
    assert [group.settings[0].candidates[0].get("hidden_units") for group in grid.groups] == [7, 3, None]


@pytest.mark.parametrize(
    ("labels", "key", "expected"),
    [
        ([1, 2], "1", 1),  # as TOML gives it
        ([1, 2], 1, 1),
        ([1.0, 2.0], "2.0", 2.0),
        ([1, 2], 2.0, 2),
        ([False, True], "true", True),
        (["1", "x"], 1, "1"),
    ],
)
def test_class_weight_is_keyed_by_the_labels_that_the_model_sees(labels, key, expected):
    datasets = {"mine": {"source": (np.eye(20), np.repeat(labels, 10)), "task": "classification"}}
    trainer = {"use": SVC, "class_weight": {"value": {key: 5}}}
    trainers = {"original": trainer, "encoded": trainer | {"encode_labels": True}}
    original, encoded = build_task_grid(Study(datasets=datasets, trainers=trainers)).groups
    assert original.settings[0].candidates == ({"class_weight": {expected: 5}},)
    assert encoded.settings[0].candidates == ({"class_weight": {labels.index(expected): 5}},)


def test_class_weight_for_an_unknown_class_is_refused():
    with pytest.raises(InputError, match='class_weight names "1", which is not a class'):
        build_task_grid(Study(datasets={"iris": {}}, trainers={"svm": {"use": SVC(class_weight={1: 5})}}))
