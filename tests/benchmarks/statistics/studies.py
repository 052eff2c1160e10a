"""Simulated studies: tables from a known population, split as regsweep splits them, and scored."""

import hashlib
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.special import ndtri

from regsweep_pipeline.evaluation.jackknife import iter_jackknife_masks
from tests.benchmarks.statistics import learners

CACHE_DIRECTORY = Path(tempfile.gettempdir()) / "regsweep-simulated-studies"
BATCH_VALUE_COUNT = 2_000_000
# The kind of split, its folds, and for a single test set its share of the rows.
SPLITS = {
    "fresh": ("fresh", 1, 0.3),
    "holdout 10%": ("holdout", 1, 0.1),
    "holdout 30%": ("holdout", 1, 0.3),
    "2-fold": ("kfold", 2, None),
    "5-fold": ("kfold", 5, None),
    "10-fold": ("kfold", 10, None),
    "leave-one-out": ("loo", None, None),
    "forward": ("forward", 5, None),
    "fixed 30%": ("fixed", 1, 0.3),
    "fixed 90%": ("fixed", 1, 0.9),
}


@dataclass(frozen=True)
class Scenario:
    """A learner, a split and a population.

    Each setting sees two inputs of its own, whose correlation with the latent target is its entry in
    `signals`. Settings with the same entry are equally good, though on any one table one of them is better.
    """

    split: str
    learner: str
    row_count: int
    signals: tuple[float, ...]
    trial_count: int = 10
    task: str = "classification"
    positive_share: float = 0.5
    has_shared_input: bool = False  # whether every setting has the same first input

    @property
    def split_kind(self):
        return SPLITS[self.split][0]

    @property
    def fold_count(self):
        return SPLITS[self.split][1] or self.row_count


def draw_tables(scenario, study_count, rng):
    """Return inputs on (study, setting, input, row) and targets on (study, row)."""
    values = rng.normal(size=(study_count, len(scenario.signals) + 1, 2, scenario.row_count))
    for row in range(1, scenario.row_count if scenario.split_kind == "forward" else 0):
        values[..., row] = 0.5 * values[..., row - 1] + np.sqrt(0.75) * values[..., row]  # AR(1) in time
    latent, signals = values[:, 0, 0], np.reshape(scenario.signals, (-1, 1, 1))
    inputs = signals * latent[:, None, None] + np.sqrt(1 - signals**2) * values[:, 1:]
    if scenario.has_shared_input:
        inputs[:, :, 0] = inputs[:, :1, 0]
    is_positive = latent > ndtri(1 - scenario.positive_share)
    return inputs, (is_positive if scenario.task == "classification" else latent).astype(float, order="C")


def assign_folds(scenario, targets, trial_count, rng):
    """Return each row's test fold, or -1, on (study, trial, row). Random splits are stratified."""
    (kind, _, test_share), fold_count = SPLITS[scenario.split], scenario.fold_count
    shape = len(targets), trial_count, targets.shape[1]
    position = np.broadcast_to(np.arange(shape[2]), shape)
    if kind in ("kfold", "holdout", "fresh"):
        strata = targets[:, None] if scenario.task == "classification" else 0
        position = (strata + rng.random(shape)).argsort().argsort()
    if kind == "forward":
        folds = np.maximum(fold_count - 1 - (shape[2] - 1 - position) // (shape[2] // (fold_count + 1)), -1)
    elif test_share:
        folds = np.floor((position + 1) * test_share + 0.5) - np.floor(position * test_share + 0.5) - 1
    else:
        folds = position % fold_count
    return folds.astype(np.int64, order="C")


def score_tables(scenario, inputs, targets, trial_count, rng):
    """Return `trial`, `fold` and `jackknife` scores on (study, setting, ..., metric), and the fold sizes."""
    kind, is_classification = scenario.split_kind, scenario.task == "classification"
    if kind not in ("kfold", "holdout") and scenario.learner != "random tree":
        trial_count = 1  # every trial would repeat the first
    folds = assign_folds(scenario, targets, trial_count, rng)
    order = inputs.argsort()
    order = np.concatenate([order, order[:, :, :1].argsort()], axis=2)
    learner = learners.LEARNERS.index(scenario.learner)
    outputs = learners.predict_folds(
        learner, inputs, order, targets, folds, scenario.fold_count, kind == "forward", rng
    )
    output_order = outputs.argsort()

    def score_groups(groups, group_count, omit=False):
        trials = slice(groups.shape[1])
        arrays = outputs[:, :, trials].copy(), output_order[:, :, trials].copy(), targets, groups
        return learners.score_groups(*arrays, group_count, is_classification, omit)

    is_tested = folds[:, :1] >= 0
    masks = np.array(list(iter_jackknife_masks(is_tested[0].sum(), in_order=kind == "forward")))
    jackknife_groups = np.full(is_tested.shape, -1)
    jackknife_groups[is_tested] = np.tile(masks.argmin(0), len(targets))
    scores = {
        "trial": score_groups(np.minimum(folds, 0), 1)[:, :, :, 0],
        "fold": score_groups(folds, scenario.fold_count),
        "jackknife": score_groups(jackknife_groups, len(masks), omit=True)[:, :, 0],
    }
    scores["trial"][..., 3] = scores["fold"][..., 3].mean(3)  # a ranking metric is averaged over folds
    if kind == "loo":  # the analysis reads its training scores, which are close to those of a fit on all rows
        outputs = learners.predict_folds(learner, inputs, order, targets, 0 * folds, 0, False, rng)
        output_order = outputs.argsort()
        scores["train"] = score_groups(0 * folds, 1)[:, :, :, 0, 0]
    test_size = is_tested[0].sum() / scenario.fold_count
    is_train = [
        folds[0, 0] < k if kind == "forward" else folds[0, 0] != k for k in range(scenario.fold_count)
    ]
    return scores | {"sizes": np.array([[np.sum(is_train) / scenario.fold_count, test_size]])}


def simulate_studies(scenario, study_count, seed):
    """Return `score_tables` of independent studies, from the cache if this code has computed them before."""
    source = b"".join(Path(path).read_bytes() for path in (__file__, learners.__file__))
    key = repr((scenario, study_count, seed)).encode()
    path = CACHE_DIRECTORY / f"{hashlib.sha256(source + key).hexdigest()[:32]}.npz"
    if not path.exists():
        scores = compute_studies(scenario, study_count, np.random.default_rng(list(key)))
        CACHE_DIRECTORY.mkdir(exist_ok=True)
        np.savez(path.with_suffix(".partial.npz"), **scores)
        path.with_suffix(".partial.npz").replace(path)
    with np.load(path) as scores:
        return dict(scores)


def compute_studies(scenario, study_count, rng):
    """Draw and score independent studies, in batches that bound the memory."""
    if scenario.split_kind == "fresh":
        trials = [compute_batches(scenario, study_count, 1, rng) for _ in range(scenario.trial_count)]
        return trials[0] | {
            name: np.concatenate([each[name] for each in trials], 2) for name in ("trial", "fold")
        }
    return compute_batches(scenario, study_count, scenario.trial_count, rng)


def compute_batches(scenario, study_count, trial_count, rng):
    batch_size = max(BATCH_VALUE_COUNT // (len(scenario.signals) * trial_count * scenario.row_count), 1)
    batches = [
        score_tables(
            scenario, *draw_tables(scenario, min(batch_size, study_count - start), rng), trial_count, rng
        )
        for start in range(0, study_count, batch_size)
    ]
    return {name: np.concatenate([batch[name] for batch in batches], dtype=np.float32) for name in batches[0]}
