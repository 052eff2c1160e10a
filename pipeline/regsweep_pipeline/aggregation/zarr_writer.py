"""Writing a new Zarr version 3 hierarchy with consolidated metadata, one whole chunk at a time.

A snapshot has about 40 small arrays per trainer. zarr-python spends several milliseconds on each, which
exceeds the cost of a small study's trials, so this writes the format directly. zarr-python reads it.
"""

import json
import struct
from collections.abc import Callable, Mapping, Sequence
from compression import zstd
from typing import Any

import numpy as np
from numpy.typing import NDArray

from regsweep_pipeline.storage.checksums import ROOT_METADATA

_ZSTD_CODEC = {"name": "zstd", "configuration": {"level": 1, "checksum": True}}
_ZSTD_OPTIONS: dict[int, int] = {
    zstd.CompressionParameter.compression_level: 1,
    zstd.CompressionParameter.checksum_flag: 1,
}
_FILL_VALUES = {"O": "", "f": "NaN", "b": False, "i": 0}  # by dtype kind; objects are strings


class ZarrWriter:
    """Passes each file's relative path and content to `write_file`. `write_metadata` completes the store."""

    def __init__(self, write_file: Callable[[str, bytes], object]) -> None:
        self._write_file = write_file
        self._nodes: dict[str, dict[str, Any]] = {}  # by path; the root's is ""

    def __contains__(self, path: str) -> bool:
        return path in self._nodes

    def add_group(self, path: str, attrs: Mapping[str, Any]) -> None:
        self._nodes[path] = {"attributes": attrs, "zarr_format": 3, "node_type": "group"}

    def add_array(
        self,
        path: str,
        sizes: Mapping[str, int],
        chunk_shape: Sequence[int],
        dtype: np.dtype[Any],
        attrs: Mapping[str, Any],
    ) -> None:
        """Declare an array whose dimensions are the keys of `sizes`."""
        is_text = dtype.kind == "O"
        serializer = (
            {"name": "vlen-utf8", "configuration": {}}
            if is_text
            else {"name": "bytes", "configuration": {"endian": "little"}}
        )
        self._nodes[path] = {
            "shape": list(sizes.values()),
            "data_type": "string" if is_text else dtype.name,
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": list(chunk_shape)}},
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
            "fill_value": _FILL_VALUES[dtype.kind],
            "codecs": [serializer, _ZSTD_CODEC],
            "attributes": attrs,
            "dimension_names": list(sizes),
            "zarr_format": 3,
            "node_type": "array",
        }

    def write_chunk(self, path: str, offsets: Sequence[int], values: NDArray[Any]) -> None:
        """Write the chunk that starts at `offsets`. At the end of a dimension, `values` may be shorter."""
        chunk_shape = self._nodes[path]["chunk_grid"]["configuration"]["chunk_shape"]
        if list(values.shape) != chunk_shape:
            values = np.pad(values, [(0, n) for n in np.subtract(chunk_shape, values.shape)])
        indices = [str(offset // size) for offset, size in zip(offsets, chunk_shape, strict=True)]
        content = zstd.compress(_serialize_values(values), options=_ZSTD_OPTIONS)
        self._write_file(f"{path}/{'.'.join(['c', *indices])}", content)

    def write_metadata(self) -> None:
        members = {path: node for path, node in sorted(self._nodes.items()) if path}
        for path, node in members.items():
            self._write_file(f"{path}/{ROOT_METADATA}", json.dumps(node).encode())
        members |= {
            path: _consolidate_members(node, {}) for path, node in members.items() if "shape" not in node
        }
        # By depth and then by name, as zarr-python orders them.
        members = dict(sorted(members.items(), key=lambda item: item[0].count("/")))
        self._write_file(ROOT_METADATA, json.dumps(_consolidate_members(self._nodes[""], members)).encode())


def _consolidate_members(group: dict[str, Any], members: Mapping[str, Any]) -> dict[str, Any]:
    return group | {
        "consolidated_metadata": {"kind": "inline", "must_understand": False, "metadata": members}
    }


def _serialize_values(values: NDArray[Any]) -> bytes:
    if values.dtype.kind != "O":
        return values.astype(values.dtype.newbyteorder("<"), copy=False).tobytes()
    texts = [text.encode() for text in values.ravel().tolist()]
    return struct.pack("<I", len(texts)) + b"".join(struct.pack("<I", len(text)) + text for text in texts)
