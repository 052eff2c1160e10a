"""The final model: the best setting of a study, fitted on all rows."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from regsweep_core.protocol import StopReason
from regsweep_data.resampling.seeding import derive_seed
from regsweep_pipeline.aggregation.results import open_results
from regsweep_pipeline.errors import InputError, RunError
from regsweep_pipeline.refit.fitting import attach_preprocessing, enter_trial_environment, fit_setting
from regsweep_pipeline.refit.stored_group import StudyArgument, check_pair_exists, rebuild_group, select_label


@dataclass(frozen=True)
class BestSetting:
    dataset: str
    trainer: str
    index: int
    label: str
    metric: str
    mean: float


@dataclass(frozen=True)
class FinalModel:
    model: Any
    setting: BestSetting
    chosen_params: Mapping[str, Any]  # the values that inner tuning selected on all rows
    row_count: int


def fit_best(
    out: str | os.PathLike[str],
    dataset: str | None = None,
    trainer: str | None = None,
    *,
    run: str | None = None,
    study: StudyArgument | None = None,
) -> Any:
    """Fit the best setting on all rows of its dataset.

    The primary metric selects the setting, as in ``ds.sweep.best()``. Values under ``choose`` are selected
    again on all rows. Unlike opening results, this runs the code that they name.

    Parameters
    ----------
    out : path or URL
        The results directory.
    dataset : str, optional
        A dataset's label. Required if the study has several.
    trainer : str, optional
        A trainer's label. By default, all trainers compete.
    run : str, optional
        A run's id. The default is the newest run.
    study : Study, dict or path, optional
        Required if the study held Python objects or credentials, or has moved.

    Returns
    -------
    estimator
        A fitted scikit-learn estimator that takes raw rows and predicts the original labels. With standard
        preprocessing it is a pipeline with the steps ``"preprocessing"`` and ``"model"``.

    Examples
    --------
    >>> import regsweep
    >>> study = {"trials": 1, "datasets": {"iris": {}}, "trainers": {"sbllm": {"alpha": [0.001, 0.01]}}}
    >>> _ = regsweep.run(study, "final", prefect=False)
    >>> regsweep.fit_best("final").classes_.tolist()
    ['setosa', 'versicolor', 'virginica']
    """
    return fit_final_model(open_results(out, run), dataset, trainer, study).model


def fit_final_model(
    results: xr.Dataset, dataset: str | None, trainer: str | None, study: StudyArgument | None
) -> FinalModel:
    best = _select_best_setting(results, dataset, trainer)
    rebuilt = rebuild_group(results.sel(dataset=best.dataset, trainer=best.trainer), study)
    group, data = rebuilt.group, rebuilt.group.dataset.data
    fold = data.make_full_fold(rebuilt.seed).with_preprocessing(group.preprocessing)
    with enter_trial_environment(group):
        fit = fit_setting(group, best.index, fold, derive_seed(rebuilt.seed, 0, 0, "fit"))
    if fit.result.stop_reason is StopReason.DIVERGED:
        raise RunError(f'The best setting of "{best.trainer}" diverges when it is fitted on all rows.')
    return FinalModel(
        attach_preprocessing(fit.estimator, group, fold), best, fit.chosen_params, len(fold.train_index)
    )


def _select_best_setting(results: xr.Dataset, dataset: str | None, trainer: str | None) -> BestSetting:
    dataset = select_label("dataset", dataset, results)
    results = results.sel(dataset=[dataset])
    if results.task.item() == "function":
        raise InputError("A function has no model to fit. `regsweep summary --best` gives its best setting.")
    if trainer is not None:
        results = results.sel(trainer=[select_label("trainer", trainer, results)])
        check_pair_exists(results.squeeze(["dataset", "trainer"]))
    leaders = results.sweep.best().isel(dataset=0)
    if not leaders["n"].any():
        raise InputError(f'No trial finished with a score on "{dataset}", so there is no best setting.')
    metric = str(np.ravel(leaders["metric"])[0])
    sign = -1 if results[metric].attrs.get("greater_is_better") else 1
    # As among settings, a trainer whose trials partly failed does not win on the remaining ones.
    best = leaders.isel(trainer=np.lexsort((sign * leaders["mean"].values, -leaders["n"].values))[0])
    trainer, label = best.trainer.item(), best.setting_label.item()
    index = results.setting_label.sel(trainer=trainer).values.tolist().index(label)
    return BestSetting(dataset, trainer, index, label, metric, float(best["mean"]))
