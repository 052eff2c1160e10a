"""Terminal output of tables and diffs."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

lazy import pandas as pd
lazy from rich import box
lazy from rich.console import Console
lazy from rich.table import Table

from regsweep.progress import escape_control_characters
lazy from regsweep_pipeline.analysis.diff import RunDiff

_UNWRAPPED_WIDTH = 10_000  # columns, so that a table written to a file or a pipe is never wrapped


def print_table(
    table: pd.DataFrame | Sequence[Mapping[str, Any]], title: str | None = None, *, stderr: bool = False
) -> None:
    """Print a frame, with its index if that has names, or rows that map headings to values.

    The lines in a frame's `attrs["notes"]` are printed under it.
    """
    notes = ()
    if isinstance(table, Sequence):
        headings = list(dict.fromkeys(heading for row in table for heading in row))
        rows = [[row.get(heading, "") for heading in headings] for row in table]
    else:
        frame = table.reset_index() if any(table.index.names) else table
        headings, rows = list(frame.columns), frame.to_numpy(dtype=object).tolist()
        notes = table.attrs.get("notes", ())

    renderable = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in headings:
        renderable.add_column(escape_control_characters(heading), overflow="fold")
    for row in rows:
        renderable.add_row(*map(escape_control_characters, row))
    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = _UNWRAPPED_WIDTH
    if title:
        console.print(escape_control_characters(title), style="bold")
    with console.capture() as capture:
        console.print(renderable)
    lines = [*map(str.rstrip, capture.get().splitlines()), *([""] if notes else [])]
    print(*lines, *map(escape_control_characters, notes), sep="\n", file=console.file, flush=True)


def print_diff(diff: RunDiff, *, stderr: bool = False) -> None:
    lines = [diff.format_heading(), "", *(f"- {cause}" for cause in diff.list_causes()), ""]
    print(escape_control_characters("\n".join(lines)), file=sys.stderr if stderr else sys.stdout, flush=True)
    if len(diff.moved):
        print_table(diff.to_table(), stderr=stderr)
