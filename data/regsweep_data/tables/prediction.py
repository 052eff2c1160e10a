"""Read new rows for a fitted model, with the column types of its training table."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from regsweep_data.dataset import DataError
from regsweep_data.options import parse_options
from regsweep_data.tables.columns import ColumnReader
from regsweep_data.tables.numbers import find_decimal_marks
from regsweep_data.tables.options import TableOptions
from regsweep_data.tables.read import read_table
from regsweep_data.tables.table import Table

FORMAT_OPTIONS = ("missing", "decimal", "encoding", "separator")


def read_inputs(
    source: Any, template: pd.DataFrame, options: Mapping[str, Any] | None = None, base: Path = Path()
) -> pd.DataFrame:
    """Return every row of `source`, with the columns and dtypes of `template`.

    `options` are those of the training dataset. An integer or boolean column that cannot hold the new values
    becomes float64, and a categorical column gains the categories that training did not have.
    """
    options, names = options or {}, [str(label) for label in template.columns]
    format_options = {key: options[key] for key in FORMAT_OPTIONS if key in options}
    header = 0 if options.get("header") == 0 else None
    parsed = parse_options(TableOptions, format_options | {"features": names, "header": header})
    table = read_table(source, parsed, base)[0]
    if table.header_number == 0:
        table = _assign_positional_names(table, names, options)
    reader = ColumnReader([table], parsed)
    return pd.DataFrame(
        {label: _read_column(reader, str(label), template[label].dtype) for label in template}
    )


def _assign_positional_names(table: Table, names: list[str], options: Mapping[str, Any]) -> Table:
    """Name the columns of a file without a header, in which an omitted target shifts the later columns."""
    keys = ("target", "ignore", "date", "groups", "sample_weight")
    others = {key: [str(name) for name in np.ravel(options.get(key) or [])] for key in keys}
    layouts = [names]
    if all(map(str.isdigit, known := names + [name for each in others.values() for name in each])):
        positions = [str(index + 1) for index in range(max(map(int, known)))]
        if not options.get("features"):  # otherwise the training table's width is unknown
            layouts += [positions, [name for name in positions if name not in others["target"]]]
        elif min(map(int, others["target"]), default=np.inf) > max(map(int, names)):
            return table if len(table.columns) != len(names) else _assign_positional_names(table, names, {})
    for layout in layouts:
        if len(layout) == len(table.columns):
            columns = (replace(each, label=name) for each, name in zip(table.columns, layout, strict=True))
            return replace(table, columns=tuple(columns))
    raise DataError(
        f"cannot match the {len(table.columns)} columns of {table.name}, which has no header, to the model's "
        f"{len(names)} inputs. Add a header, or keep only the inputs."
    )


def _read_column(reader: ColumnReader, name: str, dtype: Any) -> pd.Series[Any]:
    is_categorical = isinstance(dtype, pd.CategoricalDtype)
    if (dtype.categories.dtype if is_categorical else dtype).kind not in "iufb":
        column = reader.read_categories(name, is_declared=True, is_verbatim=True)
        series: pd.Series[Any] = pd.Series(column.restore_dtype(), dtype="str" if column.levels else float)
    elif numbers := reader.read_numbers(name, strict=True):
        series = pd.Series(numbers.values)
    else:
        table = reader.tables[0]
        word = next(word for word in table[name].encoded[0] if word and not find_decimal_marks(word))
        raise table.make_error(name, word, "is not a number, and the model was trained on numbers.")
    if is_categorical:
        series = series.map(bool, na_action="ignore") if dtype.categories.dtype.kind == "b" else series
        unseen = pd.Index(series.dropna().unique()).difference(dtype.categories)
        dtype = pd.CategoricalDtype(dtype.categories.append(unseen), dtype.ordered) if len(unseen) else dtype
    elif dtype.kind in "iub":
        with np.errstate(invalid="ignore"):
            cast = series.to_numpy().astype(getattr(dtype, "numpy_dtype", dtype))
        is_exact = (cast == series) | (series.isna() & (not isinstance(dtype, np.dtype)))
        dtype = dtype if is_exact.all() else np.float64
    return series.astype(dtype)
