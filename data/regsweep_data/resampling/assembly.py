"""Assembly of a dataset from rows and options."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from regsweep_data.dataset import DataError, DatasetMetadata
from regsweep_data.labels import resolve_positive_class
from regsweep_data.options import SeriesOptions, SplitOptions
from regsweep_data.resampling.duplicates import Duplicates
from regsweep_data.resampling.resampled import ResampledDataset, SelectedRows
from regsweep_data.resampling.resolution import check_class_counts, resolve_split
from regsweep_data.resampling.seeding import create_generator
from regsweep_data.resampling.selection import select_rows
from regsweep_data.resampling.splits import Split
from regsweep_data.resampling.splitters import SplitterSplit, resolve_splitter
from regsweep_data.resampling.structure import RowStructure
from regsweep_data.rows import Rows

# The options that do not affect which rows are selected, or their values.
PROTOCOL_OPTIONS = frozenset({"split", "duplicates", "scale", "train_size", "target_noise", "positive_class"})


def assemble_dataset(
    rows: Rows,
    options: SeriesOptions,
    source: str,
    identity: str = "",
    credit: str = "",
    notes: Sequence[str] = (),
) -> ResampledDataset:
    """Return the dataset that `options` make of `rows`, or raise DataError if the rows do not allow it."""
    _check_numeric_target(rows, "rescale", options.rescale)
    if rows.is_multilabel and options.window:
        raise DataError('sets "window", which does not apply to a multi-label target.')
    selected, selection_notes = select_rows(rows, options)
    if rows.classes:
        selected = _drop_absent_classes(selected)
    selection = SelectedRows(selected, len(rows), source, identity, credit, (*notes, *selection_notes))
    return apply_protocol(selection, options)


def apply_protocol(selection: SelectedRows, options: SeriesOptions) -> ResampledDataset:
    """Return the dataset that the options in PROTOCOL_OPTIONS make of `selection`."""
    rows, structure, notes = selection.rows, selection.structure, list(selection.notes)
    _check_numeric_target(rows, "target_noise", options.target_noise)
    split: Split | SplitterSplit
    if options.split is None or isinstance(options.split, SplitOptions):
        split = _resolve_checked_split(structure, rows, options.split)
    else:
        split = resolve_splitter(options.split, rows, selection.table_row_count)
        if split.in_order and rows.times is None:  # as for TimeSeriesSplit: the table's order is the time
            structure = replace(structure, times=np.arange(len(rows)))
    if rows.times is not None and rows.groups is None and not split.in_order and not selection.identity:
        name = split.name if isinstance(split, SplitterSplit) else split.kind
        notes.append(f'With a "{name}" split, later rows of {selection.source} help to predict earlier ones.')

    duplicates = None if options.duplicates == "keep" or split.in_order else selection.duplicates
    groups_duplicates = False
    if duplicates:
        grouped = selection.structure_with_duplicates
        if grouped.unit_count < structure.unit_count:  # otherwise `groups` already keeps them together
            groups_duplicates = options.duplicates == "group" or not duplicates.by_chance
            notes.append(_describe_duplicates(duplicates, groups_duplicates, structure, grouped, split))
        if groups_duplicates:
            structure, split = grouped, _resolve_split_with_duplicates(grouped, rows, options, split)

    min_train_count, max_train_count, test_count = _count_partition_rows(structure, split)
    _check_train_size(rows, split, options.train_size, min_train_count)
    metadata = DatasetMetadata(
        source=selection.source,
        task=rows.task,
        split="fixed" if split.kind == "holdout" and split.in_order else split.kind,  # equal in every trial
        row_count=len(rows),
        train_row_count=options.train_size or max_train_count,
        input_count=rows.encoded_width,
        output_count=rows.output_count,
        fold_count=split.folds,
        classes=rows.classes,
        identity=selection.identity,
        credit=selection.credit,
        notes=tuple(notes),
        positive_class=resolve_positive_class(rows.classes, options.positive_class),
        test_row_count=test_count,
        overlapping_tests=isinstance(split, SplitterSplit) and split.has_overlapping_tests(),
        weighted=rows.weights is not None,
        sparse=rows.is_sparse,
        has_missing_values=rows.has_missing_numbers,
        target_names=rows.target_names,
    )
    return ResampledDataset(
        selection=selection,
        structure=structure,
        metadata=metadata,
        split=split,
        scale=options.scale,
        train_size=options.train_size,
        target_noise=options.target_noise,
        noise_bounds=options.rescale if options.target_noise else None,
        groups_duplicates=groups_duplicates,
    )


def _check_numeric_target(rows: Rows, option: str, value: object) -> None:
    if rows.task != "regression" and value:
        raise DataError(f'sets "{option}", which applies to a numeric target, not to classes.')


def _drop_absent_classes(rows: Rows) -> Rows:
    """Renumber the classes if the selected rows lack some. At least two must remain."""
    assert rows.labels is not None
    present = np.bincount(rows.labels, minlength=len(rows.classes)) > 0
    classes = tuple(label for label, is_present in zip(rows.classes, present, strict=True) if is_present)
    if len(classes) < 2:
        raise DataError(f'has the single class "{classes[0]}", and classification needs at least two.')
    if present.all():
        return rows
    return replace(rows, targets=(present.cumsum(dtype=np.float64) - 1.0)[rows.labels, None], classes=classes)


def _resolve_checked_split(structure: RowStructure, rows: Rows, options: SplitOptions | None) -> Split:
    split = resolve_split(structure, options)
    if rows.classes:
        check_class_counts(structure, rows.classes, split)
    return split


def _resolve_split_with_duplicates(
    structure: RowStructure, rows: Rows, options: SeriesOptions, split: Split | SplitterSplit
) -> Split | SplitterSplit:
    """Resolve `split` again now that identical rows are grouped. A splitter's folds are not changed."""
    if isinstance(split, SplitterSplit):
        if options.duplicates == "group":
            raise DataError(f'sets duplicates = "group", which cannot change the folds of {split.name}.')
        return split
    try:
        return _resolve_checked_split(structure, rows, options.split)
    except DataError as error:
        error.args = (f'{error} Identical rows count as one, unless you set duplicates = "keep".',)
        raise


def _describe_duplicates(
    duplicates: Duplicates,
    are_grouped: bool,
    before: RowStructure,
    after: RowStructure,
    split: Split | SplitterSplit,
) -> str:
    """Return the note that states what is done with identical rows."""
    verb = "repeats" if duplicates.count == 1 else "repeat"
    subject = f"{duplicates.count:,} of {before.row_count:,} rows {verb} an earlier row."
    if not are_grouped:
        return (
            f"{subject} Chance explains that with these discrete inputs, so they are split freely; "
            'duplicates = "group" keeps identical rows on one side.'
        )
    if isinstance(split, SplitterSplit):
        return f"{subject} {split.name} may put identical rows on both sides, which inflates the scores."
    if before.held_out is not None:
        leaked_count = np.isin(duplicates.ids[before.held_out], duplicates.ids[~before.held_out]).sum()
        leak = f" {leaked_count:,} test rows are also in the training table, which inflates the scores."
        return f"{subject} Identical rows stay on one side of inner splits.{leak if leaked_count else ''}"
    merge = f", which merges {before.unit_count:,} groups into {after.unit_count:,}"
    return (
        f"{subject} Identical rows stay on one side of each split{'' if before.groups is None else merge}; "
        'duplicates = "keep" splits them freely.'
    )


def _count_partition_rows(structure: RowStructure, split: Split | SplitterSplit) -> tuple[int, int, int]:
    """Return the minimum and maximum size of a training partition, and the number of test rows per trial.

    Where stratified groups, duplicates or a splitter make the sizes vary, they are those of one trial.
    """
    if isinstance(split, SplitterSplit):
        sizes = [(len(train), len(test)) for train, test in split.reference_folds]
    elif split.in_order or split.per_class or split.kind == "fixed" or _has_uneven_folds(structure, split):
        get_fold_indices = split.make_indexer(structure, create_generator(0, 0, 0, "split"))
        sizes = [(len(train), len(test)) for train, test in map(get_fold_indices, range(split.folds))]
    else:
        count = structure.unit_count
        minimum = split.train or count - math.ceil(count / split.folds)
        maximum = split.train or count - count // split.folds
        test_count = structure.row_count * (split.test or count) // count
        if structure.groups is None:
            return minimum, maximum, test_count
        group_sizes = np.sort(np.bincount(structure.groups))
        return int(group_sizes[:minimum].sum()), int(group_sizes[-maximum:].sum()), test_count
    train_counts, test_counts = zip(*sizes, strict=True)
    return min(train_counts), max(train_counts), sum(test_counts)


def _has_uneven_folds(structure: RowStructure, split: Split) -> bool:
    """Return whether the number of units in a partition is only known by drawing the split."""
    is_stratified = split.kind == "kfold" and structure.groups is not None and structure.labels is not None
    return is_stratified or (structure.groups_are_duplicates and split.kind != "loo")


def _check_train_size(
    rows: Rows, split: Split | SplitterSplit, train_size: int | None, available: int
) -> None:
    class_count = len(rows.classes)
    if available < max(2, 0 if split.in_order else class_count):
        raise DataError(
            f"leaves only {available:,} training rows with this split. Use a larger training size."
        )
    if train_size and train_size > available:
        raise DataError(
            f"sets train_size = {train_size:,}, but a fold may have only {available:,} rows to train on."
        )
    if train_size and train_size < class_count:
        raise DataError(f"sets train_size = {train_size:,}, but there are more classes ({class_count:,}).")
