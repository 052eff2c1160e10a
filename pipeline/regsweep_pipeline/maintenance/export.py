"""Exporting results or predictions as a tidy CSV or Parquet table, or as a netCDF file."""

import itertools
import math
import tempfile
from collections.abc import Hashable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr
lazy import pyarrow as pa
lazy import pyarrow.parquet as pq

from regsweep_pipeline.aggregation.results import find_label
from regsweep_pipeline.analysis.tables import to_csv
from regsweep_pipeline.errors import InputError, RunError
from regsweep_pipeline.status import Status

type RowUnit = Literal["trial", "fold", "epoch"]
BLOCK_ROWS = 200_000  # converted and written at a time, so that memory stays bounded
MAX_ARRAY_COLUMNS = 10_000
_TABLE_SUFFIXES = (".csv", ".parquet")
_NETCDF_SUFFIXES = (".nc", ".nc4", ".netcdf")


def check_export_path(path: Path) -> None:
    if path.suffix.lower() not in _TABLE_SUFFIXES + _NETCDF_SUFFIXES:
        raise InputError(f"The name of {path} must end in .csv, .parquet or .nc, which selects the format.")


def export_results(
    results: xr.Dataset, path: Path, per: RowUnit = "trial", dataset: str | None = None
) -> None:
    """Write scores. A table has one row per trial, or per fold or epoch of a trial; netCDF has everything."""
    if dataset is not None:
        results = results.isel(dataset=[find_label("dataset", dataset, results.dataset.values.tolist())])
    if per == "fold" and per not in results.dims:
        raise InputError("These results have no folds: their trainers are functions.")
    if per not in results.dims:
        raise InputError("These results have no epochs. Run the study with `curves = true`.")
    _write_dataset(results, _iter_result_tables(results, per), path)


def export_predictions(predictions: xr.Dataset, path: Path) -> None:
    """Write predictions. A table has one row per setting, trial and tested row."""
    _write_dataset(predictions, _iter_prediction_tables(predictions), path)


def _split_array_outputs(results: xr.Dataset) -> xr.Dataset:
    """Give each element of a function's array its own variable, such as `curve[3]`."""
    arrays = [
        results[name] for name in results.attrs.get("outputs", ()) if results[name].ndim > results.status.ndim
    ]
    shapes = [array.shape[results.status.ndim :] for array in arrays]
    if (count := sum(map(math.prod, shapes))) > MAX_ARRAY_COLUMNS:
        raise InputError(
            f"The array outputs would take {count:,} columns, and the limit is {MAX_ARRAY_COLUMNS:,}. "
            "Export to a .nc file."
        )
    columns: dict[str, Any] = {}
    for array, shape in zip(arrays, shapes, strict=True):
        variable = array.variable.compute()  # an element of a lazy array would be read with its whole chunk
        columns |= {f"{array.name}{list(index)}": variable[..., *index] for index in np.ndindex(shape)}
    return results.assign(columns)


def _iter_result_tables(results: xr.Dataset, per: RowUnit) -> Iterator[pd.DataFrame]:
    results = _split_array_outputs(results) if per == "trial" else results
    dims = [*results.status.dims, *([] if per == "trial" else [per])]
    variables = [
        name
        for name, variable in results.data_vars.items()
        if per in variable.dims and set(variable.dims) <= set(dims) and name != "status"
    ]
    # Labels and swept values identify a row. The description of each dataset would only repeat.
    coordinates = [
        name
        for name, coordinate in results.coords.items()
        if name not in dims
        and ("setting" in coordinate.dims or coordinate.dims == ("dataset", "trainer") or name == "trainer")
    ]
    labels = dims[: dims.index("trial")]
    columns = [
        *labels,
        *results.attrs["dataset_axes"],
        *coordinates,
        *dims[len(labels) :],
        "status",
        *variables,
    ]
    messages = np.array([*(failure["message"] for failure in results.attrs["failures"]), ""], object)
    status_names = np.array([status.name.lower() for status in Status], object)
    fold_counts = results.n_folds.to_series()
    for table in _iter_tables(results, dims, columns):
        is_present = table["status"] != Status.ABSENT
        if per == "fold":
            is_present &= table["fold"] < table["dataset"].map(fold_counts)
        decoded = {"status": status_names[table["status"]]}
        if "failure" in table:
            decoded["failure"] = messages[table["failure"]]
        for name in variables:
            if choices := results[name].attrs.get("choices"):
                decoded[str(name)] = np.array([*choices, ""], object)[table[name].fillna(-1).astype(int)]
        yield table.assign(**decoded)[is_present]


def _iter_prediction_tables(predictions: xr.Dataset) -> Iterator[pd.DataFrame]:
    """Give each class or output its own column, such as `y_proba_setosa`."""
    columns: dict[Hashable, xr.DataArray] = {}
    for name, variable in predictions.data_vars.items():
        if (dim := variable.dims[-1]) in ("class", "output"):
            columns |= {
                f"{name}_{label}": variable.isel({dim: i}, drop=True)
                for i, label in enumerate(variable[dim].values)
            }
        else:
            columns[name] = variable
    flat = xr.Dataset(columns)
    dims = [dim for dim in predictions.y_pred.dims if dim not in ("class", "output")]
    parameters = [name for name, c in flat.coords.items() if c.dims == ("setting",) and name != "setting"]
    for table in _iter_tables(flat, dims, ["dataset", "trainer", *parameters, *dims, *columns]):
        yield table[table["is_stored"] & (table["fold"] >= 0)].drop(columns="is_stored")


def _iter_tables(
    data: xr.Dataset, dims: Sequence[Hashable], columns: Sequence[Hashable]
) -> Iterator[pd.DataFrame]:
    """Flatten `dims` into rows, in blocks of trials and of datasets, which is how the arrays are chunked."""
    data = data.assign_coords({dim: data[dim] for dim in dims})
    block_dims = [dim for dim in ("trial", "dataset") if dim in dims]
    row_count = math.prod(data.sizes[dim] for dim in dims if dim not in block_dims)
    slices = {}
    for dim in block_dims:
        step = min(data.sizes[dim], max(1, BLOCK_ROWS // row_count))
        slices[dim] = [slice(start, start + step) for start in range(0, data.sizes[dim], step)]
        row_count *= step
    for region in itertools.product(*reversed(slices.values())):
        block = data.isel(dict(zip(reversed(slices), region, strict=True)))
        sizes: dict[Any, int] = {dim: block.sizes[dim] for dim in dims}
        variables: dict[Hashable, Any] = {name: block[name].variable for name in columns}
        yield pd.DataFrame({name: v.set_dims(sizes).values.ravel() for name, v in variables.items()})


def _write_dataset(data: xr.Dataset, tables: Iterable[pd.DataFrame], path: Path) -> None:
    """Write to a temporary file and rename it, so that a failure leaves no partial file."""
    check_export_path(path)
    try:
        with tempfile.TemporaryDirectory(prefix=".export-", dir=path.parent) as staging_directory:
            staged_path = Path(staging_directory, path.name)
            match path.suffix.lower():
                case ".csv":
                    _write_csv(tables, staged_path)
                case ".parquet":
                    _write_parquet(tables, staged_path)
                case _:
                    _write_netcdf(data, staged_path)
            staged_path.replace(path)
    except OSError as error:
        raise RunError(f"Cannot write {path}: {error.strerror or error}.") from None


def _write_csv(tables: Iterable[pd.DataFrame], path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        for number, table in enumerate(tables):
            header = to_csv(table.iloc[:0]) if number else ""
            file.write(to_csv(table).removeprefix(header))


def _write_parquet(tables: Iterable[pd.DataFrame], path: Path) -> None:
    batches = (pa.Table.from_pandas(table, preserve_index=False) for table in tables if len(table))
    first = next(batches)
    with pq.ParquetWriter(path, first.schema, compression="zstd") as writer:
        for batch in itertools.chain([first], batches):
            writer.write_table(batch.cast(first.schema))


def _write_netcdf(data: xr.Dataset, path: Path) -> None:
    # Dask arrays are written chunk by chunk, where lazily indexed ones would be loaded whole.
    chunked = data.copy()
    for name, variable in data.data_vars.items():
        if variable.chunks is None and (chunks := variable.encoding.get("preferred_chunks")):
            native = np.empty([0] * variable.ndim, variable.dtype.name)  # netCDF4 warns about zarr's "<f8"
            chunked[name] = variable.copy(
                data=variable.chunk(chunks).data.map_blocks(np.asarray, meta=native)
            )
        if variable.dtype.kind in "fi":
            chunked[name].encoding = {"zlib": True, "complevel": 1}
    chunked.to_netcdf(path, compute=False).compute(scheduler="synchronous")
