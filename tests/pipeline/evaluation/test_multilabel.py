"""Multi-label targets, against scikit-learn on the same folds."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_multilabel_classification
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score
from sklearn.model_selection import cross_validate
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.neighbors import KNeighborsClassifier

from regsweep_pipeline.aggregation.predictions import open_predictions
from regsweep_pipeline.errors import InputError
from regsweep_pipeline.maintenance.export import export_predictions
from regsweep_pipeline.refit.final_model import fit_best
from regsweep_pipeline.refit.model_file import predict_table
from regsweep_pipeline.refit.replay import replay
from regsweep_pipeline.report.page import render_report
from tests.pipeline.evaluation.in_process import KFOLD, evaluate_study, plan_study
from tests.pipeline.storage.in_process import InProcessProject

INPUTS, LABELS = make_multilabel_classification(60, 4, n_classes=3, random_state=0)
INPUTS = INPUTS + np.random.default_rng(0).random(INPUTS.shape)
DATASET = {"source": (INPUTS, LABELS), "task": "multilabel"}
METRICS = ["f1_macro", "average_precision"]


@pytest.mark.system
@pytest.mark.parametrize(
    ("model", "label_count"),
    [(KNeighborsClassifier(), 3), (OneVsRestClassifier(LogisticRegression()), 2)],
)
def test_scores_and_baselines_match_cross_validate(model, label_count):
    labels = LABELS[:, :label_count]
    dataset = {"source": (INPUTS, labels), "task": "classification"}
    actual = evaluate_study(dataset, {"use": model, "preprocessing": "none"}, metrics=METRICS)
    for prefix, reference in (("fold_", model), ("fold_baseline_", DummyClassifier())):
        expected = cross_validate(reference, INPUTS, labels, cv=actual.folds, scoring=["accuracy", *METRICS])
        np.testing.assert_allclose(1 - actual[f"{prefix}score"], expected["test_accuracy"])
        for name in METRICS:
            np.testing.assert_allclose(actual[prefix + name], expected[f"test_{name}"])


@pytest.mark.parametrize(
    ("dataset", "trainer", "options", "message"),
    [
        (DATASET, "sbllm", {}, "cannot fit a multi-label target"),
        (DATASET, LogisticRegression, {}, "Wrap it in MultiOutputClassifier"),
        (DATASET, KNeighborsClassifier, {"metrics": ["f1"]}, "cannot score a multi-label target"),
        ({"source": (INPUTS, LABELS)}, KNeighborsClassifier, {}, 'set task = "multilabel"'),
        (DATASET | {"source": (INPUTS, LABELS * 2)}, KNeighborsClassifier, {}, "only if they hold 0 and 1"),
        (DATASET | {"source": (INPUTS, LABELS[:, 0])}, KNeighborsClassifier, {}, "several columns"),
    ],
)
def test_what_cannot_be_multilabel_is_refused(dataset, trainer, options, message):
    with pytest.raises(InputError, match=message):
        plan_study(dataset, trainer, **options)


@pytest.mark.system
def test_a_multilabel_table_is_swept_stored_reported_and_refitted(tmp_path):
    project, names = InProcessProject(tmp_path), ["news", "sport", "art"]
    table = pd.DataFrame(INPUTS, columns=list("abcd")).join(pd.DataFrame(LABELS.astype(bool), columns=names))
    table.to_csv(tmp_path / "topics.csv", index=False)
    dataset = {"source": "topics.csv", "target": sorted(names), "task": "multilabel", "split": KFOLD}
    trainers = {
        "knn": {"use": "sklearn.neighbors:KNeighborsClassifier", "n_neighbors": [1, 3, 5]},
        "forest": {"use": "sklearn.ensemble:RandomForestClassifier", "n_estimators": [2, 3]},
        "boosting": {"use": "xgboost:XGBClassifier", "n_estimators": [2, 3, 5]},
        "tuned": {"use": MultiOutputClassifier(LogisticRegression()), "estimator__alpha": {"choose": [1, 9]}},
    }
    study, out = (
        {"trials": 1, "datasets": {"topics": dataset}, "trainers": trainers},
        project.output_directory,
    )
    assert project.run(study).complete
    results = project.run(study | {"metrics": METRICS}).results
    assert not results.attrs["nan_reasons"]
    assert "Each label" in render_report(results)

    for trainer in ("knn", "boosting", "forest"):
        replayed = replay(out, trainer=trainer, setting=1, fold=2)
        predictions = open_predictions(out, trainer=trainer, setting=1).isel(trial=0)
        expected = replayed.model.predict_proba(replayed.test.inputs)
        expected = np.array(expected)[:, :, 1].T if isinstance(expected, list) else expected
        np.testing.assert_allclose(predictions.y_proba[replayed.test.index], expected)
    assert predictions["class"].values.tolist() == names
    error = results.test_error.sel(trainer="forest", setting=1).item()
    assert 1 - accuracy_score(LABELS, predictions.y_pred) == pytest.approx(error)
    export_predictions(open_predictions(out, trainer="knn"), tmp_path / "predictions.csv")
    assert "y_proba_sport" in pd.read_csv(tmp_path / "predictions.csv")

    model = fit_best(out, trainer="knn")
    predicted = predict_table(model, str(tmp_path / "topics.csv"))
    assert predicted["prediction_art"].tolist() == model.predict(table[list("abcd")])[:, 2].tolist()
    assert predicted["prediction_art"].equals((predicted["probability_art"] > 0.5).astype(int))
