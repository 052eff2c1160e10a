"""Any scikit-learn estimator as a trainer: inspecting it, fitting it and validating its outputs."""

from regsweep_core.sklearn_adapter.trainer import EstimatorTrainer as EstimatorTrainer
