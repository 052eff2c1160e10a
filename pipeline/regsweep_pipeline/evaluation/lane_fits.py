"""Trials of small built-in networks, whose fits share the lanes of a vector through `fit_many`.

Fits of different folds, settings and trials advance together, so time is charged by interval. A trial's
seconds are its share of each interval. Its timeout counts whole intervals, which it would also take alone.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import cast

from regsweep_core.base import FitRequest, NetworkTrainer
from regsweep_core.protocol import FitResult
from regsweep_pipeline.errors import create_timeout_error
from regsweep_pipeline.evaluation.fitting import Setting
from regsweep_pipeline.evaluation.splits import TrialSplits
from regsweep_pipeline.evaluation.trial import Trial, TrialResult, TrialRunner


def should_run_in_lanes(runner: TrialRunner, setting: Setting) -> bool:
    """A tuned setting fills the lanes with its inner fits instead."""
    return not setting.inner_folds and runner.fitter.can_use_lanes(setting.candidates[0])


@dataclass(eq=False)
class LaneTrial:
    offset: int  # among the scheduler's trials
    setting: Setting
    trial: Trial | None = None  # None once it has ended
    splits: TrialSplits | None = None
    fits: dict[int, FitResult] = field(default_factory=dict)  # by fold, until the earlier folds are scored
    scored_count: int = 0
    outcome: TrialResult | BaseException | None = None
    seconds: float = 0.0
    elapsed_seconds: float = 0.0  # what `timeout` applies to


@dataclass
class LaneScheduler:
    """Runs one sequence of trials.

    Work is preceded by `on_start`, with a trial's offset. Scoring is followed by `on_end`, with any error.
    """

    runner: TrialRunner
    get_splits: Callable[[int], TrialSplits]  # by trial index
    timeout: float | None
    on_start: Callable[[int], None]
    on_end: Callable[[BaseException | None], None]

    def __post_init__(self) -> None:
        self._trials: list[LaneTrial] = []
        self._requests: list[tuple[LaneTrial, int]] = []  # each one's trial and fold index
        self._prediction_bytes = 0
        self._charged: Sequence[LaneTrial] = ()
        self._is_fitting, self._charge_time = False, 0.0

    def run_trials(
        self, entries: Iterable[tuple[Setting, int]], budget_seconds: float, max_prediction_bytes: int
    ) -> list[LaneTrial]:
        """Run a prefix of `entries`, each a setting and a trial index.

        No trial starts after `budget_seconds`, or once the results' predictions exceed their limit.
        """
        trainer = cast(NetworkTrainer, self.runner.fitter.trainer)
        requests = self._iter_requests(entries, time.perf_counter() + budget_seconds, max_prediction_bytes)
        with suppress(Exception):  # the error recurs below, in the trial that caused it
            for index, fit in trainer.fit_many(requests, self._start_interval):
                member, fold_index = self._requests[index]
                if member.outcome is None:
                    member.fits[fold_index] = fit
                    self._score_folds(member)
        for member in self._trials:
            if member.outcome is None:
                self._run_alone(member)
        self._charge_to((), is_fitting=False)
        return self._trials

    def _iter_requests(
        self, entries: Iterable[tuple[Setting, int]], deadline: float, max_prediction_bytes: int
    ) -> Iterator[FitRequest]:
        for offset, (setting, trial_index) in enumerate(entries):
            if offset and (time.perf_counter() > deadline or self._prediction_bytes > max_prediction_bytes):
                return
            self._trials.append(member := LaneTrial(offset, setting))
            with self._run_step(member):
                splits = member.splits = self.get_splits(trial_index)
                member.trial = Trial(self.runner, setting, splits)
            if member.outcome is None and not should_run_in_lanes(self.runner, setting):
                self._run_alone(member)
            fold_index = 0
            while member.outcome is None and fold_index < len(splits.folds):
                self._charge_to([member], is_fitting=True)
                self._requests.append((member, fold_index))
                train, seed = splits.folds[fold_index].train, splits.seeds[fold_index]
                yield FitRequest(setting.candidates[0], train, seed, self.runner.checkpoints)
                fold_index += 1

    def _start_interval(self, indices: Sequence[int]) -> list[int]:
        """Return the requests to cancel, because their trial has ended."""
        members = [self._requests[index][0] for index in indices]
        self._charge_to(members, is_fitting=True)
        return [index for index, member in zip(indices, members, strict=True) if member.outcome is not None]

    def _score_folds(self, member: LaneTrial) -> None:
        """Score the finished fits in fold order, as a trial that runs alone does."""
        with self._run_step(member):
            while member.trial and member.splits and (fit := member.fits.pop(member.scored_count, None)):
                folds = member.splits.folds
                is_finite = member.trial.run_fold(folds[member.scored_count], fit=fit)
                member.scored_count += 1
                if not is_finite or member.scored_count == len(folds):
                    self._end_trial(member, member.trial.get_result())

    def _run_alone(self, member: LaneTrial) -> None:
        with self._run_step(member):
            if member.splits is not None:
                self._end_trial(member, self.runner.run_trial(member.setting, member.splits))

    @contextmanager
    def _run_step(self, member: LaneTrial) -> Iterator[None]:
        """Charge the block's time, and any error, to `member` only."""
        self._charge_to([member], is_fitting=False)
        try:
            yield
        except BaseException as error:  # even sys.exit() fails only this trial
            self.on_end(error)
            self._end_trial(member, error)
        self.on_end(None)

    def _end_trial(self, member: LaneTrial, outcome: TrialResult | BaseException) -> None:
        member.outcome, member.trial, member.splits, member.fits = outcome, None, None, {}
        if isinstance(outcome, TrialResult) and outcome.predictions:
            self._prediction_bytes += outcome.predictions.nbytes

    def _charge_to(self, members: Sequence[LaneTrial], is_fitting: bool) -> None:
        """Charge the time since the last call, and from now on charge `members`, with one entry per lane."""
        now = time.perf_counter()
        seconds = now - self._charge_time
        for member in self._charged:
            member.seconds += seconds / len(self._charged)
            if self._is_fitting and member.trial:
                member.trial.seconds += seconds / len(self._charged)
        for member in set(self._charged):
            member.elapsed_seconds += seconds
            if self.timeout and member.elapsed_seconds > self.timeout and member.outcome is None:
                self._end_trial(member, create_timeout_error(self.timeout))
        self._charged, self._is_fitting, self._charge_time = members, is_fitting, now
        if members:
            self.on_start(members[0].offset)
