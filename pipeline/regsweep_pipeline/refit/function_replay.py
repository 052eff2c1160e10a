"""Calls a function again with the parameters and the seed of a stored trial."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from regsweep_core.protocol import FloatArray
from regsweep_pipeline import limits
from regsweep_pipeline.errors import RunError, format_exception
from regsweep_pipeline.evaluation.function_calls import FunctionCaller, derive_function_seed
from regsweep_pipeline.evaluation.function_outputs import convert_outputs
from regsweep_pipeline.refit.fitting import RELATIVE_TOLERANCE, enter_trial_environment, resolve_setting
from regsweep_pipeline.refit.stored_group import StoredGroup
from regsweep_pipeline.status import Status


@dataclass(frozen=True)
class FunctionReplay:
    """A stored trial of a function, called again. `regsweep.replay` returns it.

    Attributes
    ----------
    params : dict
        The arguments of the call that differ from their defaults.
    seed : int
        The trial's seed.
    outputs, stored_outputs : dict of str to ndarray
        What the call returned, and what is stored. The latter is empty if the stored trial failed.
    software_changes : sequence of str
        Result versions and libraries that changed since the run.
    """

    params: Mapping[str, Any]
    seed: int
    outputs: Mapping[str, FloatArray]
    stored_outputs: Mapping[str, FloatArray]
    software_changes: Sequence[str]

    @property
    def matches(self) -> bool:
        """Whether every output equals the stored one."""
        return not self._list_differences()

    @property
    def verdict(self) -> str:
        """A sentence that compares the outputs, and names the possible causes of a difference."""
        if not self.stored_outputs:
            return "The trial failed, so it has no stored outputs to compare with."
        if self.matches:
            return "The outputs match the stored ones."
        difference = f"These outputs differ from the stored ones: {', '.join(self._list_differences())}."
        if self.software_changes:
            return f"{difference} Since the run, {'; '.join(self.software_changes)}."
        causes = "something that the function reads has changed, or `seed` does not determine its result"
        return f"{difference} Either {causes}."

    def _list_differences(self) -> list[str]:
        return [
            name
            for name, values in self.outputs.items()
            if (stored := self.stored_outputs.get(name)) is None
            or not np.allclose(values, stored, RELATIVE_TOLERANCE, atol=0, equal_nan=True)
        ]


def replay_function(
    rebuilt: StoredGroup, stored: xr.Dataset, setting_index: int, trial: int
) -> FunctionReplay:
    """`stored` is the one trial."""
    group, seed = rebuilt.group, derive_function_seed(rebuilt.seed, trial)
    with enter_trial_environment(group):
        (params,) = resolve_setting(group, setting_index).candidates
        caller = FunctionCaller(group.trainer.reference.load_object(), seed_random=True)
        try:
            outputs = convert_outputs(caller.call_function(params, seed), limits.MAX_OUTPUT_VALUES)
        except Exception as error:
            raise RunError(f"The call fails: {format_exception(error)}.") from error
    stored_outputs = {}
    for variable in (stored[name] for name in stored.attrs["outputs"] if stored.status == Status.OK):
        name = variable.attrs["long_name"]  # other trainers' outputs are variables too
        if name in outputs and outputs[name].shape == variable.shape:
            stored_outputs[name] = variable.values
    return FunctionReplay(params, seed, outputs, stored_outputs, rebuilt.software_changes)
