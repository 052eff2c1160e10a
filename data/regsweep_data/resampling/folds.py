"""Folds: partitions prepared on demand, and the splits of their training rows."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from regsweep_data.dataset import DataError, FloatArray, Fold, IndexArray, Partition, Preprocessing
from regsweep_data.preprocessing import Scale, preprocess_inputs
from regsweep_data.resampling.seeding import create_generator
from regsweep_data.resampling.splits import Split
from regsweep_data.resampling.structure import RowStructure
from regsweep_data.rows import Rows, index_rows
lazy from regsweep_data.transformer import fit_transformer


class LazyFolds(Sequence[Fold]):
    """Folds that are created when indexed, so that only one has to be in memory."""

    def __init__(self, count: int, make_fold: Callable[[int], Fold]) -> None:
        self._indices, self._make_fold = range(count), make_fold

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return [self._make_fold(fold) for fold in self._indices[index]]
        return self._make_fold(self._indices[index])


@dataclass(slots=True)
class FoldSpec:
    """What a fold shares with its inner folds."""

    rows: Rows
    structure: RowStructure
    scale: Scale
    stream: tuple[int, int, int]  # the seed, trial and fold of its random streams
    in_order: bool = False
    gap: int = 0


class PreparedFold:
    """The implementation of `Fold`."""

    def __init__(
        self,
        spec: FoldSpec,
        train_index: IndexArray,
        test_index: IndexArray,
        preprocessing: Preprocessing = "standard",
    ) -> None:
        self.train_index, self.test_index = train_index, test_index
        self._spec, self._preprocessing = spec, preprocessing
        self._variants: dict[Preprocessing, Fold] = {}

    @cached_property
    def train(self) -> Partition:
        return self._partitions[0]

    @cached_property
    def test(self) -> Partition:
        return self._partitions[1]

    @property
    def input_names(self) -> Sequence[str]:
        return self._partitions[2]

    @cached_property
    def _partitions(self) -> tuple[Partition, Partition, Sequence[str]]:
        # Both partitions share each array, which halves the NumPy calls: they dominate a small fold's cost.
        rows, train, test = self._spec.rows, self.train_index, self.test_index
        index, train_count = np.concatenate((train, test)), len(train)
        if self._preprocessing == "none":
            inputs, names = [index_rows(rows.unprocessed_inputs, part) for part in (train, test)], rows.names
        else:
            keep_nan = self._preprocessing == "standard_keep_nan"
            matrix, names = preprocess_inputs(rows, index, train_count, self._spec.scale, keep_nan)
            matrix.setflags(write=False)
            inputs = [matrix[:train_count], matrix[train_count:]]

        labels: list[IndexArray | None]
        if rows.labels is None:
            targets, labels = rows.targets.take(index, axis=0), [None, None]
            if rows.is_multilabel:
                labels = list(np.split(targets.astype(np.int64), [train_count]))
        else:
            codes = rows.labels.take(index)
            codes.setflags(write=False)
            targets = _get_one_hot_table(len(rows.classes)).take(codes, axis=0)
            labels = [codes[:train_count], codes[train_count:]]
        targets.setflags(write=False)
        weights = [None, None] if rows.weights is None else [rows.weights[train], rows.weights[test]]
        return (
            Partition(inputs[0], targets[:train_count], labels[0], train, rows.class_labels, weights[0]),
            Partition(inputs[1], targets[train_count:], labels[1], test, rows.class_labels, weights[1]),
            names,
        )

    def with_preprocessing(self, preprocessing: Preprocessing) -> Fold:
        if preprocessing == "standard_keep_nan" and not self._spec.rows.has_missing_numbers:
            preprocessing = "standard"
        if preprocessing == self._preprocessing:
            return self
        if preprocessing not in self._variants:
            variant = PreparedFold(self._spec, self.train_index, self.test_index, preprocessing)
            self._variants[preprocessing] = variant
        return self._variants[preprocessing]

    def make_inner_folds(self, fold_count: int) -> Sequence[Fold]:
        """Split the training rows, into fewer than `fold_count` folds if they are too few."""
        spec, index = self._spec, np.sort(self.train_index)
        structure = spec.structure.take_rows(index)
        count = self._count_divisible_units(structure, "for tuning")
        if spec.in_order:
            fold_count = min(fold_count, count - 1)
            split = Split("forward", fold_count, test=count // (fold_count + 1), in_order=True, gap=spec.gap)
        else:
            split = Split("kfold", min(fold_count, count))
        get_fold_indices = split.make_indexer(structure, create_generator(*spec.stream, "inner"))

        def make_fold(fold: int) -> Fold:
            train, test = get_fold_indices(fold)
            return PreparedFold(spec, index[train], index[test], self._preprocessing)

        return LazyFolds(split.folds, make_fold)

    def split_validation(self, fraction: float) -> tuple[Partition, Partition]:
        if not 0 < fraction < 1:
            raise DataError(f"the validation fraction must be between 0 and 1, not {fraction}.")
        spec, order = self._spec, self.train_index.argsort()
        structure = spec.structure.take_rows(self.train_index[order])
        count = self._count_divisible_units(structure, "for validation")
        total = count if spec.in_order else structure.holdout_size
        # Rounding first keeps 0.07 × 100 from becoming 8.
        size = min(max(math.ceil(round(fraction * total, 9)), 1), total - 1)
        split = Split("holdout", 1, total - size, size, in_order=spec.in_order, gap=spec.gap)
        fit, validation = split.make_indexer(structure, create_generator(*spec.stream, "validation"))(0)
        return _take_partition_rows(self.train, order[fit]), _take_partition_rows(
            self.train, order[validation]
        )

    def make_transformer(self) -> Any:
        if self._preprocessing == "none":
            return "passthrough"
        train_rows, keep_nan = self._spec.rows.take_rows(self.train_index), self._preprocessing != "standard"
        return fit_transformer(train_rows, self._spec.scale, keep_nan, expected=self.train.inputs)

    def _count_divisible_units(self, structure: RowStructure, purpose: str) -> int:
        """Return the number of rows, groups or timestamps outside the gap, which must be at least 2."""
        spec = self._spec
        count = structure.timestamp_count - spec.gap if spec.in_order else structure.unit_count
        if count < 2:
            unit = "dates" if spec.in_order else "rows or groups"
            gap = f" with gap = {spec.gap:,}" if spec.gap else ""
            raise DataError(f"a training partition has too few {unit} to be split {purpose}{gap}.")
        return count


@lru_cache(maxsize=8)
def _get_one_hot_table(class_count: int) -> FloatArray:
    return np.identity(class_count)


def _take_partition_rows(partition: Partition, positions: IndexArray) -> Partition:
    def take_values(values: Any) -> Any:
        if values is None:
            return None
        taken = index_rows(values, positions)
        if isinstance(values, np.ndarray):
            taken.setflags(write=values.flags.writeable)
        return taken

    return Partition(
        inputs=take_values(partition.inputs),
        targets=take_values(partition.targets),
        labels=take_values(partition.labels),
        index=take_values(partition.index),
        class_labels=partition.class_labels,
        weights=take_values(partition.weights),
    )
