"""The metrics of each dataset: which apply, which is primary, and whether its folds can define them."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from regsweep_data.dataset import Dataset, DatasetMetadata, Partition
from regsweep_pipeline.errors import InputError, prefix_errors
from regsweep_pipeline.study.metrics import Metric, resolve_metric
from regsweep_pipeline.study.schema import Study

DEFAULT_METRICS = {"classification": "test_error", "multilabel": "test_error", "regression": "test_mse"}
_CHECKED_TRIAL_COUNT = 20  # arbitrary; a later trial with an undefined fold gets NaN, with the reason


@dataclass(frozen=True)
class StudyMetrics:
    """A study's metrics, including a `primary_metric` that `metrics` does not list."""

    metrics: Sequence[Metric]
    primary: Metric | str | None  # a string is one of DEFAULT_METRICS


@dataclass(frozen=True)
class DatasetMetrics:
    """The metrics that apply to one dataset, bound to it."""

    metrics: tuple[Metric, ...]
    primary: Metric | None  # None for the error or the MSE
    primary_name: str


def resolve_study_metrics(study: Study) -> StudyMetrics:
    metrics: dict[str, Metric] = {}

    def add_metric(entry: Any) -> Metric:
        metric = resolve_metric(entry, study.folder)
        name = metric.name
        while name in metrics and metrics[name].key != metric.key:  # such as two lambdas
            name += "_"
        same = (known for known in metrics.values() if known.key == metric.key)
        return next(same, None) or metrics.setdefault(name, dataclasses.replace(metric, name=name))

    with prefix_errors(f"{study.file}: `metrics`"):
        for entry in study.metrics:
            add_metric(entry)
    primary: Any = study.primary_metric
    if primary is not None and primary not in DEFAULT_METRICS.values():
        with prefix_errors(f"{study.file}: `primary_metric`"):
            primary = (isinstance(primary, str) and metrics.get(primary)) or add_metric(primary)
            if primary.greater_is_better is None:
                raise InputError(f"cannot rank by {_describe_unknown_direction(primary)}")
    return StudyMetrics(list(metrics.values()), primary)


def bind_metrics(study: Study, study_metrics: StudyMetrics, dataset: Dataset) -> DatasetMetrics:
    """Raise InputError, starting with the metric's name, if the dataset cannot define one of the metrics."""
    if dataset.metadata.task == "function":  # aggregation selects one of the outputs
        return DatasetMetrics((), None, "")
    metrics = tuple(filter(None, (metric.bind_to_dataset(dataset) for metric in study_metrics.metrics)))
    ranking = [m for m in metrics if m.response_methods and not m.is_pooled]
    if ranking:
        _check_ranking_folds(study, ranking, dataset)
    default_name, requested = DEFAULT_METRICS[dataset.metadata.task], study_metrics.primary
    if requested == default_name:
        return DatasetMetrics(metrics, None, default_name)
    candidates = [
        metric for metric in metrics if isinstance(requested, Metric) and metric.name == requested.name
    ]
    candidates += [metric for metric in metrics if metric.greater_is_better is not None]
    if not candidates:
        return DatasetMetrics(metrics, None, default_name)
    return DatasetMetrics(metrics, candidates[0], candidates[0].name)


def iter_metric_notes(label: str, bound: DatasetMetrics, dataset: Dataset) -> Iterator[str]:
    metadata = dataset.metadata
    if len(metadata.classes) == 2 and any(metric.needs_positive_class for metric in bound.metrics):
        yield f'{label}: the positive class is "{metadata.positive_class}".'
    for metric in bound.metrics:
        if metadata.weighted and not metric.accepts_weights:
            yield f'{label}: "{metric.name}" has no sample_weight parameter, so it is unweighted.'
        if metric.greater_is_better is None:
            yield f"Settings are not ranked by {_describe_unknown_direction(metric)}"


def _describe_unknown_direction(metric: Metric) -> str:
    return (
        f'"{metric.name}", whose direction is unknown. Declare it in `metrics` with '
        "{ use = ..., greater_is_better = false }, or set the function's attribute `greater_is_better`."
    )


def _check_ranking_folds(study: Study, metrics: Sequence[Metric], dataset: Dataset) -> None:
    """Ranking metrics are computed per fold, and scikit-learn's need every class among the test rows."""
    metadata = dataset.metadata
    checked = [m for m in metrics if m.is_sklearn_metric or metadata.fold_count == metadata.row_count]
    for trial in range(min(study.trials, _CHECKED_TRIAL_COUNT) if checked else 0):
        for index, fold in enumerate(dataset.make_folds(study.seed, trial)):
            test = fold.with_preprocessing("none").test
            if not (absent := _describe_absent_class(test, metadata)):
                continue
            cause = f"fold {index} of trial {trial} has no test row {absent}"
            if metadata.split == "loo" and len(test.index) == 1:
                cause = "leave-one-out tests on a single row"
            raise InputError(
                f'"{checked[0].name}" is computed per fold and needs every class, but {cause}. Use a split '
                'with larger test parts, or a metric that pools folds, such as "neg_log_loss".'
            )


def _describe_absent_class(test: Partition, metadata: DatasetMetadata) -> str | None:
    weights = np.ones(len(test.index)) if test.weights is None else test.weights
    for name, total in zip(metadata.classes or metadata.label_names, weights @ test.targets, strict=True):
        if not total:
            return f'of class "{name}"'
    for name, total in zip(metadata.label_names, weights @ (1 - test.targets), strict=False):
        if not total:
            return f'without the label "{name}"'
    return None
