"""The child process that runs trials. It may hang or crash, so its worker monitors it from outside."""

import contextlib
import dataclasses
import functools
import gc
import importlib
import mmap
import os
import pickle
import platform
import sys
import time
import warnings
from array import array
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

from regsweep_data.dataset import Dataset
from regsweep_pipeline.errors import format_exception
from regsweep_pipeline.evaluation.lane_fits import LaneScheduler, should_run_in_lanes
from regsweep_pipeline.evaluation.predictions import TrialPredictions, TrialTargets
from regsweep_pipeline.evaluation.scoring import NAN
from regsweep_pipeline.evaluation.shared_fits import run_shared_trials
from regsweep_pipeline.evaluation.splits import TrialSplits, prepare_splits
from regsweep_pipeline.evaluation.trial import TrialResult, TrialRunner
from regsweep_pipeline.events import Notice
from regsweep_pipeline.execution.function_batches import LoadedFunction
from regsweep_pipeline.execution.messages import (
    IDLE,
    Batch,
    BatchResult,
    SerializedPayload,
    TaskSpec,
    WorkerRejection,
)
from regsweep_pipeline.hashing.recorder import DependencyRecorder, ProcessState
from regsweep_pipeline.hashing.user_code import LocalModuleImporter, exit_if_forked
from regsweep_pipeline.status import Status
from regsweep_pipeline.storage.predictions import pack_predictions
from regsweep_pipeline.storage.records import INDEX_DTYPE, TrialRecords
from regsweep_pipeline.study.trainers import load_trainer

COMPILING = Notice("Compiling the kernels. This happens once on each machine.")
_MAX_BATCH_PREDICTION_BYTES = 16 << 20  # bounds the size of a result, and so the driver's memory


class LoadedTaskGroup:
    """A task group with its trainer and metrics imported."""

    def __init__(self, spec: TaskSpec, dataset: Dataset, on_compile: Callable[[], None]) -> None:
        self.spec, self._dataset, self._on_compile = spec, dataset, on_compile
        self._trainer = load_trainer(spec.trainer)
        scorers = {metric.key: metric.load_scorer() for metric in spec.metrics}
        self._runner = TrialRunner(spec.fit_spec.make_fitter(self._trainer, dataset), spec.outputs, scorers)
        self._cold_settings = set(range(len(spec.settings)))

    def run_batch(self, batch: Batch, shared_position: memoryview) -> TrialRecords:
        spec, settings, trials = self.spec, batch.settings.tolist(), batch.trials.tolist()
        for setting in self._cold_settings.intersection(settings):  # exclude compilation from trial times
            for params in spec.settings[setting].valid_candidates:
                self._trainer.warm_up(params, spec.shape, self._on_compile)
        self._cold_settings.difference_update(settings)

        width = sum(batch.columns.values())
        values, statuses, seconds, elapsed = array("d"), array("b"), array("d"), 0.0
        messages: dict[int, str] = {}
        nan_reasons: dict[str, str] = {}
        predictions: list[TrialPredictions | None] = []
        targets: dict[int, TrialTargets] = {}
        prediction_bytes = 0
        for result, trial_seconds, may_stop in self._iter_outcomes(batch, shared_position, targets):
            if isinstance(result, BaseException):
                messages[len(statuses)] = format_exception(result)
                result = TrialResult(Status.FAILED, [])
            values.fromlist(result.row)
            if len(result.row) < width:
                values.fromlist([NAN] * (width - len(result.row)))
            statuses.append(result.status)
            predictions.append(result.predictions)
            if result.predictions:
                prediction_bytes += result.predictions.nbytes
            if result.nan_reasons:
                nan_reasons |= result.nan_reasons
            seconds.append(trial_seconds)
            elapsed += trial_seconds
            if may_stop and (elapsed > batch.seconds or prediction_bytes > _MAX_BATCH_PREDICTION_BYTES):
                break
        shared_position[0] = IDLE

        index = np.zeros(count := len(statuses), INDEX_DTYPE)
        index["cell"], index["trial"] = batch.settings[:count], batch.trials[:count]
        index["status"], index["seconds"] = statuses, seconds
        index["message"][list(messages)] = np.arange(len(messages))
        chunks = pack_predictions(predictions, trials[:count], targets) if spec.outputs.predictions else None
        rows = np.array(values).reshape(count, width)
        return TrialRecords(index, rows, batch.columns, list(messages.values()), _HOST, chunks, nan_reasons)

    def _iter_outcomes(
        self, batch: Batch, shared_position: memoryview, targets: dict[int, TrialTargets]
    ) -> Iterator[tuple[TrialResult | BaseException, float, bool]]:
        """Yield each trial's outcome and seconds in order, and whether the batch may end after it."""
        spec, trials, pid = self.spec, batch.trials.tolist(), os.getpid()
        settings = [spec.settings[index] for index in batch.settings.tolist()]
        position, on_end = 0, functools.partial(exit_if_forked, pid)

        def set_position(offset: int) -> None:
            shared_position[0] = position + offset

        @functools.lru_cache(maxsize=1)
        def get_splits(trial: int) -> TrialSplits:
            splits = prepare_splits(self._dataset, spec.seed, trial, spec.fit_spec.preprocessing)
            if spec.outputs.predictions:
                targets[trial] = splits.targets
            return splits

        if any(should_run_in_lanes(self._runner, spec.settings[i]) for i in set(batch.settings.tolist())):
            scheduler = LaneScheduler(self._runner, get_splits, batch.timeout, set_position, on_end)
            entries = zip(settings, trials, strict=True)
            for lane_trial in scheduler.run_trials(entries, batch.seconds, _MAX_BATCH_PREDICTION_BYTES):
                assert lane_trial.outcome is not None
                yield lane_trial.outcome, lane_trial.seconds, False
            return

        while position < len(trials):
            setting, trial, end = settings[position], trials[position], position + 1
            shared_position[0], start_time = position, time.perf_counter()
            if (group := setting.sharing_group) is not None:
                while end < len(trials) and trials[end] == trial and settings[end].sharing_group == group:
                    end += 1
            outcome: TrialResult | BaseException | None = None
            try:
                splits = get_splits(trial)
                if end == position + 1:
                    outcome = self._runner.run_trial(setting, splits)
                else:
                    limits = batch.seconds, batch.timeout
                    shared = run_shared_trials(
                        self._runner, settings[position:end], splits, *limits, set_position, on_end
                    )
            except BaseException as error:  # even sys.exit() fails only this trial
                exit_if_forked(pid, error)
                outcome = error
            exit_if_forked(pid)
            if outcome is not None:
                position += 1
                yield outcome, time.perf_counter() - start_time, True
                continue
            for member in shared:
                assert member.outcome is not None
                position += 1
                yield member.outcome, member.seconds, member is shared[-1]

    def describe_nan_metrics(self, records: TrialRecords) -> list[str]:
        return [
            f'The metric "{metric.name}" is NaN: {records.nan_reasons[metric.key]}'
            for metric in self.spec.metrics
            if metric.key in records.nan_reasons
        ]


def load_task_group(
    spec: TaskSpec, dataset: Dataset, on_compile: Callable[[], None]
) -> LoadedTaskGroup | LoadedFunction:
    is_function = dataset.metadata.task == "function"
    return LoadedFunction(spec, _HOST) if is_function else LoadedTaskGroup(spec, dataset, on_compile)


class BatchServer:
    """Runs the batches that arrive on a pipe, and caches the datasets and task groups that it has loaded."""

    def __init__(self, pipe: Connection, shared_position: memoryview) -> None:
        self._pipe, self._shared_position = pipe, shared_position
        self._payloads: dict[str, SerializedPayload] = {}
        self._datasets: dict[str, dict[str, Dataset]] = {}  # by payload key and label
        self._groups: dict[str, tuple[DependencyRecorder, LoadedTaskGroup | LoadedFunction]] = {}
        self._process_state = ProcessState()
        self._warnings: dict[str, str] = {}
        warnings.showwarning = self._record_warning

    def serve_requests(self) -> None:
        while True:
            match self._pipe.recv():
                case SerializedPayload() as payload:
                    self._payloads[payload.key] = payload
                case (dataset_key, spec_key, batch):
                    self._pipe.send(self._handle_batch(dataset_key, spec_key, batch))
                case None:  # clear the caches, to free memory
                    self._payloads, self._datasets, self._groups = {}, {}, {}

    def _handle_batch(self, dataset_key: str, spec_key: str, batch: Batch) -> BatchResult | WorkerRejection:
        if spec_key not in self._groups:
            if differences := self._payloads[spec_key].code.find_local_differences():
                return WorkerRejection(f"its code differs from the driver's: {'; '.join(differences[:4])}")
            try:
                self._load_group(dataset_key, self._payloads.pop(spec_key))
            except Exception as error:
                return WorkerRejection(f"it cannot load the study's code: {format_exception(error)}")
        recorder, group = self._groups[spec_key]
        self._warnings.clear()
        with recorder:
            records = group.run_batch(batch, self._shared_position)
        dependencies = recorder.collect_dependencies(group.spec.recording_options)
        records = dataclasses.replace(records, dependencies=dependencies)
        return BatchResult(records, [*self._warnings.values(), *group.describe_nan_metrics(records)])

    def _load_group(self, dataset_key: str, spec: SerializedPayload) -> None:
        if dataset_key not in self._datasets:
            payload = self._payloads.pop(dataset_key)
            with LocalModuleImporter(payload.code.local):  # a generator's parameter may be a user's object
                self._datasets[dataset_key] = pickle.loads(payload.body)
        with self._process_state.get_recorder(spec.code) as recorder:
            task_spec = pickle.loads(spec.body)
            dataset = self._datasets[dataset_key][task_spec.dataset_label]
            group = load_task_group(task_spec, dataset, lambda: self._pipe.send(COMPILING))
        self._groups[spec.key] = (recorder, group)
        gc.freeze()  # exclude the imported libraries from later collections

    def _record_warning(self, message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
        self._warnings.setdefault(category.__name__, f"{category.__name__}: {message}".partition("\n")[0])


def _read_cpu_model() -> str:
    with contextlib.suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        for line in lines:
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.machine()


_HOST = {platform.node(): _read_cpu_model()}


def main(pipe_descriptor: str, memory_descriptor: str, *preload_modules: str) -> None:
    with contextlib.suppress(OSError):  # make this process the first target of Linux's OOM killer
        Path("/proc/self/oom_score_adj").write_text("1000")
    gc.disable()
    for module in preload_modules:
        importlib.import_module(module)
    gc.enable()
    with contextlib.suppress(EOFError, ConnectionError):
        shared_position = memoryview(mmap.mmap(int(memory_descriptor), 8)).cast("q")
        BatchServer(Connection(int(pipe_descriptor)), shared_position).serve_requests()


if __name__ == "__main__":
    main(*sys.argv[1:])
