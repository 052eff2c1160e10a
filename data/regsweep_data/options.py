"""The options of a dataset, and the validation that needs no data."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from regsweep_data import limits
from regsweep_data.dataset import DataError
from regsweep_data.preprocessing import Scale
from regsweep_data.redaction import redact_credentials
from regsweep_data.splitter_lookup import create_splitter, is_splitter, list_splitter_names
from regsweep_data.suggestions import suggest_name


def _validate_number(value: object) -> object:
    if isinstance(value, bool | str):
        raise ValueError("should be a number")
    return value


def _validate_size(value: float) -> float:
    if value > 1 and not value.is_integer():
        raise ValueError("should be a fraction below 1 or an integer count")
    return value


def _validate_label(value: object) -> object:
    if value is not None and not np.isscalar(value):
        raise ValueError("should be one class label")
    return value


Integer = Annotated[int, BeforeValidator(_validate_number)]
Count = Annotated[Integer, Field(ge=1, le=limits.MAX_ROWS)]
Real = Annotated[
    float,
    Field(allow_inf_nan=False),
    BeforeValidator(_validate_number),
    AfterValidator(lambda value: value + 0.0),  # no negative zero
]
NonNegative = Annotated[Real, Field(ge=0, le=1_000_000)]
Size = Annotated[Real, Field(gt=0, le=limits.MAX_ROWS), AfterValidator(_validate_size)]


class Options(BaseModel):
    """A table of options, in which an unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    def check_exclusive(self, *names: str) -> None:
        """Raise DataError if more than one of these options is set."""
        given = [name for name in names if name in self.model_fields_set and getattr(self, name) is not None]
        if len(given) > 1:
            raise DataError(f'sets both "{given[0]}" and "{given[1]}". Keep one.')


SPLIT_KEYS = {
    "kfold": ("folds",),
    "loo": (),
    "holdout": ("train", "test", "train_per_class", "test_per_class", "gap"),
    "forward": ("folds", "gap"),
}


class SplitOptions(Options):
    """A built-in split."""

    kind: Literal["kfold", "loo", "holdout", "forward"]
    folds: Annotated[Integer, Field(ge=1, le=limits.MAX_FOLDS)] | None = None
    train: Size | None = None
    test: Size | None = None
    train_per_class: Count | None = None
    test_per_class: Count | None = None
    gap: Annotated[Integer, Field(ge=0, le=limits.MAX_ROWS)] = 0

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        for total in ("train", "test"):
            self.check_exclusive(total, "train_per_class")
            self.check_exclusive(total, "test_per_class")
        if self.kind == "kfold" and self.folds == 1:
            raise DataError('needs at least 2 folds for "kfold". For one split, use kind = "holdout".')
        return self


def _parse_split(value: Any) -> Any:
    """Return SplitOptions for a built-in kind, and a splitter for an instance or the name of its class."""
    if value is None or isinstance(value, SplitOptions) or is_splitter(value):
        return value
    value = {"kind": value} if isinstance(value, str) else value
    if not isinstance(value, Mapping) or "kind" not in value:
        raise ValueError(
            'should be a table with a kind, such as { kind = "kfold", folds = 10 }, or a splitter instance'
        )
    kind, params = str(value["kind"]), {key: item for key, item in value.items() if key != "kind"}
    if kind not in SPLIT_KEYS:
        if kind in (splitter_names := list_splitter_names()):
            return create_splitter(kind, params)
        # The built-in kinds are listed last, so that "kfold" wins over "KFold".
        raise DataError(f'has no split of kind "{kind}".{suggest_name(kind, [*splitter_names, *SPLIT_KEYS])}')
    for key in params:
        if key not in SPLIT_KEYS[kind]:
            raise DataError(
                f'has no option "{key}" in a "{kind}" split.{suggest_name(key, SPLIT_KEYS[kind])}'
            )
    return SplitOptions.model_validate(value)


class CommonOptions(Options):
    """The options of every dataset."""

    scale: Scale = "standard"
    train_size: Annotated[Count, Field(ge=2)] | None = None
    positive_class: Annotated[Any, AfterValidator(_validate_label)] = None


class NessOptions(CommonOptions):
    """The options of the two Gaussians."""

    dimensions: Annotated[Integer, Field(ge=2, le=limits.MAX_INPUTS, multiple_of=2)] = 2
    delta: NonNegative = 2.0
    train_per_class: Count = 10
    test_per_class: Count = 1000

    @property
    def train_row_count(self) -> int:
        """The size of the training sample."""
        return self.train_size or 2 * self.train_per_class

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        self.check_exclusive("train_size", "train_per_class")
        limits.check_shape_limits(self.train_row_count + 2 * self.test_per_class, self.dimensions, 2)
        return self


class RowOptions(CommonOptions):
    """The options of a given set of rows."""

    split: Annotated[Any, BeforeValidator(_parse_split)] = None  # SplitOptions or a scikit-learn splitter
    duplicates: Literal["auto", "group", "keep"] = "auto"
    samples: Annotated[Count, Field(ge=2)] | None = None
    sample_seed: Annotated[Integer, Field(ge=0)] = 0


class SeriesOptions(RowOptions):
    """The options of rows that may have a numeric target and an order in time."""

    window: Annotated[Integer, Field(ge=1, le=limits.MAX_INPUTS)] | None = None
    start: Annotated[Integer, Field(ge=0, le=limits.MAX_ROWS)] = 0
    rescale: tuple[Real, Real] | None = None
    target_noise: NonNegative = 0.0

    @model_validator(mode="after")
    def _check_rescale(self) -> Self:
        if (
            self.rescale
            and not -limits.MAX_MAGNITUDE < self.rescale[0] < self.rescale[1] < limits.MAX_MAGNITUDE
        ):
            raise DataError('needs "rescale" to be a lower and a higher number, such as [0.05, 0.95].')
        return self


class GeneratedOptions(SeriesOptions):
    """The options of a series that is generated to the requested length."""

    samples: Annotated[Integer, Field(ge=2, le=limits.MAX_GENERATED_ROWS)] = 1000
    start: Annotated[Integer, Field(ge=0, le=limits.MAX_GENERATED_ROWS)] = 0

    @model_validator(mode="after")
    def _check_limits(self) -> Self:
        limits.check_shape_limits(self.samples, self.window or 1, 1)
        return self


def parse_options[Model: Options](model: type[Model], options: Mapping[str, Any]) -> Model:
    """Validate a dataset's options. Raise DataError that describes the first invalid one."""
    given = {key: value for key, value in options.items() if key != "source"}
    for key in given:
        if key not in model.model_fields:
            raise DataError(f'has no option "{key}".{suggest_name(key, ("source", *model.model_fields))}')
    try:
        return model.model_validate(given)
    except ValidationError as error:
        details = error.errors()[0]
    cause = details.get("ctx", {}).get("error")
    if isinstance(cause, DataError):
        raise cause
    key = ".".join(part for part in details["loc"] if isinstance(part, str))
    reason = str(cause) if cause else details["msg"].removeprefix("Input ")
    if details["type"] == "less_than_equal":
        reason = f"exceeds the limit of {details['ctx']['le']:,.0f}"
    elif key == "rescale":
        reason = "should be two numbers, such as [0.05, 0.95]"
    elif key == "separator":
        reason = "should be one character"
    elif not reason.startswith("should"):
        reason = f"is invalid: {reason}"
    raise DataError(redact_credentials(f"sets {key} = {details['input']!r:.80}, which {reason}."))
