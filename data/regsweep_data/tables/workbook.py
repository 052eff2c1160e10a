"""Parse Excel and OpenDocument workbooks."""

from io import BytesIO

import numpy as np
import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook

from regsweep_data import limits
from regsweep_data.dataset import DataError
from regsweep_data.suggestions import suggest_name
from regsweep_data.tables.grid import Grid


def parse_workbook(name: str, content: bytes, sheet_name: str | None) -> list[Grid]:
    """Return a grid for the named sheet, or for each sheet."""
    grids = []
    try:
        workbook = CalamineWorkbook.from_filelike(BytesIO(content))
        if sheet_name not in (None, *(titles := workbook.sheet_names)):
            raise DataError(f'has no sheet "{sheet_name}" in {name}.{suggest_name(sheet_name, titles)}')
        for title in titles if sheet_name is None else [sheet_name]:
            sheet = workbook.get_sheet_by_name(title, load_merged_cells=False)
            limits.check_limit(sheet.height * sheet.width, limits.MAX_VALUES, f"cells in {name}")
            cells = zip(*(rows := sheet.to_python()), strict=True)
            columns = [pa.chunked_array([map(_format_cell, column)], pa.string()) for column in cells]
            numbers = np.arange(len(rows)) + (sheet.start[0] + 1 if sheet.start else 1)
            grids.append(Grid(f'{name}, sheet "{title}"' if len(titles) > 1 else name, columns, numbers))
    except CalamineError as error:
        raise DataError(f"cannot read {name} as a workbook: {error}.") from None
    return grids


def _format_cell(cell: object) -> str:
    if not isinstance(cell, float):
        return str(cell).strip()
    text = repr(cell).removesuffix(".0")
    return f"{text}e0" if "." in text and "e" not in text else text  # so the point cannot separate thousands
