"""A private Prefect server: on loopback, with a password, no usage reporting, and tied to its parent."""

import os
import secrets
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Self

from regsweep_pipeline.execution.processes import ManagedProcess

_SETTINGS = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    "PREFECT_API_BLOCKS_REGISTER_ON_START": "false",
    "PREFECT_SERVER_MEMOIZE_BLOCK_AUTO_REGISTRATION": "false",
    "PREFECT_SERVER_UI_API_URL": "/api",
}
# Without these services, nothing competes with a flow for the temporary database's write lock.
_TEMPORARY_SETTINGS = {
    "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_ENABLED": "false",
    "PREFECT_SERVER_SERVICES_TRIGGERS_ENABLED": "false",
}


def generate_password() -> str:
    """Return a `user:password` pair, the format of Prefect's auth string."""
    return f"regsweep:{secrets.token_urlsafe(24)}"


class PrefectServer:
    """A server with its database in `home`. Its port is open at once: requests wait until it has started."""

    def __init__(self, home: Path, password: str, port: int = 0, is_temporary: bool = False) -> None:
        self.password, self.is_temporary, self.log_path = password, is_temporary, home / "server.log"
        with socket.create_server(("127.0.0.1", port)) as listener, self.log_path.open("w") as log:
            self.port: int = listener.getsockname()[1]
            self.address = f"http://127.0.0.1:{self.port}"
            inherited = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
            settings = _SETTINGS | {
                "PREFECT_HOME": str(home),
                "PREFECT_SERVER_API_AUTH_STRING": password,
                "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": self.address,
                "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(home / "ui"),
            }
            if is_temporary:
                settings |= _TEMPORARY_SETTINGS
            mode = "temporary" if is_temporary else "persistent"
            self._child = ManagedProcess(
                [sys.executable, "-m", "regsweep.prefect_runtime.server_main", str(listener.fileno()), mode],
                temporary_directory=home if is_temporary else None,
                pass_fds=[listener.fileno()],
                env=inherited | settings,
                cwd=home,  # Prefect reads settings from files in the working directory
                stdout=log,
                stderr=subprocess.STDOUT,
            )

    @classmethod
    def start_temporary(cls) -> Self:
        """Start a server for one command. It has no UI, and its database is deleted with it."""
        return cls(Path(tempfile.mkdtemp(prefix="regsweep-prefect-")), generate_password(), is_temporary=True)

    @property
    def is_running(self) -> bool:
        return self._child.process.poll() is None

    def close(self) -> None:
        self._child.close()
