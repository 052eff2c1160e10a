"""Fits one setting on one fold in the caller's process, and joins the model to its preprocessing."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline
from threadpoolctl import threadpool_limits

from regsweep_core.protocol import FitResult, Params
from regsweep_data.dataset import DataError, Fold
from regsweep_pipeline.errors import RunError, format_exception, prefix_errors
from regsweep_pipeline.evaluation.fitting import Setting
from regsweep_pipeline.evaluation.fold_results import make_estimator
from regsweep_pipeline.hashing.user_code import LocalModuleImporter
from regsweep_pipeline.planning.task_group import TaskGroup
from regsweep_pipeline.study.settings import SettingResolver

RELATIVE_TOLERANCE = 1e-9  # of a replay; on the CPU type that ran the trial, scores are bit-identical
# The dataset options that describe a file's format and columns. Unlike `source`, they hold no credentials.
_TABLE_OPTIONS = (
    "decimal", "encoding", "header", "missing", "separator",
    "date", "features", "groups", "ignore", "sample_weight", "target",
)  # fmt: skip


@dataclass(frozen=True)
class FoldFit:
    params: Params  # of the candidate that inner tuning selected
    chosen_params: Params  # those of its values that were tuned
    result: FitResult
    estimator: Any  # takes the fold's preprocessed inputs, and predicts the original labels


@contextmanager
def enter_trial_environment(group: TaskGroup) -> Iterator[None]:
    """Import the study's code and limit threads as a worker does. Restore the caller's global generators."""
    numpy_state, python_state = np.random.get_state(), random.getstate()  # noqa: NPY002
    local_modules = group.all_code.local.keys() - group.trainer.reference.code.local.keys()
    metric_importer = LocalModuleImporter({name: group.all_code.local[name] for name in local_modules})
    try:
        with group.trainer.modules, metric_importer, threadpool_limits(1):
            yield
    finally:
        np.random.set_state(numpy_state)  # noqa: NPY002
        random.setstate(python_state)


def resolve_setting(group: TaskGroup, setting_index: int) -> Setting:
    """`group.settings` omits duplicate configurations, so it cannot be indexed by setting."""
    resolver = SettingResolver(group.trainer, group.dataset, group.fit_spec.options)
    return resolver.resolve_setting(group.trainer.points[setting_index])


def fit_setting(group: TaskGroup, setting_index: int, fold: Fold, seed: int) -> FoldFit:
    """Call this inside `enter_trial_environment`."""
    dataset, trainer, setting = group.dataset, group.trainer, resolve_setting(group, setting_index)
    try:
        choice, _, result = group.fit_spec.make_fitter(trainer.trainer, dataset.data).fit_fold(
            setting, fold, seed
        )
    except Exception as error:
        raise RunError(f"The fit fails: {format_exception(error)}.") from error
    estimator = make_estimator(result.predictor, dataset.data.class_labels)
    return FoldFit(setting.candidates[choice], trainer.parameters.tuning.points[choice], result, estimator)


def attach_preprocessing(estimator: Any, group: TaskGroup, fold: Fold, pipeline_type: type = Pipeline) -> Any:
    """Return an estimator that takes raw rows. `regsweep predict` reads them by its `input_schema_`."""
    model = estimator
    if group.preprocessing != "none":
        with prefix_errors(f"[datasets.{group.dataset.family}]", DataError):
            model = pipeline_type([("preprocessing", fold.make_transformer()), ("model", estimator)])
    options = group.dataset.options
    model.input_schema_ = {
        "template": group.dataset.data.get_raw_inputs()[:0].copy(),
        "targets": group.dataset.data.metadata.target_names,
        "options": {name: options[name] for name in _TABLE_OPTIONS if name in options},
    }
    return model
