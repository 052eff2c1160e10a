"""One trial of a plain function."""

import copy
import inspect
import random
from collections.abc import Callable
from typing import Any

import numpy as np

from regsweep_core.protocol import Params
from regsweep_data.resampling.seeding import derive_seed

_IMMUTABLE_TYPES = frozenset({type(None), bool, str, int, float})


class FunctionCaller:
    """Seeds the global generators, and passes `seed` if the function accepts it."""

    def __init__(self, function: Callable[..., Any], seed_random: bool) -> None:
        self._function, self._seed_random = function, seed_random
        parameters = inspect.signature(function).parameters
        self._takes_seed = "seed" in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())

    def call_function(self, params: Params, seed: int) -> Any:
        np.random.seed(seed)  # noqa: NPY002
        if self._seed_random:
            random.seed(seed)
        if not _IMMUTABLE_TYPES.issuperset(map(type, params.values())):
            params = copy.deepcopy(params)  # later trials must not see what this one changes
        return self._function(seed=seed, **params) if self._takes_seed else self._function(**params)


def derive_function_seed(study_seed: int, trial: int) -> int:
    """Return the seed of every setting in one trial: an estimator's seed in that trial's first fold."""
    return derive_seed(study_seed, trial, 0, "fit")
