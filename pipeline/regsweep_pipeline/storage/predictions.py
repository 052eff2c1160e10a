"""Predictions as compressed chunks. A runner encodes them, so the driver only copies bytes to the journal.

A chunk is a zstd frame around an `.npz` archive. It holds the predictions of trials whose outputs have the
same names, column counts and dtypes, with each trial's targets stored once. The encoding is lossless, so a
metric computed from a chunk equals the one computed during the trial.
"""

import io
import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from compression import zstd
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from regsweep_pipeline.errors import InputError
from regsweep_pipeline.evaluation.predictions import TrialPredictions, TrialTargets

OUTPUT_NAMES = ("y_pred", "y_proba", "y_score")


class PredictionsUnavailableError(InputError):
    """Predictions were not stored, or a file that holds them is missing or corrupt."""


class ChunkReference(NamedTuple):
    """The byte range of a chunk in a journal file."""

    file_name: str
    start: int
    stop: int
    checksum: str


@dataclass(frozen=True)
class PredictionChunks:
    """The predictions of some trial records: bytes before they are written, and references afterwards."""

    chunks: Sequence[bytes | ChunkReference]
    locations: NDArray[np.int32]  # records × (chunk index, position in the chunk); -1 without predictions

    @property
    def nbytes(self) -> int:
        return sum(len(chunk) for chunk in self.chunks if isinstance(chunk, bytes))

    @property
    def references(self) -> list[ChunkReference]:
        """The chunks of records that were read from the journal."""
        return [chunk for chunk in self.chunks if isinstance(chunk, ChunkReference)]


def pack_predictions(
    predictions: Sequence[TrialPredictions | None], trials: Sequence[int], targets: Mapping[int, TrialTargets]
) -> PredictionChunks:
    """Encode a batch. `predictions` and `trials` have one item per record. `targets` is keyed by trial."""
    members: defaultdict[tuple[Any, ...], list[tuple[int, TrialPredictions]]] = defaultdict(list)
    for position, item in enumerate(predictions):
        if item is not None:
            signature = (item.y_pred.dtype, _get_signature(item.y_proba), _get_signature(item.y_score))
            members[signature].append((position, item))
    chunks = []
    locations = np.full((len(predictions), 2), -1, np.int32)
    for chunk_index, group in enumerate(members.values()):
        positions = [position for position, _ in group]
        locations[positions, 0], locations[positions, 1] = chunk_index, np.arange(len(group))
        chunk_trials, target_indices = np.unique([trials[p] for p in positions], return_inverse=True)
        chunk_targets = [targets[trial] for trial in chunk_trials.tolist()]
        chunks.append(_encode_chunk([item for _, item in group], chunk_targets, target_indices))
    return PredictionChunks(chunks, locations)


def concatenate_chunks(
    parts: Sequence[PredictionChunks | None], record_counts: Sequence[int]
) -> PredictionChunks | None:
    """Concatenate the predictions of consecutive records. A part that is None has no predictions."""
    if all(part is None for part in parts):
        return None
    chunks: list[bytes | ChunkReference] = []
    locations = np.full((sum(record_counts), 2), -1, np.int32)
    for part, stop in zip(parts, itertools.accumulate(record_counts), strict=True):
        if part is not None:
            shifted = np.where(part.locations >= 0, part.locations + np.array([len(chunks), 0]), -1)
            locations[stop - len(shifted) : stop] = shifted
            chunks += part.chunks
    return PredictionChunks(chunks, locations)


class DecodedChunk:
    """A chunk's arrays, sliced by position."""

    def __init__(self, chunk: bytes) -> None:
        with np.load(io.BytesIO(zstd.decompress(chunk)), allow_pickle=False) as archive:
            self._arrays = arrays = {name: _widen_integers(archive[name]) for name in archive}
        self._target_indices: list[int] = arrays["target_indices"].tolist()
        row_counts = arrays["fold_sizes"].sum(axis=1)
        self._target_bounds = [0, *np.cumsum(row_counts).tolist()]
        self._output_bounds = [0, *np.cumsum(row_counts[self._target_indices]).tolist()]

    def get_predictions(self, position: int) -> TrialPredictions:
        rows = slice(*self._output_bounds[position : position + 2])
        y_proba, y_score = (self._arrays[n][rows] if n in self._arrays else None for n in OUTPUT_NAMES[1:])
        return TrialPredictions(self._arrays["y_pred"][rows], y_proba, y_score)

    def get_targets(self, position: int) -> TrialTargets:
        index, arrays = self._target_indices[position], self._arrays
        rows = slice(*self._target_bounds[index : index + 2])
        return TrialTargets(
            arrays["row_indices"][rows],
            tuple(arrays["fold_sizes"][index].tolist()),
            arrays["y_true"][rows],
            arrays["weights"][rows] if "weights" in arrays else None,
        )


def _get_signature(output: NDArray[Any] | None) -> tuple[Any, ...] | None:
    return None if output is None else (output.dtype, output.shape[1:])


def _encode_chunk(
    predictions: Sequence[TrialPredictions], targets: Sequence[TrialTargets], target_indices: NDArray[np.intp]
) -> bytes:
    arrays: dict[str, Any] = {
        "target_indices": target_indices,
        "fold_sizes": np.array([target.fold_sizes for target in targets]),
    }
    for items, names in ((predictions, OUTPUT_NAMES), (targets, ("row_indices", "y_true", "weights"))):
        for name in names:
            if getattr(items[0], name) is not None:
                arrays[name] = np.concatenate([getattr(item, name) for item in items])
    arrays = {name: _narrow_integers(array) for name, array in arrays.items()}
    archive = io.BytesIO()
    np.savez(archive, allow_pickle=False, **arrays)
    return zstd.compress(archive.getbuffer(), level=1)


def _narrow_integers(array: NDArray[Any]) -> NDArray[Any]:
    """Cast indices and counts to the smallest unsigned dtype that holds them."""
    if array.dtype.kind not in "iu" or array.min(initial=0) < 0:
        return array
    return array.astype(np.min_scalar_type(int(array.max(initial=0))))


def _widen_integers(array: NDArray[Any]) -> NDArray[Any]:
    return array.astype(np.int64) if array.dtype.kind == "u" else array
