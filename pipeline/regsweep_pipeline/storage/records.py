"""Trial results as arrays: what runners return and what the journal stores."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from regsweep_core.protocol import FloatArray
from regsweep_pipeline.status import Status
from regsweep_pipeline.storage.predictions import PredictionChunks, concatenate_chunks

# The field names are part of the disk format. `cell` indexes the block's configuration keys, and `message`
# indexes `TrialRecords.messages`. `seconds` is the duration of the whole trial, including scoring.
INDEX_DTYPE = np.dtype(
    [("cell", "<i4"), ("trial", "<i4"), ("status", "i1"), ("message", "<i4"), ("seconds", "<f4")]
)


@dataclass(frozen=True)
class TrialRecords:
    """One record per trial, all with the same columns."""

    index: NDArray[np.void]
    values: FloatArray  # records × total column width
    columns: Mapping[str, int]  # widths by name
    messages: Sequence[str]
    hosts: Mapping[str, str]  # CPU models by host name
    predictions: PredictionChunks | None = None
    nan_reasons: Mapping[str, str] = field(default_factory=dict)  # by metric key: why a record has NaN for it
    dependencies: tuple[str, ...] = ()  # what user code imported and read; opaque to this package

    @property
    def nbytes(self) -> int:
        """The memory that buffering these records takes."""
        return self.values.nbytes + (self.predictions.nbytes if self.predictions else 0)

    def get_column(self, name: str) -> FloatArray:
        """Return a view of one column, records × width."""
        start = 0
        for column, width in self.columns.items():
            if column == name:
                return self.values[:, start : start + width]
            start += width
        raise KeyError(name)

    def take_rows(self, rows: NDArray[np.intp]) -> Self:
        """Return a copy of the records at the positions `rows`."""
        predictions = self.predictions and PredictionChunks(
            self.predictions.chunks, self.predictions.locations[rows]
        )
        return dataclasses.replace(
            self, index=self.index[rows], values=self.values[rows], predictions=predictions
        )


def is_finished(status: NDArray[Any]) -> NDArray[np.bool_]:
    """Return where a trial needs no retry. Divergence is a result, and failure is not."""
    return (status == Status.OK) | (status == Status.DIVERGED)  # type: ignore[no-any-return]


def is_pending(status: NDArray[Any]) -> NDArray[np.bool_]:
    """Return where the next run would compute a trial."""
    return (status == Status.PENDING) | (status == Status.FAILED)  # type: ignore[no-any-return]


def make_failure_record(
    configuration: int, trial: int, message: str, seconds: float, columns: Mapping[str, int]
) -> TrialRecords:
    index = np.array([(configuration, trial, Status.FAILED, 0, seconds)], INDEX_DTYPE)
    return TrialRecords(index, np.full((1, sum(columns.values())), np.nan), columns, [message], {})


def concatenate_records(parts: Sequence[TrialRecords]) -> TrialRecords:
    """Concatenate records that have the same columns."""
    record_counts = [len(part.index) for part in parts]
    index = np.concatenate([part.index for part in parts])
    message_offsets = np.cumsum([0] + [len(part.messages) for part in parts[:-1]])
    index["message"] += np.repeat(message_offsets, record_counts)
    return TrialRecords(
        index,
        np.concatenate([part.values for part in parts]),
        parts[0].columns,
        [message for part in parts for message in part.messages],
        {host: cpu for part in parts for host, cpu in part.hosts.items()},
        concatenate_chunks([part.predictions for part in parts], record_counts),
        {key: reason for part in parts for key, reason in part.nan_reasons.items()},
        tuple(sorted({dependency for part in parts for dependency in part.dependencies})),
    )
