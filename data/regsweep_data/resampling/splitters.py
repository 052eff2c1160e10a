"""scikit-learn splitters as split protocols."""

import copy
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

import numpy as np
lazy from sklearn import model_selection

from regsweep_data import limits
from regsweep_data.dataset import DataError, IndexArray, SplitKind, decode_targets
from regsweep_data.resampling.seeding import derive_seed
from regsweep_data.rows import Rows

FoldIndices = Sequence[tuple[IndexArray, IndexArray]]


@dataclass(frozen=True, eq=False)
class SplitterSplit:
    """A splitter with its folds for trial 0 of seed 0, which are validated and determine the key."""

    name: str
    reference_folds: FoldIndices
    random_splitter: Any  # None if every trial has `reference_folds`, so that workers do not need the class
    in_order: bool
    gap: int

    @property
    def folds(self) -> int:
        """The number of folds."""
        return len(self.reference_folds)

    @property
    def kind(self) -> SplitKind:
        """The kind that selects the statistical method."""
        if self.random_splitter is None:
            return "splitter" if self.folds > 1 else "fixed"
        return "random_splitter" if self.folds > 1 else "holdout"

    def has_overlapping_tests(self) -> bool:
        """Return whether a trial can test a row in more than one fold."""
        test_counts = np.bincount(np.concatenate([test for _, test in self.reference_folds]))
        row_count = max(len(train) + len(test) for train, test in self.reference_folds)
        is_partition = test_counts.max() == 1 and test_counts.sum() == row_count
        return bool(test_counts.max() > 1 or (self.kind == "random_splitter" and not is_partition))

    def to_json(self) -> dict[str, Any]:
        """Describe the split by its output, which covers the splitter's parameters and its code."""
        digest = sha256()
        for train, test in self.reference_folds:
            digest.update(f"{len(train)} {len(test)}".encode() + train.tobytes() + test.tobytes())
        return {
            "kind": self.kind,
            "folds": self.folds,
            "in_order": self.in_order,
            "indices": digest.hexdigest(),
        }

    def draw_folds(self, rows: Rows, seed: int, trial: int) -> FoldIndices:
        """Return one trial's folds."""
        if self.random_splitter is None:
            return self.reference_folds
        return _run_splitter(_reseed_splitter(self.random_splitter, seed, trial), rows)


def resolve_splitter(splitter: Any, rows: Rows, table_row_count: int) -> SplitterSplit:
    """Run `splitter` on `rows`, and raise DataError if its folds are invalid or leak."""
    name = type(splitter).__name__
    if isinstance(splitter, model_selection.PredefinedSplit):
        if len(splitter.test_fold) != table_row_count:
            raise DataError(f"has {table_row_count:,} rows, but test_fold has {len(splitter.test_fold):,}.")
        # `test_fold` refers to the table, whose rows may have been dropped or sorted since.
        splitter = model_selection.PredefinedSplit(splitter.test_fold[rows.get_table_index()])
    is_random = getattr(splitter, "random_state", 0) is None and getattr(splitter, "shuffle", True)
    seeded = _reseed_splitter(splitter, 0, 0) if is_random else splitter
    folds, repeated = (_run_splitter(copy.deepcopy(seeded), rows) for _ in range(2))
    if [test.tobytes() for _, test in folds] != [test.tobytes() for _, test in repeated]:
        raise DataError(
            f"has the splitter {name}, whose folds differ from call to call. "
            'Draw them from its "random_state" attribute.'
        )
    _check_fold_indices(name, folds, len(rows))

    in_order = (rows.times is not None or len(folds) > 1) and all(
        train.max() < test.min() for train, test in folds
    )
    if rows.groups is not None and not in_order:
        groups = rows.groups
        if any(np.isin(groups[test], groups[train]).any() for train, test in folds):
            raise DataError(
                f'sets "groups", but the splitter {name} puts rows of one group on both sides. '
                'Use a group splitter such as GroupKFold, or list the column under "ignore".'
            )
    gap = 0
    if in_order:
        times = np.arange(len(rows)) if rows.times is None else np.unique(rows.times, return_inverse=True)[1]
        gap = max(0, min(int(times[test.min()] - times[train.max()]) - 1 for train, test in folds))
    return SplitterSplit(name, folds, splitter if is_random else None, in_order, gap)


def _reseed_splitter(splitter: Any, seed: int, trial: int) -> Any:
    seeded = copy.copy(splitter)
    seeded.random_state = derive_seed(seed, trial, 0, "split")
    return seeded


def _run_splitter(splitter: Any, rows: Rows) -> FoldIndices:
    arguments = (
        rows.unprocessed_inputs,
        decode_targets(rows.targets, rows.labels, rows.class_labels),
        rows.groups,
    )
    advice = 'Use fewer folds, or kind = "kfold".'
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings(
                "ignore", "The groups parameter is ignored"
            )  # the folds are checked instead
            fold_count = splitter.get_n_splits(*arguments)
            limits.check_limit(fold_count, limits.MAX_FOLDS, "folds", advice)
            limits.check_limit(
                fold_count * len(rows), limits.MAX_VALUES, "row indices (folds × rows)", advice
            )
            return [(_to_index(train), _to_index(test)) for train, test in splitter.split(*arguments)]
    except DataError:
        raise
    except Exception as error:  # a user's splitter can raise anything
        raise DataError(f"cannot be split by {type(splitter).__name__}: {error}") from error


def _to_index(selection: Any) -> IndexArray:
    array = np.asarray(selection)
    return np.flatnonzero(array) if array.dtype == bool else array.astype(np.int64)


def _check_fold_indices(name: str, folds: FoldIndices, row_count: int) -> None:
    if not folds:
        raise DataError(f"gets no folds from the splitter {name}.")
    for number, (train, test) in enumerate(folds, 1):
        index = np.concatenate((train, test))
        if not (len(train) and len(test)):
            problem = "no training rows or no test rows"
        elif index.min() < 0 or index.max() >= row_count:
            problem = f"a row index outside 0 to {row_count - 1:,}"
        elif np.bincount(index).max() > 1:
            problem = "a row twice, or on both sides"
        else:
            continue
        raise DataError(f"cannot use the splitter {name}: fold {number} has {problem}.")
