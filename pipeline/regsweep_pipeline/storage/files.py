"""File operations on a local or remote directory. A file appears complete or not at all."""

import os
import re
import shutil
import tempfile
import threading
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from urllib.parse import unquote

import fsspec
from fsspec.implementations.local import LocalFileSystem

from regsweep_data.redaction import redact_credentials
from regsweep_pipeline.errors import InputError, RunError

TEMPORARY_PREFIX = ".unfinished-"
# Not urlsplit: secrets often contain a slash.
_CREDENTIALS = re.compile(r"(?P<protocol>s3|sftp|ssh)://(?P<user>[^/:@]+):(?P<secret>[^@]+)@(?P<rest>.*)")
_CREDENTIAL_OPTIONS = {
    "s3": ("key", "secret"),
    "sftp": ("username", "password"),
    "ssh": ("username", "password"),
}
# A synchronous remote file system, such as SFTP, has one connection that is not thread-safe.
_CONNECTION_LOCK = threading.RLock()


class Directory:
    """A directory on any fsspec file system. `name` is its URL without credentials, or its absolute path."""

    def __init__(self, out: str | os.PathLike[str]) -> None:
        url, options = os.fspath(out), {}
        self.name = redact_credentials(url).rstrip("/") or url
        if match := _CREDENTIALS.fullmatch(url):
            values = map(unquote, match.group("user", "secret"))
            options = dict(zip(_CREDENTIAL_OPTIONS[match["protocol"]], values, strict=True))
            url = f"{match['protocol']}://{match['rest']}"
        try:
            self.fs, self._root = fsspec.url_to_fs(url, **options)
        except Exception as error:
            cause = redact_credentials(str(error)).rstrip(".")
            raise InputError(f"{self.name} cannot be used for results: {cause}.") from None
        self.is_local = isinstance(self.fs, LocalFileSystem)
        # fsspec's object stores are its asynchronous file systems. Their writes are atomic.
        self._is_object_store: bool = self.fs.async_impl
        if self.is_local:
            self.name = self._root

    def get_path(self, name: str) -> str:
        return f"{self._root.rstrip('/')}/{name}".rstrip("/")

    def list_names(self, directory: str) -> list[str]:
        """Return the sorted names in a subdirectory, which need not exist."""
        with self.access("read"), suppress(FileNotFoundError, NotADirectoryError):
            paths = self.fs.ls(self.get_path(directory), detail=False)
            return sorted(path.rstrip("/").rpartition("/")[2] for path in paths)
        return []

    def list_file_sizes(self, directory: str) -> dict[str, int]:
        """Return the size of every file below a subdirectory, by relative path. Links are followed."""
        root = self.get_path(directory)
        with self.access("read"):
            files = self.fs.find(root, detail=True)
        return {path.removeprefix(f"{root}/"): info["size"] for path, info in sorted(files.items())}

    def read_files(self, names: Sequence[str]) -> list[bytes | None]:
        """Read files, concurrently on an object store. A missing file gives None."""
        return self.read_ranges([(name, None, None) for name in names])

    def read_ranges(self, ranges: Sequence[tuple[str, int | None, int | None]]) -> list[bytes | None]:
        """Read (name, start, stop) byte ranges. A missing file gives None."""
        if not ranges:
            return []
        names, starts, stops = map(list, zip(*ranges, strict=True))
        with self.access("read"):
            contents = self.fs.cat_ranges(list(map(self.get_path, names)), starts, stops, on_error="return")
            for content in contents:
                if isinstance(content, Exception) and not isinstance(content, FileNotFoundError):
                    raise content
        return [None if isinstance(content, Exception) else content for content in contents]

    def write_file(self, name: str, content: bytes) -> None:
        """Write a file atomically, and durably if it is local."""
        path = self.get_path(name)
        with self.access("write to"):
            if self.is_local:
                with self.stage_locally(name) as staged_path:
                    staged_path.write_bytes(content)
            elif self._is_object_store:
                self.fs.pipe_file(path, content)
            else:
                parent = path.rpartition("/")[0]
                temporary_path = f"{parent}/{TEMPORARY_PREFIX}{uuid.uuid4().hex}"
                self.fs.makedirs(parent, exist_ok=True)
                self.fs.pipe_file(temporary_path, content)
                self.fs.mv(temporary_path, path)

    def delete_file(self, name: str) -> None:
        with self.access("delete from"), suppress(FileNotFoundError):
            self.fs.rm_file(self.get_path(name))

    def delete_directory(self, name: str) -> None:
        path = self.get_path(name)
        with self.access("delete from"), suppress(FileNotFoundError):
            if self.is_local:
                shutil.rmtree(path)
                return
            # Not `fs.rm`, which would expand the glob characters in a path. Children precede their parents.
            for child in sorted(self.fs.find(path, withdirs=not self._is_object_store), reverse=True):
                self.fs.rm_file(child)

    @contextmanager
    def stage_locally(self, name: str) -> Iterator[Path]:
        """Yield a temporary path in a local directory, then sync its content and rename it to `name`."""
        target = Path(self.get_path(name))
        with (
            self.access("write to"),
            tempfile.TemporaryDirectory(
                prefix=TEMPORARY_PREFIX, dir=self.get_path("journal"), ignore_cleanup_errors=True
            ) as staging_directory,
        ):
            path = Path(staging_directory, "content")
            yield path
            for entry in Path(staging_directory).rglob("*"):
                _sync_path(entry)
            target.parent.mkdir(exist_ok=True)
            path.rename(target)
            _sync_path(target.parent)

    @contextmanager
    def access(self, action: str) -> Iterator[None]:
        """Guard calls to `fs`, and turn their failures into a RunError that says "Cannot <action> ..."."""
        caught = OSError if self.is_local else Exception  # each remote file system has its own exceptions
        try:
            with nullcontext() if self.is_local or self._is_object_store else _CONNECTION_LOCK:
                self.fs.invalidate_cache()  # another process may have written since the last listing
                yield
        except InputError, RunError:
            raise
        except caught as error:
            cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
            raise RunError(
                f"Cannot {action} {self.name}: {redact_credentials(cause).rstrip('.')}. Stored results are "
                "intact. Fix the cause and run the same command again."
            ) from None


def write_staged_file(directory: Path, name: str, content: bytes) -> None:
    """Write a file below a staging directory."""
    (directory / name).parent.mkdir(parents=True, exist_ok=True)
    (directory / name).write_bytes(content)


def _sync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
