"""Each dataset's ranking of trainers or settings, with their tests against the leader."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from regsweep_pipeline.analysis import formatting
from regsweep_pipeline.analysis.grid import ResultGrid
from regsweep_pipeline.analysis.leaders import compare_with_leader, summarize_leaders
from regsweep_pipeline.analysis.summary import rank_configurations

MAX_ENTRIES = 8  # per dataset
_MAX_TOTAL_SETTINGS = 24  # over all datasets, in a study with one trainer


@dataclass(frozen=True)
class Entry:
    """A trainer at its best setting or, in a study with one trainer, a setting."""

    row: Any  # of the summary, with `is_behind` and `p_adjusted`
    estimate: tuple[float, float, float]  # low, mean and high, corrected for selection if `is_corrected`
    is_corrected: bool
    status: str
    bar_percentages: tuple[float, ...]  # `estimate` within the dataset's plotted range; () if not finite


@dataclass(frozen=True)
class Leaderboard:
    leader: Any  # a row of `summarize_leaders`, selected from all of the dataset's configurations
    entries: list[Entry]  # the leader's is first
    is_approximate: bool
    omitted_count: int  # entries beyond MAX_ENTRIES
    omitted_behind_count: int
    undecided_count: int  # entries that are not significantly behind the leader

    @property
    def competitor_count(self) -> int:
        return len(self.entries) + self.omitted_count - 1


def build_leaderboards(grid: ResultGrid, summary: pd.DataFrame) -> list[Leaderboard]:
    """Return one leaderboard per dataset: of trainers, or of settings if the study has one trainer."""
    leaders = summarize_leaders(grid, per=("block",), summary=summary)
    rows = compare_with_leader(grid, summary).assign(is_corrected=False)
    max_entries = int(np.clip(_MAX_TOTAL_SETTINGS // len(grid.blocks), 2, MAX_ENTRIES))
    if grid.configurations["trainer"].nunique() > 1:
        best = summarize_leaders(grid, summary=summary)
        corrected = best.filter(like="corrected_")
        rows = rows.loc[best.index].assign(is_corrected=best["optimistic"] & best["corrected_mean"].notna())
        rows, max_entries = rows.join(corrected), MAX_ENTRIES
    return [
        _build_leaderboard(leader, rank_configurations(block_rows), max_entries)
        for leader, (_, block_rows) in zip(leaders.itertuples(), rows.groupby("block"), strict=True)
    ]


def _build_leaderboard(leader: Any, ranked: pd.DataFrame, max_entries: int) -> Leaderboard:
    rows: list[Any] = list(ranked.head(max_entries).itertuples())
    estimates = [
        (row.corrected_low, row.corrected_mean, row.corrected_high)
        if row.is_corrected
        else (row.low, row.mean, row.high)
        for row in rows
    ]
    entries = [
        Entry(row, estimate, row.is_corrected, _describe_status(row, leader, len(rows)), percentages)
        for row, estimate, percentages in zip(rows, estimates, _scale_to_percentages(estimates), strict=True)
    ]
    always_diverged = (ranked["n"] == 0) & (ranked["diverged"] > 0)
    return Leaderboard(
        leader,
        entries,
        is_approximate=bool(ranked["approximate"].any()),
        omitted_count=len(ranked) - len(rows),
        omitted_behind_count=int(ranked["is_behind"].iloc[len(rows) :].sum()),
        undecided_count=int((~ranked["is_behind"] & ~always_diverged).iloc[1:].sum()),
    )


def _describe_status(row: Any, leader: Any, entry_count: int) -> str:
    if not row.n:
        return "no result"
    if row.is_leader:
        return "best" if entry_count > 1 else ""
    if row.cost < leader.cost and not row.dropped:
        return "passed over: fewer trials finished"
    if np.isclose(row.cost, leader.cost, rtol=1e-12, atol=0):
        return "tied with the best"
    if row.is_behind:
        return f"behind, {formatting.format_p_value(row.p_adjusted)}"
    return "too few trials for a test" if np.isnan(row.p_adjusted) else "not clearly behind"


@np.errstate(all="ignore")
def _scale_to_percentages(estimates: list[tuple[float, float, float]]) -> list[tuple[float, ...]]:
    """Map all (low, mean, high) to 0 to 100 with one linear scale. A missing bound equals the mean."""
    values = np.array(estimates)
    values = np.where(np.isnan(values), values[:, [1]], values)
    finite = values[np.isfinite(values)]
    if not len(finite):
        return [()] * len(estimates)
    scaled = (values - finite.min()) / np.ptp(finite) * 100 if np.ptp(finite) else values * 0 + 50
    return [tuple(row.round(1)) if np.isfinite(row).all() else () for row in scaled]
