"""Every use of a private scikit-learn API. The tests of this module fail when one of them changes."""

import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

lazy from sklearn.metrics import get_scorer


@dataclass(frozen=True)
class ScorerArguments:
    """The arguments that `make_scorer` was called with."""

    function: Callable[..., Any]
    sign: int
    response_methods: tuple[str, ...]
    kwargs: Mapping[str, Any]


def unpack_scorer(candidate: Any) -> ScorerArguments | None:
    """Return the arguments of a result of `make_scorer`, or None for any other object."""
    if type(candidate) is not type(get_scorer("accuracy")):
        return None
    methods = candidate._response_method
    return ScorerArguments(
        candidate._score_func,
        candidate._sign,
        (methods,) if isinstance(methods, str) else tuple(methods),
        dict(candidate._kwargs),
    )


def is_regression_metric(function: Callable[..., Any]) -> bool:
    """Return whether `function` is one of scikit-learn's regression metrics."""
    return getattr(function, "__module__", None) == "sklearn.metrics._regression"


def validate_params(estimator: Any) -> None:
    """Raise ValueError if a parameter violates the estimator's declared constraints."""
    if hasattr(estimator, "_parameter_constraints"):
        estimator._validate_params()


def requires_list(estimator: Any, name: str) -> bool:
    """Return whether the parameter's constraints list `list`, and neither `tuple` nor any array-like."""
    constraints = getattr(estimator, "_parameter_constraints", {}).get(name)
    return (
        isinstance(constraints, list)
        and list in constraints
        and not (tuple in constraints or "array-like" in constraints)
    )


def get_numeric_types(estimator: Any, name: str) -> set[type] | None:
    """Return which of `int` and `float` the parameter accepts, or None if it declares no constraints."""
    constraints = getattr(estimator, "_parameter_constraints", {}).get(name)
    if not isinstance(constraints, list):
        return None
    types = [getattr(constraint, "type", constraint) for constraint in constraints]
    return {
        int if issubclass(accepted, numbers.Integral) else float
        for accepted in types
        if isinstance(accepted, type) and issubclass(accepted, numbers.Real)
    }
