"""Routing of `fit_params`, sample weights and a validation set to the estimator that consumes them."""

import inspect
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from sklearn import get_config

from regsweep_core.protocol import FloatArray, ParameterError
from regsweep_core.sklearn_adapter.inspection import get_final_step, is_pipeline, iter_steps

# The `fit` arguments that carry a validation set, in LightGBM, XGBoost and scikit-learn.
VALIDATION_ARGUMENTS = frozenset({"eval_X", "eval_set", "X_val"})


class ValidationSet(NamedTuple):
    inputs: Any
    y: Any
    weights: FloatArray | None


def fit_estimator(
    estimator: Any, inputs: Any, y: Any, fit_params: Mapping[str, Any], validation: ValidationSet | None
) -> None:
    """Fit in place. In a pipeline, a parameter without a step prefix goes to the final estimator."""
    if validation is not None:
        _fit_with_validation(estimator, inputs, y, dict(fit_params), validation)
    elif get_config()["enable_metadata_routing"]:  # the estimator's own requests route the parameters
        estimator.fit(inputs, y, **fit_params)
    else:
        prefix, _ = get_final_step(estimator)
        estimator.fit(inputs, y, **{k if "__" in k else prefix + k: v for k, v in fit_params.items()})


def check_fit_params(estimator: Any, names: Collection[str], has_validation_set: bool) -> None:
    """Raise ParameterError if `fit_estimator` could not deliver these parameters."""
    _, final = get_final_step(estimator)
    class_name, parameters = type(final).__name__, inspect.signature(final.fit).parameters
    accepts_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    if "sample_weight" in names:
        advice = (
            "To fit it unweighted and still weight its scores, set fit_params = { sample_weight = false }."
        )
        if not (accepts_any or "sample_weight" in parameters):
            raise ParameterError(f"cannot use sample_weight: {class_name}.fit() does not accept it. {advice}")
        if any(hasattr(step, "fit_resample") for step in iter_steps(estimator)):
            raise ParameterError(f"cannot use sample_weight: its sampler changes the rows. {advice}")
    for name in names:
        if not (accepts_any or "__" in name or name in parameters):
            raise ParameterError(f'fit_params has "{name}", which {class_name}.fit() does not accept.')
    if has_validation_set and VALIDATION_ARGUMENTS.isdisjoint(parameters):
        raise ParameterError(
            f"fit_params has validation_fraction, but {class_name}.fit() accepts no validation set "
            f"({', '.join(sorted(VALIDATION_ARGUMENTS))})."
        )
    if not has_validation_set and getattr(final, "early_stopping_rounds", None):
        raise ParameterError(
            "sets early_stopping_rounds, which needs a validation set. "
            "Add fit_params = { validation_fraction = 0.2 }."
        )


def _fit_with_validation(
    estimator: Any, inputs: Any, y: Any, fit_params: dict[str, Any], validation: ValidationSet
) -> None:
    """Fit a pipeline step by step, because `Pipeline.fit` would not transform an `eval_set`."""
    if not is_pipeline(estimator):
        estimator.fit(inputs, y, **_make_validation_arguments(estimator, validation) | fit_params)
        return
    *steps, (final_name, final) = estimator.steps
    for name, step in steps:
        if step is None or isinstance(step, str):
            continue
        keys = [key for key in fit_params if key.startswith(f"{name}__")]
        step_params = {key.removeprefix(f"{name}__"): fit_params.pop(key) for key in keys}
        if hasattr(step, "fit_resample"):  # the validation set keeps the true class distribution
            inputs, y = step.fit_resample(inputs, y, **step_params)
            continue
        if hasattr(step, "fit_transform"):
            inputs = step.fit_transform(inputs, y, **step_params)
        else:
            inputs = step.fit(inputs, y, **step_params).transform(inputs)
        validation = validation._replace(inputs=step.transform(validation.inputs))
    final_params = {key.removeprefix(f"{final_name}__"): value for key, value in fit_params.items()}
    _fit_with_validation(final, inputs, y, final_params, validation)


def _make_validation_arguments(estimator: Any, validation: ValidationSet) -> dict[str, Any]:
    inputs, y, weights = validation
    parameters = inspect.signature(estimator.fit).parameters
    if "X_val" in parameters:
        arguments = {"X_val": inputs, "y_val": y}
    elif "eval_X" in parameters:
        arguments = {"eval_X": inputs, "eval_y": y}
    else:
        arguments = {"eval_set": [(inputs, y)]}
    optional: dict[str, Any] = {"verbose": False}  # XGBoost would print every round's score
    if weights is not None:
        optional["sample_weight_val"] = weights
        optional["sample_weight_eval_set"] = optional["eval_sample_weight"] = [weights]
    return arguments | {name: value for name, value in optional.items() if name in parameters}
