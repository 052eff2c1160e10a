"""The process of a `PrefectServer`: serves Prefect's API on an inherited listening socket."""

import gc
import os
import socket
import sys
import uuid
from contextlib import closing, suppress
from importlib import metadata
from pathlib import Path
lazy import sqlite3

import platformdirs
lazy import uvicorn
lazy from prefect.server.api.server import create_app

# Prefect imports these, and a temporary server does not use them. Deferring them saves a tenth of its start.
_UNUSED_PACKAGES = {"amplitude", "asyncpg", "key_value", "pathspec", "rich"}


def should_import_lazily(importer: str | None, name: str, fromlist: object) -> bool:
    package = name.partition(".")[0]
    return package in _UNUSED_PACKAGES and (importer or "").partition(".")[0] != package


def get_template_path() -> Path:
    """Return the path of a cached empty database, which saves a new server from running migrations."""
    return platformdirs.user_cache_path("regsweep") / f"prefect-{metadata.version('prefect')}.db"


def copy_database(source: Path, destination: Path) -> bool:
    """Copy a SQLite database atomically. Return False if it is missing, corrupt or cannot be written."""
    partial = destination.with_name(f".{uuid.uuid4().hex}.partial")
    with suppress(OSError, sqlite3.Error):
        try:
            destination.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(f"{source.as_uri()}?mode=ro", uri=True)) as database:
                if not database.execute("SELECT count(*) FROM sqlite_schema").fetchone()[0]:
                    return False
                database.execute("VACUUM INTO ?", [str(partial)])
            partial.replace(destination)
            return True
        finally:
            partial.unlink(missing_ok=True)
    return False


def serve_api(listener: socket.socket, is_temporary: bool) -> None:
    gc.disable()  # imports create no garbage, only objects for the collector to traverse
    if is_temporary:
        sys.set_lazy_imports_filter(should_import_lazily)
        sys.set_lazy_imports("all")
    database = Path(os.environ["PREFECT_HOME"], "prefect.db").absolute()
    is_new = not database.exists()
    is_from_template = is_new and copy_database(get_template_path(), database)
    os.environ["PREFECT_SERVER_DATABASE_MIGRATE_ON_START"] = str(not is_from_template)

    class Server(uvicorn.Server):
        async def startup(self, sockets: list[socket.socket] | None = None) -> None:
            await super().startup(sockets)
            # The migrations have run, and no request has been handled.
            if self.started and is_temporary and not is_from_template:
                copy_database(database, get_template_path())
            gc.freeze()
            gc.enable()

    app = create_app(ephemeral=is_temporary)  # an ephemeral app has no UI and no scheduler
    Server(uvicorn.Config(app, log_level="warning")).run(sockets=[listener])


if __name__ == "__main__":
    serve_api(socket.socket(fileno=int(sys.argv[1])), is_temporary=sys.argv[2] == "temporary")
