"""What changed between two runs, and which results moved."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from regsweep_data.sketch import estimate_row_overlap
from regsweep_pipeline.analysis import changes, formatting, movement, tables
from regsweep_pipeline.analysis.grid import DatasetBlock, ResultGrid
from regsweep_pipeline.analysis.significance import adjust_holm
from regsweep_pipeline.analysis.summary import build_summary_frame

MAX_DISPLAYED_ROWS = 15
VERDICTS = {  # in ascending order of severity
    "identical": "identical",
    "rounding": "equal up to rounding",
    "noise": "within sampling noise",
    "shift": "shifted significantly",
}
_COLUMNS = ["dataset", "trainer", "setting", "verdict", "metric", "before", "after", "n", "p_value", "p_holm"]


@dataclass(frozen=True)
class RunDiff:
    """The comparison of two runs."""

    before: str
    after: str
    changes: tuple[str, ...]
    configurations: pd.DataFrame  # those that both runs have results for
    added: int
    removed: int

    @property
    def counts(self) -> dict[str, int]:
        return {verdict: int((self.configurations["verdict"] == verdict).sum()) for verdict in VERDICTS}

    @property
    def verdict(self) -> str:
        """The most severe of the configurations' verdicts."""
        return ["identical", *(verdict for verdict, count in self.counts.items() if count)][-1]

    @property
    def significant(self) -> bool:
        return self.verdict == "shift"

    @property
    def moved(self) -> pd.DataFrame:
        """The configurations that moved by more than rounding, in ascending order of p-value."""
        has_moved = self.configurations["verdict"].isin(["noise", "shift"])
        return self.configurations[has_moved].sort_values("p_holm", kind="stable")

    def list_causes(self) -> tuple[str, ...]:
        return self.changes or ("Nothing changed in the study, data, code, libraries or CPU.",)

    def format_heading(self) -> str:
        counts = [f"{count:,} {VERDICTS[verdict]}" for verdict, count in self.counts.items() if count]
        total = formatting.format_count(len(self.configurations), "result")
        text = f"Of {total} in both runs: {', '.join(reversed(counts))}."
        text = text if counts else "The runs have no result in common."
        if untested_count := int(self.moved["p_holm"].isna().sum()):
            text += f" {untested_count:,} of them had too few repeats to tell a shift from noise."
        for count, run in ((self.added, "later"), (self.removed, "earlier")):
            text += f" {count:,} only in the {run} run." if count else ""
        return f"From run {self.before} to {self.after}.\n{text}"

    def to_table(self) -> pd.DataFrame:
        """Return the first MAX_DISPLAYED_ROWS of `moved`, as text."""
        moved: list[Any] = list(self.moved.head(MAX_DISPLAYED_ROWS).itertuples())
        rows = [
            {
                "dataset": row.dataset,
                "trainer": row.trainer,
                "setting": row.setting,
                "metric": formatting.get_metric_title(row.metric),
                "before": formatting.format_score(row.before, row.metric),
                "after": formatting.format_score(row.after, row.metric),
                "verdict": f"{row.verdict}, {formatting.format_p_value(row.p_holm)}",
            }
            for row in moved
        ]
        return pd.DataFrame(rows, dtype=object)

    def to_markdown(self) -> str:
        heading = "\n".join(map(tables.escape_markdown, self.format_heading().splitlines()))
        parts = [heading, "\n".join(f"- {tables.escape_markdown(cause)}" for cause in self.list_causes())]
        if len(self.moved):
            parts.append(tables.to_markdown(self.to_table()))
        return "\n\n".join(parts).rstrip() + "\n"

    def to_json(self) -> dict[str, Any]:
        moved = [
            {key: None if isinstance(v, float) and not math.isfinite(v) else v for key, v in row.items()}
            for row in self.moved.to_dict("records")
        ]
        runs = {"before": self.before, "after": self.after, "verdict": self.verdict}
        counts = {**self.counts, "added": self.added, "removed": self.removed}
        return runs | {"changes": list(self.changes), "counts": counts, "moved": moved}


def diff_runs(before: xr.Dataset, after: xr.Dataset) -> RunDiff:
    """Compare two runs' results, as `open_results` returns them."""
    input_changes = changes.find_changes(before.attrs, after.attrs)
    trials = slice(min(before.sizes["trial"], after.sizes["trial"]))  # every run numbers its trials from 0
    old_grid, new_grid = (ResultGrid(ds.isel(trial=trials)) for ds in (before, after))
    old_rows = _list_configurations(old_grid, after.attrs)
    new_rows = _list_configurations(new_grid, before.attrs)
    shared = new_rows.merge(old_rows[["key", "index", "block"]], on="key", suffixes=("", "_before"))
    has_mixed_cpus = len({*changes.list_cpu_models(before.attrs), *changes.list_cpu_models(after.attrs)}) > 1
    has_noise = has_mixed_cpus or before.attrs["study"]["seed"] != after.attrs["study"]["seed"]
    edited_datasets = {change.dataset for change in input_changes}
    edited_trainers = {change.trainer for change in input_changes}
    new_tables = {change.dataset for change in input_changes if change.topic == "data"}

    frames = []
    for _, rows in shared.groupby("block"):
        old = movement.Selection(
            old_grid.blocks[rows["block_before"].iloc[0]], rows["index_before"].to_numpy()
        )
        new = movement.Selection(new_grid.blocks[rows["block"].iloc[0]], rows["index"].to_numpy())
        label, family = (new.block.get_metadata(name) for name in ("dataset", "family"))
        is_edited = rows["trainer"].isin(edited_trainers) | bool({label, family} & edited_datasets)
        has_new_rows = label in new_tables and new.block.get_metadata("split") != "fresh"
        overlap = _get_row_overlap(old.block, new.block) if has_new_rows else None
        columns = movement.measure_movement(old, new, is_edited.to_numpy(), has_noise, overlap)
        frames.append(rows.assign(**columns))
    return RunDiff(
        before.attrs["run"],
        after.attrs["run"],
        tuple(change.text for change in input_changes),
        _assign_verdicts(pd.concat(frames, ignore_index=True)) if frames else pd.DataFrame(columns=_COLUMNS),
        added=len(new_rows) - len(shared),
        removed=len(old_rows) - len(shared),
    )


def _get_row_overlap(*blocks: DatasetBlock) -> float:
    """Return the fraction of rows that two runs share, or 0 if either snapshot has no row sketch."""
    old, new = (
        block.grid.ds.attrs.get("row_sketches", {}).get(block.get_metadata("dataset")) for block in blocks
    )
    return estimate_row_overlap(old, new) if old and new else 0.0


def _assign_verdicts(rows: pd.DataFrame) -> pd.DataFrame:
    rows = rows[rows["n"] > 0]
    p_holm = adjust_holm(rows["p_value"].to_numpy())
    conditions: list[Any] = [p_holm < movement.ALARM_LEVEL, rows["has_moved"], rows["is_unequal"]]
    verdicts = np.select(conditions, ["shift", "noise", "rounding"], "identical")
    return rows.assign(p_holm=p_holm, verdict=verdicts)[_COLUMNS].reset_index(drop=True)


def _list_configurations(grid: ResultGrid, other_attrs: Mapping[str, Any]) -> pd.DataFrame:
    """List a run's configurations, each with a `key` of its values on every axis that either run sweeps."""
    frame = build_summary_frame(grid, ({"index": np.arange(block.size)} for block in grid.blocks))
    keys = pd.Series(index=frame.index, dtype=object)
    for trainer, rows in frame.groupby("trainer"):
        # An axis name's trailing underscore depends on the other names in its run.
        swept = (*grid.ds.attrs["axes"].get(trainer, ()), *other_attrs["axes"].get(trainer, ()))
        columns = [
            map(formatting.canonicalize_label, _get_parameter_values(grid, str(trainer), name, rows.index))
            for name in sorted({name.rstrip("_") for name in swept})
        ]
        keys[rows.index] = [repr(key) for key in zip(rows["dataset"], rows["trainer"], *columns, strict=True)]
    return frame.assign(key=keys)


def _get_parameter_values(grid: ResultGrid, trainer: str, name: str, rows: pd.Index[int]) -> list[Any]:
    """Return a parameter's value in `rows`: swept, from the dataset's `params`, fixed, or "" if unset."""
    attrs = grid.ds.attrs
    fixed = attrs["study"]["trainers"][trainer].get(name, "")
    if isinstance(fixed, Mapping) and "choose" not in fixed:  # { value = ... } or { none = true }
        fixed = tuple(fixed["value"]) if isinstance(fixed.get("value"), list) else fixed.get("value")
    values = [fixed] * len(rows)
    for coordinate in (*grid.ds.coords, *attrs["axes"][trainer]):  # the trainer's axes take precedence
        if str(coordinate).rstrip("_") == name and "trainer" in grid.ds[coordinate].dims:
            pairs = zip(grid.flatten_variable(str(coordinate))[rows], values, strict=True)
            values = [value if formatting.is_applicable(value) else default for value, default in pairs]
    return values
