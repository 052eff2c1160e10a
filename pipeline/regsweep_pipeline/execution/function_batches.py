"""Running a batch of a plain function's trials, in a runner process."""

import os
import time
from array import array
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from regsweep_pipeline.errors import format_exception
from regsweep_pipeline.evaluation import function_outputs
from regsweep_pipeline.evaluation.function_calls import FunctionCaller, derive_function_seed
from regsweep_pipeline.evaluation.function_outputs import ReturnValueError, Shapes
from regsweep_pipeline.execution.messages import IDLE, Batch, TaskSpec
from regsweep_pipeline.hashing.user_code import exit_if_forked
from regsweep_pipeline.status import Status
from regsweep_pipeline.storage.records import INDEX_DTYPE, TrialRecords

_MAX_BATCH_VALUES = 1_000_000  # bounds the size of a result, and so the driver's memory
_FLOAT_TYPES = frozenset({float, np.float64, np.float32, bool})


@dataclass(slots=True)
class _OutputTable:
    """The return values that have one signature, flattened."""

    shapes: Shapes
    positions: list[int] = field(default_factory=list)  # in the batch
    values: array[float] = field(default_factory=lambda: array("d"))


class _OutputCollector:
    """The outcomes of one batch. `width` is the number of values in a row that can hold any of them."""

    def __init__(self, max_value_count: int) -> None:
        self.width = 1
        self.failures: dict[int, str] = {}
        self._max_value_count = max_value_count
        self._tables: dict[Hashable, _OutputTable] = {}

    def add_returned(self, position: int, returned: Any) -> None:
        is_flat = type(returned) is dict and (
            _FLOAT_TYPES.issuperset(map(type, returned.values()))
            or all(map(_is_exact_float, returned.values()))
        )
        if is_flat and (table := self._tables.get(tuple(returned))):  # the hot path: known keys, and numbers
            table.values.extend(returned.values())
        else:
            outputs = function_outputs.convert_outputs(returned, self._max_value_count)
            shapes = {name: values.shape for name, values in outputs.items()}
            key = tuple(shapes.items()) if any(shapes.values()) else tuple(shapes)
            if not (table := self._tables.get(key)):
                table = self._tables[key] = _OutputTable(shapes)
                self.width += sum(values.size for values in outputs.values())
            for values in outputs.values():
                table.values.frombytes(values.tobytes())
        table.positions.append(position)

    def build_records(self, batch: Batch, seconds: array[float], hosts: Mapping[str, str]) -> TrialRecords:
        tables, columns = list(self._tables.values()), dict(batch.columns)
        for table in tables:
            columns |= function_outputs.get_output_widths(table.shapes)
        index = np.zeros(count := len(seconds), INDEX_DTYPE)
        index["cell"], index["trial"], index["seconds"] = (
            batch.settings[:count],
            batch.trials[:count],
            seconds,
        )
        index["status"] = Status.FAILED
        index["message"][list(self.failures)] = np.arange(len(self.failures))
        messages = list(self.failures.values())
        records = TrialRecords(
            index, np.full((count, sum(columns.values())), np.nan), columns, messages, hosts
        )
        for table in tables:
            rows, start = np.array(table.positions), 0
            index["status"][rows], index["message"][rows] = Status.OK, len(messages)
            messages.append(function_outputs.format_signature(table.shapes))
            records.get_column("fit_seconds")[rows, 0] = np.array(seconds)[rows]
            values = np.array(table.values).reshape(len(rows), -1)
            for column, width in function_outputs.get_output_widths(table.shapes).items():
                records.get_column(column)[rows] = values[:, start : (start := start + width)]
        return records


def _is_exact_float(value: Any) -> bool:
    return type(value) in _FLOAT_TYPES or (type(value) in (int, np.int64) and abs(int(value)) <= 2**53)


class LoadedFunction:
    """A task group with its function imported."""

    def __init__(self, spec: TaskSpec, hosts: Mapping[str, str]) -> None:
        self.spec, self._hosts = spec, hosts
        self._caller = FunctionCaller(spec.trainer.load_object(), spec.trainer.code.may_use_random)

    def run_batch(self, batch: Batch, shared_position: memoryview) -> TrialRecords:
        spec, pid, call_function = self.spec, os.getpid(), self._caller.call_function
        collector, seconds = _OutputCollector(spec.outputs.max_value_count), array("d")
        seeded_trial, seed, start_time = -1, 0, time.perf_counter()
        deadline = start_time + batch.seconds
        pairs = zip(batch.settings.tolist(), batch.trials.tolist(), strict=True)
        for position, (setting, trial) in enumerate(pairs):
            shared_position[0] = position
            if trial != seeded_trial:
                seeded_trial, seed = trial, derive_function_seed(spec.seed, trial)
            try:
                collector.add_returned(position, call_function(spec.settings[setting].candidates[0], seed))
            except ReturnValueError as error:  # without a location, which would be in this package
                collector.failures[position] = format_exception(error.with_traceback(None))
            except BaseException as error:  # even sys.exit() fails only this trial
                exit_if_forked(pid, error)
                collector.failures[position] = format_exception(error)
            exit_if_forked(pid)
            seconds.append((end_time := time.perf_counter()) - start_time)
            if (start_time := end_time) > deadline or len(seconds) * collector.width > _MAX_BATCH_VALUES:
                break
        shared_position[0] = IDLE
        return collector.build_records(batch, seconds, self._hosts)

    def describe_nan_metrics(self, records: TrialRecords) -> list[str]:
        """Return no warning: a NaN from a function is an ordinary result."""
        return []
