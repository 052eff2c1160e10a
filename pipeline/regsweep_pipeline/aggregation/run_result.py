"""The outcome of a run."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

lazy import pandas as pd
lazy import xarray as xr

from regsweep_pipeline.analysis.formatting import format_count
lazy from regsweep_pipeline.aggregation.results import open_results
lazy from regsweep_pipeline.analysis.diff import RunDiff
lazy from regsweep_pipeline.analysis.tables import build_headline_table
lazy from regsweep_pipeline.storage.store import Store


@dataclass
class RunResult:
    """A run's snapshot and report, and its trial counts."""

    store: Store
    run: str
    snapshot: str
    total: int
    reused: int
    computed: int = 0
    failed: int = 0
    pending: int = 0
    dropped: int = 0  # by racing
    changed: bool = False  # whether the snapshot is new
    report: str | None = None
    failures: list[dict[str, Any]] = field(default_factory=list)  # messages with their counts
    problems: tuple[str, ...] = ()
    diff: RunDiff | None = None  # from the previous run, if requested and the snapshot is new

    @property
    def complete(self) -> bool:
        return not (self.failed or self.pending)

    @property
    def exit_status(self) -> int:
        return 1 if not self.complete else 3 if self.diff and self.diff.significant else 0

    @cached_property
    def results(self) -> xr.Dataset:
        return open_results(self.store, self.run)

    @cached_property
    def headline(self) -> pd.DataFrame:
        return build_headline_table(self.results)

    def explain_missing_diff(self) -> str:
        if self.changed:
            return "There is no earlier run to compare this one with."
        return f"Nothing has changed since run {self.run}."

    def get_counts(self) -> dict[str, Any]:
        """Return what `--json` prints."""
        names = ("snapshot", "total", "computed", "reused", "failed", "pending", "dropped", "report")
        return {name: getattr(self, name) for name in names}

    def format_summary(self) -> str:
        counts = {"computed": self.computed, "reused": self.reused}
        counts |= {name: n for name in ("failed", "pending", "dropped") if (n := getattr(self, name))}
        listed = ", ".join(f"{count:,} {label}" for label, count in counts.items())
        return f"{format_count(self.total, 'trial')}: {listed}."
