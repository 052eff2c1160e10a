"""Fetch a table's bytes from a path or a URL. Nothing is cached, so a changed file is always noticed."""

from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import fsspec
lazy from aiohttp import ClientTimeout

from regsweep_data import limits
from regsweep_data.dataset import DataError
from regsweep_data.redaction import redact_credentials
from regsweep_data.suggestions import suggest_name

CHUNK_BYTES = 1 << 26


def read_bytes(source: str, base: Path) -> bytes:
    """Return the file's content, decompressed according to its suffix."""
    name, chunks = redact_credentials(source), []
    try:
        with _open_url(source) if "://" in source else _open_path(source, base) as file:
            while chunk := file.read(CHUNK_BYTES):
                chunks.append(chunk)
                limits.check_limit(sum(map(len, chunks)), limits.MAX_FILE_BYTES, f"bytes or more in {name}")
    except DataError:
        raise
    except Exception as error:  # each file system and decompressor has its own exception types
        cause = error.__cause__ or error
        # A library may quote credentials in any form, so its message is shown only if the URL has none.
        detail = getattr(cause, "status", None) or (str(cause) if name == source else "")
        raise DataError(f"cannot read {name}: {type(cause).__name__} {detail}".rstrip(". ") + ".") from None
    return b"".join(chunks)


def _open_path(source: str, base: Path) -> Any:
    path = base / Path(source).expanduser()
    if not path.is_file():
        hint = suggest_name(path.name, sorted(file.name for file in path.parent.glob("*.*")))
        raise DataError(f"cannot find the file {path}.{hint if 'Did you' in hint else ''}")
    limits.check_limit(path.stat().st_size, limits.MAX_FILE_BYTES, f"bytes in {source}")
    return fsspec.filesystem("file").open(str(path), compression="infer")


def _open_url(url: str) -> Any:
    address = urlsplit(url)
    compression = fsspec.utils.infer_compression(address.path)
    if address.scheme in ("http", "https"):
        client_options = {"timeout": ClientTimeout(connect=10, sock_read=60), "trust_env": True}
        # fsspec logs each retry with the full URL, which may hold credentials.
        http = fsspec.filesystem("http", client_kwargs=client_options, retries=0)
        return http.open(url, block_size=0, compression=compression)  # not every server supports ranges
    filesystem, path = fsspec.url_to_fs(url, use_listings_cache=False)
    return filesystem.open(path, compression=compression)
