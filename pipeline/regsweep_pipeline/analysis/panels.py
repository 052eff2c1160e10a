"""Plots of a summary: each builder converts its rows into panels, usually one per dataset."""

from collections.abc import Sequence
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm

from regsweep_data.suggestions import suggest_name
from regsweep_pipeline.analysis import formatting, plots, search_panels
from regsweep_pipeline.analysis.grid import Array, ResultGrid
from regsweep_pipeline.analysis.moments import Moments
from regsweep_pipeline.analysis.plots import COLORS, Legend, Panel
from regsweep_pipeline.analysis.summary import rank_configurations, rank_if_directed, select_best
from regsweep_pipeline.errors import InputError
from regsweep_pipeline.evaluation.function_outputs import NO_DATASET
from regsweep_pipeline.status import Status

MAX_CATEGORIES = 16  # tick labels that fit on a panel's y axis


def build_line_panels(
    grid: ResultGrid, summary: pd.DataFrame, x: str | None = None, train_summary: pd.DataFrame | None = None
) -> list[Panel]:
    """Plot a metric against the axis `x`. A panel with one line of error or MSE adds `train_summary`."""
    if not x:
        swept = grid.find_varying_axes(summary, grid.trainer_axes) or grid.find_varying_axes(
            summary, grid.dataset_axes
        )
        x = swept[0] if swept else "trainer"
    run = ["run"] if "run" in summary else []
    configurations = _add_axis_columns(
        grid, summary, [*grid.trainer_axes, *grid.dataset_axes, "trainer", "dataset", *run], x=x
    )
    if x in grid.trainer_axes and (is_sampled := grid.is_sampled(configurations)).any():
        others = configurations[~is_sampled]
        line_panels = build_line_panels(grid, others, x, train_summary) if len(others) else []
        return search_panels.build_parameter_panels(grid, configurations[is_sampled], [x]) + line_panels
    configurations["panel"] = _get_panel_titles(grid, configurations, x)
    group_axes = grid.find_varying_axes(configurations, [name for name in (*run, "trainer") if name != x])
    other_axes = grid.find_varying_axes(configurations, [name for name in grid.trainer_axes if name != x])
    suffixes = grid.format_labels(other_axes)[configurations.index]
    line_count = configurations.groupby([suffixes, *group_axes]).ngroups
    if other_axes and (x == "trainer" or line_count > (4 if group_axes else len(COLORS))):
        if x in grid.trainer_axes and not configurations["sign"].all():  # no setting is known to be best
            return search_panels.build_parameter_panels(grid, configurations, [x])
        configurations = select_best(configurations, ("panel", "x", *group_axes))
        has_candidates = (
            configurations.groupby(group_axes or np.zeros(len(configurations)))["candidates"].transform("max")
            > 1
        )
        suffixes = np.where(
            has_candidates,
            "best setting (optimistic)" if configurations["optimistic"].any() else "best setting",
            "",
        )
    labels = zip(*(configurations[name] for name in group_axes), suffixes, strict=True)
    configurations["line"] = [" ".join(parts).strip() for parts in labels]
    configurations["bayes"] = grid.flatten_variable("bayes_error")[configurations.index]
    is_numeric = pd.api.types.is_numeric_dtype(configurations["x"]) and np.isfinite(configurations["x"]).all()
    draw = partial(_draw_lines, train_summary=train_summary) if is_numeric else _draw_dot_plot
    colors = dict(zip(configurations["line"].unique(), cycle(COLORS)))
    groups = configurations.groupby(["panel", "metric"], sort=False)
    return [Panel(rows["panel"].iloc[0], partial(draw, rows, x, colors)) for _, rows in groups]


def _get_panel_titles(grid: ResultGrid, configurations: pd.DataFrame, x: str) -> Any:
    """Return each row's panel title. Datasets that differ only in `x` share a panel."""
    if x not in grid.dataset_axes:
        return (
            configurations["metric"].map(formatting.get_metric_title)
            if x == "dataset"
            else configurations["dataset"].replace(NO_DATASET, "")
        )
    other_axes = grid.format_labels([name for name in grid.dataset_axes if name != x])[configurations.index]
    return grid.flatten_variable("family")[configurations.index] + np.where(
        other_axes != "", "(" + other_axes + ")", ""
    )


def _add_axis_columns(
    grid: ResultGrid, summary: pd.DataFrame, available_axes: Sequence[str], **axes: str
) -> pd.DataFrame:
    """Add a column for each of `axes`, and drop the rows to which one of them does not apply."""
    for column, name in axes.items():
        if name not in available_axes:
            raise InputError(
                f'There is no axis "{name}" to plot against.{suggest_name(name, available_axes)}'
            )
        values = grid.flatten_variable(name)[summary.index]
        summary = summary.assign(**{column: values.astype(str) if values.dtype == bool else values})
        if not (applies := summary[column].notna() & (summary[column] != "")).all():
            summary = summary[applies]
    if summary.empty:
        raise InputError(f"None of the selected settings has {' and '.join(axes.values())}.")
    return summary


def _get_means_and_bounds(rows: pd.DataFrame) -> tuple[Array, Array, Array]:
    return rows["mean"].to_numpy(), rows["low"].to_numpy(), rows["high"].to_numpy()


def _has_failures(rows: pd.DataFrame) -> Array:
    return rows["diverged"].to_numpy() + rows["failed"].to_numpy() > 0


def _draw_lines(
    rows: pd.DataFrame, name: str, colors: dict[str, str], ax: Axes, train_summary: pd.DataFrame | None
) -> Legend:
    rows = rows.sort_values("x", kind="stable")
    x, means, line = rows["x"].to_numpy(), rows["mean"].to_numpy(), rows["line"].to_numpy()
    metric = rows["metric"].iloc[0]
    legend = [
        (plots.draw_band(ax, x[mask], *_get_means_and_bounds(rows[mask]), color), label)
        for label, color in colors.items()
        if (mask := line == label).any()
    ]
    extra_entries = plots.mark_failures(ax, x[_has_failures(rows)], means[_has_failures(rows)])
    if metric == "test_error" and rows["bayes"].notna().any():
        extra_entries.append(
            (ax.plot(x, rows["bayes"].to_numpy(), ":", color="black", linewidth=1)[0], "Bayes error")
        )
    if len(legend) == 1 and train_summary is not None and metric in ("test_error", "test_mse"):
        train_means = train_summary["mean"].reindex(rows.index).to_numpy()
        train_line = ax.plot(x, train_means, "--", color=plots.GRAY, linewidth=1.2)[0]
        legend = [(legend[0][0], f"test, {line[0]}" if line[0] else "test"), (train_line, "train")]
        means = np.r_[means, train_means[train_means > 0]]
    plots.configure_parameter_axis(ax, name, x)
    plots.configure_metric_axis(ax, metric, means, includes_train=len(legend) > len(set(line)))
    return [entry for entry in legend if entry[1]] + extra_entries


def _draw_dot_plot(rows: pd.DataFrame, name: str, colors: dict[str, str], ax: Axes) -> Legend:
    """Draw a dot plot with one row per value of `x`, for values that are non-numeric or infinite."""
    category_count = rows["x"].nunique()
    rows = rows[rows["x"].isin(rank_if_directed(rows)["x"].unique()[:MAX_CATEGORIES])]
    codes, values = pd.factorize(rows["x"])
    line, labels = pd.factorize(rows["line"])
    y = codes + (line - (len(labels) - 1) / 2) * min(0.7 / len(labels), 0.2)
    mean, low, high = _get_means_and_bounds(rows)
    legend: Legend = []
    for index, label in enumerate(labels):
        mask = line == index
        ax.hlines(y[mask], low[mask], high[mask], color=colors[label], linewidth=3, alpha=0.35)
        legend.append((ax.plot(mean[mask], y[mask], "o", color=colors[label], markersize=4.5)[0], label))
    failure_entries = plots.mark_failures(ax, mean[_has_failures(rows)], y[_has_failures(rows)])
    caption = (
        f"{name}: {'best' if rows['sign'].all() else 'first'} {len(values)} of {category_count}"
        if category_count > len(values)
        else name
    )
    plots.configure_category_axis(ax.yaxis, caption, list(values), MAX_CATEGORIES)
    ax.set_ylim(len(values) - 0.5, -0.5)
    plots.configure_metric_axis(ax, rows["metric"].iloc[0], mean, "x")
    return [entry for entry in legend if entry[1]] + failure_entries


def build_heatmap_panels(
    grid: ResultGrid, summary: pd.DataFrame, x: str | None = None, y: str | None = None
) -> list[Panel]:
    """Plot a metric over the trainer axes `x` and `y`, at the best values of all other axes."""
    if not (x and y):
        swept = (
            grid.find_varying_axes(configurations, grid.trainer_axes)
            for _, configurations in summary.groupby("trainer", sort=False)
        )
        axes = next((names for names in swept if len(names) > 1 and {x, y} <= {None, *names}), None)
        if not axes:
            raise InputError("A heat map needs a trainer with two swept parameters. For one, use `plot`.")
        unused_axes = [name for name in axes if name not in (x, y)]
        x, y = x or unused_axes.pop(0), y or unused_axes.pop(0)
    configurations = _add_axis_columns(grid, summary, grid.trainer_axes, x=x, y=y)
    is_sampled = grid.is_sampled(configurations)
    scatter_panels = search_panels.build_pair_panels(grid, configurations[is_sampled], x, y)
    if is_sampled.all():
        return scatter_panels
    configurations, position = configurations[~is_sampled], ("block", "trainer", "x", "y")
    if configurations.duplicated(position).any():
        configurations = select_best(configurations, position)
    title_columns = [
        name for name in ("run", "trainer") if name in configurations and configurations[name].nunique() > 1
    ]
    return scatter_panels + [
        Panel(
            ", ".join(t for t in rows[["dataset", *title_columns]].iloc[0] if t != NO_DATASET),
            partial(_draw_heatmap, rows, x, y),
        )
        for _, rows in configurations.groupby(["block", "trainer"], sort=False)
    ]


def _draw_heatmap(rows: pd.DataFrame, x: str, y: str, ax: Axes) -> Legend:
    (x_codes, x_values), (y_codes, y_values) = (
        pd.factorize(rows[side], sort=pd.api.types.is_numeric_dtype(rows[side])) for side in ("x", "y")
    )
    means = rows["mean"].to_numpy()
    image = np.full((len(y_values), len(x_values)), np.nan)
    image[y_codes, x_codes] = means
    metric = rows["metric"].iloc[0]
    logarithmic = plots.needs_log_scale(metric, means)
    style: dict[str, Any] = {"cmap": plots.select_colormap(rows["sign"].iloc[0]), "interpolation": "none"}
    mappable = ax.imshow(
        image, origin="lower", aspect="auto", norm=LogNorm() if logarithmic else None, **style
    )
    plots.configure_category_axis(ax.xaxis, x, list(x_values))
    plots.configure_category_axis(ax.yaxis, y, list(y_values), 12)
    if not np.isfinite(means).any():
        return plots.mark_failures(ax, x_codes[_has_failures(rows)], y_codes[_has_failures(rows)])
    plots.add_color_bar(ax, mappable, metric)
    legend = plots.mark_failures(ax, x_codes[_has_failures(rows)], y_codes[_has_failures(rows)])
    if not rows["sign"].all():
        return legend
    best = rows.index.get_loc(rank_configurations(rows).index[0])
    best_marker = ax.plot(x_codes[best], y_codes[best], "o", color="black", fillstyle="none", markersize=8)[0]
    return [(best_marker, "best"), *legend]


def build_curve_panels(grid: ResultGrid, summary: pd.DataFrame) -> list[Panel]:
    """Plot the learning curves of every setting if there are at most 5, else of each trainer's best."""
    if "test_curve" not in grid.ds or "epoch" not in grid.ds.dims:
        return []
    epochs = grid.ds["epoch"].to_numpy()
    panels = []
    for _, configurations in summary.groupby("block"):
        block = grid.blocks[configurations["block"].iloc[0]]
        train, test = Moments(), Moments()
        for trial_slice in block.iter_trial_slices(len(epochs)):
            ok = block.read_variable("status", trial_slice) == Status.OK
            train.add(block.read_finished("train_curve", trial_slice, ok, "epoch").swapaxes(1, 2))
            test.add(block.read_finished("test_curve", trial_slice, ok, "epoch").swapaxes(1, 2))
        rows = configurations[test.n[configurations.index - block.rows.start].any(-1)]
        if len(rows):
            rows = rows if len(rows) <= 5 else select_best(rows)
            indices = rows.index - block.rows.start
            curves = train.mean[indices], test.mean[indices], np.sqrt(test.variance[indices])
            draw = partial(_draw_curves, rows, block.get_metric("test").name, epochs, *curves)
            panels.append(Panel(rows["dataset"].iloc[0], draw))
    return panels


def _draw_curves(
    rows: pd.DataFrame, metric: str, epochs: Array, train: Array, test: Array, test_std: Array, ax: Axes
) -> Legend:
    legend: Legend = []
    records: list[Any] = list(rows.itertuples())
    for index, record in enumerate(records):
        color, mean = COLORS[index % len(COLORS)], test[index]
        low, high = np.maximum(mean - test_std[index], 0), mean + test_std[index]
        label = f"{record.trainer} {record.setting}".strip()
        if missing_trials := formatting.format_missing_trials(record):
            label += f" ({missing_trials})"
        legend.append((plots.draw_band(ax, epochs, mean, low, high, color, marker=""), label))
        ax.plot(epochs, train[index], "--", color=color, linewidth=1)
    plots.configure_parameter_axis(ax, "epoch", epochs)
    plots.configure_metric_axis(ax, metric, np.r_[test.ravel(), train[train > 0]], includes_train=True)
    return [*legend, (ax.plot([], [], "--", color=plots.GRAY, linewidth=1)[0], "train")]
