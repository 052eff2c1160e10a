"""What an unfitted estimator requires of its inputs and labels."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.utils import get_tags

# Matched against class names, which also covers feature-engine, category_encoders, skrub and mlxtend.
_RAW_INPUT_TRANSFORMER = re.compile(
    r"(ColumnTransformer|ColumnSelector|SelectCols|DropCols|DropFeatures|DataFrameMapper|FunctionTransformer"
    r"|Imputer|MissingIndicator|(?<![Aa]uto)Encoder|Vectorizer|FeatureHasher)$"
)
# These parameters identify columns by name or position, which standard preprocessing would change.
COLUMN_PARAMETERS = frozenset({
    "cat_features", "categorical_feature", "categorical_features", "feature_types", "interaction_constraints",
    "interaction_cst", "monotone_constraints", "monotonic_cst",
})  # fmt: skip
# Values of those parameters that identify no column.
_COLUMN_FREE_VALUES = ("auto", "from_dtype", "no_interactions", "pairwise")


def get_params(estimator: Any) -> dict[str, Any]:
    """Return the estimator's parameters at every depth; none if it lacks `get_params`."""
    return dict(estimator.get_params()) if hasattr(estimator, "get_params") else {}


def iter_nested_estimators(estimator: Any) -> Iterator[Any]:
    """Yield the estimator, then every estimator among its parameters, at any depth."""
    yield estimator
    for value in get_params(estimator).values():
        if (hasattr(value, "fit") or hasattr(value, "fit_resample")) and not isinstance(value, type):
            yield value


def is_pipeline(estimator: Any) -> bool:
    return hasattr(estimator, "named_steps")


def iter_steps(estimator: Any) -> Iterator[Any]:
    """Yield the active steps of a pipeline, flattened. Any other estimator is its own only step."""
    if not is_pipeline(estimator):
        yield estimator
        return
    for _, step in estimator.steps:
        if step is not None and not isinstance(step, str):  # "passthrough"
            yield from iter_steps(step)


def get_final_step(estimator: Any) -> tuple[str, Any]:
    """Return the parameter prefix of a pipeline's final estimator, such as "svc__", and that estimator."""
    prefix = ""
    while is_pipeline(estimator):
        name, estimator = estimator.steps[-1]
        prefix += f"{name}__"
    return prefix, estimator


def get_estimator_type(estimator: Any) -> str | None:
    return get_tags(estimator).estimator_type if hasattr(estimator, "__sklearn_tags__") else None


def requires_raw_inputs(estimator: Any) -> bool:
    """Return whether the estimator preprocesses the table itself, or refers to its columns."""
    if any(
        hasattr(nested, "transform") and _RAW_INPUT_TRANSFORMER.search(base.__name__)
        for nested in iter_nested_estimators(estimator)
        for base in type(nested).__mro__
    ):
        return True
    return any(
        name.rpartition("__")[2] in COLUMN_PARAMETERS
        and value is not None
        and not (isinstance(value, str) and value in _COLUMN_FREE_VALUES)
        for name, value in get_params(estimator).items()
    )


def accepts_nan(estimator: Any) -> bool:
    """Return whether every step accepts NaN. A pipeline's own `allow_nan` tag is always false."""
    return all(
        hasattr(step, "__sklearn_tags__") and get_tags(step).input_tags.allow_nan
        for step in iter_steps(estimator)
    )


def requires_encoded_labels(estimator: Any, has_validation_set: bool) -> bool:
    """Return whether the estimator holds a classifier that accepts only the labels 0, 1, 2, ...

    XGBoost's always does. LightGBM's encodes `y` itself, but not `eval_y`.
    """
    names = ("XGBClassifier", "LGBMClassifier") if has_validation_set else ("XGBClassifier",)
    return any(
        base.__name__ in names
        for nested in iter_nested_estimators(estimator)
        for base in type(nested).__mro__
    )


def is_single_output(estimator: Any) -> bool:
    """Probe scikit-learn's own estimators, whose tags are incomplete. Other code is not run here."""
    if not type(estimator).__module__.startswith("sklearn.") or get_tags(estimator).target_tags.multi_output:
        return False
    try:
        estimator.fit(np.eye(20), np.eye(20, 2))
    except Exception as error:
        return "1d array" in str(error)
    return False
