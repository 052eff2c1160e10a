"""Rendering the report: the summary first, then ranks, plots, tables, failures and provenance."""

import io
import json
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
import scipy.special  # noqa: F401  (every report needs it, so `preload_report_modules` should load it)
import xarray as xr

from regsweep_data.redaction import redact_credentials
from regsweep_pipeline.analysis import formatting, panels, tables
from regsweep_pipeline.analysis.grid import ResultGrid
from regsweep_pipeline.analysis.leaders import BASELINE_NAMES, format_baseline_notes
from regsweep_pipeline.analysis.overview_panels import MAX_RANKED_LABELS, build_rank_panel
from regsweep_pipeline.analysis.plots import Panel
from regsweep_pipeline.analysis.ranks import rank_across_datasets
from regsweep_pipeline.analysis.summary import COUNTS, summarize_metric
from regsweep_pipeline.evaluation.function_outputs import NO_DATASET
from regsweep_pipeline.report.figures import save_galleries, to_inline_svg
from regsweep_pipeline.report.galleries import (
    BAND_CAPTION,
    Gallery,
    build_diagnostic_galleries,
    iter_score_galleries,
    select_leading_settings,
)
from regsweep_pipeline.report.leaderboard import build_leaderboards
from regsweep_pipeline.report.result_tables import build_result_tables
from regsweep_pipeline.report.verdict import format_unranked_verdict, format_verdict

# Limits on the page's size and rendering time. `regsweep summary` and `--figures` have none.
MAX_PANELS, MAX_DATASETS, MAX_FAILURES, MAX_DIAGNOSTIC_SETTINGS = 60, 100, 20, 4
_METADATA_NAMES = (
    "dataset",
    "task",
    "source",
    "split",
    "n_rows",
    "n_inputs",
    "n_outputs",
    "n_folds",
    "credit",
)


@cache
def get_template_environment() -> jinja2.Environment:
    """Return the Jinja environment. Overlays of it can extend `base.html` and import `macros.html`."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(formatting=formatting, tables=tables, to_inline_svg=to_inline_svg)
    return environment


def preload_report_modules() -> None:
    """Compile the templates and load matplotlib's fonts and SVG backend, ahead of the first report."""
    for name in get_template_environment().list_templates():
        get_template_environment().get_template(name)
    # Not `to_inline_svg`, which changes the process's warning filters: this runs on a background thread.
    Panel("regsweep", lambda ax: []).to_figure().savefig(io.StringIO(), format="svg")


def render_report(ds: xr.Dataset) -> str:
    """Return the HTML report on one run's results, from `open_results`."""
    grid = ResultGrid(ds)
    summary = summarize_metric(grid)
    directed = summary[summary["sign"] != 0]  # a function's output may have no known direction
    leaderboards = build_leaderboards(grid, directed) if len(directed) else []
    trainer_count = summary["trainer"].nunique()
    galleries = list(iter_score_galleries(grid, summary))
    leading_settings = select_leading_settings(grid, summary)
    failed_rows = summary[summary["diverged"] + summary["failed"] > 0]
    leaders = pd.DataFrame([each.leader for each in leaderboards])
    blocks = grid.blocks[:MAX_DATASETS]
    return (
        get_template_environment()
        .get_template("report.html")
        .render(
            run=ds.attrs,
            study=redact_credentials(json.dumps(ds.attrs["study"], indent=2, ensure_ascii=False)),
            dataset_count=len(grid.blocks),
            trainer_count=trainer_count,
            setting_count=summary.groupby("block").size().max(),
            trials_per_setting=grid.trial_count,
            trial_counts={name: int(summary[name].sum()) for name in COUNTS},
            verdict=format_verdict(leaderboards, trainer_count > 1)
            if leaderboards
            else format_unranked_verdict(summary),
            baseline_notes=format_baseline_notes(leaders) if leaderboards else [],
            baseline_names={b.index: BASELINE_NAMES.get(b.get_metadata("task")) for b in blocks},
            leaderboards=leaderboards[:MAX_DATASETS],
            datasets=[
                {name: block.get_metadata(name) for name in _METADATA_NAMES}
                for block in blocks
                if block.get_metadata("task") != "function"
            ],
            no_dataset=NO_DATASET,
            positive_classes=_map_coordinate(ds, "positive_class", "dataset"),
            preprocessing=_map_coordinate(ds, "preprocessing", "trainer"),
            nan_reasons=ds.attrs.get("nan_reasons", []),
            **_build_rank_context(grid, summary),
            galleries=galleries,
            panels_per_gallery=_find_fair_share(MAX_PANELS, [len(gallery.panels) for gallery in galleries]),
            diagnostics=build_diagnostic_galleries(grid, leading_settings.head(MAX_DIAGNOSTIC_SETTINGS)),
            leading_setting_count=len(leading_settings),
            result_tables=build_result_tables(blocks, summary),
            failed_rows=list(failed_rows.sort_values("n", kind="stable").head(MAX_FAILURES).itertuples()),
            failed_row_count=len(failed_rows),
            max_failures=MAX_FAILURES,
        )
    )


def save_figures(ds: xr.Dataset, directory: Path) -> list[Path]:
    """Write the report's figures, and a comparison of the trainers per dataset, as PDF and SVG files."""
    grid = ResultGrid(ds)
    summary = summarize_metric(grid)
    rank_panel = _build_rank_context(grid, summary)["rank_panel"]
    directed = summary[summary["sign"] != 0]
    galleries = [
        Gallery(
            "Trainers",
            BAND_CAPTION,
            panels.build_line_panels(grid, directed, "trainer") if len(directed) else [],
        ),
        Gallery("Ranks", "", [rank_panel] if rank_panel else []),
        *iter_score_galleries(grid, summary),
        *build_diagnostic_galleries(grid, select_leading_settings(grid, summary)),
    ]
    return save_galleries(galleries, directory)


def _build_rank_context(grid: ResultGrid, summary: pd.DataFrame) -> dict[str, Any]:
    """Return `rank_table` and `rank_panel`. Both are None unless several trainers ran on several datasets."""
    scored = summary[summary["n"] > 0]
    if (
        scored["block"].nunique() < 2
        or scored.groupby("block")["trainer"].nunique().max() < 2
        or not scored["sign"].all()
    ):
        return {"rank_table": None, "rank_panel": None}
    ranks = rank_across_datasets(grid)
    best_trainers = ranks["mean_rank"].to_series().sort_values(kind="stable").index[:MAX_RANKED_LABELS]
    return {
        "rank_table": tables.to_rank_table(ranks.sel(trainer=best_trainers).head(dataset=MAX_DATASETS)),
        "rank_panel": build_rank_panel(ranks) if ranks["p_value"].notnull() else None,
    }


def _map_coordinate(ds: xr.Dataset, name: str, dim: str) -> dict[str, str]:
    """Return the coordinate `name` by label of `dim`. Snapshots of format 1 lack it, and give {}."""
    return dict(zip(ds[dim].values.flat, ds[name].values.flat, strict=True)) if name in ds.coords else {}


def _find_fair_share(total: int, requests: Sequence[int]) -> int:
    """Return the largest limit (at least 1) at which the truncated `requests` sum to at most `total`."""
    limits = range(1, total + 1)
    return max((limit for limit in limits if sum(min(limit, n) for n in requests) <= total), default=1)
