"""A flow run's own API calls: polling for cancellation, logs, artifacts and events. None may fail the run."""

import re
from concurrent.futures import wait
from contextlib import suppress
from typing import Any

from regsweep.prefect_runtime.client import is_cancellation_requested, is_server_temporary
from regsweep.prefect_runtime.sdk import (
    API_ERRORS,
    create_markdown_artifact,
    create_progress_artifact,
    emit_event,
    get_run_logger,
    update_progress_artifact,
)
from regsweep.progress import format_progress
from regsweep.stages import Run
from regsweep_data.redaction import redact_credentials
lazy from regsweep_pipeline.aggregation.run_result import RunResult
lazy from regsweep_pipeline.analysis.tables import to_markdown

SHIFT_EVENT = "regsweep.results.shifted"
POLL_INTERVAL = 2.0  # seconds


def monitor_run(run: Run) -> None:
    """Until the stages end, send notices and progress to Prefect, and cancel `run` on Prefect's request."""
    artifact_id: Any = None
    sent_progress = None
    logged_notice_count, is_done = 0, False
    while not is_done:
        is_done = bool(wait([run.outcome], POLL_INTERVAL).done)
        for notice in run.notices[logged_notice_count:]:
            get_run_logger().warning(redact_credentials(notice))
            logged_notice_count += 1
        with suppress(*API_ERRORS):
            if not is_done and is_cancellation_requested():
                run.cancel()
            if (progress := run.progress) and progress != sent_progress and not is_server_temporary():
                percentage = 100 * progress.completed_count / progress.total_count
                if artifact_id:
                    update_progress_artifact(artifact_id, percentage, format_progress(progress))
                else:
                    artifact_id = create_progress_artifact(percentage, description=format_progress(progress))
                sent_progress = progress


def publish_artifacts(run: Run, result: RunResult) -> None:
    """Publish the summary and the diff, and emit `SHIFT_EVENT` if results have shifted."""
    if is_server_temporary():
        return
    name = run.plan.study.name
    locations = f"Snapshot: {result.snapshot}\nReport: {result.report}"
    summary = [
        result.format_summary(),
        to_markdown(result.headline),
        _format_code_block(*result.headline.attrs.get("notes", ()), *result.problems, locations),
    ]
    _create_artifact(name, "summary", "\n\n".join(summary))
    if run.with_diff:
        _create_artifact(
            name, "diff", result.diff.to_markdown() if result.diff else result.explain_missing_diff()
        )
    if result.diff and result.diff.significant:
        emit_event(
            SHIFT_EVENT,
            resource={
                "prefect.resource.id": f"regsweep.study.{make_slug(name)}",
                "prefect.resource.name": name,
            },
            payload={
                "snapshot": redact_credentials(result.snapshot),
                "changes": list(map(redact_credentials, result.diff.changes)),
            },
        )


def make_slug(name: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[:100] or "study"


def _format_code_block(*texts: str) -> str:
    """Indent user text, so that Markdown does not interpret it."""
    return "\n".join(f"    {line}" for text in texts for line in text.splitlines())


def _create_artifact(study_name: str, kind: str, markdown: str) -> None:
    """The artifacts of one study share a key, so the UI lists them as its history."""
    with suppress(*API_ERRORS):
        create_markdown_artifact(redact_credentials(markdown), key=f"{make_slug(study_name)}-{kind}")
