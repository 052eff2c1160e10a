"""Named columns, independent of the file format."""

import unicodedata
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, SupportsIndex

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from regsweep_data.dataset import DataError, FixableDataError, IndexArray
from regsweep_data.suggestions import suggest_name


def normalize_text(text: str) -> str:
    """Remove invisible differences: whitespace, zero-width characters and Unicode composition."""
    return " ".join(unicodedata.normalize("NFC", text.replace("\u200b", "").replace("\ufeff", "")).split())


def normalize_name(text: str) -> str:
    """Also remove differences in letter case, character width and a trailing period."""
    return unicodedata.normalize("NFKC", normalize_text(text)).casefold().rstrip(".")


@dataclass(frozen=True, eq=False)
class Column:
    """A column before type inference."""

    label: Hashable
    cells: pd.Series[Any] | pa.ChunkedArray  # Arrow holds the stripped strings of a text file or a workbook
    is_named: bool = True  # false if its header cell is empty

    @cached_property
    def name(self) -> str:
        """The label as options and messages spell it."""
        return normalize_text(str(self.label))

    @cached_property
    def dtype(self) -> Any:
        """The source's dtype; `object` for a text file or a workbook."""
        return self.cells.dtype if isinstance(self.cells, pd.Series) else np.dtype(object)

    @cached_property
    def is_numeric(self) -> bool:
        """Whether the dtype is numeric, and float64 represents the values exactly."""
        kind = self.dtype.kind
        return kind in "fbm" or (kind in "iu" and not (self.cells.abs() > 2**53).any())

    @cached_property
    def text(self) -> pa.ChunkedArray:
        """The cells as stripped strings, with "" for a missing value."""
        if not isinstance(self.cells, pd.Series):
            return self.cells
        cells = self.cells.astype("str").fillna("").str.strip()
        return pa.table({"cells": cells.str.removesuffix(".0") if self.dtype.kind == "f" else cells})[0]

    @cached_property
    def encoded(self) -> tuple[list[str], NDArray[np.int32]]:
        """The distinct cells in order of appearance, and each row's index into them."""
        cells = self.text.dictionary_encode().combine_chunks()
        return cells.dictionary.to_pylist(), cells.indices.to_numpy()

    @cached_property
    def sample(self) -> list[str]:
        """The distinct non-empty strings in the first 1,000 rows; empty for a numeric dtype."""
        return [] if self.is_numeric else [cell for cell in self.text[:1000].unique().to_pylist() if cell]


@dataclass(frozen=True, eq=False)
class Table:
    """Columns, with the row numbers that error messages cite."""

    name: str
    columns: tuple[Column, ...]
    row_numbers: IndexArray
    separator: str = ""
    notes: tuple[str, ...] = ()
    header_number: int | None = None  # the header's row number; 0 if absent; None for a typed source

    def __post_init__(self) -> None:
        if not (len(self.row_numbers) and self.columns):
            raise DataError(f"finds no rows of data in {self.name}.")

    @cached_property
    def _columns_by_name(self) -> dict[str, list[Column]]:
        index: dict[str, list[Column]] = {}
        for column in self.columns:
            index.setdefault(normalize_name(column.name), []).append(column)
        return index

    def __getitem__(self, name: str) -> Column:
        """Find a column by its exact name, or else by its normalized name."""
        similar = self._columns_by_name.get(normalize_name(name), [])
        matches = [column for column in similar if column.name == normalize_text(name)] or similar
        if len(matches) > 1:
            raise DataError(
                f'finds {len(matches)} columns named "{name}" in {self.name}. Rename all but one.'
            )
        if not matches:
            hint = suggest_name(name, (column.name for column in self.columns))
            if self.header_number == 0:
                hint = f' It has columns 1 to {self.columns[-1].name} and no header, unless you set "header".'
            elif self.header_number:
                hint += f' If row {self.header_number} is not the header, set "header" to its row, or to 0.'
            raise DataError(f'finds no column "{name}" in {self.name}.{hint}')
        return matches[0]

    def make_error(self, name: str, cell: SupportsIndex | str, problem: str, **remedy: Any) -> DataError:
        """Return an error that locates a cell, given by its index in the column or by its text."""
        row = pc.index(self[name].text, cell).as_py() if isinstance(cell, str) else cell
        problem = f'"{cell:.60}" {problem}' if isinstance(cell, str) else problem
        location = f'{self.name}, row {self.row_numbers[row]}, column "{self[name].name}"'
        return (FixableDataError if remedy else DataError)(f"cannot use {location}: {problem}", **remedy)
