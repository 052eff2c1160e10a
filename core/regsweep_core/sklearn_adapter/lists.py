"""Conversion of a study's tuples to the lists that some scikit-learn parameters must be."""

from typing import Any

from regsweep_core.sklearn_adapter import inspection, private_api


def restore_lists(estimator: Any) -> None:
    """Convert in place, at any depth. `set_params` replaces a step only if the steps are a list."""
    for nested in inspection.iter_nested_estimators(estimator):
        for name, value in getattr(nested, "__dict__", {}).items():
            if isinstance(value, tuple) and private_api.requires_list(nested, name):
                setattr(nested, name, [_convert_list_item(item) for item in value])


def _convert_list_item(item: Any) -> Any:
    """Keep (name, estimator, ...) a tuple, with lists inside it, such as a transformer's columns."""
    if not isinstance(item, tuple):
        return item
    return tuple(list(part) if isinstance(part, tuple) else part for part in item)
