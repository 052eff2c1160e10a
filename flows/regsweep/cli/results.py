"""Commands that read results: summary, report, runs and diff."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option
lazy import pandas as pd
lazy import xarray as xr

from regsweep.cli.console import print_diff, print_table
from regsweep.cli.options import JsonOption, ResultsArgument
from regsweep.progress import escape_control_characters, print_message
from regsweep_pipeline.errors import InputError
lazy from regsweep_pipeline.aggregation.results import open_previous_results, open_results
lazy from regsweep_pipeline.analysis import formatting, tables
lazy from regsweep_pipeline.analysis.changes import find_changes
lazy from regsweep_pipeline.analysis.diff import RunDiff, diff_runs
lazy from regsweep_pipeline.analysis.grid import ResultGrid
lazy from regsweep_pipeline.report import page
lazy from regsweep_pipeline.storage.store import DamagedSnapshotError, locate_run

RunOption = Annotated[str | None, Option("--run", metavar="ID", help='An earlier run, or "unfinished".')]


class TableFormat(StrEnum):
    TABLE = "table"
    CSV = "csv"
    MARKDOWN = "markdown"
    LATEX = "latex"


_MAX_ALIGNED_ROWS = 5000  # aligning takes a millisecond per row, so a longer table is printed as Markdown
_FORMATS_BY_SUFFIX = {".csv": TableFormat.CSV, ".md": TableFormat.MARKDOWN, ".tex": TableFormat.LATEX}


def summary(
    results: ResultsArgument,
    metric: Annotated[
        str | None, Option(metavar="NAME", help="A variable. The default is the primary metric.")
    ] = None,
    best: Annotated[bool, Option("--best", help="Only each trainer's best setting on each dataset.")] = False,
    ranks: Annotated[
        bool, Option("--ranks", help="A table of datasets by trainers, with ranks and Friedman's test.")
    ] = False,
    importance: Annotated[
        bool, Option("--importance", help="Each hyperparameter's share of the variance.")
    ] = False,
    table_format: Annotated[
        TableFormat | None, Option("--format", help="The default follows --output.")
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Write a .csv, .md or .tex file.")
    ] = None,
    run: RunOption = None,
) -> None:
    """Print each setting's mean score with its interval, or write them as CSV, Markdown or LaTeX."""
    table_format = table_format or (_FORMATS_BY_SUFFIX.get(output.suffix.lower()) if output else None)
    if output and table_format in (None, TableFormat.TABLE):
        raise InputError(f"{output} needs a format: end its name in .csv, .md or .tex, or give --format.")
    if best + ranks + importance > 1:
        raise InputError("--best, --ranks and --importance are different tables. Give one of them.")
    ds, as_text = open_results(results, run), table_format is not TableFormat.CSV
    if ranks:
        table = _build_rank_table(ds, metric, as_text)
    elif importance:
        table = _build_importance_table(ds, metric, as_text)
    else:
        grid = ResultGrid(ds)
        rows = tables.select_summary_rows(grid, metric, best)
        table = tables.to_display_table(rows) if as_text else tables.to_numeric_table(grid, rows)
    if table_format in (None, TableFormat.TABLE) and len(table) <= _MAX_ALIGNED_ROWS:
        print_table(table)
        return
    formatters = {TableFormat.CSV: tables.to_csv, TableFormat.LATEX: tables.to_latex}
    content = formatters.get(table_format or TableFormat.MARKDOWN, tables.to_markdown)(table)
    if output:
        _write_file(output, content)
    else:
        print(escape_control_characters(content), end="")


def _build_rank_table(ds: xr.Dataset, metric: str | None, as_text: bool) -> pd.DataFrame:
    ranks = ds.sweep.ranks(metric)
    if not as_text:
        table: pd.DataFrame = ranks[["score", "rank", "mean_rank"]].to_dataframe().reset_index()
        return table
    table = tables.to_rank_table(ranks)
    if ranks["p_value"].notnull():
        table.attrs["notes"] = [
            f"Friedman's test over {int(ranks['dataset_count'])} datasets: "
            f"{formatting.format_p_value(float(ranks['p_value']))}. Mean ranks that are "
            f"{float(ranks['critical_difference']):.2f} apart differ significantly (Nemenyi)."
        ]
    return table


def _build_importance_table(ds: xr.Dataset, metric: str | None, as_text: bool) -> pd.DataFrame:
    table: pd.DataFrame = ds.sweep.importance(metric)
    if table.empty:
        raise InputError("--importance needs a swept parameter that changes the score.")
    if not as_text:
        return table
    titles = table["metric"].map(formatting.get_metric_title)
    return table.assign(metric=titles, share=table["share"].map("{:.1%}".format))


def report(
    results: ResultsArgument,
    html: Annotated[
        Path | None, Option(metavar="FILE", help="The file to write. The default is under DIR/reports.")
    ] = None,
    figures: Annotated[
        Path | None, Option(metavar="DIRECTORY", help="Also write every figure there, as PDF and SVG.")
    ] = None,
    run: RunOption = None,
) -> None:
    """Write a run's report, one HTML file that opens offline, and print its path."""
    ds = open_results(results, run)
    if figures:
        with _translate_write_errors(figures):
            print_message(f"Wrote {len(page.save_figures(ds, figures))} files to {figures}.")
    if html:
        _write_file(html, page.render_report(ds))
        return
    store, run = locate_run(results, ds.attrs["run"])
    if not store.has_report(run):
        store.write_report(run, page.render_report(ds))
    print(escape_control_characters(store.get_report_url(run)))


def runs(results: ResultsArgument, as_json: JsonOption = False) -> None:
    """List the runs in a results directory, with what changed in each."""
    store, _ = locate_run(results, None)
    records: list[dict[str, Any]] = []
    rows = []
    previous: dict[str, Any] = {}
    for run in store.list_runs():
        record = {"run": run, "snapshot": store.get_snapshot_url(run)}
        try:
            attrs = store.read_attrs(run)
        except DamagedSnapshotError:
            records.append({**record, "damaged": True})
            rows.append({"run": run, "study": "", "trials": "damaged", "inputs changed": ""})
            continue
        changes = find_changes(previous, attrs) if previous else []
        record |= {key: attrs[key] for key in ("name", "started", "finished")} | attrs["counts"]
        records.append({**record, "changes": [change.text for change in changes]})
        topics = ", ".join(dict.fromkeys(change.topic for change in changes)) or (
            "nothing" if previous else ""
        )
        trials = ", ".join(f"{count:,} {status}" for status, count in attrs["counts"].items() if count)
        rows.append({"run": run, "study": attrs["name"], "trials": trials, "inputs changed": topics})
        previous = attrs
    if as_json:
        print(json.dumps({"runs": records}))
    else:
        print_table(rows)


def diff(
    results: ResultsArgument,
    before: Annotated[
        str | None,
        Argument(
            metavar="[RUN|DIR]",
            help="The earlier run; the default is the previous one. Or a second results directory or "
            "snapshot, which is compared with the first.",
        ),
    ] = None,
    after: Annotated[
        str | None, Argument(metavar="[RUN]", help="The later run. The default is the newest.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Show what changed between two runs and which results moved. Exit 3 on a significant shift."""
    if before and before not in locate_run(results, None)[0].list_runs() and _is_location(before):
        if after:
            raise InputError(
                f"Two directories take no run ID, but got {after}. Name a snapshot, as in DIR/runs/ID.zarr."
            )
        run_diff = _diff_directories(results, before)
    else:
        run_diff = _diff_directory_runs(results, before, after)
    if as_json:
        print(json.dumps(run_diff.to_json()))
    else:
        print_diff(run_diff)
    if run_diff.significant:
        raise Exit(3)


def _is_location(argument: str) -> bool:
    return "/" in argument or Path(argument).exists()


def _diff_directories(*locations: str) -> RunDiff:
    """Compare the newest runs of two directories, or the snapshots that `locations` name."""
    located = [locate_run(location, None) for location in locations]
    before, after = (f"{run} in {store.name}" for store, run in located)
    return replace(diff_runs(*(open_results(*each) for each in located)), before=before, after=after)


def _diff_directory_runs(location: str, before: str | None, after: str | None) -> RunDiff:
    store, after = locate_run(location, after)
    previous = open_results(*locate_run(store, before)) if before else open_previous_results(store, after)
    if previous is None:
        raise InputError(f"{store.name} has no run before {after}, so there is nothing to compare it with.")
    return diff_runs(previous, open_results(store, after))


def _write_file(path: Path, content: str) -> None:
    with _translate_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content, encoding="utf-8")
    print(escape_control_characters(path))


@contextmanager
def _translate_write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
