"""What a plain function returns, and how a journal record holds it.

A *signature* is the JSON text of a return value's names and shapes, such as `{"loss": [], "curve": [20]}`.
"""

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from regsweep_core.protocol import FloatArray
from regsweep_pipeline import limits

NO_DATASET = "none"  # the label of the placeholder dataset on which functions run
DEFAULT_OUTPUT = "value"  # the name of a return value that is not a dict
# A marker column. The `message` of each of its block's successful records is that record's signature.
SIGNATURE_COLUMN = "signature"
FUNCTION_COLUMNS = {"fit_seconds": 1, SIGNATURE_COLUMN: 0}

type Shapes = Mapping[str, tuple[int, ...]]


class ReturnValueError(ValueError):
    """A function's return value cannot be stored."""


def convert_outputs(returned: Any, max_value_count: int) -> dict[str, FloatArray]:
    """Validate a return value, and return a copy of each of its numbers and arrays."""
    if returned is None or (isinstance(returned, Mapping) and not returned):
        raise ReturnValueError(
            f'the function returned {returned}, but must return a dict like {{"loss": 0.5}}'
        )
    returned = returned._asdict() if hasattr(returned, "_asdict") else returned  # a named tuple
    items = (
        dict(returned.items()) if hasattr(returned, "items") else {DEFAULT_OUTPUT: returned}
    )  # or a Series
    if len(items) > limits.MAX_OUTPUTS:
        raise ReturnValueError(
            f"the function returned {len(items):,} keys, and the limit is {limits.MAX_OUTPUTS:,}"
        )
    arrays = {name: _convert_output(name, value) for name, value in items.items()}
    if (count := sum(array.size for array in arrays.values())) > max_value_count:
        raise ReturnValueError(
            f"the function returned {count:,} values, and the limit for this study is {max_value_count:,}"
        )
    return {name: array.astype(np.float64) for name, array in arrays.items()}


def _convert_output(name: Any, value: Any) -> np.ndarray[Any, Any]:
    if not (isinstance(name, str) and 0 < len(name) <= limits.MAX_LABEL_LENGTH and name.isprintable()):
        raise ReturnValueError(
            f"the function returned the key {name!r:.80}, which is not a string of 1 to "
            f"{limits.MAX_LABEL_LENGTH} printable characters"
        )
    try:
        array = np.asarray(value)
    except Exception as error:  # a ragged list, or a tensor on a GPU
        raise ReturnValueError(f'the function returned "{name}", which is not an array: {error}') from None
    if array.dtype.kind not in "biuf" or not array.size:
        raise ReturnValueError(
            f'the function returned "{name}" = {value!r:.80}, which is not a real number or a non-empty '
            "array of them"
        )
    if array.dtype.kind in "iu" and max(int(array.max()), -int(array.min())) > 2**53:
        raise ReturnValueError(f'the function returned "{name}" beyond 2^53, where a float64 would round it')
    if isinstance(value, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(value), np.nan, array)
    return array


def format_signature(shapes: Shapes) -> str:
    return json.dumps(shapes)


def parse_signature(signature: str) -> Shapes:
    return {name: tuple(shape) for name, shape in json.loads(signature).items()}


def get_output_column(name: str, shape: tuple[int, ...] = ()) -> str:
    return f"output {json.dumps([name, shape])}"


def get_output_widths(shapes: Shapes) -> dict[str, int]:
    return {get_output_column(name, shape): math.prod(shape) for name, shape in shapes.items()}


def describe_mismatch(actual: Shapes, expected: Shapes) -> str:
    """Return the failure message of a trial whose shapes differ from those of its trainer's other trials."""
    if actual.keys() != expected.keys():
        problem = f"the keys {sorted(actual)}, but other trials returned {sorted(expected)}"
    else:
        name = next(name for name in expected if actual[name] != expected[name])
        problem = f'"{name}" with shape {actual[name]}, but other trials returned shape {expected[name]}'
    advice = "Return the same keys and shapes from every call, padded with NaN"
    return f"{ReturnValueError.__name__}: the function returned {problem}. {advice}"
