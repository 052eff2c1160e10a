"""Refits one fold of a stored trial, for inspection."""

import functools
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray as xr
from sklearn.pipeline import Pipeline

from regsweep_core.protocol import FloatArray
from regsweep_core.sklearn_adapter.labels import get_data_attribute
from regsweep_data.dataset import Partition
from regsweep_pipeline.aggregation.results import open_results
from regsweep_pipeline.errors import InputError, RunError, format_exception
from regsweep_pipeline.evaluation.splits import prepare_splits
from regsweep_pipeline.evaluation.trial import compute_score
from regsweep_pipeline.refit.fitting import (
    RELATIVE_TOLERANCE,
    attach_preprocessing,
    enter_trial_environment,
    fit_setting,
)
from regsweep_pipeline.refit.function_replay import FunctionReplay, replay_function
from regsweep_pipeline.refit.stored_group import (
    StoredGroup,
    StudyArgument,
    find_setting_index,
    rebuild_group,
    select_label,
)
from regsweep_pipeline.status import Status


class InspectablePipeline(Pipeline):  # type: ignore[misc]
    """A pipeline on which the final estimator's parameters and fitted attributes can be read directly."""

    def __getattr__(self, name: str) -> Any:
        return get_data_attribute(vars(self).get("steps", [(None, None)])[-1][1], name)


@dataclass(frozen=True)
class Replay:
    """One fold of a stored trial, fitted again. `regsweep.replay` returns it.

    Attributes
    ----------
    model : estimator
        The fitted model with its preprocessing. It takes raw rows, and predicts the original labels.
    estimator : estimator
        The fitted model alone. It takes preprocessed inputs, such as ``preprocessed_test.inputs``.
    params : dict
        The setting's parameters, including those that ``choose`` selected.
    score, stored_score : float
        The test error, or the test MSE for regression, of the refit and of the stored trial.
    classes : tuple
        The class labels; empty for regression.
    software_changes : sequence of str
        Result versions and libraries that changed since the run.
    train, test : Partition
        The fold's raw rows, with ``inputs``, ``y`` and ``weights``.
    preprocessed_train, preprocessed_test : Partition
        The same rows as `estimator` saw them.
    input_names : sequence of str
        The names of the preprocessed inputs.
    """

    model: Any
    estimator: Any = field(repr=False)
    params: Mapping[str, Any]
    score: float
    stored_score: float
    classes: tuple[Any, ...]
    software_changes: Sequence[str]
    train: Partition = field(repr=False)
    test: Partition = field(repr=False)
    preprocessed_train: Partition = field(repr=False)
    preprocessed_test: Partition = field(repr=False)
    input_names: Sequence[str] = field(repr=False)

    @property
    def matches(self) -> bool:
        """Whether `score` equals `stored_score`."""
        return bool(np.isclose(self.score, self.stored_score, RELATIVE_TOLERANCE, atol=0, equal_nan=True))

    @property
    def verdict(self) -> str:
        """A sentence that compares the scores, and names the possible causes of a difference."""
        if np.isnan(self.stored_score):
            return "The trial diverged or failed, so it has no stored score to compare with."
        if self.matches:
            return "The score matches the stored one."
        difference = f"The refit scores {self.score:.12g}, but {self.stored_score:.12g} is stored."
        if self.software_changes:
            return f"{difference} Since the run, {'; '.join(self.software_changes)}."
        return (
            f"{difference} Either a file, environment variable or library that the model reads has changed "
            "(`regsweep run --dry-run` names it), the model has randomness that `random_state` does not "
            "seed, or the trial ran on another type of CPU."
        )

    @property
    def sensitivities(self) -> FloatArray | None:
        """SBLLM's ∂Q/∂z, training rows × hidden units; None for other models."""
        return getattr(self.estimator, "sensitivities_", None)

    def predict(self, inputs: Any) -> Any:
        """Predict from raw rows, such as ``test.inputs``."""
        return self.model.predict(inputs)


def replay(
    out: str | os.PathLike[str],
    dataset: str | None = None,
    trainer: str | None = None,
    setting: int | Mapping[str, Any] | None = None,
    trial: int = 0,
    fold: int = 0,
    *,
    run: str | None = None,
    study: StudyArgument | None = None,
    check: bool = True,
) -> Replay | FunctionReplay:
    """Fit one fold of a stored trial again, and verify that its score matches.

    Unlike opening results, this runs the code that they name.

    Parameters
    ----------
    out : path or URL
        The results directory.
    dataset, trainer : str, optional
        Labels. Each may be omitted if the study has only one.
    setting : int or dict, optional
        An index on the ``setting`` dimension, or the swept values, such as ``{"alpha": 0.004}``.
    trial, fold : int, default 0
        Zero-based indices.
    run : str, optional
        A run's id. The default is the newest run.
    study : Study, dict or path, optional
        Required if the study held Python objects or credentials, or has moved.
    check : bool, default True
        Whether to raise `RunError` if the score differs from the stored one.

    Returns
    -------
    Replay or FunctionReplay
        The fitted model, its rows and both scores. For a function, its arguments and both sets of outputs.

    Examples
    --------
    >>> import regsweep
    >>> study = {"trials": 1, "datasets": {"iris": {}}, "trainers": {"sbllm": {"alpha": [0.001, 0.01]}}}
    >>> _ = regsweep.run(study, "replayed", prefect=False)
    >>> regsweep.replay("replayed", setting={"alpha": 0.01}, fold=3).matches
    True
    """
    results = open_results(out, run)
    stored = results.sel(
        dataset=select_label("dataset", dataset, results), trainer=select_label("trainer", trainer, results)
    )
    rebuilt = rebuild_group(stored, study)
    group, data = rebuilt.group, rebuilt.group.dataset.data
    setting_index = find_setting_index(group.trainer, setting)
    for name, index, count in (
        ("trial", trial, stored.sizes["trial"]),
        ("fold", fold, data.metadata.fold_count),
    ):
        if not 0 <= index < count:
            raise InputError(f"There is no {name} {index}: they are numbered from 0 to {count - 1}.")
    stored = stored.isel(setting=setting_index, trial=trial, fold=fold, missing_dims="ignore")
    status = Status(int(stored.status))
    if status in (Status.PENDING, Status.DROPPED):
        raise InputError(f"Trial {trial} of this setting is {status.name.lower()}: it has no stored score.")

    replay_trial = (
        replay_function if group.trainer.is_function else functools.partial(_replay_fold, fold=fold)
    )
    result = replay_trial(rebuilt, stored, setting_index, trial)
    if check and status is Status.OK and not result.matches:
        raise RunError(f"{result.verdict} To get the result anyway, pass check=False.")
    return result


def _replay_fold(
    rebuilt: StoredGroup, stored: xr.Dataset, setting_index: int, trial: int, fold: int
) -> Replay:
    group, data = rebuilt.group, rebuilt.group.dataset.data
    splits = prepare_splits(data, rebuilt.seed, trial, group.preprocessing)
    prepared = splits.folds[fold]
    with enter_trial_environment(group):
        fit = fit_setting(group, setting_index, prepared, splits.seeds[fold])
        try:
            score = compute_score(fit.result.predictor, prepared.test)
        except Exception as error:
            raise RunError(f"The prediction fails: {format_exception(error)}.") from error
    raw = prepared.with_preprocessing("none")
    return Replay(
        model=attach_preprocessing(fit.estimator, group, prepared, InspectablePipeline),
        estimator=fit.estimator,
        params=fit.params,
        score=score,
        stored_score=float(stored.fold_score),
        classes=data.metadata.classes,
        software_changes=rebuilt.software_changes,
        train=raw.train,
        test=raw.test,
        preprocessed_train=prepared.train,
        preprocessed_test=prepared.test,
        input_names=prepared.input_names,
    )
