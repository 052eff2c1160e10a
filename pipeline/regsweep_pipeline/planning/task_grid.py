"""A study as configurations. A configuration is one dataset, trainer and setting, identified by its key."""

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from regsweep_core.garbage_collection import pause_garbage_collection
from regsweep_core.protocol import ParameterError
from regsweep_core.registry import BUILT_IN_TRAINERS
from regsweep_data.dataset import DataError
from regsweep_data.suggestions import suggest_name
from regsweep_pipeline import limits
from regsweep_pipeline.errors import InputError, prefix_errors
from regsweep_pipeline.evaluation import trial
from regsweep_pipeline.evaluation.function_outputs import NO_DATASET
from regsweep_pipeline.hashing.syntax import hash_json, hash_json_pairs
from regsweep_pipeline.planning.task_group import TaskGroup, build_task_group
from regsweep_pipeline.study import axes
from regsweep_pipeline.study.dataset_metrics import (
    DatasetMetrics,
    StudyMetrics,
    bind_metrics,
    iter_metric_notes,
    resolve_study_metrics,
)
from regsweep_pipeline.study.datasets import DatasetGrid, ResolvedDataset, load_datasets, parse_dataset_grid
from regsweep_pipeline.study.functions import (
    OutputDeclarations,
    make_placeholder_dataset,
    split_output_declarations,
)
from regsweep_pipeline.study.metrics import Metric
from regsweep_pipeline.study.schema import Study
from regsweep_pipeline.study.trainers import ResolvedTrainer, resolve_trainer

MAX_DEFAULT_PREDICTION_BYTES = 10**9  # uncompressed; larger predictions are stored only on request


@dataclass(frozen=True, eq=False)
class TaskGrid:
    """A validated study, with its data loaded."""

    study: Study
    datasets: Sequence[ResolvedDataset]
    trainers: Sequence[ResolvedTrainer]
    metrics: Sequence[Metric]  # not bound to a dataset: see `get_metric_keys`
    groups: Sequence[TaskGroup]  # by dataset, then by trainer
    keys: Sequence[str]  # by configuration
    configuration_index: NDArray[np.int32]  # dataset × trainer × setting; -1 where there is none
    dataset_metrics: dict[str, DatasetMetrics]  # by dataset label
    stores_predictions: bool
    notes: tuple[str, ...]
    declared_outputs: OutputDeclarations

    @property
    def outputs(self) -> list[tuple[int, list[str]]]:
        """For each task group, its configuration count and the outputs that a reusable row must have."""
        required = ["predictions"] if self.study.store_predictions else []
        return [
            (len(group.configurations), [*group.columns, *([] if group.trainer.is_function else required)])
            for group in self.groups
        ]

    @property
    def primary_metrics(self) -> dict[str, str]:
        """By dataset label, "test_error", "test_mse" or the name of a metric."""
        return {label: bound.primary_name for label, bound in self.dataset_metrics.items()}

    @functools.cached_property
    def derivable_columns(self) -> frozenset[str]:
        """The columns that can be computed from stored predictions."""
        keys = {metric.key for group in self.groups for metric in group.metrics if not metric.needs_estimator}
        return frozenset(column for key in keys for column in trial.get_metric_columns(key, 1))

    def get_metric_keys(self, metric: Metric) -> list[str | None]:
        """Return the metric's journal column on each dataset, or None where it does not apply."""
        return [
            next((one.key for one in bound.metrics if one.name == metric.name), None)
            for bound in self.dataset_metrics.values()
        ]


@pause_garbage_collection()  # planning allocates millions of objects without cycles
def build_task_grid(study: Study, is_subset: bool = False) -> TaskGrid:
    """Validate a study, cheapest checks first. A subset of a study may have unused params and metrics."""
    grids, trainers = [], []
    for label, table in study.datasets.items():
        with prefix_errors(f"{study.file}: [datasets.{label}]"):
            grids.append(parse_dataset_grid(label, table))
    for label in study.trainers:
        with prefix_errors(f"{study.file}: [trainers.{label}]", ParameterError):
            trainers.append(resolve_trainer(label, study))
    has_functions = any(trainer.is_function for trainer in trainers)
    if not (grids or all(trainer.is_function for trainer in trainers)):
        raise InputError(f"{study.file}: has no datasets. Add a table such as [datasets.iris].")
    if has_functions and NO_DATASET in study.datasets:
        raise InputError(f'{study.file}: the dataset label "{NO_DATASET}" is reserved for functions.')
    declared_outputs, scored_study = split_output_declarations(study)
    if (
        study.racing
        and has_functions
        and declared_outputs.get_direction(declared_outputs.primary or "") is None
    ):
        raise InputError(
            f"{study.file}: racing needs the output by which a function is ranked. Declare it with "
            'metrics = [{ name = "reward", greater_is_better = true }].'
        )
    metrics = resolve_study_metrics(scored_study)
    with prefix_errors(f"{study.file}:"):
        _check_size(grids, trainers, study.trials)
    if not is_subset:
        _check_dataset_labels(study, grids, trainers)
    datasets = [*load_datasets(study, grids), *([make_placeholder_dataset()] if has_functions else [])]
    with prefix_errors(f"{study.file}:"):
        _check_slab_size(study, datasets, trainers)
    if not is_subset:
        _check_dataset_params(study, datasets, trainers)
    for index, trainer in enumerate(trainers):
        with prefix_errors(f"{study.file}: [trainers.{trainer.label}]"):
            trainers[index] = trainer.resolve_inputs([d for d in datasets if trainer.accepts_dataset(d)])
    grid = _assemble_grid(study, datasets, trainers, metrics, declared_outputs)
    for metric in () if is_subset else grid.metrics:
        if not any(grid.get_metric_keys(metric)):
            raise InputError(f'{study.file}: the metric "{metric.name}" suits the task of no dataset.')
    return grid


def _check_size(grids: Sequence[DatasetGrid], trainers: Sequence[ResolvedTrainer], trial_count: int) -> None:
    dataset_count = sum(axes.count_grid_points(grid.axes) for grid in grids)
    dataset_count += any(trainer.is_function for trainer in trainers)
    setting_counts = [trainer.parameters.space.max_size for trainer in trainers]
    configuration_count = dataset_count * len(trainers) * max(setting_counts)
    candidate_count = dataset_count * sum(
        count * trainer.parameters.tuning.max_size
        for count, trainer in zip(setting_counts, trainers, strict=True)
    )
    limits.check_limit(dataset_count, limits.MAX_DATASETS, "datasets")
    limits.check_limit(
        max(configuration_count, candidate_count),
        limits.MAX_CONFIGURATIONS,
        "configurations (datasets × trainers × settings)",
    )
    limits.check_limit(
        configuration_count * trial_count,
        limits.MAX_TRIALS,
        "trials (datasets × trainers × settings × trials)",
    )


def _check_dataset_labels(
    study: Study, grids: Sequence[DatasetGrid], trainers: Sequence[ResolvedTrainer]
) -> None:
    families = {label: grid.label for grid in grids for label, _, _ in grid.iter_points()}
    known_labels = dict.fromkeys([*families.values(), *families])
    for trainer in trainers:
        for label in trainer.dataset_labels or ():
            if label not in known_labels:
                raise InputError(
                    f'{study.file}: [trainers.{trainer.label}] datasets has the unknown label "{label}".'
                    + suggest_name(label, known_labels)
                )
    for label, family in families.items():
        if not any(trainer.accepts_labels(label, family) for trainer in trainers):
            raise InputError(
                f'{study.file}: no trainer runs on the dataset "{label}": a function takes none, and '
                "no other trainer's `datasets` lists it."
            )


def _check_slab_size(
    study: Study, datasets: Sequence[ResolvedDataset], trainers: Sequence[ResolvedTrainer]
) -> None:
    width = max(dataset.data.metadata.fold_count for dataset in datasets) + study.curves * len(
        trial.CURVE_EPOCHS
    )
    value_count = len(trainers) * max(len(trainer.points) for trainer in trainers) * width
    limits.check_limit(value_count, limits.MAX_SLAB_VALUES, "scores a trial (trainers × settings × folds)")


def _check_dataset_params(
    study: Study, datasets: Sequence[ResolvedDataset], trainers: Sequence[ResolvedTrainer]
) -> None:
    all_trainers = (*BUILT_IN_TRAINERS.values(), *(resolved.trainer for resolved in trainers))
    known_names = {name for trainer in all_trainers for name in trainer.defaults}
    for dataset in datasets:
        for name in dataset.params.keys() - known_names:
            raise InputError(
                f'{study.file}: [datasets.{dataset.family}] params has "{name}", which no trainer has.'
                + suggest_name(name, sorted(known_names))
            )


def _assemble_grid(
    study: Study,
    datasets: Sequence[ResolvedDataset],
    trainers: Sequence[ResolvedTrainer],
    metrics: StudyMetrics,
    declared_outputs: OutputDeclarations,
) -> TaskGrid:
    shape = (len(datasets), len(trainers), max(len(trainer.points) for trainer in trainers))
    configuration_index = np.full(shape, -1, np.int32)
    keys: dict[str, int] = {}
    groups, dataset_metrics, notes = [], {}, []
    # Datasets that differ only in `positive_class` share configurations, whose rows need the metrics of both.
    shared_metrics: defaultdict[str, dict[str, Metric]] = defaultdict(dict)
    group_hashes = []
    for dataset, dataset_indices in zip(datasets, configuration_index, strict=True):
        with prefix_errors(f"{study.file}: on [datasets.{dataset.family}], the metric"):
            bound = bind_metrics(study, metrics, dataset.data)
        dataset_metrics[dataset.label] = bound
        notes += [f"{dataset.family}: {note}" for note in dataset.data.metadata.notes]
        notes += iter_metric_notes(dataset.family, bound, dataset.data)
        for trainer, indices in zip(trainers, dataset_indices, strict=True):
            if not trainer.accepts_dataset(dataset):
                continue
            location = f"{study.file}: [trainers.{trainer.label}] on [datasets.{dataset.family}]"
            with prefix_errors(location, ParameterError, DataError), trainer.modules:
                group = build_task_group(study, dataset, trainer, bound)
            notes += group.notes
            group_hashes.append(group_hash := hash_json(group.get_key_components(study.seed)))
            shared_metrics[group_hash] |= {metric.key: metric for metric in bound.metrics}
            groups.append(_register_configurations(group, group_hash, keys, indices))

    notes += [*_iter_sampling_notes(trainers), *_iter_preprocessing_notes(trainers)]
    stores_predictions = bool(study.store_predictions)
    if study.store_predictions is None:
        size = study.trials * sum(len(g.configurations) * g.estimate_prediction_bytes() for g in groups)
        if not (stores_predictions := size <= MAX_DEFAULT_PREDICTION_BYTES):
            notes.append(
                f"Predictions are not stored: they would take about {size / 1e9:,.1f} GB uncompressed. "
                "To store them, set store_predictions = true."
            )
    max_value_count = min(limits.MAX_OUTPUT_VALUES, limits.MAX_SLAB_VALUES // (shape[1] * shape[2]))
    options: dict[str, Any] = {"predictions": stores_predictions, "max_value_count": max_value_count}
    return TaskGrid(
        study=study,
        datasets=datasets,
        trainers=trainers,
        metrics=metrics.metrics,
        groups=[
            dataclasses.replace(
                group,
                outputs=dataclasses.replace(group.outputs, **options),
                metrics=tuple(shared_metrics[group_hash].values()),
            )
            for group, group_hash in zip(groups, group_hashes, strict=True)
        ],
        keys=list(keys),
        configuration_index=configuration_index,
        dataset_metrics=dataset_metrics,
        stores_predictions=stores_predictions,
        notes=tuple(dict.fromkeys(notes)),
        declared_outputs=declared_outputs,
    )


def _register_configurations(
    group: TaskGroup, group_hash: str, keys: dict[str, int], indices: NDArray[np.int32]
) -> TaskGroup:
    """Add the group's keys to `keys` and fill `indices`. Return the group without duplicates."""
    first_index = len(keys)
    unique: list[int] = []
    configurations = [0] * len(group.params)
    group_keys = hash_json_pairs(group_hash, map(group.params.__getitem__, group.fit_order))
    for position, key in zip(group.fit_order, group_keys, strict=True):
        configurations[position] = keys.setdefault(key, count := len(keys))
        if len(keys) > count:
            unique.append(position)
    indices[: len(configurations)] = configurations
    return dataclasses.replace(
        group,
        configurations=range(first_index, len(keys)),
        settings=[group.settings[position] for position in unique],
        params=[group.params[position] for position in unique],
    )


def _iter_sampling_notes(trainers: Sequence[ResolvedTrainer]) -> Iterator[str]:
    for trainer in trainers:
        for space in (trainer.parameters.space, trainer.parameters.tuning):
            if len(space.points) < (space.sample_count or 0):
                yield (
                    f"{trainer.label}: sample_count is {space.sample_count:,}, but sampling finds only "
                    f"{len(space.points):,} distinct settings."
                )


def _iter_preprocessing_notes(trainers: Sequence[ResolvedTrainer]) -> Iterator[str]:
    """The built-in trainers always get standard preprocessing, so a study of only those needs no note."""
    labels: defaultdict[str, list[str]] = defaultdict(list)
    for trainer in trainers:
        if not trainer.is_function:
            labels[trainer.preprocessing].append(trainer.label)
    if any(trainer.is_estimator for trainer in trainers):
        parts = (f"{preprocessing} ({', '.join(names)})" for preprocessing, names in labels.items())
        yield f"Preprocessing: {'; '.join(parts)}."
