"""Resolution of the `split` option into a `Split`, and its validation against the rows."""

import math
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from regsweep_data import limits
from regsweep_data.dataset import DataError, FixableDataError, IndexArray
from regsweep_data.options import SplitOptions
from regsweep_data.resampling.splits import Split
from regsweep_data.resampling.structure import RowStructure

DEFAULT_FOLD_COUNTS = {"kfold": 10, "forward": 5}
DEFAULT_TEST_FRACTION = 0.25


def resolve_split(structure: RowStructure, options: SplitOptions | None) -> Split:
    """Fill in the defaults, and convert fractions to counts."""
    has_times = structure.times is not None
    has_groups = structure.groups is not None and not structure.groups_are_duplicates
    if (held_out := structure.held_out) is not None:
        if held_out.all() or not held_out.any():
            raise DataError(f"has no usable row in its {'training' if held_out.all() else 'test'} table.")
        return Split("fixed", in_order=has_times)
    if options is None and has_times and has_groups:
        raise FixableDataError(
            'has both groups and an order in time, so it needs a "split": '
            '"forward" tests on later rows of the same groups, "kfold" on other groups.',
            split={"kind": "forward"},
        )
    options = options or SplitOptions(kind="forward" if has_times else "kfold")
    if options.kind == "forward" and not has_times:
        raise DataError('has no order in time to split forward. Set "date" or "window".')
    in_order = options.kind == "forward" or (options.kind == "holdout" and has_times and not has_groups)
    if options.gap and not in_order:
        raise DataError('sets "gap", which needs a split in time: "forward", or a hold-out of dated rows.')

    if in_order:
        count, unit = structure.timestamp_count, "dates"
    elif options.kind == "holdout":
        count, unit = structure.holdout_size, "groups"
    else:
        count, unit = structure.unit_count, "groups" if has_groups else "distinct rows"
    unit = "rows" if count == structure.row_count else unit
    if options.kind != "holdout":
        return _resolve_folds(options, count, unit, in_order)
    if options.train_per_class or options.test_per_class:
        if structure.labels is None or in_order or has_groups:
            raise DataError("cannot be split per class, which needs classes and neither groups nor dates.")
        return Split("holdout", 1, options.train_per_class or 0, options.test_per_class or 0, per_class=True)
    return _resolve_holdout(options, count, unit, in_order)


def _resolve_folds(options: SplitOptions, count: int, unit: str, in_order: bool) -> Split:
    kind, gap = options.kind, options.gap
    fold_count = max(count, 2) if kind == "loo" else options.folds or DEFAULT_FOLD_COUNTS[kind]
    limits.check_limit(fold_count, limits.MAX_FOLDS, "folds", 'Use kind = "kfold".')
    if count < fold_count + in_order:
        problem = f"has {count:,} {unit}, too few for {fold_count:,} folds."
        raise _make_fold_count_error(problem, kind, count - in_order)
    if gap >= (first_block := count - fold_count * (count // (fold_count + 1))):
        raise DataError(
            f"sets gap = {gap:,}, but only {first_block:,} {unit} precede the first test block. "
            "Use a smaller gap or fewer folds."
        )
    return Split(kind, fold_count, in_order=in_order, gap=gap)


def _resolve_holdout(options: SplitOptions, count: int, unit: str, in_order: bool) -> Split:
    def convert_size(size: float) -> Decimal:  # in floating point, 0.07 of 100 rows would round up to 8
        return Decimal(repr(size)) * (count if size < 1 else 1)

    available = count - options.gap
    if options.train and not options.test:
        test = available - math.floor(convert_size(options.train))
    else:
        test = math.ceil(convert_size(options.test or DEFAULT_TEST_FRACTION))
    train = math.floor(convert_size(options.train)) if options.train else available - test
    if min(train, test) < 1 or train + test > available:
        gap = f", with gap = {options.gap:,}" if options.gap else ""
        raise DataError(
            f"has {count:,} {unit}, which cannot be split into {max(train, 0):,} for training "
            f"and {max(test, 0):,} for testing{gap}."
        )
    return Split("holdout", 1, train, test, in_order=in_order, gap=options.gap)


def _make_fold_count_error(problem: str, kind: str, max_fold_count: int) -> DataError:
    if max_fold_count < 2:
        return DataError(problem)
    advice = f'Set split = {{ kind = "{kind}", folds = {max_fold_count} }}.'
    return FixableDataError(f"{problem} {advice}", split={"kind": kind, "folds": max_fold_count})


def check_class_counts(structure: RowStructure, classes: Sequence[Any], split: Split) -> None:
    """Raise DataError unless every class is large enough to be both trained and tested on."""
    labels = structure.labels
    assert labels is not None

    def check_minimum(counts: IndexArray, minimum: int, unit: str, purpose: str) -> None:
        if (smallest := int(counts.min())) < minimum:
            name, plural = classes[int(counts.argmin())], "" if smallest == 1 else "s"
            problem = f'has {smallest:,} {unit}{plural} of class "{name}", too few {purpose}.'
            if split.kind == "kfold" and smallest > 1:
                raise _make_fold_count_error(problem, "kfold", smallest)
            raise DataError(f"{problem} Correct that class, merge it with another or remove it.")

    if structure.held_out is not None:
        train_counts = np.bincount(labels[~structure.held_out], minlength=len(classes))
        check_minimum(train_counts, 1, "training row", "to learn it")
        return
    row_counts = np.bincount(labels)
    if split.per_class:
        minimum = (split.train or 1) + (split.test or 1)
        check_minimum(row_counts, minimum, "row", f"for the {minimum:,} per class that the split needs")
    elif split.kind == "kfold" and (structure.groups is None or structure.groups_are_duplicates):
        check_minimum(row_counts, split.folds, "row", f"for {split.folds:,} folds")
    if structure.groups is None or split.in_order:
        check_minimum(row_counts, 2, "row", "to both train and test on")
    else:
        unit = "distinct row" if structure.groups_are_duplicates else "group"
        check_minimum((structure.class_counts > 0).sum(axis=0), 2, unit, "to both train and test on")
