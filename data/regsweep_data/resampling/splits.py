"""The built-in splits: which rows each fold trains and tests on."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.random import Generator

from regsweep_data.dataset import IndexArray, SplitKind
from regsweep_data.resampling.stratification import (
    assign_folds,
    assign_group_folds,
    find_rarest_classes,
    shuffle_stratified,
    shuffle_within_classes,
)
from regsweep_data.resampling.structure import RowStructure

# Maps a fold's index to the positions of its training rows and of its test rows.
FoldIndexer = Callable[[int], tuple[IndexArray, IndexArray]]

_TRAIN, _TEST = 1, 2
_HOLDOUT_CANDIDATES = 8  # more would balance the classes better, but make the trials' splits more alike


@dataclass(frozen=True)
class Split:
    """A split protocol with every size resolved. The field names are part of the stored protocol."""

    kind: SplitKind
    folds: int = 1
    train: int = 0  # hold-out sizes, in rows, groups or timestamps
    test: int = 0
    per_class: bool = False  # whether `train` and `test` apply to each class; then 0 means the remainder
    in_order: bool = False  # whether training rows always precede test rows in time
    gap: int = 0  # timestamps that are skipped between the training and the test rows

    def to_json(self) -> dict[str, Any]:
        """Return the fields, without `gap` if it is 0."""
        return {name: value for name, value in asdict(self).items() if name != "gap" or value}

    def make_indexer(self, structure: RowStructure, rng: Generator) -> FoldIndexer:
        """Draw one trial's folds. The positions of each partition are in ascending order."""
        if (held_out := structure.held_out) is not None:
            return lambda _: (np.flatnonzero(~held_out), np.flatnonzero(held_out))
        if self.in_order:
            return _make_forward_indexer(structure, self)
        groups = structure.groups
        if self.kind == "holdout":
            side = _assign_holdout_sides(structure, self, rng)
            side = side if groups is None else side[groups]
            return lambda _: ((side == _TRAIN).nonzero()[0], (side == _TEST).nonzero()[0])
        if self.kind == "loo":
            assignment = np.arange(structure.unit_count)
        elif groups is None or structure.labels is None:
            assignment = assign_folds(structure.unit_count, structure.labels, self.folds, rng)
        else:
            assignment = assign_group_folds(structure.class_counts, self.folds, rng)
        assignment = assignment if groups is None else assignment[groups]
        return lambda fold: ((assignment != fold).nonzero()[0], (assignment == fold).nonzero()[0])


def _make_forward_indexer(structure: RowStructure, split: Split) -> FoldIndexer:
    """Test on each of the last blocks of timestamps, and train on the timestamps before it."""
    boundaries, count = structure.time_boundaries, structure.timestamp_count
    block_size = split.test or count // (split.folds + 1)

    def get_fold_indices(fold: int) -> tuple[IndexArray, IndexArray]:
        test_start = count - (split.folds - fold) * block_size
        train_stop = test_start - split.gap
        train_start = train_stop - split.train if split.train else 0
        return (
            np.arange(boundaries[train_start], boundaries[train_stop]),
            np.arange(boundaries[test_start], boundaries[test_start + block_size]),
        )

    return get_fold_indices


def _assign_holdout_sides(structure: RowStructure, split: Split, rng: Generator) -> IndexArray:
    """Mark each unit _TRAIN, _TEST or 0 (unused). The test units do not depend on the training size."""
    if structure.groups_are_duplicates:
        return _assign_duplicate_sides(structure, split, rng)
    count, labels = structure.unit_count, structure.labels
    side = np.zeros(count, np.int64)
    if split.per_class and labels is not None:
        order, rank, size = shuffle_within_classes(labels, rng)
        side[order[rank < (split.train or size - split.test)]] = _TRAIN
        side[order[rank >= (size - split.test if split.test else split.train)]] = _TEST
        return side
    if structure.groups is None or labels is None:
        order = shuffle_stratified(count, labels, rng)
    else:
        order = _shuffle_groups(structure.class_counts, split.test, rng)
    side[order[: split.train]] = _TRAIN
    side[order[count - split.test :]] = _TEST
    return side


def _shuffle_groups(class_counts: IndexArray, test_count: int, rng: Generator) -> IndexArray:
    """Draw several orders, and return that whose last `test_count` groups are the best stratified."""
    strata, shares = find_rarest_classes(class_counts), class_counts / np.maximum(class_counts.sum(axis=0), 1)
    orders = [
        shuffle_stratified(len(strata), strata, rng, stratify_suffix=True) for _ in range(_HOLDOUT_CANDIDATES)
    ]
    test_share = test_count / len(strata)
    return min(
        orders, key=lambda order: np.square(shares[order[-test_count:]].sum(axis=0) - test_share).sum()
    )


def _assign_duplicate_sides(structure: RowStructure, split: Split, rng: Generator) -> IndexArray:
    """Assign sets of identical rows to the sides of a hold-out whose sizes count rows."""
    assert structure.groups is not None
    sizes = np.bincount(structure.groups)
    labels = None if structure.labels is None else structure.class_counts.argmax(axis=1)
    order = shuffle_stratified(len(sizes), labels, rng, stratify_suffix=True)
    strata = [order]
    if split.per_class and labels is not None:
        strata = [order[labels[order] == label] for label in np.unique(labels)]
    side = np.zeros(len(sizes), np.int64)
    for stratum in strata:
        total = int(sizes[stratum].sum())
        test_size = split.test or total - split.train
        side[_fill_quota(stratum[:0:-1], sizes, test_size)] = _TEST  # the first unit is reserved for training
        remaining = stratum[side[stratum] == 0]
        takes_remainder = not split.train or split.train + test_size == total
        side[remaining if takes_remainder else _fill_quota(remaining, sizes, split.train)] = _TRAIN
    return side


def _fill_quota(units: IndexArray, sizes: IndexArray, quota: int) -> IndexArray:
    """Take units in order, skipping those that would exceed `quota` rows. At least one unit is taken."""
    taken, candidates = [], units
    while len(candidates := candidates[sizes[candidates] <= quota]):
        count = sizes[candidates].cumsum().searchsorted(quota, side="right")
        taken.append(candidates[:count])
        quota -= int(sizes[taken[-1]].sum())
        candidates = candidates[count:]
    return np.concatenate(taken) if taken else units[:1]
