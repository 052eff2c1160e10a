"""Infer a column's type, jointly over a table and its test table."""

import re
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from regsweep_data.dataset import DataError, FloatArray, IndexArray
from regsweep_data.tables.dates import MONTH, rank_dates
from regsweep_data.tables.numbers import (
    BOOLEANS,
    MAX_DISCRETE_VALUES,
    MISSING_MARKERS,
    MISSING_NUMBER_MARKERS,
    NumberParser,
)
from regsweep_data.tables.options import TableOptions
from regsweep_data.tables.table import Column, Table, normalize_name, normalize_text

_DIGIT_STRING = re.compile(r"0\d|\d{16}")  # a float would drop the leading zero, or merge long identifiers


@dataclass(frozen=True, eq=False)
class TypedColumn:
    """A column's numbers, or each row's index into `levels`; NaN where a value is missing."""

    sources: list[Column]  # one per table
    values: FloatArray
    levels: tuple[Any, ...] = ()
    is_categorical: bool = False  # by declaration or dtype, not only because it holds text

    @property
    def name(self) -> str:
        """The column's name in the first table."""
        return self.sources[0].name

    @cached_property
    def present(self) -> FloatArray:
        """The values that are not missing."""
        return self.values[~is_missing] if (is_missing := np.isnan(self.values)).any() else self.values

    @cached_property
    def is_integral(self) -> bool:
        """Whether all present values are integers."""
        return all((np.rint(values) == values).all() for values in (self.present[:100], self.present))

    @cached_property
    def is_prose(self) -> bool:
        """Whether most levels have four words or more."""
        return 2 * sum(str(level).count(" ") >= 3 for level in self.levels[:100]) > len(self.levels[:100])

    def restore_dtype(self) -> pd.Series[Any] | NDArray[Any]:
        """Return the values with the source's dtype, or the dtype that pandas.read_csv would infer."""
        if self.levels:
            return self._restore_levels()
        if all(source.dtype.kind in "iufb" for source in self.sources):
            original = self._concatenate_sources()
            if original.dtype.kind in "iufb" and original.count() == len(self.present):
                return original
        spelling = "".join(self.sources[0].sample[:1]).lower()
        is_float = len(self.present) < len(self.values) or re.search("[.,]", spelling) or not self.is_integral
        if is_float or abs(self.values).max() > 2**53:
            return self.values
        return self.values.astype(bool if spelling in BOOLEANS else np.int64)

    def _restore_levels(self) -> pd.Series[Any]:
        codes = np.fmax(self.values, -1).astype(np.int64)
        if not (isinstance(self.levels[0], str) or all(isinstance(s.cells, pd.Series) for s in self.sources)):
            return pd.Series(pd.Categorical.from_codes(codes, pd.Index(self.levels)))
        first_rows = np.zeros(len(self.levels) + 1, np.int64)  # spell each level as its first row does
        first_rows[codes[::-1]] = np.arange(len(codes))[::-1]
        spellings = self._concatenate_sources().take(first_rows[:-1])
        spellings = spellings.astype("category") if self.is_categorical else spellings
        return pd.Series(spellings.array.take(codes, allow_fill=True), dtype=spellings.dtype, copy=False)

    def _concatenate_sources(self) -> pd.Series[Any]:
        parts: list[pd.Series[Any]] = [
            s.cells if isinstance(s.cells, pd.Series) else s.cells.to_pandas() for s in self.sources
        ]
        return pd.concat(parts, ignore_index=True)


def find_colliding_spellings(words: list[str]) -> tuple[str, str] | None:
    """Return two spellings of one decimal number, such as 250.1 and 250.10, if there are any."""
    decimals = {word for word in words if word[-1:] == "0" and re.fullmatch(r"\d+\.\d+0", word)}
    return next(((word, word + "0") for word in words if word + "0" in decimals), None)


class ColumnReader:
    """Reads columns by name. The rows of a test table follow those of the training table."""

    def __init__(self, tables: list[Table], options: TableOptions) -> None:
        self.tables, self.options = tables, options
        self._parsers = [NumberParser(table, options) for table in tables]
        self._declared = {tables[0][name] for name in options.categorical}

    def is_categorical(self, name: str) -> bool:
        """Return whether the `categorical` option or the dtype declares the column categorical."""
        column = self.tables[0][name]
        return column in self._declared or isinstance(column.dtype, pd.CategoricalDtype)

    def read_values(self, name: str) -> TypedColumn:
        """Return a column as numbers if it holds numbers, and otherwise as categories."""
        numbers = None if self.is_categorical(name) else self.read_numbers(name, strict=True)
        return numbers or self.read_categories(name)

    def read_numbers(self, name: str, strict: bool) -> TypedColumn | None:
        """Return a column as numbers, or None if it holds text. If `strict`, a mixture raises DataError."""
        sources = [table[name] for table in self.tables]
        parts = [parser.parse_column(parser.table[name], strict) for parser in self._parsers]
        numeric = [part for part in parts if part is not None]
        if len(numeric) == len(parts):
            return TypedColumn(sources, np.concatenate(numeric) if len(parts) > 1 else numeric[0])
        if strict and numeric and not np.isnan(numeric[0]).all():
            text_table, numeric_table = self.tables if parts[0] is None else reversed(self.tables)
            raise DataError(
                f'finds words in column "{name}" of {text_table.name}, but numbers in {numeric_table.name}. '
                'Correct them, or list the column under "categorical".'
            )
        return None

    def read_categories(self, name: str, is_declared: bool = False, is_verbatim: bool = False) -> TypedColumn:
        """Return a column as sorted categories: numbers or booleans if all are, and otherwise strings."""
        sources = [table[name] for table in self.tables]
        is_declared |= self.is_categorical(name)
        is_numeric = not is_verbatim and all(source.is_numeric for source in sources)
        words, indices = ([], np.zeros(0, np.int32)) if is_numeric else self._encode_cells(name)
        is_verbatim |= any(map(_DIGIT_STRING.match, words)) or bool(find_colliding_spellings(words))
        if not is_verbatim and (numbers := self.read_numbers(name, strict=False)):
            codes, distinct = pd.factorize(numbers.values, sort=True)
            is_boolean = sources[0].dtype.kind == "b" or any(w.lower() in BOOLEANS for w in words[:9])
            levels = [(bool if is_boolean else int)(v) if v.is_integer() else v for v in distinct.tolist()]
            # Within one file, a declared column's 250 and 250.0 are different categories too.
            spelling_count = len(set(words) - MISSING_NUMBER_MARKERS - set(self.options.missing or ()))
            if not (is_declared and len(sources) == 1 and spelling_count > len(levels) and not is_boolean):
                return TypedColumn(sources, np.where(codes < 0, np.nan, codes), tuple(levels), is_declared)

        markers = MISSING_MARKERS if self.options.missing is None else {"", *self.options.missing}
        spellings = {word: normalize_text(word) for word in words if word not in markers}
        names = sorted(set(spellings.values()), key=lambda level: (normalize_name(level), level))
        code_by_name = {level: code for code, level in enumerate(names)}
        word_codes = np.array([code_by_name.get(spellings.get(word, "\0"), np.nan) for word in words], float)
        column = TypedColumn(sources, word_codes[indices], tuple(names), is_declared)
        if not (is_declared or (column.is_prose and len(names) > MAX_DISCRETE_VALUES)):
            self._check_spellings(column)
        return column

    def read_times(self, name: str) -> IndexArray:
        """Return each row's rank among the distinct dates, or numbers, of a column."""
        sample = [word for table in self.tables for word in table[name].sample]
        is_text = any(map(_DIGIT_STRING.match, sample)) or (sample and all(map(MONTH.fullmatch, sample)))
        if not (is_text or self.options.date_format) and (numbers := self.read_numbers(name, strict=False)):
            self.check_rows(name, np.isnan(numbers.values), "the date is missing. Every row needs one.")
            return np.unique(numbers.values, return_inverse=True)[1]
        words, indices = self._encode_cells(name)

        def make_error(index: int, problem: str) -> DataError:
            return self.make_error(name, int((indices == index).argmax()), problem)

        return rank_dates(words, self.options.date_format, make_error)[indices]

    def check_rows(self, name: str, is_invalid: NDArray[np.bool_], problem: str, offset: int = 0) -> None:
        """Raise DataError at the first invalid cell. `is_invalid` starts at row `offset`."""
        if is_invalid.any():
            raise self.make_error(name, offset + int(is_invalid.argmax()), problem)

    def make_error(self, name: str, row: int, problem: str) -> DataError:
        """Return an error that locates a cell, counting `row` through both tables."""
        count = len(self.tables[0].row_numbers)
        return self.tables[row >= count].make_error(name, row if row < count else row - count, problem)

    def _encode_cells(self, name: str) -> tuple[list[str], NDArray[np.int32]]:
        if len(self.tables) == 1:
            return self.tables[0][name].encoded
        return Column(name, pd.concat(table[name].text.to_pandas() for table in self.tables)).encoded

    def _check_spellings(self, column: TypedColumn) -> None:
        """Raise DataError if two levels differ only in case or punctuation. Such levels are adjacent."""
        for code, (left, right) in enumerate(pairwise(map(normalize_name, column.levels))):
            if left == right:
                rare, usual = sorted((code, code + 1), key=lambda code: np.sum(column.values == code))
                problem = f'"{column.levels[rare]}" is written "{column.levels[usual]}" elsewhere.'
                advice = 'Use one spelling or, if they differ, list the column under "categorical".'
                self.check_rows(column.name, column.values == rare, f"{problem} {advice}")
