"""Child processes that cannot outlive their parent."""

import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

# `read` returns when the parent's end of the pipe closes, which also happens after SIGKILL.
# SIGUSR1 terminates the group's other processes first, so that none writes to the directory during `rm`.
_WATCHDOG_SCRIPT = 'read _; trap "" USR1; kill -s USR1 0; [ -z "$1" ] || rm -rf -- "$1"; kill -s KILL 0'


class ManagedProcess:
    """A command in its own process group, which is killed on `close` or when the parent exits.

    A terminal's SIGINT does not reach the group. `temporary_directory` is removed with the group.
    """

    def __init__(
        self, command: Sequence[str], temporary_directory: Path | None = None, **popen_options: Any
    ) -> None:
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG_SCRIPT, "regsweep-watchdog", str(temporary_directory or "")],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        try:
            self.process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, process_group=self._watchdog.pid, **popen_options
            )
        except OSError:
            self._watchdog.communicate(b"\n")
            raise

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        if self._watchdog.returncode is None:
            self._watchdog.communicate(b"\n")  # a fork of this process may hold the pipe open
