"""`ds.sweep`: the analysis of the root Dataset, of a trainer's group, or of any selection from them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from regsweep_pipeline.analysis import tables
from regsweep_pipeline.analysis.compare import compare_settings
from regsweep_pipeline.analysis.grid import ResultGrid
from regsweep_pipeline.analysis.importance import compute_variance_shares
from regsweep_pipeline.analysis.leaders import LEADER_COLUMNS, summarize_leaders
from regsweep_pipeline.analysis.ranks import rank_across_datasets, run_friedman_test
from regsweep_pipeline.analysis.summary import COUNTS, SUMMARY_COLUMNS, summarize_metric
from regsweep_pipeline.errors import InputError
lazy from regsweep_pipeline.analysis import array_panels, overview_panels, panels, plots, search_panels


@xr.register_dataset_accessor("sweep")  # type: ignore[no-untyped-call]
class Sweep:
    """Summaries, tests and plots of a study's results, available as ``ds.sweep``.

    Every ``metric`` parameter names a variable. The default is each dataset's primary metric. ``"test"`` and
    ``"train"`` mean the error for classification and the MSE for regression.

    Parameters
    ----------
    ds : xarray.Dataset
        What `regsweep.run` or `regsweep.open_results` returns, or a selection from it.

    Examples
    --------
    The examples of the methods use these results.

    >>> import regsweep
    >>> study = {
    ...     "trials": 3,
    ...     "curves": True,
    ...     "datasets": {"iris": {"source": "iris"}, "ness": {"source": "ness"}},
    ...     "trainers": {"sbllm": {"alpha": [0, 0.004], "hidden_units": [2, 8], "max_epochs": 5}},
    ... }
    >>> ds = regsweep.run(study, "sweep-results", workers=1, prefect=False)
    >>> ds.sweep.table().shape[0]
    8
    """

    def __init__(self, ds: xr.Dataset) -> None:
        self._ds = ds

    def summary(self, metric: str | None = None, *, level: float = 0.95) -> xr.Dataset:
        """Return each configuration's mean score, with its confidence interval.

        Parameters
        ----------
        metric : str, optional
            The variable to summarize.
        level : float, default 0.95
            The confidence level.

        Returns
        -------
        xarray.Dataset
            ``mean``, its interval from ``low`` to ``high``, and ``n``, the trials in it. ``diverged``,
            ``failed``, ``pending`` and ``dropped`` count the excluded trials.

        Examples
        --------
        >>> ds.sweep.summary()["mean"].dims
        ('dataset', 'trainer', 'setting')
        """
        grid = ResultGrid(self._ds)
        summary = summarize_metric(grid, metric, level)
        return _to_grid_dataset(grid, summary, SUMMARY_COLUMNS, ["metric", "interval"])

    def best(self, metric: str | None = None, *, level: float = 0.95) -> xr.Dataset:
        """Return the best setting of each dataset and trainer, with its parameters as coordinates.

        Only the settings with the most finished trials compete.

        Parameters
        ----------
        metric : str, optional
            The variable to rank by. It must be known whether lower or greater is better.
        level : float, default 0.95
            The confidence level.

        Returns
        -------
        xarray.Dataset
            ``corrected_mean``, the score without the bias of selecting it on the test rows, with
            ``corrected_low`` and ``corrected_high``; the variables of `summary`; ``baseline_mean``,
            ``baseline_p_value`` and ``beats_baseline``, for a model that ignores the inputs; ``optimistic``,
            ``candidates``, and ``passed_over``, the settings with a better mean from fewer trials.

        Examples
        --------
        >>> best = ds.sweep.best().sel(dataset="iris", trainer="sbllm")
        >>> bool(best["corrected_mean"] >= best["mean"]), bool(best["beats_baseline"])
        (True, True)
        """
        grid = ResultGrid(self._ds)
        best = summarize_leaders(grid, metric, level)
        columns = [*LEADER_COLUMNS, *SUMMARY_COLUMNS, "optimistic", "candidates", "passed_over"]
        has_score = best["n"] > 0
        labels = {"metric": best["metric"], "interval": best["interval"]}
        labels["setting_label"] = best["setting"].where(has_score, "")
        for name in grid.trainer_axes:
            values = pd.Series(grid.flatten_variable(name)[best.index], best.index)
            unique_name = f"{name}_" if name in (*columns, *labels) else name
            labels[unique_name] = values.where(has_score, _get_fill_value(values))
        dims = [dim for dim in ("run", "dataset", "trainer") if dim in grid.sizes]
        frame = best[dims + columns].assign(**labels)
        if dims:
            frame = frame.set_index(dims)
            index = pd.MultiIndex.from_product([best[dim].unique() for dim in dims], names=dims)
            frame = _pad_frame(frame, index if len(dims) > 1 else frame.index)
            result = frame.to_xarray().reindex({dim: best[dim].unique() for dim in dims})
        else:
            result = frame.to_xarray().squeeze("index", drop=True)
        coords = {
            name: coord
            for name, coord in self._ds.coords.items()
            if set(coord.dims) <= set(dims) and name not in result
        }
        return result.set_coords(list(labels)).assign_coords(coords)

    def compare(
        self,
        baseline: Mapping[str, Any] | None = None,
        /,
        *,
        metric: str | None = None,
        test: str = "auto",
        level: float = 0.95,
        **labels: Any,
    ) -> xr.Dataset:
        """Test each configuration's paired difference from a baseline configuration.

        Parameters
        ----------
        baseline : mapping, optional
            The same as ``labels``, for an axis that is named like a parameter of this method.
        metric : str, optional
            The variable to compare.
        test : {"auto", "corrected_t", "t", "wilcoxon", "kruskal", "friedman"}, default "auto"
            ``"auto"`` is the calibrated t-test for the dataset's split, and ``"corrected_t"`` is Nadeau and
            Bengio's. The next three treat trials as independent. ``"friedman"`` returns `ranks`.
        level : float, default 0.95
            The confidence level.
        **labels
            The baseline's values on some axes. The default is each dataset's best configuration.

        Returns
        -------
        xarray.Dataset
            ``difference`` with ``low`` and ``high``, ``effect_size``, ``p_value``, ``p_holm`` (corrected for
            the comparisons on that dataset), the counts of trials, and the label of the ``baseline``.

        Examples
        --------
        >>> comparison = ds.sweep.compare(alpha=0).sel(dataset="iris", trainer="sbllm")
        >>> comparison["p_holm"].notnull().values.tolist()
        [False, False, True, True]
        """
        grid = ResultGrid(self._ds)
        if test == "friedman":
            return run_friedman_test(grid, metric, level)
        comparison = compare_settings(grid, {**(baseline or {}), **labels}, metric, test, level)
        variables = ["difference", "low", "high", "effect_size", "p_value", "p_holm", *COUNTS, "baseline"]
        coords = ["metric", "test", "approximate", *(["p_overall"] if test == "kruskal" else [])]
        return _to_grid_dataset(grid, comparison, variables, coords)

    def ranks(self, metric: str | None = None, *, level: float = 0.95) -> xr.Dataset:
        """Rank the trainers on every dataset by ``corrected_mean``, or else one trainer's settings.

        Parameters
        ----------
        metric : str, optional
            The variable to rank by.
        level : float, default 0.95
            The confidence level of the critical difference.

        Returns
        -------
        xarray.Dataset
            ``score`` and ``rank``; and over the ``dataset_count`` datasets that every trainer runs on,
            ``mean_rank``, Friedman's ``p_value`` and Nemenyi's ``critical_difference``.

        Examples
        --------
        >>> float(ds.sweep.ranks()["mean_rank"].sum())
        10.0
        """
        return rank_across_datasets(ResultGrid(self._ds), metric, level)

    def importance(self, metric: str | None = None) -> pd.DataFrame:
        """Return each hyperparameter's share of the variance of a trainer's mean scores.

        Parameters
        ----------
        metric : str, optional
            The variable whose means are decomposed.

        Returns
        -------
        pandas.DataFrame
            ``dataset``, ``trainer``, ``metric``, ``parameter`` and ``share``. With several parameters, the
            row ``"interactions"`` holds the remainder, so that a trainer's shares sum to 1.

        Examples
        --------
        >>> sorted(ds.sweep.importance().query("dataset == 'iris'")["parameter"])
        ['alpha', 'hidden_units', 'interactions']
        """
        grid = ResultGrid(self._ds)
        return compute_variance_shares(grid, summarize_metric(grid, metric)).drop(columns="block")

    def table(self, metric: str | None = None, *, best: bool = False, level: float = 0.95) -> pd.DataFrame:
        """Return `summary`, or `best`, as a DataFrame.

        Parameters
        ----------
        metric : str, optional
            The variable to summarize.
        best : bool, default False
            Whether to keep only the best setting of each dataset and trainer.
        level : float, default 0.95
            The confidence level.

        Returns
        -------
        pandas.DataFrame
            One row per configuration, with a column for each label, axis and statistic.

        Examples
        --------
        >>> ds.sweep.table(best=True)["dataset"].tolist()
        ['iris', 'ness']
        """
        grid = ResultGrid(self._ds)
        return tables.to_numeric_table(grid, tables.select_summary_rows(grid, metric, best, level))

    def rank_table(self, metric: str | None = None) -> pd.DataFrame:
        """Return `ranks` as a dataset × trainer table of text.

        Parameters
        ----------
        metric : str, optional
            The variable to rank by.

        Returns
        -------
        pandas.DataFrame
            Each score with its rank, and a last row of mean ranks. ``regsweep summary --ranks`` writes the
            same table as LaTeX.

        Examples
        --------
        >>> ds.sweep.rank_table()["dataset"].tolist()[:2]
        ['iris', 'ness']
        """
        return tables.to_rank_table(self.ranks(metric))

    def plot(self, x: str | None = None, metric: str | None = None, *, ax: Axes | None = None) -> Figure:
        """Plot a metric with its interval.

        Parameters
        ----------
        x : str, optional
            An axis of a trainer or a dataset, ``"trainer"`` or ``"dataset"``. The default is a swept axis.
        metric : str, optional
            The variable to plot.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on, if there is one panel.

        Returns
        -------
        matplotlib.figure.Figure
            A panel for each dataset.

        Examples
        --------
        >>> len(ds.sweep.plot("alpha").axes)
        2
        """
        grid = ResultGrid(self._ds)
        return plots.draw_panels(panels.build_line_panels(grid, summarize_metric(grid, metric), x), ax)

    def heatmap(
        self,
        x: str | None = None,
        y: str | None = None,
        metric: str | None = None,
        *,
        ax: Axes | None = None,
    ) -> Figure:
        """Plot a metric over two axes, at the best values of any others.

        Parameters
        ----------
        x, y : str, optional
            Two axes of a trainer. The default is its first two.
        metric : str, optional
            The variable to plot.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on, if there is one panel.

        Returns
        -------
        matplotlib.figure.Figure
            A panel for each dataset and trainer.

        Examples
        --------
        >>> figure = ds.sweep.heatmap("alpha", "hidden_units")
        """
        grid = ResultGrid(self._ds)
        return plots.draw_panels(panels.build_heatmap_panels(grid, summarize_metric(grid, metric), x, y), ax)

    def plot_parameters(self, metric: str | None = None, *, ax: Axes | None = None) -> Figure:
        """Plot a metric against each swept parameter, with one point per setting.

        Parameters
        ----------
        metric : str, optional
            The variable to plot.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on, if there is one panel.

        Returns
        -------
        matplotlib.figure.Figure
            A panel for each dataset, trainer and parameter.

        Examples
        --------
        >>> len(ds.sweep.plot_parameters().axes)
        4
        """
        grid = ResultGrid(self._ds)
        summary = summarize_metric(grid, metric)
        return plots.draw_panels(search_panels.build_parameter_panels(grid, summary, grid.trainer_axes), ax)

    def plot_parallel(self, metric: str | None = None, *, ax: Axes | None = None) -> Figure:
        """Plot parallel coordinates: a line through each setting's values and its mean score.

        Parameters
        ----------
        metric : str, optional
            The last coordinate. Its rank colors the lines, and brighter is better.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on, if there is one panel.

        Returns
        -------
        matplotlib.figure.Figure
            A panel for each dataset and trainer.

        Examples
        --------
        >>> figure = ds.sweep.plot_parallel()
        """
        grid = ResultGrid(self._ds)
        return plots.draw_panels(
            search_panels.build_parallel_panels(grid, summarize_metric(grid, metric)), ax
        )

    def curves(self, *, ax: Axes | None = None) -> Figure:
        """Plot the training and test curves of a study with ``curves = true``, or a function's vectors.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on, if there is one panel.

        Returns
        -------
        matplotlib.figure.Figure
            A panel for each dataset. The bands are one standard deviation.

        Examples
        --------
        >>> figure = ds.sweep.curves()
        """
        grid = ResultGrid(self._ds)
        summary = summarize_metric(grid)
        curve_panels = panels.build_curve_panels(grid, summary) + array_panels.build_array_panels(
            grid, summary
        )
        if not curve_panels:
            raise InputError(
                "The results have no learning curves. They need `curves = true` and a trainer with epochs, "
                "or a function that returns a vector."
            )
        return plots.draw_panels(curve_panels, ax)

    def plot_ranks(self, metric: str | None = None, *, level: float = 0.95, ax: Axes | None = None) -> Figure:
        """Draw the critical-difference diagram of `ranks`.

        Parameters
        ----------
        metric : str, optional
            The variable to rank by.
        level : float, default 0.95
            The confidence level of the critical difference.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on.

        Returns
        -------
        matplotlib.figure.Figure
            The mean ranks, with a bar over each group that does not differ significantly.

        Examples
        --------
        >>> figure = ds.sweep.plot_ranks()
        """
        ranks = run_friedman_test(ResultGrid(self._ds), metric, level)
        return plots.draw_panels([overview_panels.build_rank_panel(ranks)], ax)

    def plot_importance(self, metric: str | None = None, *, ax: Axes | None = None) -> Figure:
        """Plot `importance`.

        Parameters
        ----------
        metric : str, optional
            The variable whose means are decomposed.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on, if there is one panel.

        Returns
        -------
        matplotlib.figure.Figure
            Each hyperparameter's share of the variance.

        Examples
        --------
        >>> figure = ds.sweep.plot_importance()
        """
        grid = ResultGrid(self._ds)
        shares = compute_variance_shares(grid, summarize_metric(grid, metric))
        if not (variance_panels := overview_panels.build_variance_panels(shares)):
            raise InputError("There is no variance to plot: it needs swept parameters that change the score.")
        return plots.draw_panels(variance_panels, ax)


def _get_fill_value(values: pd.Series[Any]) -> Any:
    if pd.api.types.is_bool_dtype(values):
        return np.nan if values.name is None else False  # an axis is unnamed, and False is one of its values
    if values.name in (*COUNTS, "candidates", "passed_over"):
        return 0
    return np.nan if pd.api.types.is_numeric_dtype(values) else ""


def _pad_frame(frame: pd.DataFrame, index: pd.Index[Any]) -> pd.DataFrame:
    """Reindex a frame without changing the dtype of its counts, flags and labels."""
    columns = {
        name: values.reindex(index, fill_value=_get_fill_value(values)) for name, values in frame.items()
    }
    return pd.DataFrame(columns)


def _to_grid_dataset(
    grid: ResultGrid, frame: pd.DataFrame, variables: list[str], block_coords: list[str]
) -> xr.Dataset:
    """Reshape a frame of configurations. `block_coords`, constant within a block, become coordinates."""
    by_block = frame.groupby("block")[block_coords].first().reindex(range(len(grid.blocks)))
    shape = [grid.sizes[dim] for dim in grid.outer_dims]
    coords = {name: (grid.outer_dims, by_block[name].to_numpy().reshape(shape)) for name in block_coords}
    return grid.to_dataset(_pad_frame(frame[variables], grid.configurations.index), coords)
