"""Recognition of scikit-learn splitters, and their creation by name."""

import inspect
from collections.abc import Mapping
from typing import Any

lazy from sklearn import model_selection

from regsweep_data.dataset import DataError
from regsweep_data.suggestions import suggest_name


def is_splitter(value: object) -> bool:
    """Return whether `value` is an instance with scikit-learn's splitter methods."""
    return not isinstance(value, type) and hasattr(value, "split") and hasattr(value, "get_n_splits")


def list_splitter_names() -> list[str]:
    """Return the names of the concrete splitter classes in sklearn.model_selection."""
    names = (name for name in model_selection.__all__ if not name.startswith("Base"))
    return [name for name in names if hasattr(getattr(model_selection, name), "get_n_splits")]


def create_splitter(name: str, params: Mapping[str, Any]) -> Any:
    """Instantiate the class `name` of sklearn.model_selection."""
    splitter_class = getattr(model_selection, name)
    known = inspect.signature(splitter_class).parameters
    for key in params:
        if key not in known:
            raise DataError(f'has no option "{key}" in a "{name}" split.{suggest_name(key, known)}')
    try:
        return splitter_class(**params)
    except (TypeError, ValueError) as error:
        raise DataError(f"cannot create the splitter {name}: {error}") from error
