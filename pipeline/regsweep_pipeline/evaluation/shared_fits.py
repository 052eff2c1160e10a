"""Trials of settings that share work, run fold by fold so that only one fold's models are in memory."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from regsweep_core.sklearn_sharing.cache import FitCache
from regsweep_pipeline.errors import create_timeout_error
from regsweep_pipeline.evaluation.fitting import Setting
from regsweep_pipeline.evaluation.splits import TrialSplits
from regsweep_pipeline.evaluation.trial import Trial, TrialResult, TrialRunner

# A kill loses every trial of a group, so a group that exceeds its time budget takes at most this multiple
# of its slowest trial's time. Sharing that saves little thus leads to small groups.
MAX_COST_RATIO = 8


@dataclass
class SharedTrial:
    trial: Trial | None  # None once it has ended
    outcome: TrialResult | BaseException | None = None
    seconds: float = 0.0


def run_shared_trials(
    runner: TrialRunner,
    settings: Sequence[Setting],
    splits: TrialSplits,
    budget_seconds: float,
    timeout: float | None,
    on_start: Callable[[int], None],
    on_end: Callable[[BaseException | None], None],
) -> list[SharedTrial]:
    """Run a prefix of `settings` that fits the time budget, which is judged on the first fold.

    Each fit is preceded by `on_start`, with the setting's index, and followed by `on_end`, with any error.
    """
    trials = [SharedTrial(Trial(runner, setting, splits)) for setting in settings]
    fold_count = len(splits.folds)
    for fold_index, fold in enumerate(splits.folds):
        cache, total_seconds, max_seconds = FitCache(), 0.0, 0.0
        for index, shared in enumerate(trials):
            if fold_index == 0 and total_seconds > max(
                budget_seconds / fold_count, MAX_COST_RATIO * max_seconds
            ):
                del trials[index:]
                break
            if shared.trial is None:
                continue
            on_start(index)
            start_time = time.perf_counter()
            try:
                if not shared.trial.run_fold(fold, cache) or fold_index == fold_count - 1:
                    shared.outcome = shared.trial.get_result()
            except BaseException as error:  # even sys.exit() fails only this trial
                shared.outcome = error
            on_end(shared.outcome if isinstance(shared.outcome, BaseException) else None)
            shared.seconds += time.perf_counter() - start_time
            if timeout and shared.seconds > timeout:  # the worker's watchdog sees one fold at a time
                shared.outcome = create_timeout_error(timeout)
            if shared.outcome is not None:
                shared.trial = None
            total_seconds, max_seconds = total_seconds + shared.seconds, max(max_seconds, shared.seconds)
    return trials
