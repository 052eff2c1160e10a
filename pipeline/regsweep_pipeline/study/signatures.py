"""The parameters of a user's function that is called with keywords and a seed."""

import inspect
from collections.abc import Sequence
from typing import Any

from regsweep_core.protocol import Params
from regsweep_pipeline.errors import InputError


class KeywordSignature:
    """`key` names the function in error messages."""

    def __init__(self, function: Any, seed_names: Sequence[str], key: str) -> None:
        try:
            parameters = inspect.signature(function).parameters.values()
        except TypeError, ValueError:
            raise InputError(
                f"{key} is a {type(function).__name__}, not a function with a signature."
            ) from None
        for parameter in parameters:
            if parameter.kind is parameter.POSITIONAL_ONLY and parameter.default is parameter.empty:
                raise InputError(f'{key} is called with keywords, but "{parameter.name}" is positional-only.')
        defaults = {
            p.name: p.default for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)
        }
        self.accepts_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
        self.seed_name = next(
            filter(defaults.__contains__, seed_names), seed_names[0] if self.accepts_any else None
        )
        self.defaults = {name: value for name, value in defaults.items() if name != self.seed_name}
        self.required_names = [
            name for name, value in self.defaults.items() if value is inspect.Parameter.empty
        ]
        self._scalar_defaults = {
            n: v for n, v in self.defaults.items() if isinstance(v, int | float | str | None)
        }
        self._key = key

    def resolve_params(self, params: Params) -> dict[str, Any]:
        """Give each integral number the type of its default, and omit values that equal their defaults."""
        resolved = dict(params)
        for name, default in self._scalar_defaults.items():
            if name not in params:
                continue
            value = params[name]
            if type(value) is int and type(default) is float:
                resolved[name] = value = float(value)
            elif type(value) is float and type(default) is int and value.is_integer():
                resolved[name] = value = int(value)
            if type(value) is type(default) and value == default:
                del resolved[name]
        return resolved

    def check_required(self, params: Params) -> None:
        for name in self.required_names:
            if name not in params:
                raise InputError(f'sets no value for "{name}", which its {self._key} requires.')
