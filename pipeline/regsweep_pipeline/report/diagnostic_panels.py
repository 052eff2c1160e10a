"""Plots of one setting's stored predictions."""

from collections.abc import Mapping
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter

from regsweep_pipeline.analysis import formatting, plots
from regsweep_pipeline.analysis.grid import Array
from regsweep_pipeline.analysis.plots import COLORS, FONT_SIZE, GRAY, Legend, Panel
from regsweep_pipeline.report import diagnostics
from regsweep_pipeline.report.diagnostics import CURVE_GRID, Curve, PredictionSample

MAX_MATRIX_CLASSES = 12
_CLASS_COLORS = (*COLORS, "#7f3c8d", "#bcbd22")
MAX_CURVE_CLASSES = len(_CLASS_COLORS)
MAX_SCATTER_POINTS = 400
_WIDTH = 3.2  # inches: nearly square, and four fit across the page
_make_panel = partial(Panel, width=_WIDTH)


def build_classification_panels(
    sample: PredictionSample, positive_class: str
) -> tuple[list[Panel], list[str]]:
    """Return the panels and their notes. Curves are for `positive_class`, or for each class if it is ""."""
    labels = list(map(str, sample.classes))
    matrix_classes = _select_frequent_classes(sample, MAX_MATRIX_CLASSES)
    matrix = diagnostics.compute_confusion_matrix(sample, matrix_classes)
    matrix_labels = [*(labels[index] for index in matrix_classes), "(others)"][: len(matrix)]
    panels = [_make_panel("Confusion matrix", partial(_draw_confusion_matrix, matrix, matrix_labels))]
    if sample.scores is None:
        return panels, ["The model has no probabilities or decision function, so it has no curves."]

    if positive_class in labels:
        curve_classes, notes = [labels.index(positive_class)], [f"The positive class is {positive_class}."]
    else:
        curve_classes = _select_frequent_classes(sample, MAX_CURVE_CLASSES).tolist()
        classes = (
            "Each class"
            if len(curve_classes) == len(labels)
            else f"Each of the {len(curve_classes)} most frequent classes"
        )
        notes = [f"{classes} is drawn against the rest."]
    colors = {labels[index]: color for index, color in zip(curve_classes, _CLASS_COLORS, strict=False)}
    ranking = {
        labels[index]: curves
        for index in curve_classes
        if (curves := diagnostics.compute_ranking_curves(sample, index))
    }
    if ranking:
        frequencies = np.bincount(sample.y_true, sample.weights, len(labels)) / sample.weights.sum()
        prevalence = frequencies[curve_classes[0]] if len(curve_classes) == 1 else None
        roc, precision = ({label: pair[side] for label, pair in ranking.items()} for side in (0, 1))
        panels.append(_make_panel("ROC curve", partial(_draw_roc_curves, roc, colors)))
        panels.append(
            _make_panel(
                "Precision-recall curve", partial(_draw_precision_curves, precision, colors, prevalence)
            )
        )
    if undefined := [label for label in colors if label not in ranking]:
        notes.append(
            f"No test fold has rows both in and outside class {', '.join(undefined)}, "
            "so the ROC and precision-recall curves are undefined."
        )
    if sample.probabilities is not None:
        calibration = {
            labels[index]: diagnostics.compute_calibration_curve(sample, index) for index in curve_classes
        }
        panels.append(_make_panel("Calibration", partial(_draw_calibration_curves, calibration, colors)))
    return panels, notes


def _select_frequent_classes(sample: PredictionSample, max_count: int) -> Array:
    counts = np.bincount(sample.y_true, minlength=len(sample.classes))
    return np.sort(np.argsort(-counts, kind="stable")[:max_count])


@np.errstate(invalid="ignore")  # a class without test rows has a row of NaN
def _draw_confusion_matrix(matrix: Array, labels: list[str], ax: Axes) -> Legend:
    percentages = 100 * matrix / matrix.sum(1, keepdims=True)
    edges = np.arange(len(matrix) + 1) - 0.5
    ax.pcolormesh(edges, edges, percentages, cmap="Blues", vmin=0, vmax=100)
    is_small = len(matrix) <= 5
    for (row, column), value in np.ndenumerate(percentages):
        if value >= (0 if is_small else 0.5):
            text, size = (f"{value:.1f}", FONT_SIZE) if is_small else (f"{value:.0f}", FONT_SIZE - 2)
            ax.text(column, row, text, ha="center", va="center", size=size, color="w" if value > 55 else "k")
    y_labels = [plots.escape_label(label, 14) for label in labels]
    axes_width = _WIDTH - 0.6 - plots.CHARACTER_WIDTH * max(map(len, y_labels))
    max_length = max(int(axes_width / len(labels) / plots.CHARACTER_WIDTH), 3)
    ax.set_xticks(range(len(labels)), [plots.escape_label(label, max_length) for label in labels])
    ax.set_yticks(range(len(labels)), y_labels)
    ax.set_ylim(edges[-1], edges[0])
    _set_axis_labels(ax, "predicted class (% of each row)", "true class")
    return []


def _draw_roc_curves(curves: Mapping[str, Curve], colors: Mapping[str, str], ax: Axes) -> Legend:
    legend: Legend = [
        (
            ax.plot(np.r_[0, CURVE_GRID], np.r_[0, curve.values], color=colors[label])[0],
            f"{plots.truncate_label(label, 24)}, AUC {curve.area:.3f}",
        )
        for label, curve in curves.items()
    ]
    _configure_unit_axes(ax, "false positive rate", "true positive rate")
    return [*legend, *_draw_reference_line(ax, (0, 0), 1, "chance")]


def _draw_precision_curves(
    curves: Mapping[str, Curve], colors: Mapping[str, str], prevalence: float | None, ax: Axes
) -> Legend:
    legend: Legend = [
        (
            ax.plot(CURVE_GRID, curve.values, color=colors[label], drawstyle="steps-pre")[0],
            f"{plots.truncate_label(label, 24)}, AP {curve.area:.3f}",
        )
        for label, curve in curves.items()
    ]
    _configure_unit_axes(ax, "recall", "precision")
    return (
        legend if prevalence is None else [*legend, *_draw_reference_line(ax, (0, prevalence), 0, "chance")]
    )


def _draw_calibration_curves(
    curves: Mapping[str, tuple[Array, Array, Array]], colors: Mapping[str, str], ax: Axes
) -> Legend:
    legend: Legend = []
    for label, (predicted, observed, fractions) in curves.items():
        legend.append(
            (
                ax.plot(predicted, observed, color=colors[label], linewidth=1)[0],
                plots.truncate_label(label, 24),
            )
        )
        ax.scatter(predicted, observed, 4 + 100 * fractions, color=colors[label], linewidths=0, clip_on=False)
    _configure_unit_axes(ax, "predicted probability", "observed frequency")
    return [*legend, *_draw_reference_line(ax, (0, 0), 1, "calibrated")]


def build_multilabel_panels(sample: PredictionSample) -> tuple[list[Panel], list[str]]:
    """Return a panel with the precision and recall of the most frequent labels, and its notes."""
    positives, predicted, correct = (
        sample.weights @ values for values in (sample.y_true, sample.y_pred, sample.y_true * sample.y_pred)
    )
    shown = np.sort(np.argsort(-positives, kind="stable")[:MAX_MATRIX_CLASSES])
    with np.errstate(invalid="ignore"):
        rates = {"precision": (correct / predicted)[shown], "recall": (correct / positives)[shown]}
    draw = partial(_draw_label_rates, [str(sample.classes[index]) for index in shown], rates)
    notes = [f"The {len(shown)} most frequent labels are drawn."] if len(shown) < len(positives) else []
    return [_make_panel("Each label", draw)], notes


def _draw_label_rates(labels: list[str], rates: Mapping[str, Array], ax: Axes) -> Legend:
    legend: Legend = [
        (ax.barh(np.arange(len(labels)) + offset, values, height=0.36, color=color)[0], name)
        for (name, values), offset, color in zip(rates.items(), (-0.19, 0.19), COLORS, strict=False)
    ]
    plots.configure_category_axis(ax.yaxis, "", labels, MAX_MATRIX_CLASSES)
    ax.set(xlim=(0, 1), ylim=(len(labels) - 0.5, -0.5))
    return legend


def build_regression_panels(sample: PredictionSample) -> tuple[list[Panel], list[str]]:
    """Return the residual plots of the first output, and their notes."""
    y_true, y_pred = sample.y_true[:, 0], sample.y_pred[:, 0]
    indices = np.random.default_rng(0).permutation(len(y_true))[:MAX_SCATTER_POINTS]
    residuals = y_true - y_pred
    panels = [
        _make_panel(
            "Observed against predicted",
            partial(_draw_scatter, y_pred[indices], y_true[indices], "observed", 1),
        ),
        _make_panel(
            "Residuals",
            partial(_draw_scatter, y_pred[indices], residuals[indices], "observed − predicted", 0),
        ),
        _make_panel("Distribution of residuals", partial(_draw_histogram, residuals, sample.weights)),
    ]
    notes = [f"The scatter plots show a random {len(indices)}."] if len(indices) < len(y_true) else []
    if (output_count := sample.y_true.shape[1]) > 1:
        notes.append(f"Only the first of {formatting.format_count(output_count, 'output')} is drawn.")
    return panels, notes


def _draw_scatter(predicted: Array, y: Array, y_label: str, slope: float, ax: Axes) -> Legend:
    ax.plot(predicted, y, "o", color=COLORS[0], markersize=3, markeredgewidth=0, alpha=0.5)
    center = float(np.median(predicted))  # the line's anchor counts toward the axis limits
    _configure_numeric_axes(ax, "predicted", y_label)
    return _draw_reference_line(ax, (center, slope * center), slope, "exact prediction")


def _draw_histogram(residuals: Array, weights: Array, ax: Axes) -> Legend:
    limit = float(np.abs(residuals).max()) or 1
    counts, edges = np.histogram(residuals, 31, (-limit, limit), weights=weights)
    ax.stairs(100 * counts / weights.sum(), edges, fill=True, color=COLORS[0], alpha=0.75)
    _configure_numeric_axes(ax, "observed − predicted", "predictions (%)")
    return []


def _draw_reference_line(ax: Axes, point: tuple[float, float], slope: float, label: str) -> Legend:
    return [(ax.axline(point, slope=slope, color=GRAY, linestyle=":", linewidth=1), label)]


def _configure_unit_axes(ax: Axes, x_label: str, y_label: str) -> None:
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    _configure_numeric_axes(ax, x_label, y_label)


def _configure_numeric_axes(ax: Axes, x_label: str, y_label: str) -> None:
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(plots.make_tick_locator())
        axis.set_major_formatter(FuncFormatter(plots.format_tick))
    _set_axis_labels(ax, x_label, y_label)


def _set_axis_labels(ax: Axes, x_label: str, y_label: str) -> None:
    ax.set_xlabel(x_label, fontsize=FONT_SIZE)
    ax.set_ylabel(y_label, fontsize=FONT_SIZE)
