"""Each hyperparameter's share of the variance of a trainer's mean scores: a functional ANOVA on its grid."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from regsweep_pipeline.analysis.grid import Array, ResultGrid

INTERACTIONS = "interactions"
_MAX_BINS = 16


def compute_variance_shares(grid: ResultGrid, summary: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each dataset, trainer and varying parameter, with the `share` of its main effect.

    With several parameters, a last row named INTERACTIONS holds the remainder. Settings without a finite mean
    are omitted, and a trainer whose settings all score alike has no rows.
    """
    labels = [name for name in ("block", "run", "dataset", "trainer", "metric") if name in summary]
    rows = []
    for key, settings in summary[np.isfinite(summary["mean"])].groupby(labels, sort=False):
        # A sampled value occurs once, and would explain its setting's whole deviation.
        bin_count = (
            min(max(int(len(settings) ** 0.5 / 1.5), 2), _MAX_BINS) if grid.is_sampled(settings)[0] else 0
        )
        codes = {
            name: _assign_levels(grid.flatten_variable(name)[settings.index], bin_count)
            for name in grid.trainer_axes
        }
        factors = {name: levels for name, levels in codes.items() if levels.any()}
        means = settings["mean"].to_numpy()
        if factors and np.ptp(means) > 1e-12 * np.abs(means).max():
            rows += [(*key, name, share) for name, share in _decompose_variance(means, factors)]
    return pd.DataFrame(rows, columns=[*labels, "parameter", "share"]).astype({"share": float})


def _assign_levels(values: Array, bin_count: int) -> Array:
    """Number the distinct values. With a `bin_count`, many distinct numbers fall into bins of equal count."""
    levels, distinct = pd.factorize(values, use_na_sentinel=False)
    if bin_count and len(distinct) > max(bin_count, len(values) // 8):
        bins = np.ceil(pd.to_numeric(pd.Series(values), errors="coerce").rank(pct=True) * bin_count)
        levels = pd.factorize(np.where(np.isfinite(bins), -bins, levels))[0]
    return np.asarray(levels)


def _decompose_variance(means: Array, factors: Mapping[str, Array]) -> list[tuple[str, float]]:
    """Return each factor's share of the variance of `means`, largest first, and then the remainder.

    On a complete grid the main effects are orthogonal. Where settings are missing they overlap, so each is
    estimated from the residuals of the larger ones, and the shares still sum to 1.
    """
    means = means / np.abs(means).max()  # so that squares neither overflow nor underflow
    residuals = (means - means.mean()) / means.std()
    remaining, shares = dict(factors), []
    while remaining:
        effects = {
            name: (np.bincount(levels, residuals) / np.bincount(levels))[levels]
            for name, levels in remaining.items()
        }
        name = max(effects, key=lambda name: effects[name].var())
        shares.append((name, float(effects[name].var())))
        residuals = residuals - effects[name]
        del remaining[name]
    return [*shares, (INTERACTIONS, float(residuals.var()))] if len(factors) > 1 else shares
