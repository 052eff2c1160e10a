"""The choice of a Prefect server. This module does not import Prefect until a flow needs it."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from regsweep.prefect_runtime.environment import set_private_environment
from regsweep.prefect_runtime.server import PrefectServer
from regsweep.threads import import_modules
lazy from regsweep.prefect_runtime.client import is_api_configured, use_server


class PrefectConnection:
    """The user's configured Prefect API, or else a temporary server that runs until `close`."""

    def __init__(self) -> None:
        self._exit_stack = ExitStack()
        self._is_started = False
        self._server: PrefectServer | None = None

    def start(self) -> None:
        """Start a temporary server unless an API is known to be configured. `connect` checks again."""
        if self._is_started:
            return
        self._is_started = True
        self._exit_stack.enter_context(set_private_environment())
        self._exit_stack.callback(setattr, logging, "raiseExceptions", logging.raiseExceptions)
        logging.raiseExceptions = False  # Prefect would print a traceback for each record that it cannot send
        # Importing Prefect to read its profiles takes a second, in which the server can be starting.
        if not (is_api_configured() if "prefect.main" in sys.modules else os.environ.get("PREFECT_API_URL")):
            self._server = PrefectServer.start_temporary()
            self._exit_stack.callback(self._server.close)

    @contextmanager
    def connect(self) -> Iterator[None]:
        """Wait until the server responds, and use it for the flows in this block."""
        import_modules("regsweep.prefect_runtime.client")
        if self._server and is_api_configured():
            self._server.close()
            self._server = None
        with use_server(self._server):
            yield

    def close(self) -> None:
        self._exit_stack.close()
        self._is_started, self._server = False, None
