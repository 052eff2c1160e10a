"""What a plan would compute, why, and for how long."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from regsweep_core.protocol import FloatArray
from regsweep_pipeline.hashing.provenance import (
    KeyComponents,
    describe_library_changes,
    describe_version_changes,
)
from regsweep_pipeline.hashing.source import hash_json
from regsweep_pipeline.planning.plan import Plan
from regsweep_pipeline.planning.task_grid import TaskGrid
from regsweep_pipeline.planning.task_group import TaskGroup
from regsweep_pipeline.status import Status
from regsweep_pipeline.storage.generations import read_generations
from regsweep_pipeline.storage.index import RequiredResults, build_journal_index
from regsweep_pipeline.storage.records import is_finished, is_pending

# By configuration: the key of stored trials that cannot be reused, and the reason.
type Predecessors = dict[int, tuple[str, str]]


@dataclass(frozen=True)
class CostEstimate:
    """Trial counts. `reused`, `new`, `retried`, `stale` and the dropped trials add up to `total`."""

    total: int
    reused: int
    new: int
    retried: int  # failed in an earlier run
    stale: dict[str, int]  # by reason
    seconds: float | None  # on one core; None unless every trainer with pending trials has been timed
    rescored: int  # reused, with new metrics to compute from their stored predictions
    fits: int  # of the pending trials, over all folds and inner folds; shared work is not subtracted


def estimate_cost(plan: Plan) -> CostEstimate:
    generations, _ = read_generations(plan.journal)
    pending_mask = is_pending(plan.journal_index.status)
    is_failed = plan.journal_index.status == Status.FAILED
    is_new = pending_mask & ~is_failed
    seconds = plan.journal_index.seconds.copy()
    stale_counts: Counter[str] = Counter()

    for predecessors, excluded_blocks in (
        _iter_predecessors(plan) if pending_mask.any() and plan.journal.list_entries("rows") else ()
    ):
        positions = {key: position for position, key in enumerate({key for key, _ in predecessors.values()})}
        journal_keys = [f"{key}@{generations[key]}" for key in positions]
        required = RequiredResults(
            journal_keys, [set()] * len(positions), plan.required.trials, excluded_blocks=excluded_blocks
        )
        index = build_journal_index(plan.journal, required)
        for configuration, (key, reason) in predecessors.items():
            is_stale = is_new[configuration] & is_finished(index.status[positions[key]])
            stale_counts[reason] += int(is_stale.sum())
            is_new[configuration] &= ~is_stale
            if np.isnan(seconds[configuration]):
                seconds[configuration] = index.seconds[positions[key]]

    _fill_missing_durations(seconds, plan.grid)
    pending_counts = pending_mask.sum(axis=1)
    total_seconds = float((seconds * pending_counts)[pending_counts > 0].sum())
    return CostEstimate(
        total=plan.total_count,
        reused=plan.reused_count,
        new=int(is_new.sum()),
        retried=int(is_failed.sum()),
        stale=dict(+stale_counts),
        seconds=None if np.isnan(total_seconds) else total_seconds,
        rescored=plan.journal_index.unscored_count,
        fits=sum(_count_fits(group, pending_counts[group.configurations]) for group in plan.grid.groups),
    )


def _count_fits(group: TaskGroup, trial_counts: NDArray[np.intp]) -> int:
    fit_counts = np.array([setting.fit_count for setting in group.settings], np.int64)
    return int(fit_counts @ trial_counts) * group.dataset.data.metadata.fold_count


def _fill_missing_durations(seconds: FloatArray, grid: TaskGrid) -> None:
    """Give an untimed configuration the mean of its task group, or else of its trainer."""
    by_group = [np.arange(group.configurations.start, group.configurations.stop) for group in grid.groups]
    by_trainer: dict[str, list[int]] = {}
    for group in grid.groups:
        by_trainer.setdefault(group.trainer.label, []).extend(group.configurations)
    for indices in (*by_group, *(np.array(indices, int) for indices in by_trainer.values())):
        if (is_timed := np.isfinite(seconds[indices])).any():
            seconds[indices[~is_timed]] = seconds[indices[is_timed]].mean()


def _iter_predecessors(plan: Plan) -> Iterator[tuple[Predecessors, frozenset[str]]]:
    """Yield each kind of stale trial, in order of precedence, with the blocks that are not of that kind."""
    keys = plan.grid.keys
    reason = (
        "a fresh run was asked for"
        if plan.opened_generation
        else "stored without the curves or scores asked for"
    )
    yield (
        {configuration: (key, reason) for configuration, key in enumerate(keys)},
        plan.required.excluded_blocks,
    )
    if changes := plan.dependency_changes:
        yield (
            {configuration: (keys[configuration], change) for configuration, change in changes.items()},
            frozenset(),
        )
    yield _find_earlier_keys(plan), frozenset()


def _find_earlier_keys(plan: Plan) -> Predecessors:
    """Match each configuration with the latest one of an earlier plan that had another key."""
    histories: dict[str, dict[str, dict[str, KeyComponents]]] = {}  # by group alias, parameters and key
    for entry in plan.journal.read_entries(plan.journal.list_entries("plan", "fresh")):
        for stored_group in entry["lanes"]:
            param_hashes = list(map(hash_json, stored_group["params"]))
            for alias in _iter_aliases(stored_group["labels"], stored_group["components"]):
                by_params = histories.setdefault(alias, {})
                for param_hash, key in zip(param_hashes, stored_group["keys"], strict=True):
                    history = by_params.setdefault(param_hash, {})
                    history.pop(key, None)
                    history[key] = stored_group["components"]
    predecessors = {}
    for group in plan.grid.groups:
        labels = [group.dataset.label, group.trainer.label]
        components = json.loads(json.dumps(group.get_key_components(plan.study.seed)))
        group_histories = [histories.get(alias, {}) for alias in _iter_aliases(labels, components)]
        for configuration, param_hash in zip(group.configurations, map(hash_json, group.params), strict=True):
            for by_params in group_histories:
                history = by_params.get(param_hash, {})
                if others := [key for key in history if key != plan.grid.keys[configuration]]:
                    changes = _describe_changes(
                        group.dataset.family, labels[1], history[others[-1]], components
                    )
                    predecessors[configuration] = others[-1], "; ".join(changes)
                    break
    return predecessors


def _iter_aliases(labels: Sequence[str], components: KeyComponents) -> Iterator[str]:
    """Identify a task group by both labels, and by each alone, in case the other was renamed."""
    dataset, trainer = components["dataset"], components["trainer"]
    return map(hash_json, (labels, [labels[0], trainer], [[dataset["data"], dataset["protocol"]], labels[1]]))


def _describe_changes(dataset: str, trainer: str, old: KeyComponents, new: KeyComponents) -> Iterator[str]:
    old_dataset, new_dataset = old["dataset"], new["dataset"]
    if "versions" in new_dataset and "versions" not in old_dataset:
        yield "stored by an earlier release of regsweep"
        return
    if old["seed"] != new["seed"]:
        yield f"the seed changed from {old['seed']} to {new['seed']}"
    if old.get("primary_metric") != new.get("primary_metric"):
        yield f"the primary metric, by which {trainer} is tuned, changed"
    changed = _list_changed_keys(old_dataset, new_dataset)
    if "data" in changed:
        yield f"the data of {dataset} changed"
    elif names := _list_changed_keys(old.get("inputs", {}), new.get("inputs", {})):
        yield f"the inputs of {trainer} changed ({', '.join(names)})"
    if options := _list_changed_keys(old_dataset["protocol"], new_dataset["protocol"]):
        yield f"the protocol of {dataset} changed ({', '.join(options)})"
    if "code" in changed:
        yield f"the code of {dataset} changed"
    yield from describe_version_changes(old_dataset, new_dataset)
    if {"code", "use"} & set(_list_changed_keys(old["trainer"], new["trainer"])):
        yield f"the code of {trainer} changed"
    yield from describe_library_changes(
        *(side["dataset"]["libraries"] | side["trainer"]["libraries"] for side in (old, new))
    )


def _list_changed_keys(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    return sorted(key for key in {*old, *new} if old.get(key) != new.get(key))
