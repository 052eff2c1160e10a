"""Sweep datasets, trainers and hyperparameters on Dask and Prefect, into xarray.

Every name is imported on first use, so `import regsweep` loads no other library.
"""

lazy from importlib import metadata

lazy from regsweep.api import Driver, run
lazy from regsweep.flows import sweep_flow
lazy from regsweep_core.estimators import (
    BackpropClassifier,
    BackpropRegressor,
    SBLLMClassifier,
    SBLLMRegressor,
)
lazy from regsweep_pipeline.aggregation.predictions import open_predictions
lazy from regsweep_pipeline.aggregation.results import open_results
lazy from regsweep_pipeline.errors import InputError, RunError
lazy from regsweep_pipeline.refit.final_model import fit_best
lazy from regsweep_pipeline.refit.replay import replay
lazy from regsweep_pipeline.study.schema import Study

__all__ = [
    "BackpropClassifier",
    "BackpropRegressor",
    "Driver",
    "InputError",
    "RunError",
    "SBLLMClassifier",
    "SBLLMRegressor",
    "Study",
    "fit_best",
    "open_predictions",
    "open_results",
    "replay",
    "run",
    "sweep_flow",
]


def __getattr__(name: str) -> str:
    if name == "__version__":
        return metadata.version("regsweep")
    raise AttributeError(f"module 'regsweep' has no attribute {name!r}")
