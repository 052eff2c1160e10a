"""The aggregation stage: publish a study's journal records as a zarr snapshot."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from regsweep_data.resampling.resampled import ResampledDataset
from regsweep_data.sketch import compute_row_sketch
from regsweep_pipeline.aggregation import status_counts
from regsweep_pipeline.aggregation.function_schema import add_output_variables, describe_missing_outputs
from regsweep_pipeline.aggregation.layout import Layout, make_layout
from regsweep_pipeline.aggregation.manifest import Manifest
from regsweep_pipeline.aggregation.run_result import RunResult
from regsweep_pipeline.aggregation.writer import write_snapshot
from regsweep_pipeline.analysis.formatting import format_count
from regsweep_pipeline.planning.plan import Plan
from regsweep_pipeline.storage.checksums import add_snapshot_checksums
from regsweep_pipeline.storage.files import write_staged_file
from regsweep_pipeline.storage.generations import close_generation
from regsweep_pipeline.storage.index import JournalIndex
from regsweep_pipeline.storage.journal import Journal
lazy from regsweep_pipeline.execution.dispatch import ExecutionResult

_MAX_FAILURES_SHOWN = 5


def publish_snapshot(execution: ExecutionResult) -> RunResult:
    """Write a snapshot, unless the newest one has the same content."""
    plan, store = execution.plan, execution.plan.store
    if plan.current_snapshot:
        return RunResult(
            store,
            store.list_runs()[-1],
            plan.current_snapshot,
            plan.total_count,
            plan.reused_count,
            dropped=plan.dropped_count,
        )
    final = plan.reindex_journal() if execution.computed_count or plan.journal_index.unscored_count else plan
    layout, index = make_layout(final), final.journal_index
    existing_run = plan.find_published_run(index)
    run = existing_run or _write_planned_run(plan, layout, index)
    if (plan.opened_generation or plan.has_open_generation) and not execution.is_interrupted:
        close_generation(plan.journal)
    counts = status_counts.count_trials_by_status(layout, index)
    failures, _ = status_counts.count_failure_messages(layout, index)
    return RunResult(
        store,
        run,
        store.get_snapshot_url(run),
        total=plan.total_count,
        reused=plan.reused_count,
        computed=execution.computed_count,
        failed=counts["failed"],
        pending=counts["pending"],
        dropped=counts.get("dropped", 0),
        changed=existing_run is None,
        failures=failures,
        problems=(
            *_describe_failures(failures),
            *describe_missing_outputs(layout, index),
            *filter(None, [execution.error_message, final.dependency_conflict]),
        ),
    )


def _write_planned_run(plan: Plan, layout: Layout, index: JournalIndex) -> str:
    if not (plan.pending_count or plan.journal_index.unscored_count):  # otherwise `begin_run` has written it
        plan.write_to_journal()
    layout = dataclasses.replace(layout, attrs=layout.attrs | {"row_sketches": _compute_row_sketches(plan)})
    return write_run(plan.journal, layout, index, plan.hash_content(index))


def write_run(journal: Journal, layout: Layout, index: JournalIndex, content_hash: str) -> str:
    """Publish a manifest and a snapshot, and return the run's id."""
    run = journal.store.generate_run_id()
    manifest_name = Manifest.from_index(run, layout, index).write_to_journal(journal)
    run_attrs = {"run": run, "content": content_hash, "manifest": manifest_name}
    layout = add_output_variables(layout, index)
    with journal.store.stage_snapshot(run) as path:
        write_snapshot(functools.partial(write_staged_file, path), journal, layout, index, run_attrs)
        add_snapshot_checksums(path)
    return run


def _compute_row_sketches(plan: Plan) -> dict[str, list[str]]:
    """Sketch each table once, although several datasets may share it. `diff` compares the sketches."""
    tables = {d.label: d.data.rows for d in plan.grid.datasets if isinstance(d.data, ResampledDataset)}
    distinct = {id(rows): rows for rows in tables.values()}
    sketches = {key: compute_row_sketch(rows) for key, rows in distinct.items()}
    return {label: sketches[id(rows)] for label, rows in tables.items()}


def _describe_failures(failures: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    for failure in failures[:_MAX_FAILURES_SHOWN]:
        yield f"{format_count(failure['count'], 'trial')} failed: {failure['message']}"
    if len(failures) > _MAX_FAILURES_SHOWN:
        yield f"The report lists {format_count(len(failures) - _MAX_FAILURES_SHOWN, 'more failure')}."
