"""Rebuilds the task group of one stored dataset and trainer, and verifies that it is unchanged."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from regsweep_data.suggestions import suggest_name
from regsweep_pipeline.aggregation.layout import collect_hashes
from regsweep_pipeline.errors import InputError
from regsweep_pipeline.hashing.provenance import compare_provenance
from regsweep_pipeline.planning.task_grid import build_task_grid
from regsweep_pipeline.planning.task_group import TaskGroup
from regsweep_pipeline.status import Status
from regsweep_pipeline.study import axes
from regsweep_pipeline.study.dataset_metrics import DEFAULT_METRICS
from regsweep_pipeline.study.functions import split_output_declarations
from regsweep_pipeline.study.schema import Study, coerce_study
from regsweep_pipeline.study.trainers import ResolvedTrainer

type StudyArgument = Study | Mapping[str, Any] | str | os.PathLike[str]
_MAX_LISTED_VALUES = 20


@dataclass(frozen=True)
class StoredGroup:
    group: TaskGroup
    seed: int
    software_changes: Sequence[str]  # in regsweep or libraries since the run, as clauses


def select_label(dimension: str, requested: str | None, results: xr.Dataset) -> str:
    """Return the requested dataset or trainer, or the only one."""
    labels: list[str] = results[dimension].values.tolist()
    if requested is None and len(labels) == 1:
        return labels[0]
    if requested is None or requested not in labels:
        problem = f"Name a {dimension}." if requested is None else f'There is no {dimension} "{requested}".'
        raise InputError(problem + suggest_name(requested or "", labels))
    return requested


def check_pair_exists(stored: xr.Dataset) -> None:
    """`stored` is one dataset and one trainer."""
    if stored.status.isel(setting=0, trial=0) == Status.ABSENT:
        raise InputError(f'"{stored.trainer.values}" does not run on "{stored.dataset.values}".')


def rebuild_group(stored: xr.Dataset, given_study: StudyArgument | None) -> StoredGroup:
    """`stored` is one dataset and one trainer. Raise InputError if their data or code has changed."""
    dataset, family, trainer = (str(stored[name].values) for name in ("dataset", "family", "trainer"))
    check_pair_exists(stored)
    study = coerce_study(stored.attrs["study"] if given_study is None else given_study)
    is_function = stored.task == "function"
    if not (is_function or family in study.datasets) or trainer not in study.trainers:
        raise InputError(f'{study.file} lacks the dataset "{family}" or the trainer "{trainer}".')
    table = study.trainers[trainer]
    subset: dict[str, Any] = {"trainers": {trainer: table}, "racing": False}
    subset["datasets"] = {} if is_function else {family: study.datasets[family]}
    if "versions" not in stored.attrs["fingerprints"]["datasets"][dataset]:
        # Before result versions, every model got standard inputs and class indices, and was tuned by error.
        subset["trainers"] = {trainer: table | {"preprocessing": "standard", "encode_labels": True}}
        subset |= {"metrics": [], "primary_metric": None}
    elif (
        is_function
        or not _has_choices(table)
        or str(np.asarray(stored.get("primary_metric"))) in DEFAULT_METRICS.values()
    ):
        subset |= {"metrics": [], "primary_metric": None}
    else:
        _, scored_study = split_output_declarations(study)
        subset |= {"metrics": scored_study.metrics, "primary_metric": scored_study.primary_metric}
    if given_study is None and " from Python>" in str(subset):
        raise InputError("This study held Python objects, which results do not store. Pass it as study=.")

    grid = build_task_grid(study.model_copy(update=subset), is_subset=True)
    resolved = grid.trainers[0]
    changes = compare_provenance(
        stored.attrs["fingerprints"], collect_hashes(grid), dataset, trainer, resolved.reference.code
    )
    for label, changed in ((dataset, changes.dataset), (trainer, changes.trainer)):
        if changed:
            raise InputError(
                f'"{label}" differs from this run: its {" and ".join(changed)} changed. '
                "Restore it, or run the study again."
            )
    setting_labels = [axes.format_point(point) for point in resolved.points]
    if setting_labels != stored.setting_label.values[: len(setting_labels)].tolist():
        raise InputError(f'{study.file} sweeps other values for "{trainer}" than this run did.')
    group = next(group for group in grid.groups if group.dataset.label == dataset)
    return StoredGroup(group, stored.attrs["study"]["seed"], changes.software)


def find_setting_index(trainer: ResolvedTrainer, requested: int | Mapping[str, Any] | None) -> int:
    """Return the index of a setting that is given by its index, or by its swept values."""
    space, points = trainer.parameters.space, trainer.points
    if isinstance(requested, int | np.integer):
        if not 0 <= requested < len(points):
            raise InputError(
                f"There is no setting {requested}: they are numbered from 0 to {len(points) - 1}."
            )
        return int(requested)
    requested, indices = requested or {}, list(range(len(points)))
    for name, value in requested.items():
        if name not in space.names:
            raise InputError(f'"{trainer.label}" has no axis "{name}".{suggest_name(name, space.names)}')
        value = axes.canonicalize_value(value)
        known = {index: points[index][name] for index in indices if name in points[index]}
        labels, text = (
            {index: axes.identify_value(each) for index, each in known.items()},
            axes.identify_value(value),
        )
        indices = [index for index in known if labels[index] == text] or [
            index for index in known if axes.canonicalize_value(known[index]) == value
        ]
        if not indices:
            distinct = list(dict.fromkeys(labels.values()))
            listed = ", ".join(distinct[:_MAX_LISTED_VALUES]) + ", ..." * (len(distinct) > _MAX_LISTED_VALUES)
            raise InputError(f"{name} has no value {text}. It has {listed or 'none with the other values'}.")
    indices = [index for index in indices if points[index].keys() == requested.keys()] or indices
    if len(indices) > 1:
        missing = [
            n for n in space.names if len({axes.identify_value(points[i].get(n)) for i in indices}) > 1
        ]
        raise InputError(f"Name the setting: give a value for {' and '.join(missing)}.")
    return indices[0]


def _has_choices(table: Mapping[str, Any]) -> bool:
    return bool(table.get("nested")) or any(
        isinstance(value, Mapping) and ("choose" in value or _has_choices(value)) for value in table.values()
    )
