"""A dataset whose trials resample the same rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from regsweep_data import limits
from regsweep_data.dataset import (
    DataError,
    DatasetMetadata,
    FixableDataError,
    FloatArray,
    Fold,
    IndexArray,
    Preprocessing,
    decode_targets,
)
from regsweep_data.preprocessing import Scale
from regsweep_data.resampling.duplicates import Duplicates, find_duplicates
from regsweep_data.resampling.folds import FoldSpec, LazyFolds, PreparedFold
from regsweep_data.resampling.seeding import create_generator
from regsweep_data.resampling.splits import FoldIndexer, Split
from regsweep_data.resampling.splitters import SplitterSplit
from regsweep_data.resampling.stratification import shuffle_stratified
from regsweep_data.resampling.structure import RowStructure
from regsweep_data.rows import Rows, compute_label_hash
from regsweep_data.suggestions import format_names


@dataclass(frozen=True, eq=False)
class SelectedRows:
    """Rows after windowing, subsampling and rescaling. Datasets that differ only in protocol share one."""

    rows: Rows
    table_row_count: int  # before the selection
    source: str
    identity: str
    credit: str
    notes: tuple[str, ...]

    @cached_property
    def structure(self) -> RowStructure:
        return RowStructure.from_rows(self.rows)

    @cached_property
    def duplicates(self) -> Duplicates | None:
        return find_duplicates(self.rows)

    @cached_property
    def structure_with_duplicates(self) -> RowStructure:
        """`structure`, with identical rows in one group."""
        return self.structure.group_duplicates(self.duplicates.ids) if self.duplicates else self.structure


@dataclass(frozen=True, eq=False)
class ResampledDataset:
    """A `Dataset` of given rows."""

    selection: SelectedRows
    structure: RowStructure
    metadata: DatasetMetadata
    split: Split | SplitterSplit
    scale: Scale
    train_size: int | None
    target_noise: float
    noise_bounds: tuple[float, float] | None
    groups_duplicates: bool

    @property
    def rows(self) -> Rows:
        return self.selection.rows

    @property
    def content_hash(self) -> str:
        return self.rows.content_hash

    @property
    def label_hash(self) -> str:
        return compute_label_hash(self.class_labels)

    @property
    def raw_input_hash(self) -> str:
        return self.rows.raw_input_hash

    @property
    def protocol(self) -> Mapping[str, Any]:
        return {
            "split": self.split.to_json(),
            "scale": self.scale,
            "train_size": self.train_size,
            "target_noise": self.target_noise,
            "noise_bounds": self.noise_bounds and list(self.noise_bounds),
        } | ({"duplicates": "group"} if self.groups_duplicates else {})

    @property
    def class_labels(self) -> NDArray[Any] | None:
        return self.rows.class_labels

    @property
    def y(self) -> NDArray[Any]:
        return decode_targets(self.rows.targets, self.rows.labels, self.class_labels)

    @property
    def weights(self) -> FloatArray | None:
        return self.rows.weights

    @property
    def table_index(self) -> IndexArray:
        return self.rows.get_table_index()

    def get_raw_inputs(self) -> Any:
        return self.rows.unprocessed_inputs

    def check_preprocessing(self, preprocessing: Preprocessing) -> None:
        if preprocessing == "none":
            return
        if text_columns := self.rows.text_columns:
            raise FixableDataError(
                f"has free text in {format_names(text_columns)}, or more than {limits.MAX_CATEGORIES:,} "
                "categories, which standard preprocessing cannot encode. "
                'List it under "ignore", or use a pipeline with its own vectorizer or encoder.',
                ignore=text_columns,
            )
        if self.rows.is_sparse:
            try:
                limits.check_shape_limits(len(self.rows), self.metadata.input_count, self.rows.output_count)
            except DataError as error:
                raise DataError(f'{error} Set preprocessing = "none" to keep the matrix sparse.') from None

    def make_folds(self, seed: int, trial: int) -> Sequence[Fold]:
        get_fold_indices = self._make_indexer(seed, trial)

        def make_fold(fold: int) -> Fold:
            stream = seed, trial, fold
            train, test = get_fold_indices(fold)
            if self.train_size:
                train = self._subsample_training_rows(train, self.train_size, stream)
            return self._create_fold(train, test, stream)

        return LazyFolds(self.split.folds, make_fold)

    def make_full_fold(self, seed: int) -> Fold:
        return self._create_fold(np.arange(len(self.rows)), np.arange(0), (seed, 0, 0))

    def _make_indexer(self, seed: int, trial: int) -> FoldIndexer:
        if isinstance(self.split, SplitterSplit):
            return self.split.draw_folds(self.rows, seed, trial).__getitem__
        return self.split.make_indexer(self.structure, create_generator(seed, trial, 0, "split"))

    def _create_fold(self, train: IndexArray, test: IndexArray, stream: tuple[int, int, int]) -> Fold:
        rows = self._add_target_noise(train, stream) if self.target_noise else self.rows
        spec = FoldSpec(rows, self.structure, self.scale, stream, self.split.in_order, self.split.gap)
        return PreparedFold(spec, train, test)

    def _subsample_training_rows(
        self, train: IndexArray, size: int, stream: tuple[int, int, int]
    ) -> IndexArray:
        """Keep a prefix of one random order, so that each size contains the smaller ones."""
        if len(train) < size:  # planning checks one trial, and partitions of groups vary in size
            raise DataError(f"train_size = {size:,} exceeds the {len(train):,} training rows of a fold.")
        if self.split.in_order:
            return np.sort(train)[-size:]
        labels = None if self.rows.labels is None else self.rows.labels[train]
        order = shuffle_stratified(len(train), labels, create_generator(*stream, "train_size"))
        return np.sort(train[order[:size]])

    def _add_target_noise(self, train: IndexArray, stream: tuple[int, int, int]) -> Rows:
        """Add noise to the training targets. A row's noise does not depend on the other training rows."""
        targets = self.rows.targets.copy()
        noise = create_generator(*stream, "target_noise").standard_normal(targets.shape)
        noisy = (targets + self.target_noise * noise)[train]
        targets[train] = noisy.clip(*self.noise_bounds) if self.noise_bounds else noisy
        return replace(self.rows, targets=targets)
