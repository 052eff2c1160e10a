"""Progress and messages on standard error. User text is never interpreted as markup or control codes."""

import re
import sys
from datetime import timedelta
from time import monotonic

lazy from rich.console import Console
lazy from rich.progress import BarColumn, TaskProgressColumn, TextColumn
lazy from rich.progress import Progress as ProgressBar

from regsweep_data.redaction import redact_credentials
from regsweep_pipeline.events import Event, Notice, Progress
lazy from regsweep_pipeline.analysis.formatting import format_count

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
MIN_LOG_INTERVAL, MAX_LOG_INTERVAL = 5.0, 300.0  # seconds; the interval doubles after each line


def escape_control_characters(text: object) -> str:
    return _CONTROL_CHARACTERS.sub(lambda match: repr(match[0])[1:-1], str(text))


def print_message(text: str) -> None:
    """Print `text` on standard error, without the credentials of any URL."""
    print(escape_control_characters(redact_credentials(text)), file=sys.stderr, flush=True)


def format_duration(seconds: float) -> str:
    return f"{max(seconds, 1):.0f} s" if seconds < 60 else str(timedelta(seconds=round(seconds)))


def format_progress(progress: Progress) -> str:
    """Return the trial counts and the estimated remaining time."""
    parts = [f"{progress.completed_count:,} of {format_count(progress.total_count, 'trial')}"]
    if progress.failed_count:
        parts.append(f"{progress.failed_count:,} failed")
    if not progress.core_count:
        parts.append("waiting for workers")
    elif progress.remaining_core_seconds is not None and progress.completed_count < progress.total_count:
        remaining = format_duration(progress.remaining_core_seconds / progress.core_count)
        parts.append(f"about {remaining} left on {format_count(progress.core_count, 'core')}")
    return ", ".join(parts)


class ProgressDisplay:
    """A listener that draws a progress bar on a terminal, and otherwise prints lines at growing intervals."""

    def __init__(self, study_name: str) -> None:
        self._study_name = escape_control_characters(study_name)
        self._bar: ProgressBar | None = None
        self._log_interval = MIN_LOG_INTERVAL
        self._last_line_time = monotonic()
        self._was_waiting = False

    def __call__(self, event: Event) -> None:
        if isinstance(event, Notice):
            print_message(event.text)
        elif self._bar or sys.stderr.isatty():
            self._draw_bar(event)
        else:
            self._print_line(event)

    def close(self) -> None:
        if self._bar:
            self._bar.stop()

    def _print_line(self, progress: Progress) -> None:
        now, is_waiting = monotonic(), not progress.core_count
        if now - self._last_line_time >= self._log_interval or is_waiting != self._was_waiting:
            print_message(f"{self._study_name}: {format_progress(progress)}")
            self._last_line_time, self._was_waiting = now, is_waiting
            self._log_interval = min(2 * self._log_interval, MAX_LOG_INTERVAL)

    def _draw_bar(self, progress: Progress) -> None:
        if self._bar is None:
            columns = BarColumn(), TaskProgressColumn(), TextColumn("{task.description}", markup=False)
            console = Console(stderr=True)
            self._bar = ProgressBar(
                *columns, console=console, transient=True, refresh_per_second=4, redirect_stdout=False
            )
            self._bar.add_task("", total=progress.total_count)
            self._bar.start()
        self._bar.update(
            self._bar.task_ids[0], completed=progress.completed_count, description=format_progress(progress)
        )
