"""Tables 3 and 4 of Guijarro-Berdiñas et al., beside the reproduced values."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd
import xarray as xr

from regsweep_data.catalog.entries import CATALOG
from regsweep_pipeline.analysis import formatting
from regsweep_pipeline.papers.number_formats import format_estimate, format_metric, format_number
from regsweep_pipeline.papers.published import STATED_ALPHAS, TABLE_3, TABLE_4, PublishedRow
from regsweep_pipeline.papers.results import select_minimum_rows, summarize_configurations


class ReproducedRow(NamedTuple):
    """One dataset's summary rows, each with the mean training score as `train`."""

    unregularized: Any  # α = 0
    best: Any  # the best α of the stated grid
    at_published_alpha: Any
    original: Any | None  # the trainer `original`, if it ran


@dataclass(frozen=True)
class PublishedTable:
    title: str
    note: str
    rows: Mapping[str, PublishedRow]
    format_value: Callable[[float], str]
    convert_score: Callable[[float], float]  # from a test error or MSE to the table's unit

    def build_summary(self, ds: xr.Dataset | None) -> pd.DataFrame | None:
        """Return one row per dataset of `ds`, with "train / test" means."""
        rows = []
        for name, reproduced in self.select_reproduced_rows(ds).items():
            published, ours = self.format_published(name), self.format_reproduced(reproduced)
            original = self._format_means(reproduced.original)
            rows.append([name, published[0], ours[0], original, published[1], ours[1]])
        columns = ["dataset", "paper, α = 0", "ours, α = 0", "original", "paper (best α)", "ours (best α)"]
        return pd.DataFrame(rows, columns=columns) if rows else None

    def build_comparison(self, ds: xr.Dataset | None) -> pd.DataFrame:
        """Return each dataset's published row, then the rows of `sbllm` and `original` with intervals."""
        columns = ["dataset", "identity", "from", "train, α = 0", "test, α = 0"]
        columns += ["best α", "train, best α", "test, best α", "test, paper's α"]
        rows, reproduced_rows = [], self.select_reproduced_rows(ds)
        for name, published in self.rows.items():
            train, test, *best = map(self.format_value, published[:4])
            rows.append(
                [name, CATALOG[name].identity, "paper", train, test, f"{published.best_alpha:g}", *best]
            )
            if (ours := reproduced_rows.get(name)) is None:
                rows.append(["", "", "ours", "not run"])
                continue
            values = [*self._format_estimates(ours.unregularized), f"{ours.best.alpha:g}"]
            values += self._format_estimates(ours.best)
            at_published = ours.at_published_alpha
            values.append(_append_missing_trials(self._format_score(at_published.mean), at_published))
            rows.append(["", "", "ours", *values])
            rows.append(["", "", "original", *self._format_estimates(ours.original)])
        return pd.DataFrame([row + [""] * (len(columns) - len(row)) for row in rows], columns=columns)

    def select_reproduced_rows(self, ds: xr.Dataset | None) -> dict[str, ReproducedRow]:
        """Return the rows of each dataset that is in both this table and `ds`."""
        if ds is None:
            return {}
        summary = summarize_configurations(ds).assign(train=summarize_configurations(ds, "train")["mean"])
        sbllm = summary[summary["trainer"] == "sbllm"]
        published_alphas = sbllm["dataset"].map({name: row.best_alpha for name, row in self.rows.items()})
        selections = (
            sbllm[sbllm["alpha"] == 0],
            select_minimum_rows(sbllm[sbllm["alpha"].isin(STATED_ALPHAS)]),
            sbllm[sbllm["alpha"] == published_alphas],
            summary[summary["trainer"] == "original"],
        )
        by_dataset = [dict(zip(rows["dataset"], rows.itertuples(), strict=True)) for rows in selections]
        return {
            name: ReproducedRow(*(rows.get(name) for rows in by_dataset))
            for name in self.rows
            if name in by_dataset[0]
        }

    def format_published(self, dataset: str) -> tuple[str, str]:
        """Format the published "train / test" means at α = 0 and at the best α."""
        published = self.rows[dataset]
        train, test, best_train, best_test = map(self.format_value, published[:4])
        return f"{train} / {test}", f"{best_train} / {best_test} ({published.best_alpha:g})"

    def format_reproduced(self, row: ReproducedRow) -> tuple[str, str]:
        """Format the reproduced "train / test" means at α = 0 and at the best α."""
        return self._format_means(row.unregularized), f"{self._format_means(row.best)} ({row.best.alpha:g})"

    def _format_score(self, score: float) -> str:
        return self.format_value(self.convert_score(score))

    def _format_means(self, row: Any) -> str:
        return _append_missing_trials(
            f"{self._format_score(row.train)} / {self._format_score(row.mean)}", row
        )

    def _format_estimates(self, row: Any) -> list[str]:
        """Format the training mean, and the test mean with its interval."""
        low, high = sorted(map(self.convert_score, (row.low, row.high)))
        test = format_estimate(self.convert_score(row.mean), low, high, self.format_value)
        return [self._format_score(row.train), _append_missing_trials(test, row)]


def _append_missing_trials(text: str, row: Any) -> str:
    return f"{text} {formatting.format_missing_trials(row)}".strip()


MSE_TABLE = PublishedTable(
    "Table 3: MSE",
    "These values are not directly comparable: the paper's excerpts and scaling are unknown, and its "
    "training MSE is up to 200 times its test MSE, as if its training targets had noise added.",
    TABLE_3,
    lambda mse: format_metric(mse, "mse"),
    float,
)
ACCURACY_TABLE = PublishedTable(
    "Table 4: accuracy (%)",
    "An interval widens with the fraction of rows that are test rows, which on Forest is half.",
    TABLE_4,
    lambda accuracy: format_number(accuracy, ".1f"),
    lambda error: 100 * (1 - error),
)
PUBLISHED_TABLES = (MSE_TABLE, ACCURACY_TABLE)
