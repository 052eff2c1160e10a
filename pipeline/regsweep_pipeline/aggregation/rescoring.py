"""Computing new metrics from stored predictions, so that adding a metric refits nothing.

A rescored trial gets a new record with the old columns and the new ones. It refers to the same predictions.
"""

import dataclasses
import functools
import operator
import sys
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import redirect_stdout

import numpy as np

from regsweep_pipeline.evaluation.splits import TrialSplits, prepare_splits
from regsweep_pipeline.evaluation.trial import get_metric_columns, score_metric
from regsweep_pipeline.hashing.recorder import ProcessState
from regsweep_pipeline.planning.plan import Plan
from regsweep_pipeline.planning.task_group import TaskGroup
from regsweep_pipeline.storage.index import Rank, SelectedRecords, select_records
from regsweep_pipeline.storage.journal import RecordBlock, read_chunk
from regsweep_pipeline.storage.records import TrialRecords

_FLUSH_SECONDS = 1.0
_MAX_BLOCK_RECORDS = 256  # scored between two checks for a flush or a stop request


def rescore_trials(plan: Plan, stop: threading.Event | None = None) -> None:
    """Append a complete record for each unscored trial of `plan`, until `stop` is set."""
    blocks, flush_time = [], time.monotonic()
    for block in _iter_rescored_blocks(plan):
        blocks.append(block)
        if stop and stop.is_set():
            break
        if time.monotonic() - flush_time > _FLUSH_SECONDS:
            plan.journal.append_blocks(blocks)
            blocks, flush_time = [], time.monotonic()
    if blocks:
        plan.journal.append_blocks(blocks)


def _iter_rescored_blocks(plan: Plan) -> Iterator[RecordBlock]:
    index, groups = plan.journal_index, plan.grid.groups
    if index.unscored_mask is None:
        return
    group_indices = np.repeat(np.arange(len(groups)), [len(group.configurations) for group in groups])
    process = ProcessState()
    get_rescorer = functools.lru_cache(maxsize=1)(
        lambda number: _GroupRescorer(plan, groups[number], process)
    )
    ranks = np.where(index.unscored_mask, Rank.UNFINISHED, Rank.WITH_PREDICTIONS).astype(np.int8)
    for selected in select_records(plan.journal, list(index.unscored_files), plan.required, ranks):
        owners = np.where(selected.ranks == Rank.UNSCORED, group_indices[selected.configurations], -1)
        for number in np.unique(owners[owners >= 0]).tolist():
            yield from get_rescorer(number).iter_blocks(selected.filter_rows(owners == number))


class _GroupRescorer:
    """Scores one task group's records. They are ordered by chunk and by trial, so one of each is cached."""

    def __init__(self, plan: Plan, group: TaskGroup, process: ProcessState) -> None:
        self._plan, self._group = plan, group
        metrics = [metric for metric in group.metrics if not metric.needs_estimator]
        code = functools.reduce(operator.or_, (metric.reference.code for metric in metrics))
        self._recorder = process.get_recorder(code)
        with self._recorder:
            self._scorers = {metric.key: metric.load_scorer() for metric in metrics}
        self._get_splits = functools.lru_cache(maxsize=1)(self._prepare_splits)
        self._get_chunk = functools.lru_cache(maxsize=4)(functools.partial(read_chunk, plan.store))

    def iter_blocks(self, selected: SelectedRecords) -> Iterator[RecordBlock]:
        for start in range(0, len(selected.rows), _MAX_BLOCK_RECORDS):
            part = slice(start, start + _MAX_BLOCK_RECORDS)
            records = selected.records.take_rows(selected.rows[part])
            records.index["cell"] = selected.configurations[part]
            # This is the driver, so a metric's output must not mix with that of `--json`.
            with self._recorder, redirect_stdout(sys.stderr), warnings.catch_warnings(action="ignore"):
                records = self._add_metrics(records)
            dependencies = self._recorder.collect_inputs(self._plan.recording_options)
            records = dataclasses.replace(
                records, dependencies=tuple(sorted({*records.dependencies, *dependencies}))
            )
            yield RecordBlock.from_records(self._plan.required.configuration_keys, records)

    def _add_metrics(self, records: TrialRecords) -> TrialRecords:
        fold_count = self._group.dataset.data.metadata.fold_count
        scorers = {key: scorer for key, scorer in self._scorers.items() if key not in records.columns}
        columns = {n: width for key in scorers for n, width in get_metric_columns(key, fold_count).items()}
        values = np.full((len(records.index), sum(columns.values())), np.nan)
        nan_reasons = dict(records.nan_reasons)
        references = records.predictions.references if records.predictions else []
        locations = records.predictions.locations.tolist() if records.predictions else []
        for row, (chunk_index, position) in enumerate(locations):
            if chunk_index < 0:  # the trial diverged, so its metrics stay NaN
                continue
            trial = int(records.index["trial"][row])
            predictions = self._get_chunk(references[chunk_index]).get_predictions(position)
            results = {
                key: score_metric(s, self._get_splits(trial), predictions) for key, s in scorers.items()
            }
            values[row] = [value for metric_values, _ in results.values() for value in metric_values]
            nan_reasons |= {key: reason for key, (_, reason) in results.items() if reason}
        return dataclasses.replace(
            records,
            values=np.hstack([records.values, values]),
            columns={**records.columns, **columns},
            nan_reasons=nan_reasons,
        )

    def _prepare_splits(self, trial: int) -> TrialSplits:
        return prepare_splits(
            self._group.dataset.data, self._plan.study.seed, trial, self._group.preprocessing
        )
