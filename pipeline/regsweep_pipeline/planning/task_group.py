"""The configurations of one dataset and one trainer. They are batched together, to share their splits."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from regsweep_data.dataset import Preprocessing
from regsweep_pipeline.errors import InputError
from regsweep_pipeline.evaluation.fitting import Setting
from regsweep_pipeline.evaluation.trial import OutputOptions, get_column_widths
from regsweep_pipeline.hashing.objects import ObjectHasher
from regsweep_pipeline.hashing.source import CodeDependencies
from regsweep_pipeline.hashing.user_code import trace_user_code
from regsweep_pipeline.study.dataset_metrics import DatasetMetrics
from regsweep_pipeline.study.datasets import ResolvedDataset
from regsweep_pipeline.study.fit_spec import FitSpec
from regsweep_pipeline.study.metrics import Metric
from regsweep_pipeline.study.schema import Study
from regsweep_pipeline.study.settings import SettingResolver
from regsweep_pipeline.study.trainers import ResolvedTrainer


@dataclass(frozen=True)
class TaskGroup:
    dataset: ResolvedDataset
    trainer: ResolvedTrainer
    metrics: tuple[Metric, ...]  # bound to the dataset
    outputs: OutputOptions
    fit_spec: FitSpec
    configurations: range  # excluding those that an earlier group has
    settings: list[Setting]
    params: list[Any]  # each setting as JSON
    fit_order: Sequence[int]  # a permutation of the trainer's settings, with sharing groups consecutive
    inputs: dict[str, Any]  # as JSON, what determines the arguments of `fit` besides the dataset's values
    code: CodeDependencies  # of the trainer, and of any object among its parameters
    all_code: CodeDependencies  # including the dataset's and the metrics': what a worker must have
    notes: Sequence[str] = ()

    @property
    def preprocessing(self) -> Preprocessing:
        return self.fit_spec.preprocessing

    @property
    def columns(self) -> dict[str, int]:
        metric_keys = [metric.key for metric in self.metrics]
        return get_column_widths(self.dataset.data.metadata, self.outputs, metric_keys)

    def get_key_components(self, seed: int) -> dict[str, Any]:
        """Return what its configurations' keys hash, besides their parameters: no label and no position."""
        components = {
            "dataset": self.dataset.get_key_components(),
            "trainer": {"use": self.trainer.reference.name, **self.code.get_key_components()},
            "inputs": self.inputs,
            "seed": seed,
        }
        if metric := self.fit_spec.tuning_metric:
            components["primary_metric"] = [metric.key, metric.greater_is_better]
        return components

    def estimate_prediction_bytes(self) -> int:
        """Return the uncompressed size of one trial's predictions, at 8 bytes per value."""
        metadata = self.dataset.data.metadata
        width = metadata.output_count
        if metadata.task != "regression":
            width = (len(metadata.label_names) or 1) + width * len(self.trainer.response_methods)
        return 8 * width * metadata.test_row_count


def build_task_group(
    study: Study, dataset: ResolvedDataset, trainer: ResolvedTrainer, metrics: DatasetMetrics
) -> TaskGroup:
    """Validate every setting on the dataset. Call this inside `trainer.modules`."""
    data = dataset.data
    options = trainer.inputs.make_fit_options(data)
    if trainer.is_built_in and data.metadata.label_names:
        raise InputError("predicts one class per row, so it cannot fit a multi-label target.")
    if trainer.is_built_in and options.use_weights:
        raise InputError(
            "cannot use sample_weight. To fit it unweighted and still weight its scores, "
            "set fit_params = { sample_weight = false }."
        )
    fit_spec = FitSpec(
        trainer.inputs.get_preprocessing(data), options, metrics.primary if trainer.is_tuned else None
    )
    data.check_preprocessing(fit_spec.preprocessing)
    resolved = SettingResolver(trainer, dataset, options).resolve_settings()
    settings = resolved.settings
    if fit_spec.tuning_metric:
        _check_tuning_metric(fit_spec.tuning_metric, trainer, settings)

    hasher = ObjectHasher()
    params = [[setting.inner_folds, *map(hasher.encode_params, setting.candidates)] for setting in settings]
    sees_labels = bool(data.metadata.classes) and not (trainer.is_built_in or options.encode_labels)
    tunes_on_estimator = bool(fit_spec.tuning_metric and fit_spec.tuning_metric.needs_estimator)
    inputs = {
        "preprocessing": fit_spec.preprocessing,
        "table": data.raw_input_hash if fit_spec.preprocessing == "none" else None,
        "labels": data.label_hash if sees_labels or tunes_on_estimator else None,
        "sample_weight": options.use_weights,
        "fit_params": {name: hasher(value) for name, value in options.fit_params.items()},
        "validation_fraction": options.validation_fraction,
    }
    code = trace_user_code(hasher.modules) | trainer.reference.code
    all_code = code | dataset.code
    for metric in metrics.metrics:
        all_code |= metric.reference.code
    outputs = OutputOptions(study.curves, study.train_scores, skipped_candidates=trainer.is_tuned)
    return TaskGroup(
        dataset,
        trainer,
        metrics.metrics,
        outputs,
        fit_spec,
        range(0),
        settings,
        params,
        resolved.fit_order,
        inputs,
        code,
        all_code,
        resolved.notes,
    )


def _check_tuning_metric(metric: Metric, trainer: ResolvedTrainer, settings: list[Setting]) -> None:
    for params in (
        params for setting in settings for params in setting.valid_candidates if metric.response_methods
    ):
        if trainer.find_response_methods(params).isdisjoint(metric.response_methods):
            raise InputError(
                f'chooses by the primary metric "{metric.name}", but has no '
                f"{' or '.join(metric.response_methods)}. Set `primary_metric` to another metric."
            )
