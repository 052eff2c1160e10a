"""The delete-a-group jackknife: scores that each omit some test rows, and so estimate a score's variance.

The analysis uses them where fold scores cannot: on a single test set, and where folds are too small to define
a metric such as F1. They are computed for the first trial only.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from regsweep_core.protocol import Predictor
from regsweep_data.dataset import Dataset, FloatArray, Fold, IndexArray, Partition
from regsweep_data.resampling.resampled import ResampledDataset
from regsweep_pipeline.evaluation.baseline import BaselinePredictor
from regsweep_pipeline.evaluation.fold_results import make_estimator
from regsweep_pipeline.evaluation.predictions import TrialPredictions, TrialTargets
from regsweep_pipeline.evaluation.scoring import (
    NAN,
    Scorer,
    compute_losses,
    divide_loss,
    get_total_weight,
    try_score,
)

# With 19 degrees of freedom, the 95% quantile of t is within 7% of the normal distribution's.
JACKKNIFE_GROUP_COUNT = 20
NO_JACKKNIFE_SCORES = (NAN,) * JACKKNIFE_GROUP_COUNT


class Jackknife:
    """The jackknife of one trial's test rows. Its methods return JACKKNIFE_GROUP_COUNT scores each."""

    def __init__(self, dataset: Dataset, folds: Sequence[Fold], targets: TrialTargets) -> None:
        self._dataset, self._folds, self._targets = dataset, folds, targets
        self._baseline_scores: dict[Scorer, Sequence[float]] = {}

    def score_losses(self, outputs: FloatArray | None, labels: IndexArray | None) -> Sequence[float]:
        """Return the error or the MSE, given a predictor's outputs on the only test set."""

        def score_rows(mask: NDArray[np.bool_]) -> float:
            test = _take_rows(self._folds[0].test, mask)
            losses = compute_losses(_apply_mask(outputs, mask), _apply_mask(labels, mask), test)
            return divide_loss(losses[labels is None], get_total_weight(test))

        return self._map_masks(score_rows)

    def score_metric(
        self, scorer: Scorer, predictions: TrialPredictions, predictor: Predictor | None
    ) -> Sequence[float]:
        """Return a metric, or NaN if its fold scores suffice. `predictor` is that of the only fold."""
        if len(self._folds) > 1 and not (self._has_small_folds and scorer.definition.is_pooled):
            return NO_JACKKNIFE_SCORES
        if not scorer.needs_estimator:
            return self._map_masks(lambda mask: try_score(scorer.score, self._targets, predictions, mask)[0])
        assert predictor is not None
        estimator, test = make_estimator(predictor, self._dataset.class_labels), self._folds[0].test
        return self._map_masks(lambda mask: scorer.score_estimator(estimator, _take_rows(test, mask))[0])

    def score_baseline(self, scorer: Scorer, predictions: TrialPredictions) -> Sequence[float]:
        """Return `score_metric` for the baseline, whose `predictions` are the same for every setting."""
        if scorer not in self._baseline_scores:
            predictor = BaselinePredictor(self._folds[0].train) if scorer.needs_estimator else None
            self._baseline_scores[scorer] = self.score_metric(scorer, predictions, predictor)
        return self._baseline_scores[scorer]

    @cached_property
    def _has_small_folds(self) -> bool:
        """Whether some test fold lacks a class or, in regression, has one row."""
        required_count = len(self._dataset.metadata.classes) or 2
        return any(
            len(np.unique(self._targets.y_true[rows], axis=0)) < required_count
            for rows in self._targets.fold_slices
        )

    @cached_property
    def _masks(self) -> list[NDArray[np.bool_]]:
        groups, in_order = None, False
        if isinstance(self._dataset, ResampledDataset):
            structure = self._dataset.structure
            in_order = structure.times is not None
            if (units := structure.times if in_order else structure.groups) is not None:
                groups = units[np.concatenate([fold.test_index for fold in self._folds])]
        return list(iter_jackknife_masks(len(self._targets.y_true), groups, in_order=in_order))

    def _map_masks(self, score_rows: Callable[[NDArray[np.bool_]], float]) -> Sequence[float]:
        with warnings.catch_warnings(action="ignore"):  # the score on all rows has given the same warnings
            return [*map(score_rows, self._masks), *NO_JACKKNIFE_SCORES[len(self._masks) :]]


def iter_jackknife_masks(
    row_count: int, groups: IndexArray | None = None, *, in_order: bool = False
) -> Iterator[NDArray[np.bool_]]:
    """Yield up to `JACKKNIFE_GROUP_COUNT` masks over the test rows, each omitting one jackknife group.

    Dependent rows are omitted together: those with one value of `groups`, or with `in_order` consecutive
    rows. Other rows are assigned at random, so that the order of the table does not matter. The assignment
    depends only on the arguments, so the scores of different configurations are paired.
    """
    units = np.arange(row_count) if groups is None else np.unique(groups, return_inverse=True)[1]
    unit_count = int(units.max(initial=-1)) + 1
    if unit_count < 2:
        return
    group_count = min(JACKKNIFE_GROUP_COUNT, unit_count)
    assignment = np.arange(unit_count) * group_count // unit_count
    if not in_order:
        np.random.default_rng(0).shuffle(assignment)
    row_assignment = assignment[units]
    for group in range(group_count):
        yield row_assignment != group


def _apply_mask[T: np.generic](values: NDArray[T] | None, mask: NDArray[np.bool_]) -> NDArray[T] | None:
    return None if values is None else values[mask]


def _take_rows(partition: Partition, mask: NDArray[np.bool_]) -> Partition:
    return replace(
        partition,
        inputs=partition.inputs[mask],
        targets=partition.targets[mask],
        labels=_apply_mask(partition.labels, mask),
        index=partition.index[mask],
        weights=_apply_mask(partition.weights, mask),
    )
