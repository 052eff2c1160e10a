"""The built-in trainers, by the name that a study file uses. Importing them loads only NumPy."""

from collections.abc import Mapping

from regsweep_core.backprop.trainer import BackpropTrainer
from regsweep_core.base import NetworkTrainer
from regsweep_core.sbllm.trainer import SBLLMTrainer
lazy from regsweep_core import estimators


def _get_estimator_class(name: str) -> type:
    return estimators.get_estimator_class(name)  # imports scikit-learn on first use


BUILT_IN_TRAINERS: Mapping[str, NetworkTrainer] = {
    "backprop": BackpropTrainer(_get_estimator_class),
    "sbllm": SBLLMTrainer(_get_estimator_class),
}
