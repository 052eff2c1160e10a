"""Find the header of a grid, below any title, and name the columns."""

import re
from collections.abc import Sequence
from statistics import median

import pyarrow.compute as pc

from regsweep_data.dataset import DataError
from regsweep_data.suggestions import format_names
from regsweep_data.tables.grid import Grid
from regsweep_data.tables.numbers import MISSING_NUMBER_MARKERS, is_quantity
from regsweep_data.tables.options import TableOptions
from regsweep_data.tables.table import Column, Table, normalize_name

SUMMARY_LABEL = re.compile(r"((grand |sub)?totals?|sum|summe|mean|average):?", re.IGNORECASE)


def extract_table(grids: Sequence[Grid], known_name: str, options: TableOptions) -> Table:
    """Return the table of the grid whose header contains `known_name`, or else of the largest grid."""
    named = {grid: row for grid in grids if (row := _find_row_with_name(grid, known_name)) is not None}
    if len(named) > 1:
        sheets = format_names(grid.name for grid in named)
        raise DataError(f'finds "{known_name}" in more than one sheet: {sheets}. Set "sheet".')
    grid = max(named or grids, key=lambda grid: len(grid.columns) * len(grid.row_numbers))
    if not len(grid.row_numbers):
        raise DataError(f"finds nothing in {grid.name}: it is empty.")
    if number := options.header:
        if number not in grid.row_numbers:
            raise DataError(f"sets header = {number}, but that row of {grid.name} is blank or past its end.")
        return _split_header(grid, int(grid.row_numbers.searchsorted(number)))

    if number is None and named:
        return _split_header(grid, named[grid])
    usual_count = median(counts := _count_filled_cells(grid))
    first_full = next(row for row, count in enumerate(counts) if count >= usual_count)
    markers = MISSING_NUMBER_MARKERS.union(options.missing or ())
    if number is None and _is_header(grid, first_full, known_name, markers):
        return _split_header(grid, first_full)
    # Skip a title, but no row that could be data with empty cells.
    width, starts_with_number = len(grid.head[first_full]), is_quantity(grid.head[first_full][0])
    for start, fields in enumerate(grid.head):
        is_aligned = len(fields) == width and (fields[0] in markers or not starts_with_number)
        if start == first_full or is_quantity(fields[0]) or (is_aligned and any(map(is_quantity, fields))):
            break
    note = f"The table {grid.name} is read from row {grid.row_numbers[start]} with no header."
    return _make_table(grid, [str(index + 1) for index in range(width)], start, (note,), 0)


def _count_filled_cells(grid: Grid) -> list[int]:
    return [sum(map(bool, row)) for row in grid.head]


def _find_row_with_name(grid: Grid, name: str) -> int | None:
    """Return the first row that contains `name`, preferring a full row to a title. A number is not sought."""
    if not name or is_quantity(name) or not grid.head:
        return None
    usual_count = median(counts := _count_filled_cells(grid))
    full_count = max(usual_count - 1, min(usual_count, 2))  # a column of row names has no header cell
    rows = sorted(range(len(counts)), key=lambda row: -min(counts[row], full_count))
    return next((row for row in rows if name in map(normalize_name, grid.head[row])), None)


def _is_header(grid: Grid, row: int, known_name: str, missing_markers: frozenset[str]) -> bool:
    """Compare a row with the rows below it. Raise DataError if the evidence is contradictory."""
    first, later = grid.head[row], grid.head[row + 1 :]
    positions = [str(index) for index in range(len(first) + 1)]
    is_position = known_name in positions[1:]
    if (len(first) > 1 and first == positions[:-1]) or (known_name in first and not is_position):
        return True  # pandas numbers columns from 0; years and wavelengths are names too
    votes, recurs = set(), False  # true for a word above numbers, false for a number above numbers
    for cell, *cells in zip(first, *(fields for fields in later if len(fields) >= len(first)), strict=False):
        values = [value for value in cells if value not in missing_markers][:10]
        if cell not in missing_markers and 2 * sum(map(is_quantity, values)) >= len(values) > 0:
            votes.add(not is_quantity(cell))
        recurs |= cell not in missing_markers and cell in cells
    if is_position and (len(votes) == 2 or (len(first) > 2 and first == positions[1:])):
        number = grid.row_numbers[row]
        raise DataError(
            f"cannot tell whether row {number} of {grid.name} is a header. "
            f"Set header = {number} if it is, or header = 0 if it is data."
        )
    return any(votes) if votes else not (is_position and (recurs or not later))


def _split_header(grid: Grid, row: int) -> Table:
    names = [cell for column in grid.columns if (cell := column[row].as_py()) is not None]
    if grid.separator == " " and set(map(len, grid.head[row + 1 :])) == {len(names) + 1}:
        names.insert(0, "")  # R's write.table gives row names no header cell
    number = int(grid.row_numbers[row])
    notes = (f"Row {number} of {grid.name} is its header; the text above is skipped.",) if row else ()
    return _make_table(grid, names, row + 1, notes, number)


def _make_table(grid: Grid, names: list[str], start: int, notes: tuple[str, ...], header: int) -> Table:
    cells, numbers = [column[start:] for column in grid.columns], grid.row_numbers[start:]
    width = max((index + 1 for index, name in enumerate(names) if name), default=1)
    is_ragged = cells[width - 1].is_null()
    for extra in cells[len(names) :]:
        is_ragged = pc.or_kleene(is_ragged, pc.not_equal(extra, ""))
    if pc.any(is_ragged).as_py():
        row = pc.index(is_ragged, True).as_py()
        fields = [column[row].as_py() for column in cells if column[row].is_valid]
        count, text = len(fields), grid.separator.join(fields)
        raise DataError(
            f"cannot use {grid.name}, row {numbers[row]}: it has {count} field{'s' * (count != 1)} where the "
            f'table has {width}: {text!r:.60}. Correct or remove that row, or set "separator" or "header".'
        )
    if len(numbers) > 1:
        leading = next(column for column in cells if column[-1].as_py())
        if SUMMARY_LABEL.fullmatch(word := leading[-1].as_py()) and pc.index(leading[:-1], word).as_py() < 0:
            raise DataError(f'cannot use {grid.name}, row {numbers[-1]}: "{word}" is a summary. Remove it.')
    columns = (
        Column(
            name or f"column {index + 1}", column.fill_null("") if column.null_count else column, bool(name)
        )
        for index, (name, column) in enumerate(zip(names, cells, strict=False))
        if name or pc.any(pc.not_equal(column, "")).as_py()
    )
    return Table(grid.name, tuple(columns), numbers, grid.separator, notes, header)
