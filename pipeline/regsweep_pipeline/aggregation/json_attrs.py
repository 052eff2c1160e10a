"""Nested attributes that behave as dicts and lists in Python, and are written to netCDF as JSON text.

netCDF attributes are strings or arrays, and xarray has no hook for converting others. It accepts any
`numbers.Number` or list, and its backends convert those with `numpy.asarray`. These containers use both
facts, so that `to_netcdf` works on results and on anything derived from them, which stay plain Datasets.
"""

import json
from collections.abc import Mapping
from numbers import Number
from typing import Any

import numpy as np
from numpy.typing import NDArray


class _JsonArrayMixin:
    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(json.dumps(self), dtype)


@Number.register
class JsonDict(_JsonArrayMixin, dict[str, Any]):
    """A dict that NumPy converts to its JSON text."""


class JsonList(_JsonArrayMixin, list[Any]):
    """A list that NumPy converts to its JSON text."""


def wrap_nested_attrs(attrs: Mapping[Any, Any]) -> dict[Any, Any]:
    """Return `attrs` with the values that netCDF cannot store wrapped in the containers above."""
    wrapped = dict(attrs)
    for name, value in attrs.items():
        if isinstance(value, dict):
            wrapped[name] = JsonDict(value)
        elif isinstance(value, list) and any(isinstance(item, dict | list) for item in value):
            wrapped[name] = JsonList(value)
    return wrapped
