"""Assembling prediction chunks into dense arrays on settings, trials and table rows."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from regsweep_pipeline.aggregation.manifest import Manifest
from regsweep_pipeline.evaluation.predictions import TrialPredictions, TrialTargets
from regsweep_pipeline.storage.index import list_overlapping_files, select_records
from regsweep_pipeline.storage.journal import Journal, make_damage_error, read_chunk
from regsweep_pipeline.storage.predictions import OUTPUT_NAMES, ChunkReference
from regsweep_pipeline.storage.store import Store

TARGET_NAMES = ("y_true", "fold", "sample_weight")


@dataclass(frozen=True)
class PredictionLocations:
    """Where the predictions of some settings and trials are stored."""

    store: Store
    chunks: list[ChunkReference]
    locations: NDArray[np.int32]  # settings × trials × (index into `chunks`, position); -1 if there is none
    table_index: NDArray[np.int64] | None  # the table position of each dataset row, if they differ

    @property
    def is_stored(self) -> NDArray[np.bool_]:
        return self.locations[..., 0] >= 0

    def iter_trials(
        self, settings: slice = slice(None), trials: slice = slice(None)
    ) -> Iterator[tuple[int, int, TrialTargets, TrialPredictions]]:
        """Yield setting offset, trial offset, targets and predictions. One chunk is in memory at a time."""
        locations = self.locations[settings, trials]
        members = defaultdict(list)
        offsets = np.argwhere(locations[..., 0] >= 0)
        for offset, location in zip(offsets.tolist(), locations[*offsets.T].tolist(), strict=True):
            members[location[0]].append((*offset, location[1]))
        for chunk_index, items in members.items():
            chunk = read_chunk(self.store, self.chunks[chunk_index])
            for setting, trial, position in items:
                targets = chunk.get_targets(position)
                if self.table_index is not None:
                    targets = dataclasses.replace(targets, row_indices=self.table_index[targets.row_indices])
                yield setting, trial, targets, chunk.get_predictions(position)


def locate_predictions(
    store: Store, manifest: Manifest, dataset: str, configurations: NDArray[np.int32], trials: range
) -> PredictionLocations:
    """Repeat the selection of records that built a snapshot, and return where their predictions are."""
    journal = Journal(store, manifest.file_names)
    distinct, inverse = np.unique(configurations, return_inverse=True)
    required = manifest.layout.required.take_configurations(distinct.tolist(), trials)
    ranks = np.zeros(required.shape, np.int8)
    locations = np.full((*required.shape, 2), -1, np.int32)
    chunks: list[ChunkReference] = []
    file_names = list_overlapping_files(manifest.extents, distinct, trials)
    for selected in select_records(journal, file_names, required, ranks):
        if predictions := selected.records.predictions:
            stored = predictions.locations[selected.rows]
            shifted = np.where(stored >= 0, stored + np.array([len(chunks), 0]), -1)
            locations[selected.configurations, selected.trials] = shifted
            chunks += predictions.references
    if journal.damaged:
        raise make_damage_error(store, min(journal.damaged))
    return PredictionLocations(store, chunks, locations[inverse], manifest.layout.get_table_index(dataset))


@dataclass
class PredictionShapes:
    """What one pass over the chunks finds: enough to allocate the dense arrays."""

    rows: NDArray[np.int64]  # the sorted table positions
    repeat_count: int = 1  # the most times that one trial tests a row
    samples: dict[str, NDArray[Any]] = field(default_factory=dict)  # by name: no rows, but dtype and columns
    min_tested_count: int = np.iinfo(np.int64).max  # over trials


def scan_shapes(source: PredictionLocations) -> PredictionShapes:
    shapes, scanned_trials = PredictionShapes(np.empty(0, np.int64)), set()
    for _, trial, targets, predictions in source.iter_trials():
        names: tuple[str, ...] = OUTPUT_NAMES
        if trial not in scanned_trials:
            scanned_trials.add(trial)
            names += TARGET_NAMES
            rows, counts = np.unique(targets.row_indices, return_counts=True)
            shapes.rows = np.union1d(shapes.rows, rows)
            shapes.repeat_count = max(shapes.repeat_count, int(counts.max()))
            shapes.min_tested_count = min(shapes.min_tested_count, len(targets.row_indices))
        for name in names:
            values, sample = _get_values(name, targets, predictions), shapes.samples.get(name)
            if values is not None and (sample is None or sample.dtype != values.dtype):
                dtype = values.dtype if sample is None else np.promote_types(sample.dtype, values.dtype)
                shapes.samples[name] = np.empty((0, *values.shape[1:]), dtype)
    return shapes


def read_block(
    source: PredictionLocations,
    shapes: PredictionShapes,
    fill_values: dict[str, Any],
    settings: slice,
    trials: slice,
) -> dict[str, NDArray[Any]]:
    """Return an array for each name in `fill_values`, with the dtype of its fill value.

    Outputs are settings × trials × repeats × rows × columns. Targets have one setting.
    """
    setting_count, trial_count, _ = source.locations[settings, trials].shape
    arrays = {}
    for name, fill_value in fill_values.items():
        outer_shape = (1 if name in TARGET_NAMES else setting_count, trial_count, shapes.repeat_count)
        arrays[name] = np.full((*outer_shape, len(shapes.rows), *shapes.samples[name].shape[1:]), fill_value)
    positions_by_trial = {}
    for setting, trial, targets, predictions in source.iter_trials(settings, trials):
        is_new_trial = trial not in positions_by_trial
        if is_new_trial:
            repeats = _count_earlier_occurrences(targets.row_indices) if shapes.repeat_count > 1 else 0
            positions_by_trial[trial] = (repeats, np.searchsorted(shapes.rows, targets.row_indices))
        for name, array in arrays.items():
            is_target = name in TARGET_NAMES
            if (is_new_trial or not is_target) and (
                values := _get_values(name, targets, predictions)
            ) is not None:
                array[0 if is_target else setting, trial][positions_by_trial[trial]] = values
    return arrays


def _get_values(name: str, targets: TrialTargets, predictions: TrialPredictions) -> NDArray[Any] | None:
    if name == "fold":
        return np.repeat(np.arange(len(targets.fold_sizes)), targets.fold_sizes)
    if name in TARGET_NAMES:
        return targets.y_true if name == "y_true" else targets.weights
    return getattr(predictions, name)  # type: ignore[no-any-return]


def _count_earlier_occurrences(values: NDArray[np.int64]) -> NDArray[np.intp]:
    order = np.argsort(values, kind="stable")
    counts = np.empty(len(values), np.intp)
    counts[order] = np.arange(len(values)) - np.searchsorted(values[order], values[order])
    return counts
