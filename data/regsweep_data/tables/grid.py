"""A rectangle of text cells, as parsed from delimited text or a worksheet."""

from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from regsweep_data.dataset import IndexArray


class Grid:
    """The rows that are not blank. A cell is null past the end of a short row."""

    def __init__(self, name: str, columns: list[pa.ChunkedArray], numbers: IndexArray, separator: str = ""):
        is_filled = np.zeros(len(numbers), bool)
        for column in columns:
            is_filled |= pc.binary_length(column).fill_null(0).to_numpy() > 0
            if is_filled.all():
                break
        else:
            columns, numbers = [column.filter(is_filled) for column in columns], numbers[is_filled]
        self.name, self.columns, self.row_numbers, self.separator = name, columns, numbers, separator

    @cached_property
    def head(self) -> list[list[str]]:
        """The fields of the first 200 rows (fewer in a wide table), which are searched for the header."""
        row_count = np.clip(200_000 // (len(self.columns) + 1), 10, 200)
        rows = zip(*(column[:row_count].to_pylist() for column in self.columns), strict=True)
        return [[cell for cell in row if cell is not None] for row in rows]
