"""A read-only zarr store that raises on a missing or corrupt chunk. zarr reads a missing one as NaN."""

import asyncio
from compression import zstd
from typing import Any, NoReturn

from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.store import ByteRequest
from zarr.abc.store import Store as ZarrStore

from regsweep_pipeline.storage.checksums import is_chunk
from regsweep_pipeline.storage.store import DamagedSnapshotError, Store, get_snapshot_name


class SnapshotReader(ZarrStore):
    """Reads whole files of a snapshot. Its metadata is consolidated, so zarr needs no listing."""

    supports_writes = supports_deletes = supports_listing = False

    def __init__(self, store: Store, run: str) -> None:
        super().__init__(read_only=True)
        self._store, self._run = store, run

    def __repr__(self) -> str:
        return self._store.get_snapshot_url(self._run)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SnapshotReader) and repr(other) == repr(self)

    def __hash__(self) -> int:
        return hash(repr(self))

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        assert byte_range is None  # only sharded arrays are read by range
        content = await asyncio.to_thread(self._read_file, key)
        return None if content is None else prototype.buffer.from_bytes(content)

    async def exists(self, key: str) -> bool:
        return await asyncio.to_thread(self._read_file, key) is not None

    def _read_file(self, key: str) -> bytes | None:
        (content,) = self._store.read_files([f"{get_snapshot_name(self._run)}/{key}"])
        if is_chunk(key) and not _is_valid_frame(content):
            raise DamagedSnapshotError(repr(self))
        return content

    def _refuse_operation(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(f"{self!r} supports only `get` and `exists`.")

    get_partial_values = set = delete = list = list_prefix = list_dir = _refuse_operation


def _is_valid_frame(content: bytes | None) -> bool:
    """Return whether a chunk decompresses and matches the checksum in its zstd frame."""
    try:
        return bool(content and zstd.decompress(content))
    except zstd.ZstdError:
        return False
