"""Convert typed sources to tables: DataFrames, arrays and Parquet."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
lazy from pyarrow import parquet

from regsweep_data import limits
from regsweep_data.dataset import DataError
from regsweep_data.rows import make_default_names
from regsweep_data.tables.table import Column, Table, normalize_name


def parse_parquet(name: str, content: bytes) -> pd.DataFrame:
    """Read a Parquet file, after checking its size."""
    try:
        file = parquet.ParquetFile(pa.BufferReader(content))
        limits.check_shape_limits(file.metadata.num_rows, file.metadata.num_columns, 0)
        return pd.DataFrame(file.read().to_pandas())
    except (pa.ArrowException, OSError) as error:
        raise DataError(f"cannot read {name} as Parquet: {error}") from None


def convert_frame(name: str, frame: pd.DataFrame, requested: Collection[str] = ()) -> Table:
    """Return a DataFrame's columns, and each index level that holds dates or is named in `requested`."""
    limits.check_shape_limits(*frame.shape, 0)
    columns = [Column(label, series) for label, series in frame.reset_index(drop=True).items()]
    for level, level_name in enumerate(frame.index.names):
        values, label = frame.index.get_level_values(level), "index" if level_name is None else level_name
        key, is_dated = normalize_name(str(label)), isinstance(values, pd.DatetimeIndex | pd.PeriodIndex)
        is_used = is_dated or key in map(normalize_name, requested)
        if is_used and key not in (normalize_name(column.name) for column in columns):
            columns.insert(0, Column(label, pd.Series(values)))
    return Table(name, tuple(columns), np.arange(1, len(frame) + 1))


def convert_arrays(inputs: Any, targets: Any) -> tuple[Table, tuple[str, ...]]:
    """Return (X, y) as one table, and the names of its targets."""
    left, right = _make_frame(inputs, "X"), _make_frame(targets, "y")
    if len(left) != len(right):
        raise DataError(f"has {len(left):,} rows in X but {len(right):,} in y.")
    if not isinstance(inputs, pd.DataFrame):
        left.columns = pd.Index(make_default_names(left.shape[1]))
    names = ("y",) if right.shape[1] == 1 else tuple(f"y{index}" for index in range(right.shape[1]))
    names = tuple(f"{name} (target)" if name in left.columns else name for name in names)
    return convert_frame("(X, y)", pd.concat([left, right.set_axis(names, axis=1)], axis=1)), names


def _make_frame(values: Any, name: str) -> pd.DataFrame:
    shape = getattr(values, "shape", (0,)) or (0,)
    limits.check_shape_limits(shape[0], math.prod(shape[1:]), 0)
    try:
        dense = values.toarray() if hasattr(values, "toarray") else values
        frame = pd.DataFrame(dense).reset_index(drop=True)
        return frame if isinstance(values, pd.DataFrame) else frame.infer_objects()
    except (ValueError, TypeError) as error:
        raise DataError(f"needs {name} to be an array of one or two dimensions: {error}") from None
