"""How one trainer is fitted on one dataset, in a form that can be sent to a worker."""

from dataclasses import dataclass

from regsweep_core.protocol import FitOptions, Trainer
from regsweep_data.dataset import Dataset, Preprocessing
from regsweep_pipeline.evaluation.fitting import Fitter, TuningMetric
from regsweep_pipeline.study.metrics import Metric
from regsweep_pipeline.study.trainers import configure_trainer


@dataclass(frozen=True)
class FitSpec:
    preprocessing: Preprocessing
    options: FitOptions
    tuning_metric: Metric | None  # the primary metric under `choose`, unless it is the error or the MSE

    def make_fitter(self, trainer: Trainer, dataset: Dataset) -> Fitter:
        """Load the tuning metric, so call this where the user's modules can be imported."""
        tuning_metric = None
        if metric := self.tuning_metric:
            tuning_metric = TuningMetric(metric.name, metric.load_scorer(), bool(metric.greater_is_better))
        options = self.options
        return Fitter(
            configure_trainer(trainer, options), dataset, options.validation_fraction, tuning_metric
        )
