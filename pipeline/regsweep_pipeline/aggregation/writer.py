"""Writing a snapshot's zarr arrays, in the layout that xarray reads."""

import math
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray

from regsweep_pipeline.aggregation import status_counts
from regsweep_pipeline.aggregation.layout import Layout
from regsweep_pipeline.aggregation.schema import Coordinate
from regsweep_pipeline.aggregation.tiles import Tile, TileIterator
from regsweep_pipeline.aggregation.zarr_writer import ZarrWriter
from regsweep_pipeline.storage.index import JournalIndex
from regsweep_pipeline.storage.journal import Journal

type _Coordinates = dict[str, tuple[tuple[str, ...], NDArray[Any]]]


class _GroupWriter:
    """Writes the root group, whose name is "", or one trainer's group."""

    def __init__(
        self, writer: ZarrWriter, name: str, attrs: Mapping[str, Any], coordinates: _Coordinates
    ) -> None:
        self._writer, self._prefix, self._coordinates = writer, name and f"{name}/", coordinates
        writer.add_group(name, attrs)
        for coordinate, (dims, values) in coordinates.items():
            path = self._prefix + coordinate
            writer.add_array(path, dict(zip(dims, values.shape, strict=True)), values.shape, values.dtype, {})
            writer.write_chunk(path, [0] * values.ndim, values)

    def write_tile(self, tile: Tile, dims: tuple[str, ...], values: NDArray[Any]) -> None:
        path = self._prefix + tile.name
        if path not in self._writer:  # a variable's first tile has the shape of a whole chunk
            sizes = {
                dim: len(self._coordinates[dim][1]) if dim in tile.region else size
                for dim, size in zip(dims, values.shape, strict=True)
            }
            labels = [
                name
                for name, (coordinate_dims, _) in self._coordinates.items()
                if coordinate_dims != (name,) and set(coordinate_dims) <= set(dims)
            ]
            attrs = {**tile.attrs, "coordinates": " ".join(labels)}
            self._writer.add_array(path, sizes, values.shape, values.dtype, attrs)
        self._writer.write_chunk(
            path, [tile.region[d].start if d in tile.region else 0 for d in dims], values
        )


def write_snapshot(
    write_file: Callable[[str, bytes], object],
    journal: Journal,
    layout: Layout,
    index: JournalIndex,
    run_attrs: Mapping[str, str],
) -> None:
    """Write the records that `index` selects. `run_attrs` identifies the run."""
    schema = layout.schema
    failures, message_indices = status_counts.count_failure_messages(layout, index)
    attrs = {
        **layout.attrs,
        **schema.attrs,
        **run_attrs,
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
        "hosts": index.hosts,
        "failures": failures,
        "counts": status_counts.count_trials_by_status(layout, index),
        "nan_reasons": status_counts.list_nan_reasons(layout, index),
    }
    tiles = TileIterator(journal, layout, index, message_indices)

    coordinates = _to_arrays(schema.coordinates) | {"trial": (("trial",), np.arange(index.status.shape[1]))}
    if any("epoch" in variable.extra for variable in schema.variables.values()):
        coordinates["epoch"] = (("epoch",), np.array(tiles.epochs))
    shared = {name: c for name, c in coordinates.items() if not {"trainer", "setting"} & set(c[0])}
    zarr_writer = ZarrWriter(write_file)
    root_writer = _GroupWriter(zarr_writer, "", attrs, coordinates)
    group_writers = [
        _GroupWriter(zarr_writer, group.name, attrs, shared | _to_arrays(group.others | group.axes))
        for group in schema.groups
    ]

    for tile in tiles:
        root_writer.write_tile(tile, tile.dims, tile.values)
        for trainer_index, (group, writer) in enumerate(zip(schema.groups, group_writers, strict=True)):
            dims, values = tile.dims, tile.values
            if "setting" in dims:  # replace `trainer` and `setting` by the trainer's axes
                dims = ("dataset", *group.axes, *dims[3:])
                values = values[:, trainer_index, : math.prod(group.shape)]
                values = values.reshape(len(values), *group.shape, *values.shape[2:])
            writer.write_tile(tile, dims, values)
    zarr_writer.write_metadata()


def _to_arrays(coordinates: Mapping[str, Coordinate]) -> _Coordinates:
    return {name: (coordinate.dims, coordinate.values) for name, coordinate in coordinates.items()}
