"""The keys of a trainer's table that decide which inputs, labels, weights and parameters `fit` receives."""

import dataclasses
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from regsweep_core.protocol import FitOptions, Params
from regsweep_data.dataset import Dataset, Preprocessing
from regsweep_pipeline.errors import InputError
from regsweep_pipeline.study import axes
lazy from regsweep_core.sklearn_adapter import inspection, routing

INPUT_KEYS = ("preprocessing", "encode_labels", "fit_params")
_PREPROCESSING_VALUES = ("auto", "standard", "none")


@dataclass(frozen=True)
class InputOptions:
    """`resolve_defaults` replaces the automatic values: "auto" and None."""

    preprocessing: Preprocessing | Literal["auto"]
    encode_labels: bool | None
    fit_params: Params
    validation_fraction: float
    use_weights: bool

    def resolve_defaults(self, estimators: Iterable[Any], param_names: Iterable[str]) -> InputOptions:
        """Decide once for all of a trainer's estimators, so that its settings stay comparable."""
        short_names = (name.rpartition("__")[2] for name in (*param_names, *self.fit_params))
        needs_raw = not inspection.COLUMN_PARAMETERS.isdisjoint(short_names)
        accepts_nan, needs_encoding = True, False
        for estimator in estimators:
            needs_raw = needs_raw or inspection.requires_raw_inputs(estimator)
            accepts_nan = accepts_nan and inspection.accepts_nan(estimator)
            needs_encoding |= inspection.requires_encoded_labels(estimator, self.validation_fraction > 0)
        if needs_encoding and self.validation_fraction and self.encode_labels is False:
            raise InputError(
                "sets encode_labels = false, but its validation set needs the labels 0, 1, 2, ..."
            )
        automatic: Preprocessing = "none" if needs_raw else "standard_keep_nan" if accepts_nan else "standard"
        return dataclasses.replace(
            self,
            preprocessing=automatic if self.preprocessing == "auto" else self.preprocessing,
            encode_labels=self.encode_labels if self.encode_labels is not None else needs_encoding or None,
        )

    def get_preprocessing(self, dataset: Dataset) -> Preprocessing:
        """Return the preprocessing of one dataset. Without missing values, there is no NaN to keep."""
        assert self.preprocessing != "auto"
        if self.preprocessing == "standard_keep_nan" and not dataset.metadata.has_missing_values:
            return "standard"
        return self.preprocessing

    def make_fit_options(self, dataset: Dataset) -> FitOptions:
        for name, value in self.fit_params.items():
            if getattr(value, "shape", ())[:1] == (dataset.metadata.row_count,):
                raise InputError(
                    f'fit_params has "{name}" with one value per row, but it is not split into folds.'
                )
        labels, encode_labels = dataset.class_labels, self.encode_labels
        if encode_labels is None:  # scikit-learn takes fractional labels for a continuous target
            encode_labels = labels is not None and labels.dtype.kind == "f" and bool((labels % 1).any())
        return FitOptions(
            class_labels=labels,
            encode_labels=encode_labels and labels is not None,
            use_weights=self.use_weights and dataset.metadata.weighted,
            fit_params=self.fit_params,
            validation_fraction=self.validation_fraction,
        )


def parse_input_options(table: Mapping[str, Any], is_built_in: bool) -> InputOptions:
    preprocessing, encode_labels = table.get("preprocessing", "auto"), table.get("encode_labels")
    if not isinstance(preprocessing, str) or preprocessing not in _PREPROCESSING_VALUES:
        raise InputError(
            f'preprocessing must be "auto", "standard" or "none", not {axes.format_value(preprocessing)}.'
        )
    if not isinstance(encode_labels, bool | None):
        raise InputError(f"encode_labels must be true or false, not {axes.format_value(encode_labels)}.")
    if not isinstance(table.get("fit_params", {}), Mapping):
        raise InputError("fit_params must be a table, such as { validation_fraction = 0.2 }.")
    fit_params = {  # these are never axes, so a list stays a list
        name: axes.canonicalize_value(value) if isinstance(value, Mapping) else value
        for name, value in table.get("fit_params", {}).items()
    }

    use_weights = fit_params.pop("sample_weight", True)
    if not isinstance(use_weights, bool):
        raise InputError(
            "fit_params.sample_weight must be true or false. Name the column of weights with the dataset's "
            "`sample_weight` key."
        )
    fraction = fit_params.pop("validation_fraction", None)
    if fraction is not None and not (axes.is_number(fraction) and 0 < fraction < 1):
        raise InputError(
            f"fit_params.validation_fraction must be between 0 and 1, not {axes.format_value(fraction)}."
        )
    if is_built_in:
        if preprocessing == "none" or fit_params or fraction:
            key = 'preprocessing = "none"' if preprocessing == "none" else "fit_params"
            raise InputError(f"sets {key}, which applies only to scikit-learn estimators.")
        return InputOptions("standard", False, {}, 0.0, use_weights)
    for name in fit_params:
        if name.rpartition("__")[2] in routing.VALIDATION_ARGUMENTS:
            raise InputError(
                f'fit_params has "{name}", which could contain test rows. To take a validation set from each '
                "fold's training rows, write fit_params = { validation_fraction = 0.2 }."
            )
    return InputOptions(preprocessing, encode_labels, fit_params, float(fraction or 0), use_weights)  # type: ignore[arg-type]
