"""The options of a dataset that is read from a user's table."""

import codecs
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from regsweep_data.dataset import Task
from regsweep_data.options import SeriesOptions


def _wrap_scalar(value: object) -> tuple[object, ...]:
    return tuple(value) if isinstance(value, tuple | list) else (value,)


def _validate_encoding(name: str) -> str:
    try:
        return codecs.lookup(name).name
    except LookupError:
        raise ValueError('should be an encoding such as "utf-8" or "cp1251"') from None


def _validate_column_names(value: object) -> tuple[str, ...]:
    names = _wrap_scalar(value)
    if not all(isinstance(name, str | int) and not isinstance(name, bool) for name in names):
        raise ValueError("should be a column's name, or a list of them")
    return tuple(map(str, names))


Text = Annotated[str, Field(coerce_numbers_to_str=True)]
ColumnNames = Annotated[tuple[str, ...], BeforeValidator(_validate_column_names)]


class TableOptions(SeriesOptions):
    """Column roles and file format options."""

    target: ColumnNames = ()
    features: ColumnNames | None = None
    ignore: ColumnNames = ()
    categorical: ColumnNames = ()
    task: Task | None = None
    date: Text | None = None
    groups: Text | None = None
    sample_weight: Text | None = None
    test: Any = None
    sheet: Text | None = None
    header: Annotated[int, Field(ge=0, strict=True)] | None = None
    separator: Annotated[str, Field(pattern=r'^[^"\r\n\x00]$')] | None = None
    decimal: Literal[".", ","] | None = None
    encoding: Annotated[str, AfterValidator(_validate_encoding)] | None = None
    date_format: str | None = None
    missing: Annotated[tuple[Text, ...], BeforeValidator(_wrap_scalar)] | None = None

    @model_validator(mode="after")
    def _check_exclusive_options(self) -> Self:
        self.check_exclusive("features", "ignore")
        self.check_exclusive("split", "test")
        self.check_exclusive("samples", "test")
        return self
