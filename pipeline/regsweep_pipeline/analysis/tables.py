"""Summary tables, and their export as CSV, Markdown or LaTeX with labels escaped."""

import math
import re
from collections.abc import Sequence
from functools import partial
from typing import Any

import pandas as pd
import xarray as xr

from regsweep_pipeline.analysis import formatting
from regsweep_pipeline.analysis.grid import ResultGrid
from regsweep_pipeline.analysis.leaders import LEADER_COLUMNS, format_baseline_notes, summarize_leaders
from regsweep_pipeline.analysis.summary import SUMMARY_COLUMNS, summarize_metric
from regsweep_pipeline.evaluation.function_outputs import NO_DATASET

HEADLINE_ROWS = 24  # one screen
_CORRECTION_NOTE = "The best setting's mean is optimistic; the corrected score removes the selection bias."
_LATEX_ESCAPES = {
    **{special: "\\" + special for special in "&%$#_{}"},
    **{
        bracket: f"{{{bracket}}}" for bracket in "[]*"
    },  # LaTeX would parse these as options of a preceding \\
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "–": "--",
}
_MARKDOWN_SPECIAL = re.compile(r"[\\`*\[\]|$~#]|(?<![^\W_])_|_(?![^\W_])")  # except _ inside a word
_HTML_ESCAPES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
_FORMULA_PREFIX = re.compile(r"\s*[=+\-@]|[\t\r]")


def select_summary_rows(
    grid: ResultGrid, metric: str | None = None, best: bool = False, level: float = 0.95
) -> pd.DataFrame:
    """Return each trainer's best row if `best`, else every row. LEADER_COLUMNS are set on the best rows."""
    summary = summarize_metric(grid, metric, level)
    return summarize_leaders(grid, summary=summary) if best else _add_leader_columns(grid, summary)


def _add_leader_columns(grid: ResultGrid, summary: pd.DataFrame) -> pd.DataFrame:
    if not (summary["held_out"].all() and summary["sign"].all()):
        return summary
    leaders = summarize_leaders(grid, summary=summary)
    leaders["corrected_mean"] = leaders["corrected_mean"].where(leaders["optimistic"])
    return summary.join(leaders[LEADER_COLUMNS])


def to_numeric_table(grid: ResultGrid, summary: pd.DataFrame) -> pd.DataFrame:
    """Return `summary` with one column per label, axis and statistic, at full precision."""
    labels = [name for name in ("run", "dataset", "trainer", "setting") if name in summary]
    leader_columns = ["optimistic", "passed_over", *LEADER_COLUMNS] if "optimistic" in summary else []
    statistics = summary[["metric", *SUMMARY_COLUMNS, "interval", *leader_columns]]
    axes = {
        f"{name}_" if name in statistics else name: grid.flatten_variable(name)[summary.index]
        for name in (*grid.dataset_axes, *grid.trainer_axes)
    }
    parts = [summary[labels], pd.DataFrame(axes, summary.index), statistics]
    return pd.concat(parts, axis=1).reset_index(drop=True)


def to_display_table(summary: pd.DataFrame, level: float = 0.95) -> pd.DataFrame:
    """Return `summary` as formatted strings, with sentences to print below it in `attrs["notes"]`."""
    rows: list[Any] = list(summary.itertuples())
    has_only_leaders = "optimistic" in summary
    table = {name: summary[name].tolist() for name in ("run", "dataset", "trainer") if name in summary}
    if set(table["dataset"]) == {NO_DATASET}:
        del table["dataset"]
    if any(row.setting for row in rows):
        table["best setting" if has_only_leaders else "setting"] = list(map(_format_setting, rows))

    def format_scores(column: str, missing: str = "–") -> list[str]:
        pairs = zip(summary[column], summary["metric"], strict=True)
        return [
            missing if math.isnan(value) else formatting.format_score(value, name) for value, name in pairs
        ]

    def format_intervals(prefix: str) -> list[str]:
        bounds = summary[f"{prefix}low"], summary[f"{prefix}high"]
        return list(map(formatting.format_interval, *bounds, summary["metric"], strict=True))

    metric_heading = " or ".join(map(formatting.get_metric_title, summary["metric"].unique()))
    metric_heading = metric_heading.replace(" or test", " or").replace(" or train", " or")
    interval_heading, notes = f"{level * 100:g}% interval", []
    if has_only_leaders and (summary["optimistic"] & (summary["n"] > 0)).any():
        table[f"corrected {metric_heading}"] = format_scores("corrected_mean")
        table |= {interval_heading: format_intervals("corrected_"), "uncorrected": format_scores("mean")}
        notes.append(_CORRECTION_NOTE)
    else:
        if not has_only_leaders and _has_values(summary, "corrected_mean"):
            table["best, corrected"] = format_scores("corrected_mean", "")
            notes.append(_CORRECTION_NOTE)
        table |= {metric_heading: format_scores("mean"), interval_heading: format_intervals("")}
    if _has_values(summary, "baseline_mean"):
        table["baseline"] = format_scores("baseline_mean", "")
        notes += format_baseline_notes(summary[summary["baseline_mean"].notna()])
    table["trials"] = list(map(format_trial_counts, rows))
    frame = pd.DataFrame(table, dtype=object)
    frame.attrs["notes"] = notes
    return frame


def _has_values(summary: pd.DataFrame, column: str) -> bool:
    return column in summary and bool(summary[column].notna().any())


def _format_setting(row: Any) -> str:
    return "–" if getattr(row, "candidates", 1) > 1 and not row.n else str(row.setting)


def format_trial_counts(row: Any) -> str:
    """Format the number of trials in a row's mean, and of those that it excludes."""
    missing_trials = formatting.format_missing_trials(row)
    return f"{row.n:,} (+ {missing_trials})" if missing_trials else f"{row.n:,}"


def build_headline_table(ds: xr.Dataset) -> pd.DataFrame:
    """Return the table printed after a run: all configurations, or the best if they exceed HEADLINE_ROWS."""
    grid = ResultGrid(ds)
    summary = summarize_metric(grid)
    if len(summary) <= HEADLINE_ROWS or not summary["sign"].all():
        shown = _add_leader_columns(grid, summary)
    else:
        per = (
            ("block", "trainer")
            if summary.groupby(["block", "trainer"]).ngroups <= HEADLINE_ROWS
            else ("block",)
        )
        shown = summarize_leaders(grid, per=per, summary=summary)
    table = to_display_table(shown.head(HEADLINE_ROWS))
    if len(shown) > HEADLINE_ROWS:
        table.loc[len(table)] = [f"and {len(shown) - HEADLINE_ROWS:,} more", *[""] * (table.shape[1] - 1)]
    return table


def to_rank_table(ranks: xr.Dataset) -> pd.DataFrame:
    """Format the output of `rank_across_datasets`: "score (rank)" per dataset, and a row of mean ranks."""
    [dim] = ranks["mean_rank"].dims
    rows = [
        [
            dataset,
            formatting.get_metric_title(metric),
            *map(partial(_format_ranked_score, metric), scores, row, strict=True),
        ]
        for dataset, metric, scores, row in zip(
            *(ranks[name].values for name in ("dataset", "metric", "score", "rank")), strict=True
        )
    ]
    rows.append(
        ["mean rank", "", *("–" if math.isnan(rank) else f"{rank:.2f}" for rank in ranks["mean_rank"].values)]
    )
    return pd.DataFrame(rows, columns=["dataset", "metric", *ranks[dim].values], dtype=object)


def _format_ranked_score(metric: str, score: float, rank: float) -> str:
    return "–" if math.isnan(rank) else f"{formatting.format_score(score, metric)} ({rank:g})"


def escape_markdown(label: Any) -> str:
    return _MARKDOWN_SPECIAL.sub(r"\\\g<0>", formatting.collapse_whitespace(label)).translate(_HTML_ESCAPES)


def to_markdown(frame: pd.DataFrame) -> str:
    def format_row(values: Sequence[Any]) -> str:
        return "| " + " | ".join(map(escape_markdown, values)) + " |\n"

    body = map(format_row, frame.to_numpy(dtype=object).tolist())
    return format_row(list(frame.columns)) + "|---" * frame.shape[1] + "|\n" + "".join(body)


def to_latex(frame: pd.DataFrame) -> str:
    """Write a `tabular` with booktabs' rules."""
    escapes = str.maketrans(_LATEX_ESCAPES)

    def format_row(values: Sequence[Any]) -> str:
        return (
            " & ".join(formatting.collapse_whitespace(value).translate(escapes) for value in values)
            + " \\\\\n"
        )

    header = format_row(list(frame.columns))
    body = "".join(map(format_row, frame.to_numpy(dtype=object).tolist()))
    return (
        f"\\begin{{tabular}}{{{'l' * frame.shape[1]}}}\n\\toprule\n{header}\\midrule\n"
        f"{body}\\bottomrule\n\\end{{tabular}}\n"
    )


def to_csv(frame: pd.DataFrame) -> str:
    """Write CSV, with an apostrophe before any text that a spreadsheet would run as a formula."""

    def escape_formula(value: Any) -> Any:
        return f"'{value}" if isinstance(value, str) and _FORMULA_PREFIX.match(value) else value

    labels = {
        str(name): frame[name].map(escape_formula) for name in frame.select_dtypes(exclude=["number", "bool"])
    }
    return frame.assign(**labels).rename(columns=escape_formula).to_csv(index=False, lineterminator="\n")
