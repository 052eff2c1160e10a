"""Fitting one setting on one fold: inner tuning for `choose`, and the validation set for early stopping."""

import itertools
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from regsweep_core.base import FitRequest, NetworkTrainer
from regsweep_core.protocol import FitResult, Params, StopReason, Trainer
from regsweep_core.sklearn_sharing.cache import FitCache
from regsweep_data.dataset import Dataset, Fold
from regsweep_pipeline.errors import format_exception
from regsweep_pipeline.evaluation.fold_results import FoldResults
from regsweep_pipeline.evaluation.predictions import TrialTargets
from regsweep_pipeline.evaluation.scoring import MetricValues, Scorer, compute_losses
from regsweep_pipeline.evaluation.splits import collect_targets
lazy from regsweep_core.sklearn_adapter.trainer import EstimatorTrainer


class SkippedCandidateWarning(UserWarning):
    """A candidate raised in inner cross-validation."""


@dataclass(slots=True)  # not frozen: a plan can have a million, and frozen instances cost three times as much
class Setting:
    """A trainer's resolved parameters. With several candidates, inner cross-validation selects one."""

    candidates: tuple[Any, ...]  # each is Params, or None if it is invalid
    inner_folds: int = 0
    sharing_group: int | None = None  # equal for consecutive settings that can share work
    candidate_groups: tuple[list[int], ...] = ()  # for several candidates, from `Trainer.group_params`

    @property
    def valid_candidates(self) -> list[Params]:
        return [params for params in self.candidates if params is not None]

    @property
    def fit_count(self) -> int:
        """The number of fits on one fold."""
        return 1 + self.inner_folds * len(self.valid_candidates) if self.inner_folds else 1


@dataclass(frozen=True)
class TuningMetric:
    """The primary metric, where it is neither the error nor the MSE."""

    name: str
    scorer: Scorer
    greater_is_better: bool


@dataclass(frozen=True)
class Fitter:
    """A trainer, configured for one dataset."""

    trainer: Trainer
    dataset: Dataset
    validation_fraction: float = 0.0
    tuning_metric: TuningMetric | None = None

    def fit_fold(
        self,
        setting: Setting,
        fold: Fold,
        seed: int,
        checkpoints: Sequence[int] = (),
        cache: FitCache | None = None,
    ) -> tuple[int, int, FitResult]:
        """Return the selected candidate's index, the skipped count, and the fit. No test row is used."""
        if not (setting.inner_folds or self.validation_fraction or cache):
            return 0, 0, self.trainer.fit(setting.candidates[0], fold.train, seed, checkpoints)
        choice, skipped_count = self._select_candidate(setting, fold, seed) if setting.inner_folds else (0, 0)
        fit = self._fit_candidate(setting.candidates[choice], fold, seed, checkpoints, cache)
        return choice, skipped_count, fit

    def can_use_lanes(self, params: Params | None) -> bool:
        trainer = self.trainer
        return isinstance(trainer, NetworkTrainer) and params is not None and trainer.can_use_lanes(params)

    def _fit_in_lanes(
        self, setting: Setting, folds: Sequence[Fold], seed: int
    ) -> dict[tuple[int, int], FitResult]:
        """Fit the candidates that can share a vector. The keys are indices of a fold and a candidate."""
        indices = [index for index, params in enumerate(setting.candidates) if self.can_use_lanes(params)]
        if not indices:
            return {}
        keys, fits = list(itertools.product(range(len(folds)), indices)), {}
        requests = (FitRequest(setting.candidates[i], fold.train, seed) for fold in folds for i in indices)
        with suppress(Exception):  # the error recurs when its candidate is fitted alone
            for request_index, fit in cast(NetworkTrainer, self.trainer).fit_many(requests):
                fits[keys[request_index]] = fit
        return fits

    def _fit_candidate(
        self, params: Params, fold: Fold, seed: int, checkpoints: Sequence[int], cache: FitCache | None
    ) -> FitResult:
        if cache:
            return cast("EstimatorTrainer", self.trainer).fit(params, fold.train, seed, cache=cache)
        if not self.validation_fraction:
            return self.trainer.fit(params, fold.train, seed, checkpoints)
        train, validation = fold.split_validation(self.validation_fraction)
        return cast("EstimatorTrainer", self.trainer).fit(params, train, seed, validation=validation)

    def _select_candidate(self, setting: Setting, fold: Fold, seed: int) -> tuple[int, int]:
        """Select by the primary metric, then the error, then the MSE, then the order of the candidates.

        Also return how many candidates are invalid or raised. If all of them did, raise the first error.
        """
        metric = self.tuning_metric
        scorers = {metric.name: metric.scorer} if metric else {}
        methods = metric.scorer.response_methods if metric else ()
        results = [FoldResults(scorers, methods, self.dataset.class_labels) for _ in setting.candidates]
        losses = np.zeros((len(setting.candidates), 2))
        inner_folds = fold.make_inner_folds(setting.inner_folds)
        is_skipped = np.array([params is None for params in setting.candidates])
        errors: dict[int, Exception] = {}
        lane_fits = self._fit_in_lanes(setting, inner_folds, seed)
        for fold_index, inner in enumerate(inner_folds):
            for index, cache in _iter_with_caches(setting.candidate_groups):
                if is_skipped[index]:
                    continue
                try:
                    fit = lane_fits.pop((fold_index, index), None) or self._fit_candidate(
                        setting.candidates[index], inner, seed, (), cache
                    )
                    if fit.stop_reason is StopReason.DIVERGED:
                        losses[index] = math.inf
                        continue
                    outputs, labels = fit.predictor.predict_outputs(inner.test.inputs)
                except MemoryError:  # it depends on the worker, and a selection must not
                    raise
                except Exception as error:
                    is_skipped[index], errors[index] = True, error
                    continue
                losses[index] += compute_losses(outputs, labels, inner.test)
                if metric:
                    results[index].add_fold(fit.predictor, inner.test, outputs, labels)
        if is_skipped.all():
            raise errors[min(errors)]
        if errors:
            warnings.warn(format_exception(errors[min(errors)]), SkippedCandidateWarning, stacklevel=1)
        losses[is_skipped] = math.inf

        metric_losses = np.full(len(results), math.inf)
        if metric and (converged := np.flatnonzero(np.isfinite(losses).any(axis=1))).size:
            targets = collect_targets(inner.test for inner in inner_folds)
            metric_losses[converged] = _compute_metric_losses(
                metric, [results[i] for i in converged], targets
            )
        # NaN and infinity both sort last.
        keys = np.nan_to_num(
            [losses[:, 1], losses[:, 0], metric_losses, is_skipped], nan=math.inf, posinf=math.inf
        )
        return int(np.lexsort(keys)[0]), int(is_skipped.sum())


def _iter_with_caches(groups: Sequence[Sequence[int]]) -> Iterator[tuple[int, FitCache | None]]:
    for group in groups:
        cache = FitCache() if len(group) > 1 else None
        for index in group:
            yield index, cache


def _compute_metric_losses(
    metric: TuningMetric, results: Sequence[FoldResults], targets: TrialTargets
) -> list[float]:
    """Return each candidate's value of the metric, negated if greater is better."""
    with warnings.catch_warnings(action="ignore"):  # a poor candidate may leave precision undefined
        scores: list[MetricValues] = [
            result.score_metric(metric.name, targets, result.get_predictions()) for result in results
        ]
    values = np.array([score.value for score in scores])
    if not metric.scorer.definition.is_pooled:
        # A rare class may be absent from some inner folds, which are then undefined for every candidate.
        fold_values = np.array([score.fold_values for score in scores])
        is_defined = ~np.isnan(fold_values).all(axis=0)
        if is_defined.any() and not is_defined.all():
            values = fold_values[:, is_defined].mean(axis=1)
    if np.isnan(values).all():
        raise ValueError(
            f'inner tuning cannot rank its candidates by "{metric.name}": {scores[0].nan_reason}'
        )
    return [-value if metric.greater_is_better else value for value in values.tolist()]
