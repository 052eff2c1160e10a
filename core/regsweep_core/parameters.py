"""A trainer's parameters, declared as data: default, allowed values and meaning."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from regsweep_core.protocol import ParameterError


@dataclass(frozen=True)
class ParameterType:
    """A set of allowed values. `to_canonical` returns None for any other value."""

    description: str
    to_canonical: Callable[[Any], Any]

    def allow_auto(self) -> ParameterType:
        return ParameterType(
            f'{self.description} or "auto"', lambda v: AUTO.to_canonical(v) or self.to_canonical(v)
        )


def define_numeric_type(
    description: str, is_allowed: Callable[[float], bool], cast_type: type = float
) -> ParameterType:
    def to_canonical(value: Any) -> Any:
        is_number = isinstance(value, Real) and not isinstance(value, bool)
        if is_number and -1e308 < value < 1e308 and is_allowed(float(value)):
            return cast_type(value + 0)  # adding 0 turns -0.0 into 0.0
        return None

    return ParameterType(description, to_canonical)


def define_choice_type(*choices: str) -> ParameterType:
    description = " or ".join(f'"{choice}"' for choice in choices)
    return ParameterType(description, lambda v: str(v) if isinstance(v, str) and v in choices else None)


AUTO = define_choice_type("auto")
FLAG = ParameterType("true or false", lambda v: bool(v) if isinstance(v, bool | np.bool_) else None)
COUNT = define_numeric_type("an integer from 1 to 10^15", lambda v: 1 <= v <= 1e15 and v.is_integer(), int)
FINITE = define_numeric_type("a finite number", math.isfinite)
POSITIVE = define_numeric_type("a number above 0", lambda v: v > 0)
NON_NEGATIVE = define_numeric_type("a number, 0 or more", lambda v: v >= 0)


@dataclass(frozen=True)
class Parameter:
    name: str
    default: Any
    kind: ParameterType
    help: str

    def validate_value(self, value: Any) -> Any:
        canonical = self.kind.to_canonical(value)
        if canonical is None:
            raise ParameterError(f"{self.name} must be {self.kind.description}, not {value!r}.")
        return canonical
