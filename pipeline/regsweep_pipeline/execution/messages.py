"""The messages between the driver, the workers and their runner processes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from regsweep_core.protocol import DataShape
from regsweep_pipeline.evaluation.fitting import Setting
from regsweep_pipeline.evaluation.trial import OutputOptions
from regsweep_pipeline.hashing.dependencies import RecordingOptions
from regsweep_pipeline.hashing.source import CodeDependencies
from regsweep_pipeline.hashing.user_code import CodeReference
from regsweep_pipeline.storage.records import TrialRecords
from regsweep_pipeline.study.fit_spec import FitSpec
from regsweep_pipeline.study.metrics import Metric
lazy from regsweep_pipeline.planning.task_group import TaskGroup

IDLE = -1  # otherwise the integer that a runner shares is the running trial's position in its batch


@dataclass(frozen=True)
class TaskSpec:
    """Everything that a runner needs for one task group, except the dataset."""

    trainer: CodeReference
    settings: Sequence[Setting]
    metrics: Sequence[Metric]
    outputs: OutputOptions
    seed: int
    shape: DataShape
    fit_spec: FitSpec
    dataset_label: str
    recording_options: RecordingOptions

    @classmethod
    def from_task_group(cls, group: TaskGroup, seed: int, options: RecordingOptions) -> Self:
        trainer, shape = group.trainer.reference, group.dataset.shape
        fields = group.settings, group.metrics, group.outputs, seed, shape, group.fit_spec
        return cls(trainer, *fields, group.dataset.label, options)


@dataclass(frozen=True)
class SerializedPayload:
    """Datasets by label, or a TaskSpec. Sent once to each worker, and unpickled after `code` is verified."""

    key: str
    code: CodeDependencies
    body: bytes


@dataclass(frozen=True)
class Batch:
    """Trials of one task group, sorted by trial so that each split is prepared once."""

    run_id: str
    settings: NDArray[np.intp]
    trials: NDArray[np.intp]
    columns: Mapping[str, int]
    seconds: float  # time budget, after which the runner starts no further trial
    timeout: float | None
    memory_limit: int | None


@dataclass(frozen=True)
class BatchResult:
    """The completed trials of a batch, with the setting's index as `cell`. The driver resubmits the rest."""

    records: TrialRecords
    warnings: Sequence[str] = ()


@dataclass(frozen=True)
class WorkerRejection:
    """The worker's code or libraries differ from the driver's, or it cannot load the study."""

    reason: str
    address: str = ""
    name: str = ""
