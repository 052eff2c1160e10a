"""Selection of the rows that a study uses: windows of a series, rows with a target, a subsample."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from regsweep_data import limits
from regsweep_data.dataset import DataError, IndexArray
from regsweep_data.options import SeriesOptions
from regsweep_data.resampling.seeding import create_generator
from regsweep_data.resampling.stratification import shuffle_stratified
from regsweep_data.rows import Rows


def select_rows(rows: Rows, options: SeriesOptions) -> tuple[Rows, list[str]]:
    """Return the rows in use, and notes on the rows that were dropped."""
    if options.start and rows.times is None:
        raise DataError('sets "start", which needs an order in time. Set "date" or "window" too.')
    window = options.window or 0
    if window and rows.is_sparse:
        raise DataError('sets "window", which needs dense inputs, but X is a sparse matrix.')
    order, ends, complete = _find_windows(rows, options.start, window)

    complete_count = int(complete.sum())
    if complete_count < (options.samples or 2):
        purpose = f"samples = {options.samples:,}" if options.samples else "a split"
        unit = f"complete windows of {window:,} and a target" if window else "rows with a target"
        raise DataError(f"has {complete_count:,} {unit}, too few for {purpose}.")
    if options.samples and rows.times is not None:
        complete = complete[: np.flatnonzero(complete)[options.samples - 1] + 1]
    ends, dropped_count = ends[: len(complete)][complete], int((~complete).sum())
    unit, reason = ("windows", "a target value is missing") if window else ("rows", "they have no target")
    notes = (
        [f"{dropped_count:,} of {len(complete):,} {unit} are left out: {reason}."] if dropped_count else []
    )

    if options.samples and rows.times is None:
        labels = rows.targets[ends, 0].astype(np.int64) if rows.classes else None
        shuffled = shuffle_stratified(
            len(ends), labels, create_generator(options.sample_seed, 0, 0, "samples")
        )
        ends = np.sort(ends[shuffled[: options.samples]])
    if not rows.is_sparse:
        input_count = (rows.encoded_width + rows.output_count) * window or rows.encoded_width
        limits.check_shape_limits(len(ends), input_count, rows.output_count)

    window_rows = order[ends[:, None] + np.arange(-window, 1)]  # per sample: its past rows, then its own
    if options.rescale:
        rows = _rescale_targets(rows, window_rows, *options.rescale)
    if window:
        return _build_lagged_rows(rows, window_rows), notes
    return (rows if len(window_rows) == len(rows) else rows.take_rows(window_rows[:, 0])), notes


def _find_windows(rows: Rows, start: int, window: int) -> tuple[IndexArray, IndexArray, NDArray[np.bool_]]:
    """Return the rows ordered by group, the positions in that order where windows end, and which of those
    windows have no missing target.
    """
    order = np.arange(start, len(rows))
    ends = np.arange(window, len(order))
    if window and rows.groups is not None:
        order = order[rows.groups[order].argsort(kind="stable")]
        ends = ends[rows.groups[order[ends]] == rows.groups[order[ends - window]]]
        ends = ends[order[ends].argsort()]
    missing_counts = np.concatenate([[0], np.isnan(rows.targets[order]).any(axis=1).cumsum()])
    return order, ends, missing_counts[ends + 1] == missing_counts[ends - window]


def _rescale_targets(rows: Rows, used_rows: IndexArray, low: float, high: float) -> Rows:
    """Map each target's range over `used_rows` onto [low, high]."""
    values = rows.targets[np.unique(used_rows)]
    minimum, span = values.min(axis=0), np.ptp(values, axis=0)
    fraction = (rows.targets - minimum) / np.where(span > 0, span, 1)
    return replace(rows, targets=(low + fraction * (high - low)).clip(low, high))


def _build_lagged_rows(rows: Rows, window_rows: IndexArray) -> Rows:
    """Replace the inputs with the past values of the targets and the inputs, oldest first."""
    past_rows, window = window_rows[:, :-1], window_rows.shape[1] - 1

    def make_lagged_names(names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(f"{name}[t-{lag}]" for lag in range(window, 0, -1) for name in names)

    categories = (tuple(map(str, rows.classes)),) * len(rows.target_names) + rows.categories
    return replace(
        replace(rows, raw_inputs=None).take_rows(window_rows[:, -1]),
        inputs=np.hstack([rows.targets, rows.inputs])[past_rows].reshape(len(past_rows), -1),
        names=make_lagged_names(rows.target_names + rows.names),
        categories=categories * window,
        text_columns=make_lagged_names(rows.text_columns),
    )
