import numpy as np
import pytest
from sklearn import metrics
from sklearn.calibration import calibration_curve

from regsweep_pipeline.report import diagnostics
from regsweep_pipeline.report.diagnostic_panels import build_classification_panels, build_regression_panels
from regsweep_pipeline.report.diagnostics import CURVE_GRID, PredictionSample
from tests.pipeline.report.predictions import make_predictions, make_regression_predictions


def draw_classification_panels(predictions, positive_class=""):
    panels, notes = build_classification_panels(PredictionSample.from_dataset(predictions), positive_class)
    return {panel.title: panel.to_figure() for panel in panels}, " ".join(notes)


def get_legend_labels(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("classes", [("ill", "well"), (True, False), (2, -1, 1)])
def test_curves_and_confusion_matrix_match_scikit_learn(classes, weighted):
    predictions = make_predictions(classes, weighted=weighted)
    sample = PredictionSample.from_dataset(predictions)
    weights = predictions.get("sample_weight", predictions.fold * 0 + 1).values
    expected_matrix = metrics.confusion_matrix(
        *(predictions[name].values.ravel().tolist() for name in ("y_true", "y_pred")),
        labels=classes,
        sample_weight=weights.ravel(),
    )
    np.testing.assert_allclose(
        diagnostics.compute_confusion_matrix(sample, np.arange(len(classes))), expected_matrix
    )

    is_positive, scores = predictions.y_true.values == classes[0], predictions.y_proba.values[..., 0]
    areas, rates, precisions = [], [], []
    for trial, fold in np.ndindex(2, 3):
        rows = trial, predictions.fold.values[trial] == fold
        arguments, options = (is_positive[rows], scores[rows]), {"sample_weight": weights[rows]}
        areas.append(
            [
                metrics.roc_auc_score(*arguments, **options),
                metrics.average_precision_score(*arguments, **options),
            ]
        )
        rates.append(np.interp(CURVE_GRID, *metrics.roc_curve(*arguments, **options)[:2]))
        precision, recall, _ = metrics.precision_recall_curve(*arguments, **options)
        precisions.append([precision[recall >= max(point - 1e-9, 1e-9)][-1] for point in CURVE_GRID])
    roc, precision_recall = diagnostics.compute_ranking_curves(sample, 0)
    np.testing.assert_allclose([roc.area, precision_recall.area], np.mean(areas, 0))
    np.testing.assert_allclose(roc.values, np.mean(rates, 0))
    np.testing.assert_allclose(precision_recall.values, np.mean(precisions, 0))


def test_calibration_matches_scikit_learn():
    sample = PredictionSample.from_dataset(make_predictions())
    observed, predicted = calibration_curve(
        sample.y_true == 1, sample.probabilities[:, 1], n_bins=10, strategy="uniform"
    )
    np.testing.assert_allclose(diagnostics.compute_calibration_curve(sample, 1)[:2], [predicted, observed])


def test_scores_of_different_models_are_not_pooled():
    """Every model separates the classes perfectly, but on its own scale."""
    predictions = make_predictions().drop_vars("y_proba")
    predictions["y_score"] = (predictions.y_true == "well") + 10 * predictions.fold + 100 * predictions.trial
    sample = PredictionSample.from_dataset(predictions)
    for class_index in (0, 1):
        roc, _ = diagnostics.compute_ranking_curves(sample, class_index)
        assert roc.area == pytest.approx(1)
        np.testing.assert_array_equal(roc.values, np.ones(len(CURVE_GRID)))


def test_untested_rows_and_failed_trials_are_omitted():
    predictions = make_predictions()
    predictions["is_stored"][0], predictions["fold"][1, :30] = False, -1
    sample = PredictionSample.from_dataset(predictions)
    assert sample.trial_count == 1
    np.testing.assert_array_equal(sample.probabilities, predictions.y_proba[1, 30:])


def test_many_predictions_are_subsampled(monkeypatch):
    monkeypatch.setattr(diagnostics, "MAX_PREDICTIONS", 50)
    sample = PredictionSample.from_dataset(make_predictions())
    assert (len(sample.y_true), sample.total_count) == (50, 180)


@pytest.mark.parametrize(
    ("positive_class", "drawn", "note"),
    [
        ("ill", ["ill"], "The positive class is ill."),
        ("", ["ill", "well"], "Each class is drawn against the rest."),
    ],
)
def test_curves_are_for_the_positive_class_or_else_for_each_class(positive_class, drawn, note):
    predictions = make_predictions()
    figures, notes = draw_classification_panels(predictions, positive_class)
    assert notes == note
    assert get_legend_labels(figures["Calibration"]) == [*drawn, "calibrated"]
    roc, precision = diagnostics.compute_ranking_curves(PredictionSample.from_dataset(predictions), 0)
    assert get_legend_labels(figures["ROC curve"])[0] == f"ill, AUC {roc.area:.3f}"
    np.testing.assert_array_equal(figures["ROC curve"].axes[0].lines[0].get_ydata()[1:], roc.values)
    np.testing.assert_array_equal(
        figures["Precision-recall curve"].axes[0].lines[0].get_ydata(), precision.values
    )


def test_the_confusion_matrix_shows_percentages_of_each_true_class():
    predictions = make_predictions(trials=1, rows=5).drop_vars("y_proba")
    predictions["y_true"][0] = ["ill", "ill", "ill", "ill", "well"]
    predictions["y_pred"][0] = ["ill", "well", "well", "well", "well"]
    figures, notes = draw_classification_panels(predictions)
    [figure] = figures.values()
    texts = {text.get_position(): text.get_text() for text in figure.axes[0].texts}
    assert texts == {(0, 0): "25.0", (1, 0): "75.0", (0, 1): "0.0", (1, 1): "100.0"}
    assert "no probabilities" in notes


def test_leave_one_out_has_no_ranking_curves():
    figures, notes = draw_classification_panels(make_predictions(folds=90))
    assert list(figures) == ["Confusion matrix", "Calibration"]
    assert "curves are undefined" in notes


def test_many_classes_give_plots_of_bounded_size():
    figures, notes = draw_classification_panels(make_predictions(range(40), rows=900))
    labels = [label.get_text() for label in figures["Confusion matrix"].axes[0].get_yticklabels()]
    assert (len(labels), labels[-1]) == (13, "(others)")
    assert len(get_legend_labels(figures["ROC curve"])) == 10 + 1
    assert "10 most frequent classes" in notes


def test_residuals_are_observed_minus_predicted_for_the_first_output():
    predictions = make_regression_predictions([[1.0, 9], [5, 9]], [[2.0, 0], [3, 0]])
    panels, notes = build_regression_panels(PredictionSample.from_dataset(predictions))
    observed, residuals, _ = (panel.to_figure().axes[0] for panel in panels)
    assert sorted(observed.lines[0].get_xydata().tolist()) == [[2, 1], [3, 5]]
    assert sorted(residuals.lines[0].get_xydata().tolist()) == [[2, -1], [3, 2]]
    assert notes == ["Only the first of 2 outputs is drawn."]
