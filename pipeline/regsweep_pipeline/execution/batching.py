"""Splitting pending trials into batches: untimed settings first, then the slowest, sized by their cost."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from regsweep_pipeline.evaluation.shared_fits import MAX_COST_RATIO
from regsweep_pipeline.planning.plan import Plan
from regsweep_pipeline.planning.racing import Race, read_races
from regsweep_pipeline.storage.records import TrialRecords, is_finished

IndexArray = NDArray[np.intp]
_MAX_BATCH_VALUES = 500_000  # in one batch's result: 4 MB
_MIN_SCAN_LENGTH = 100_000  # entries of the unsent mask that are searched for one batch
_ABORT_FAILURE_COUNT = 10  # a trainer that fails half its trials at random reaches this once in 1,000 runs


class Backlog:
    """One task group's unsent trials, and the estimated cost of its settings."""

    def __init__(
        self,
        pending: NDArray[np.bool_],
        seconds: NDArray[np.float64],
        row_width: int,
        sharing_groups: Sequence[int | None] = (),
        race: Race | None = None,
    ) -> None:
        finished_count = pending.size - int(pending.sum())
        self._race, self.dropped_count = race, 0
        if race:  # trials past its checkpoint are withheld
            self._withheld_mask = pending.copy()
            pending = self._release_trials(race)
        self._sharing_ranges = _find_sharing_ranges(sharing_groups)
        # The number of batches if no sharing group is split, and no two are merged.
        self.unit_count = int(pending.sum()) + sum(
            int(pending[r.start : r.stop].any(axis=0).sum() - pending[r.start : r.stop].sum())
            for r in set(self._sharing_ranges.values())
        )
        self._unsent_mask = pending.T.copy()  # trials × settings, so that consecutive entries share splits
        self._cursor = 0  # no earlier entry of the flattened mask is unsent
        self._max_batch_size = max(1, _MAX_BATCH_VALUES // row_width)
        self._unsent_counts = pending.sum(axis=1)
        self.unsent_count = int(self._unsent_counts.sum())
        self._timing_counts = np.isfinite(seconds).astype(float)
        self._total_seconds = np.nan_to_num(seconds)
        self._needs_timing = (self._timing_counts == 0) & (self._unsent_counts > 0)
        # Batches grow with the number of finished trials, which bounds the effect of a wrong estimate.
        self._batch_size_limit = 1 + 8 * finished_count
        self._update_estimates()

    def take_batch(self, target_seconds: float, split_count: int = 1) -> tuple[IndexArray, IndexArray]:
        """Return the setting and trial indices of a batch that is estimated to take `target_seconds`.

        A sharing group stays in one batch or, to occupy more cores, is split into `split_count` parts.
        """
        if not self._needs_timing.any() and self._max_cost > target_seconds:
            settings = np.argmax(self.costs * (self._unsent_counts > 0), keepdims=True)
            trials = np.argmax(self._unsent_mask[:, settings[0]], keepdims=True)
        else:
            flat_mask = self._unsent_mask.reshape(-1)
            self._cursor += int(np.argmax(flat_mask[self._cursor :]))
            max_size = min(self._max_batch_size, self._batch_size_limit)
            window = flat_mask[self._cursor : self._cursor + max(max_size, _MIN_SCAN_LENGTH)]
            trials, settings = np.divmod(self._cursor + np.flatnonzero(window)[:max_size], len(self.costs))
            size = max(1, int(np.searchsorted(np.cumsum(self.costs[settings]), target_seconds)))
            settings, trials = settings[:size].copy(), trials[:size].copy()  # a view would retain the window
        if group := self._sharing_ranges.get(int(settings[-1])):
            settings, trials = self._complete_group(settings, trials, group, target_seconds, split_count)
        self._set_unsent(settings, trials, False)
        return settings, trials

    def _complete_group(
        self, settings: IndexArray, trials: IndexArray, group: range, target_seconds: float, split_count: int
    ) -> tuple[IndexArray, IndexArray]:
        """Replace the batch's last entries, which belong to `group`, by that group's unsent settings."""
        trial = trials[-1]
        members = group.start + np.flatnonzero(self._unsent_mask[trial, group.start : group.stop])
        costs = self.costs[members]
        size = np.searchsorted(
            np.cumsum(costs), max(2 * target_seconds, MAX_COST_RATIO * costs.max()), "right"
        )
        members = members[: min(size, -(-len(group) // split_count), self._max_batch_size)]
        is_earlier = (trials < trial) | (settings < group.start)
        return np.r_[settings[is_earlier], members], np.r_[trials[is_earlier], np.full(len(members), trial)]

    def record_result(self, settings: IndexArray, trials: IndexArray, records: TrialRecords | None) -> None:
        """Update the cost estimates, and requeue the batch's trials that `records` lacks."""
        if records is not None:
            index, setting_count = records.index, len(self.costs)
            self._timing_counts += np.bincount(index["cell"], minlength=setting_count)
            self._total_seconds += np.bincount(index["cell"], index["seconds"], setting_count)
            self._batch_size_limit += len(index) + 7 * int(is_finished(index["status"]).sum())
            returned = index["trial"].astype(np.intp) * setting_count + index["cell"]
            is_missing = ~np.isin(trials * setting_count + settings, returned)
            settings, trials = settings[is_missing], trials[is_missing]
            if self._race:
                self._race.add_records(records, np.arange(len(index)), index["cell"])
                if self._race.advance_checkpoint():
                    released = np.nonzero(self._release_trials(self._race))
                    settings, trials = np.r_[settings, released[0]], np.r_[trials, released[1]]
        if len(trials):
            self._cursor = min(self._cursor, int(trials.min()) * len(self.costs))
        self._set_unsent(settings, trials, True)

    def _release_trials(self, race: Race) -> NDArray[np.bool_]:
        """Discard the withheld trials that `race` has dropped, and return those that may run now."""
        trials = np.arange(self._withheld_mask.shape[1])
        is_dropped = self._withheld_mask & (trials >= race.trial_limits[:, None])
        is_released = self._withheld_mask & ~is_dropped & (trials < race.checkpoint)
        self._withheld_mask &= ~(is_dropped | is_released)
        self.dropped_count += int(is_dropped.sum())
        return is_released

    def _set_unsent(self, settings: IndexArray, trials: IndexArray, is_unsent: bool) -> None:
        sign = 1 if is_unsent else -1
        self._unsent_mask[trials, settings] = is_unsent
        self._needs_timing[settings] = is_unsent & (self._timing_counts[settings] == 0)
        self._unsent_counts += sign * np.bincount(settings, minlength=len(self.costs))
        self.unsent_count += sign * len(settings)
        self._update_estimates()

    def _update_estimates(self) -> None:
        is_timed = self._timing_counts > 0
        self.costs = self._total_seconds / np.maximum(self._timing_counts, 1)  # seconds per trial
        self.costs[~is_timed] = self.costs[is_timed].mean() if is_timed.any() else 0.0
        self._max_cost = float(self.costs.max(initial=0.0, where=self._unsent_counts > 0))
        has_estimate = is_timed.any() or not self.unsent_count
        self.unsent_seconds = float((self.costs * self._unsent_counts).sum()) if has_estimate else np.nan
        # The group with the highest priority supplies the next batch; -1 means that it has none.
        self.priority = np.inf if self._needs_timing.any() else self._max_cost if self.unsent_count else -1.0


def _find_sharing_ranges(sharing_groups: Sequence[int | None]) -> dict[int, range]:
    """Map each setting in a sharing group to the range of that group's settings."""
    ranges: dict[int, range] = {}
    start = 0
    for group, members in itertools.groupby(sharing_groups):
        settings = range(start, start := start + len(list(members)))
        if group is not None:
            ranges |= dict.fromkeys(settings, settings)
    return ranges


class FailureTracker:
    """Detects a trainer whose first trials all fail with the same error."""

    def __init__(self, configuration_count: int, has_succeeded: bool) -> None:
        self._configuration_count = configuration_count
        self._has_succeeded = has_succeeded
        self._failed_configurations: set[int] = set()
        self._message_counts: Counter[str] = Counter()  # digits are removed
        self.last_message = ""

    @property
    def should_abort(self) -> bool:
        """Every configuration must have failed: one invalid value or dataset says nothing about others."""
        return (
            not self._has_succeeded
            and len(self._message_counts) == 1
            and self._message_counts.total() >= _ABORT_FAILURE_COUNT
            and len(self._failed_configurations) == self._configuration_count
        )

    def add_records(self, first_configuration: int, records: TrialRecords) -> None:
        self._has_succeeded = self._has_succeeded or bool(is_finished(records.index["status"]).any())
        if not self._has_succeeded:
            self._failed_configurations.update((first_configuration + records.index["cell"]).tolist())
            self._message_counts.update(re.sub(r"\d+", "", message) for message in records.messages)
            self.last_message = records.messages[0]


class BatchQueue:
    """The backlogs of all task groups. A group supplies batches once it is enabled."""

    def __init__(self, plan: Plan) -> None:
        self._groups = groups = plan.grid.groups
        seconds = plan.journal_index.seconds
        races: Sequence[Race | None] = [None] * len(groups)
        if plan.study.racing and plan.pending_count:
            races = read_races(plan.grid, plan.journal, plan.required, retry_failures=True)
        self._backlogs = [
            Backlog(
                plan.get_pending_mask(group.configurations),
                seconds[group.configurations],
                sum(group.columns.values()),
                [setting.sharing_group for setting in group.settings],
                race,
            )
            for group, race in zip(groups, races, strict=True)
        ]
        self._unit_count = max(1, sum(backlog.unit_count for backlog in self._backlogs))
        self._has_succeeded = np.array([np.isfinite(seconds[group.configurations]).any() for group in groups])
        self.groups_by_trainer: dict[str, list[int]] = {}
        for index, group in enumerate(groups):
            self.groups_by_trainer.setdefault(group.trainer.label, []).append(index)
        self.failure_trackers = {
            label: FailureTracker(
                sum(len(groups[index].configurations) for index in indices),
                bool(self._has_succeeded[indices].any()),
            )
            for label, indices in self.groups_by_trainer.items()
        }
        self._is_enabled = np.zeros(len(groups), bool)
        self._is_aborted = np.zeros(len(groups), bool)
        self._in_flight_counts = np.zeros(len(groups), int)
        self._priorities = np.array([backlog.priority for backlog in self._backlogs])
        self._unsent_seconds = np.array([backlog.unsent_seconds for backlog in self._backlogs])

    def enable_groups(self, group_indices: Sequence[int]) -> None:
        self._is_enabled[list(group_indices)] = True

    def get_unfinished_mask(self) -> NDArray[np.bool_]:
        """Return, by group, whether it has a batch in flight or trials to send."""
        return (self._in_flight_counts > 0) | ((self._priorities >= 0) & ~self._is_aborted)

    def get_dropped_count(self, group_index: int) -> int:
        """Return how many of the group's pending trials racing has dropped."""
        return self._backlogs[group_index].dropped_count

    def estimate_unsent_seconds(self) -> float:
        """Return core-seconds for the unsent trials, or NaN until every group has been timed."""
        return float(self._unsent_seconds[~self._is_aborted].sum())

    def select_group(self, untimed_batch_limit: int) -> int | None:
        """Return the group of the next batch, if there is one.

        Until a trial of a group succeeds, its cost is unknown and its trainer may yet be aborted, so it is
        limited to `untimed_batch_limit` batches in flight.
        """
        is_under_limit = self._has_succeeded | (self._in_flight_counts < untimed_batch_limit)
        priorities = np.where(self._is_enabled & ~self._is_aborted & is_under_limit, self._priorities, -1)
        group_index = int(np.argmax(priorities))
        return group_index if priorities[group_index] >= 0 else None

    def needs_timing(self, group_index: int) -> bool:
        return bool(np.isinf(self._priorities[group_index]))

    def take_batch(
        self, group_index: int, target_seconds: float, core_count: int = 1
    ) -> tuple[IndexArray, IndexArray, float]:
        """Return a batch's setting indices, trial indices and estimated seconds."""
        backlog = self._backlogs[group_index]
        settings, trials = backlog.take_batch(target_seconds, -(-core_count // self._unit_count))
        self._in_flight_counts[group_index] += 1
        self._copy_estimates(group_index)
        return settings, trials, float(backlog.costs[settings].sum())

    def record_result(
        self, group_index: int, settings: IndexArray, trials: IndexArray, records: TrialRecords | None
    ) -> None:
        self._backlogs[group_index].record_result(settings, trials, records)
        self._in_flight_counts[group_index] -= 1
        self._copy_estimates(group_index)
        if records is not None:
            group = self._groups[group_index]
            self._has_succeeded[group_index] |= is_finished(records.index["status"]).any()
            tracker = self.failure_trackers[group.trainer.label]
            tracker.add_records(group.configurations.start, records)
            if tracker.should_abort != self._is_aborted[group_index]:
                self._is_aborted[self.groups_by_trainer[group.trainer.label]] = tracker.should_abort

    def _copy_estimates(self, group_index: int) -> None:
        backlog = self._backlogs[group_index]
        self._priorities[group_index] = backlog.priority
        self._unsent_seconds[group_index] = backlog.unsent_seconds
