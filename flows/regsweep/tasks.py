"""A run's stages as Prefect tasks."""

import itertools
import math
import traceback
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import wraps
from time import monotonic
from typing import Any

from regsweep.prefect_runtime.client import is_server_temporary
from regsweep.prefect_runtime.sdk import (
    NO_CACHE,
    Cancelled,
    Completed,
    Failed,
    PrefectFuture,
    State,
    Task,
    allow_failure,
    get_run_logger,
)
from regsweep.progress import format_duration
from regsweep.stages import CANCELLED_MESSAGE, STOPPED_MESSAGE, Run
from regsweep_data.redaction import redact_credentials
from regsweep_pipeline.analysis.formatting import format_count
from regsweep_pipeline.errors import InputError, RunError
lazy from regsweep_pipeline.aggregation.run_result import RunResult
lazy from regsweep_pipeline.execution.dispatch import Dispatcher, GroupProgress
lazy from regsweep_pipeline.planning.plan import Plan

MAX_UNGROUPED_PAIRS = 200  # of dataset and trainer
GROUPED_TASK_COUNT = 20  # approximate; for a study with more pairs
_FIRST_LOG_SECONDS = 5.0  # a task logs its progress whenever its age doubles
_MAX_FAILURE_MESSAGES = 3


@dataclass(frozen=True)
class TrainingUnit:
    """The task groups that one `train` task run covers."""

    name: str
    group_indices: Sequence[int]


@contextmanager
def redact_errors() -> Iterator[None]:
    """Replace an exception by one without URL credentials, since Prefect stores its message and traceback."""
    try:
        yield
    except InputError as error:
        raise InputError(redact_credentials(str(error))) from None
    except RunError as error:
        raise RunError(redact_credentials(str(error))) from None
    except Exception:
        raise RunError(redact_credentials(traceback.format_exc())) from None


def _define_task[**P, R](name: str, run_name: str | None = None) -> Callable[[Callable[P, R]], Task[P, R]]:
    """Return a decorator for tasks that are never cached or persisted, and whose errors are redacted."""

    def decorate(function: Callable[P, R]) -> Task[P, R]:
        @wraps(function)
        def call_redacted(*args: P.args, **kwargs: P.kwargs) -> R:
            with redact_errors():
                return function(*args, **kwargs)

        return Task(
            call_redacted,
            name=name,
            task_run_name=run_name or name,
            cache_policy=NO_CACHE,
            persist_result=False,
            retries=0,
        )

    return decorate


@_define_task("plan")
def plan_study(open_run: Callable[[], Run]) -> Run:
    """Validate the study, load its data and find the trials that the journal lacks."""
    run = open_run()
    get_run_logger().info(
        f"{run.plan.pending_count:,} of {run.plan.total_count:,} trials are to be computed."
    )
    for note in run.plan.notes:
        get_run_logger().info(redact_credentials(note))
    return run


@_define_task("train", run_name="{unit.name}")
def train_unit(run: Run, dispatcher: Dispatcher, unit: TrainingUnit) -> State:
    """Compute the pending trials of one dataset and trainer, or of several, as batches on Dask."""
    logger = get_run_logger()
    groups = [dispatcher.group_progress[index] for index in unit.group_indices]
    if not any(group.total_count for group in groups):
        return Completed(name="Cached", message="Every trial is already in the journal.")
    dispatcher.enable_groups(unit.group_indices)
    start_time, next_log_seconds = monotonic(), _FIRST_LOG_SECONDS
    has_logged_failure = False
    for group in groups:
        while not (group.done.wait(1) or run.outcome.done()):
            if not has_logged_failure and (failures := _format_failures(run.plan, unit, groups)):
                logger.error(redact_credentials(failures))
                has_logged_failure = True
            if (seconds := monotonic() - start_time) > next_log_seconds:
                if any(group.computed_count for group in groups):
                    logger.info(_format_counts(groups))
                next_log_seconds = 2 * seconds

    message = _format_counts(groups)
    if failures := _format_failures(run.plan, unit, groups):
        return Failed(message=redact_credentials(f"{message} {failures}"))
    if all(group.computed_count == group.total_count for group in groups):
        logger.info(message)
        return Completed(message=message)
    if run.is_cancelled:
        return Cancelled(message=f"{message} {CANCELLED_MESSAGE}")
    cause = dispatcher.error_message or STOPPED_MESSAGE
    return Failed(name="Incomplete", message=redact_credentials(f"{message} {cause}"))


@_define_task("aggregate")
def aggregate_results(publish_snapshot: Callable[[], RunResult]) -> RunResult:
    """Publish the journal as a snapshot."""
    result = publish_snapshot()
    get_run_logger().info(redact_credentials(f"The snapshot is {result.snapshot}"))
    return result


@_define_task("report")
def write_report(run: Run, result: RunResult) -> None:
    """Write the HTML report."""
    run.write_report(result)
    get_run_logger().info(redact_credentials(f"The report is {result.report}"))


@_define_task("diff")
def compute_diff(run: Run, result: RunResult) -> None:
    """Compare the snapshot with the previous run's."""
    run.compute_diff(result)


def list_training_units(plan: Plan) -> list[TrainingUnit]:
    """Return one unit per dataset and trainer or, past `MAX_UNGROUPED_PAIRS`, units of several pairs."""
    groups = plan.grid.groups
    datasets, trainers = [group.dataset.label for group in groups], [group.trainer.label for group in groups]
    # A temporary server has no UI in which to see the pairs, so it gets the lower overhead sooner.
    max_ungrouped = GROUPED_TASK_COUNT if is_server_temporary() else MAX_UNGROUPED_PAIRS
    size = 1 if len(groups) <= max_ungrouped else math.ceil(len(groups) / GROUPED_TASK_COUNT)
    # A unit has one label of the shorter axis, and consecutive labels of the longer one.
    shared_labels = min(trainers, datasets, key=lambda labels: len(set(labels)))
    indices_by_label: dict[str, list[int]] = {}
    for index, label in enumerate(shared_labels):
        indices_by_label.setdefault(label, []).append(index)
    units = []
    for indices in indices_by_label.values():
        for chunk in itertools.batched(indices, size, strict=False):
            trainer = _format_labels([trainers[index] for index in chunk], "trainers")
            dataset = _format_labels([datasets[index] for index in chunk], "datasets")
            units.append(TrainingUnit(redact_credentials(f"train {trainer} on {dataset}"), chunk))
    return units


def submit_training(run: Run, dispatcher: Dispatcher, unit: TrainingUnit) -> PrefectFuture[Any]:
    future = train_unit.submit(run, dispatcher, unit)
    # If Prefect cannot start the task run, its trials are computed without a record.
    future.add_done_callback(lambda _: dispatcher.enable_groups(unit.group_indices))
    return future


def wait_for_training(futures: Sequence[PrefectFuture[Any]]) -> list[Any]:
    """Wait for `train` task runs, and return them as upstream dependencies that block no task."""
    upstream = []
    for future in futures:
        future.wait()
        if future.state.is_failed() and isinstance(error := future.result(raise_on_failure=False), RunError):
            raise error  # the task's own code raised; failed trials only set its state
        if future.state.is_completed() or future.state.is_failed():
            upstream.append(allow_failure(future))
    return upstream


def _format_labels(labels: Sequence[str], plural: str) -> str:
    count = len(set(labels))
    return labels[0] if count == 1 else f"{count} {plural} ({labels[0]} to {labels[-1]})"


def _format_counts(groups: Sequence[GroupProgress]) -> str:
    computed_count = sum(group.computed_count for group in groups)
    total = format_count(sum(group.total_count for group in groups), "trial")
    seconds = sum(group.core_seconds for group in groups)
    duration = format_duration(seconds) if seconds >= 1 else f"{seconds:.2f} s"
    return f"{computed_count:,} of {total} computed, in {duration} of core time."


def _format_failures(plan: Plan, unit: TrainingUnit, groups: Sequence[GroupProgress]) -> str:
    counts: Counter[tuple[str, str]] = Counter()
    for index, progress in zip(unit.group_indices, groups, strict=True):
        group = plan.grid.groups[index]
        pair = f" ({group.trainer.label} on {group.dataset.label})" if len(groups) > 1 else ""
        for message, count in dict(progress.failure_counts).items():  # a copy: the dispatcher updates it
            counts[pair, message] += count
    sentences = [
        f"{format_count(count, 'trial')} failed{pair}: {message}."
        for (pair, message), count in counts.most_common(_MAX_FAILURE_MESSAGES)
    ]
    if len(counts) > _MAX_FAILURE_MESSAGES:
        sentences.append("The report lists the other failures.")
    if any(group.is_aborted and group.computed_count < group.total_count for group in groups):
        sentences.append("The trainer was stopped early.")
    return " ".join(sentences)
