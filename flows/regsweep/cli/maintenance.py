"""Commands that manage results: merge, prune and export."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from regsweep.cli.options import ResultsArgument
from regsweep.progress import escape_control_characters, print_message
from regsweep_pipeline.errors import InputError
lazy from regsweep_pipeline.aggregation.predictions import open_predictions
lazy from regsweep_pipeline.aggregation.results import open_results
lazy from regsweep_pipeline.analysis.formatting import format_count
lazy from regsweep_pipeline.maintenance.export import check_export_path, export_predictions, export_results
lazy from regsweep_pipeline.maintenance.merge import merge_directories
lazy from regsweep_pipeline.maintenance.prune import prune_runs


def merge(
    directories: Annotated[list[str], Argument(metavar="DIR...", help="Result directories or fsspec URLs.")],
    out: Annotated[str, Option("--out", metavar="DIR", help="The merged directory. It may hold results.")],
) -> None:
    """Merge result directories into one, without recomputing anything.

    If two of them store different scores for the same trial, nothing is merged.
    """
    result = merge_directories(directories, out)
    for name in result.skipped:
        print_message(f"Skipped {name}, which is damaged.")
    runs, files = (
        format_count(len(result.copied_runs), "run"),
        format_count(result.copied_file_count, "journal file"),
    )
    print(escape_control_characters(f"Copied {runs} and {files} to {result.store.name}."))
    if result.snapshot:
        print(escape_control_characters(result.snapshot))
    if result.incompatibility:
        print_message(
            f"No snapshot shows the directories' newest runs together, because {result.incompatibility}. "
            "Each run opens by its id, and a study that is run on the merged directory reuses their trials."
        )


def prune(
    results: ResultsArgument,
    runs: Annotated[
        list[str] | None, Argument(metavar="[RUN]...", help="Run ids, as `regsweep runs` lists them.")
    ] = None,
    journal: Annotated[
        bool, Option("--journal", help="Also delete the stored trials that no remaining run uses.")
    ] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Print what would be deleted, and stop.")] = False,
) -> None:
    """Delete the snapshots and reports of earlier runs."""
    result = prune_runs(results, runs or [], journal=journal, dry_run=dry_run)
    for run in result.runs:
        print(run)
    counts = [format_count(len(result.runs), "run")]
    if journal:
        counts.append(format_count(len(result.journal_files), "journal file"))
    verb = "Would delete" if dry_run else "Deleted"
    print(f"{verb} {' and '.join(counts)} ({result.byte_count / 1e6:,.2f} MB).")


def export(
    results: ResultsArgument,
    file: Annotated[Path | None, Argument(metavar="FILE", help="A .csv, .parquet or .nc file.")] = None,
    output: Annotated[Path | None, Option("--output", "-o", metavar="FILE", help="Same as FILE.")] = None,
    per: Annotated[
        Literal["trial", "fold", "epoch"], Option(help="What one row of a table of scores holds.")
    ] = "trial",
    predictions: Annotated[
        bool, Option("--predictions", help="Write one dataset's and trainer's predictions instead of scores.")
    ] = False,
    dataset: Annotated[str | None, Option(metavar="LABEL", help="Only this dataset.")] = None,
    trainer: Annotated[str | None, Option(metavar="LABEL", help="Only this trainer.")] = None,
    run: Annotated[str | None, Option(metavar="ID", help='An earlier run, or "unfinished".')] = None,
) -> None:
    """Write scores or predictions as a tidy CSV or Parquet table, or as netCDF."""
    path = file or output
    if path is None or (file and output):
        raise InputError("Specify one file to write, such as results.csv, results.parquet or results.nc.")
    check_export_path(path)
    if run == "all":
        raise InputError('`export` writes one run. Stack runs with `regsweep.open_results(DIR, run="all")`.')
    if predictions:
        export_predictions(open_predictions(results, dataset, trainer, run=run), path)
    else:
        export_results(open_results(results, run, trainer), path, per, dataset)
    print(escape_control_characters(str(path)))
