"""One pass over a dataset's scores, or over their paired differences, that reduces them to moments."""

from dataclasses import dataclass, field

import numpy as np

from regsweep_pipeline.analysis.grid import Array, DatasetBlock
from regsweep_pipeline.analysis.metrics import Metric
from regsweep_pipeline.analysis.moments import Moments
from regsweep_pipeline.status import Status

EXCLUDED_STATUSES = {
    status.name.lower(): status for status in (Status.DIVERGED, Status.FAILED, Status.PENDING, Status.DROPPED)
}

# What is subtracted from each configuration's scores: nothing, the scores of the configuration at an index,
# or another variable, such as the baseline's.
type Reference = Array | Metric | None


@dataclass
class Samples:
    """Each configuration's scores minus its reference's, over the trials that both finished."""

    scores: Moments = field(default_factory=Moments)  # of trials, before the subtraction
    trials: Moments = field(default_factory=Moments)
    folds: Moments = field(default_factory=Moments)  # of all trials, or each fold's mean over trials
    jackknife: Moments = field(default_factory=Moments)
    excluded_counts: dict[str, Array] = field(default_factory=dict)


@np.errstate(all="ignore")
def collect_samples(
    block: DatasetBlock, metric: Metric, reference: Reference, *, read_folds: bool, average_folds: bool
) -> Samples:
    """Read a metric one slice of trials at a time. With `average_folds`, average each fold over trials."""

    def read_pair(attribute: str, trials: slice, is_ok: Array, dim: str | None = None) -> tuple[Array, Array]:
        """Return the variable that `attribute` of the metric names, and its difference from the reference."""
        values = block.read_finished(getattr(metric, attribute), trials, is_ok, dim)
        if reference is None:
            return values, values
        if not isinstance(reference, Metric):
            return values, values - values[reference]
        name = getattr(reference, attribute)
        return values, values - (block.read_variable(name, trials, dim) if name else np.nan)

    samples = Samples(excluded_counts={name: np.zeros(block.size, np.int64) for name in EXCLUDED_STATUSES})
    for trials in block.iter_trial_slices(block.fold_count if read_folds else 1):
        status = block.read_variable("status", trials)
        for name, code in EXCLUDED_STATUSES.items():
            has_status = status == code
            if isinstance(reference, np.ndarray):
                has_status |= has_status[reference]
            samples.excluded_counts[name] += has_status.sum(-1)
        is_ok = status == Status.OK
        scores, differences = read_pair("name", trials, is_ok)
        samples.trials.add(differences)
        if reference is not None:
            samples.scores.add(np.where(np.isnan(differences), np.nan, scores))
        if read_folds:
            folds = read_pair("fold_variable", trials, is_ok, "fold")[1]
            samples.folds.add(folds.swapaxes(1, 2) if average_folds else folds.reshape(block.size, -1))
    if reference is None:
        samples.scores = samples.trials
    if read_folds and average_folds:
        samples.folds = Moments().add(samples.folds.mean)
    if metric.jackknife_variable:
        has_trials = samples.trials.n[:, None] > 0
        samples.jackknife.add(read_pair("jackknife_variable", slice(1), has_trials, "jackknife")[1][:, 0])
    return samples
