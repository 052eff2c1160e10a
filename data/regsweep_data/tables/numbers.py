"""Parse numbers with locale-specific marks, and raise DataError where a mark is ambiguous."""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from regsweep_data import limits
from regsweep_data.dataset import FloatArray
from regsweep_data.tables.options import TableOptions
from regsweep_data.tables.table import Column, Table

MISSING_MARKERS = frozenset(
    {"", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>", "NaT", "?"}
)
# In a text column, the additional markers could be categories.
MISSING_NUMBER_MARKERS = MISSING_MARKERS | {"na", "n.a.", "NAN", "None", "none", "-", "--", "–", "—", "."}
BOOLEANS = {"false": 0.0, "true": 1.0}
MAX_DISCRETE_VALUES = 20  # arbitrary: more distinct numbers are rarely classes or categories

_NUMBER = r"[-+]?(?:(?:\d+|[1-9]\d{0,2}(?:[T '’]\d{3})+(?!\d*e))(?:[M]\d*)?|[M]\d+)(?:e[-+]?\d+)?"
_NUMBER_BY_MARK = {
    mark: re.compile(_NUMBER.replace("M", mark).replace("T", thousands), re.IGNORECASE)
    for mark, thousands in ((".", ","), (",", "."))
}
_CURRENCY = r"[A-Z]{0,2}[$¢-¥₠-₿฿]|USD|EUR|GBP|JPY|CNY|INR|CHF|CAD|AUD|BRL|SEK|Rs\.?|kr\.?"
_UNIT = (
    r"%|°[CF]?|[kKM]|bn|[kcmμn]?[gm]|[mcd]?[lL]|lbs?|oz|ft|m?s|h|[kMG](?:B|Hz|Wh?)|mph|km/h"
    r"|(?:sec(?:ond)?|min(?:ute)?|hour|hr|day|week|month|year|yr)s?|(?<= )[^\W\d]{1,4}"
)
_DIGITS = r"[.,]?\d[\d.,'’ ]*(?:[eE][-+]?\d+)?"
_QUANTITY = re.compile(rf"[-+(<>~ ]*({_CURRENCY})?[-+ ]*{_DIGITS}({_CURRENCY}|{_UNIT})?[-)]?")
_SUFFIXED = re.compile(rf"[-+]?{_DIGITS}(?!st|nd|rd|th)([^\W\d][^\d]{{0,20}}\d?)")


def _normalize_digits(text: str) -> str:
    return text if text.isascii() else unicodedata.normalize("NFKC", text).replace("−", "-").strip()


def is_quantity(text: str) -> bool:
    """Return whether a cell is a number, possibly with a unit, a currency, a bound or a trailing minus."""
    return len(text) < 50 and bool(_QUANTITY.fullmatch(_normalize_digits(text)))


def find_decimal_marks(text: str) -> list[str]:
    """Return the decimal marks with which a cell is a valid number."""
    return [mark for mark, pattern in _NUMBER_BY_MARK.items() if pattern.fullmatch(_normalize_digits(text))]


def parse_number(text: str, mark: str = ".") -> float:
    """Return the value of a cell that is a valid number with the decimal mark `mark`."""
    return float(re.sub(rf"[^-+\deE{mark}]", "", _normalize_digits(text)).replace(",", "."))


def _cast_floats(cells: pa.ChunkedArray) -> FloatArray | None:
    """Return None unless each cell is null or a plain number. Arrow would accept any spelling of NaN."""
    try:
        values: FloatArray = cells.cast(pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        return None
    return values if np.count_nonzero(np.isnan(values)) == cells.null_count else None


@dataclass(frozen=True)
class NumberParser:
    """Parses the columns of one table, which share a decimal mark."""

    table: Table
    options: TableOptions

    def parse_column(self, column: Column, strict: bool) -> FloatArray | None:
        """Return a column's numbers, or None if it holds text. If `strict`, a mixture raises DataError."""
        missing = self.options.missing
        if column.is_numeric:
            series = column.cells.dt.total_seconds() if column.dtype.kind == "m" else column.cells
            values: FloatArray | None = series.to_numpy(np.float64, na_value=np.nan)
        else:
            markers = set(MISSING_NUMBER_MARKERS if missing is None else ("", *missing))
            if (values := self._cast_cells(column, markers)) is None:
                values = self._parse_cells(column, markers, strict)
        if values is None:
            return None
        if codes := [float(code) for code in missing or () if re.fullmatch(r"-?\d+\.?\d*", code)]:
            values = np.where(np.isin(values, codes), np.nan, values)
        if max(np.fmax.reduce(values), -np.fmin.reduce(values)) > limits.MAX_MAGNITUDE:
            row = np.nanargmax(np.abs(values))
            problem = f"{values[row]} is past the limit of ±{limits.MAX_MAGNITUDE}."
            raise self.table.make_error(column.name, row, problem)
        return values

    def _cast_cells(self, column: Column, markers: set[str]) -> FloatArray | None:
        """Convert plain numbers with Arrow. Return None if the column needs `_parse_cells`."""
        marks = (find_decimal_marks(word) for word in column.sample if word not in markers)
        first_unambiguous = next((valid for valid in marks if len(valid) < 2), None)
        if first_unambiguous == []:
            return None
        mark = self.options.decimal or (first_unambiguous and first_unambiguous[0])
        if mark != "." and pc.any(pc.match_substring(column.text, ".")).as_py():
            return None
        cells = pc.replace_substring(column.text, ",", ".") if mark == "," else column.text
        # Searching all rows for default markers is wasted if the cast succeeds, since it fails on them.
        has_markers = pc.any(pc.is_in(column.text[:1000], pa.array(markers))).as_py()
        if self.options.missing is None and not has_markers and (values := _cast_floats(cells)) is not None:
            return values
        return _cast_floats(pc.if_else(pc.is_in(column.text, pa.array(markers)), None, cells))

    def _parse_cells(self, column: Column, markers: set[str], strict: bool) -> FloatArray | None:
        words, indices = column.encoded
        marks = {word: find_decimal_marks(word) for word in words if word not in markers}
        if all(word.lower() in BOOLEANS for word in marks):
            values = {word: BOOLEANS[word.lower()] for word in marks}
        elif all(marks.values()):
            mark = self._choose_mark(column, marks)
            values = {word: parse_number(word, mark) for word in marks}
        else:
            if strict:
                self._check_mixture(column, marks, dict(zip(words, np.bincount(indices), strict=True)))
            return None
        return np.array([values.get(word, np.nan) for word in words])[indices]

    def _check_mixture(self, column: Column, marks: dict[str, list[str]], counts: dict[str, int]) -> None:
        """Raise DataError if the column is mostly numbers, but has units or words."""
        matches = {word: _SUFFIXED.fullmatch(word) for word in marks if len(word) < 50}
        suffixes = {word: match[1] for word, match in matches.items() if match}
        frequency = Counter(suffixes.values())  # any suffix that follows many different numbers is a unit
        numeric = {word for word in matches if is_quantity(word) or frequency[suffixes.get(word, "")] > 10}
        is_majority = 2 * sum(counts[word] for word in numeric) >= sum(counts[word] for word in marks)
        if not (is_majority or len(numeric) > max(10, len(marks) / 2)):
            return
        word = next(word for word in marks if not marks[word])
        match = _QUANTITY.fullmatch(_normalize_digits(word)) if word in numeric else None
        if word in numeric and (unit := (match[1] or match[2]) if match else suffixes[word]):
            advice = f'Remove the unit "{unit}" from the column, or list the column under "categorical".'
            raise self.table.make_error(column.name, word, f"is not a number. {advice}")
        remedy = {}
        if column not in (self.table[name] for name in self.options.target):
            if len(marks) <= MAX_DISCRETE_VALUES:
                remedy = {"categorical": (*self.options.categorical, column.name)}
            elif len(marks) - len(numeric) > MAX_DISCRETE_VALUES and self.options.features is None:
                remedy = {"ignore": (*self.options.ignore, column.name)}
        advice = 'Correct it, list it as "missing", or list the column under "categorical" or "ignore".'
        problem = f"is not a number, in a column of numbers. {advice}"
        raise self.table.make_error(column.name, word, problem, **remedy)

    def _choose_mark(self, column: Column, marks: dict[str, list[str]]) -> str:
        """Take the decimal mark from the option, the column or the other columns, in that order."""
        unambiguous = next((valid[0] for valid in marks.values() if len(valid) == 1), None)
        if mark := self.options.decimal or unambiguous:
            if word := next((word for word, valid in marks.items() if mark not in valid), None):
                problem = f'is not a number if the decimal mark is "{mark}", as it is elsewhere.'
                raise self.table.make_error(column.name, word, problem)
            return mark
        if not (ambiguous := [word for word in marks if "." in word or "," in word]):
            return "."
        if len(self._table_marks) == 1:
            return next(iter(self._table_marks))
        # Locales with a decimal comma separate fields by semicolons, never by commas.
        separator = self.table.separator
        prefers_point = separator == "," or ("," not in self._table_marks and separator != ";")
        if prefers_point and not any("," in word for word in ambiguous):
            return "."
        problem = 'could have decimals or thousands. Set decimal = "." or decimal = ",".'
        raise self.table.make_error(column.name, ambiguous[0], problem)

    @cached_property
    def _table_marks(self) -> set[str]:
        words = {word for column in self.table.columns for word in column.sample if "e" not in word.lower()}
        return {valid[0] for valid in map(find_decimal_marks, words) if len(valid) == 1}
