"""The sensitivity studies and the extended studies, each derived from one of the papers' studies."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

lazy from sklearn.compose import TransformedTargetRegressor
lazy from sklearn.neural_network import MLPClassifier, MLPRegressor
lazy from sklearn.preprocessing import StandardScaler

from regsweep_pipeline.papers.published import ANTI_DECAY, TABLE_4
from regsweep_pipeline.study import axes
from regsweep_pipeline.study.schema import Study

type Options = Mapping[str, Any]  # a dataset's or a trainer's table in a study file

EXCLUDED_DATASET = "forest"  # by far the slowest of the paper's 16 datasets
# Fewer trials and values of α than in the papers, so that the extended studies finish in minutes.
NESS_TRIALS, VARIANT_TRIALS, EARLY_STOPPING_TRIALS, TUNING_TRIALS, MODEL_COMPARISON_TRIALS = 20, 5, 30, 5, 3
VARIANT_ALPHAS = (0, 0.002, 0.004, 0.01, 0.02, 0.03, 0.1)
TUNING_ALPHAS = VARIANT_ALPHAS[:-1]
UNSCALED_ALPHAS = (0, 0.002, 0.01, 0.05, 0.25, 1, 4)  # wider, since unscaled errors are about 25 times larger


@dataclass(frozen=True)
class Variant:
    """Alternative values for settings that a paper does not state."""

    trainer: Options = field(default_factory=dict)  # overrides for every trainer
    data: Mapping[str, Options] = field(default_factory=dict)  # overrides for the datasets that have the key

    @property
    def label(self) -> str:
        changes = {name: value for change in self.data.values() for name, value in change.items()}
        return axes.format_point(changes | dict(self.trainer)) or "headline settings"

    def format_label(self, label: str) -> str:
        return f"{label} with {self.label}" if self.trainer or self.data else label

    def get_dataset_overrides(self, options: Options) -> Options:
        return {name: value for key in self.data if key in options for name, value in self.data[key].items()}


BACKPROP_VARIANTS = (
    *(Variant(rate | goal) for rate in ({}, {"learning_rate": 0.03}, {"learning_rate": 0.3})
      for goal in ({}, {"mse_goal": 1e-3}, {"mse_goal": 1e-2})),
    Variant({"min_change": 1e-6}),
    Variant({"shuffle": False}),
    Variant({"update": "batch"}),
    Variant({"update": "batch", "learning_rate": 0.03}),
    Variant(data={"scale": {"scale": "standard"}}),
)  # fmt: skip
SBLLM_VARIANTS = (
    Variant(),
    Variant({"noise": 0.01}),
    Variant({"noise": 0.3}),
    Variant({"step": 0.005}),
    Variant({"step": 0.5}),
    Variant({"max_epochs": 10}),
    Variant({"max_epochs": 300}),
    Variant({"min_change": 1e-6, "min_cost_change": 1e-4}),
    Variant({"output": "linear"}),
    Variant({"refit_output": True}),
    Variant(data={"scale": {"scale": "minmax"}}),
    Variant(data={"window": {"start": 100}, "sample_seed": {"sample_seed": 1}}),  # other excerpts
    Variant(data={"window": {"target_noise": 0.1}}),
)


SHORT_FITS_STUDY, SHORT_FITS = "sensitivity_short_fits", Variant({"noise": 0.01, "max_epochs": 10})
UNSCALED_STUDY, UNSCALED_LOSS = "sensitivity_unscaled", Variant({"scaled_loss": False})


def derive_sensitivity_studies(guijarro: Study) -> list[Study]:
    """Derive the studies of the two variants that were found after the headline results were known."""
    datasets = _drop_excluded_dataset(guijarro)
    short_fits = {label: {**options, **SHORT_FITS.trainer} for label, options in guijarro.trainers.items()}
    # The unscaled loss is compared with the published values, and only table 4's are comparable.
    classification = {label: options for label, options in datasets.items() if label in TABLE_4}
    unscaled = {"sbllm": {**guijarro.trainers["sbllm"], **UNSCALED_LOSS.trainer}}
    return [
        _copy_study(guijarro, SHORT_FITS_STUDY, guijarro.trials, datasets=datasets, trainers=short_fits),
        _copy_study(guijarro, UNSCALED_STUDY, guijarro.trials, datasets=classification, trainers=unscaled),
    ]


def derive_extended_studies(ness: Study, characters: Study, guijarro: Study) -> list[Study]:
    """Derive the studies of `reproduce --extended`."""
    guijarro = _copy_study(guijarro, guijarro.name, VARIANT_TRIALS, datasets=_drop_excluded_dataset(guijarro))
    decays = [decay for decay in ness.trainers["backprop"]["weight_decay"] if decay <= 0]
    fewer_decays = {"backprop": ness.trainers["backprop"] | {"weight_decay": decays}}
    fewer_alphas = guijarro.trainers | {"sbllm": guijarro.trainers["sbllm"] | {"alpha": list(VARIANT_ALPHAS)}}
    return [
        *_derive_variant_studies(
            _copy_study(ness, ness.name, NESS_TRIALS, trainers=fewer_decays), BACKPROP_VARIANTS
        ),
        *_derive_variant_studies(characters, BACKPROP_VARIANTS),
        *_derive_variant_studies(
            _copy_study(guijarro, guijarro.name, VARIANT_TRIALS, trainers=fewer_alphas), SBLLM_VARIANTS
        ),
        _derive_tuning_study(guijarro),
        _derive_early_stopping_study(ness, characters),
        *_derive_model_comparisons(guijarro, ness.datasets | characters.datasets),
    ]


def _drop_excluded_dataset(study: Study) -> dict[str, Options]:
    return {label: options for label, options in study.datasets.items() if label != EXCLUDED_DATASET}


def _copy_study(study: Study, name: str, trials: int, **overrides: Mapping[str, Options]) -> Study:
    return study.model_copy(update={"name": name, "trials": trials, **overrides})


def _derive_variant_studies(study: Study, variants: Sequence[Variant]) -> Iterator[Study]:
    trainers = {
        variant.format_label(label): {"use": label, **options, **variant.trainer}
        for variant in variants
        for label, options in study.trainers.items()
        if not variant.data
    }
    datasets = {
        variant.format_label(label): {"source": label, **options, **variant.get_dataset_overrides(options)}
        for variant in variants
        for label, options in study.datasets.items()
        if variant.data
    }
    yield _copy_study(study, f"{study.name}_settings", study.trials, trainers=trainers)
    yield _copy_study(study, f"{study.name}_data", study.trials, datasets=datasets)


def _derive_tuning_study(guijarro: Study) -> Study:
    options = guijarro.trainers["sbllm"]
    trainers = {
        "sbllm": options | {"alpha": list(TUNING_ALPHAS)},
        "tuned": options | {"use": "sbllm", "alpha": {"choose": list(TUNING_ALPHAS), "folds": 5}},
        "unscaled": guijarro.trainers["original"] | {"alpha": list(UNSCALED_ALPHAS)},
    }
    return _copy_study(guijarro, "tuning", TUNING_TRIALS, trainers=trainers)


def _derive_early_stopping_study(ness: Study, characters: Study) -> Study:
    plain = ness.trainers["backprop"] | {"use": "backprop", "weight_decay": 0}
    trainers = {
        "plain": plain,
        "anti": plain | {"weight_decay": ANTI_DECAY},
        "early": plain | {"max_epochs": [10, 20, 30, 50, 100, 200, 300, 500, 1000]},
        "faster": plain | {"learning_rate": [0.2, 0.5, 1, 2]},
    }
    datasets = ness.datasets | characters.datasets
    return _copy_study(ness, "shortcuts", EARLY_STOPPING_TRIALS, datasets=datasets, trainers=trainers)


def _derive_model_comparisons(guijarro: Study, hamamoto_datasets: Mapping[str, Options]) -> Iterator[Study]:
    """Yield one study per task. Models use their defaults, except for each network's hidden size."""
    # `backprop` standardizes its targets, so the MLP needs the same for a fair comparison.
    regressor = TransformedTargetRegressor(MLPRegressor(), transformer=StandardScaler(), check_inverse=False)
    all_datasets = {**guijarro.datasets, **hamamoto_datasets}
    for name, network, prefix, linear in (
        ("rivals_classes", MLPClassifier, "", "LogisticRegression"),
        ("rivals_series", regressor, "regressor__", "Ridge"),
    ):
        trainers: Mapping[str, Options] = {
            "backprop": {},
            "backprop, λ = −0.1": {"use": "backprop", "weight_decay": ANTI_DECAY},
            "sbllm": {},
            "sbllm, refit_output": {"use": "sbllm", "refit_output": True},
            "MLP, adam": {"use": network, f"{prefix}solver": "adam"},
            "MLP, lbfgs": {"use": network, f"{prefix}solver": "lbfgs"},
            "linear": {"use": f"sklearn.linear_model:{linear}"},
        }
        datasets = {}
        for label, options in all_datasets.items():
            if ("window" in options) == (network is regressor):
                units = 256 if label in hamamoto_datasets else options["params"]["hidden_units"]
                sizes = {"hidden_units": units, f"{prefix}hidden_layer_sizes": (units,)}
                datasets[label] = {**options, "params": sizes}
        yield _copy_study(guijarro, name, MODEL_COMPARISON_TRIALS, datasets=datasets, trainers=trainers)
