"""Clear OpenSSL's error queue after a failed TLS call (CPython gh-148594). Installed on import.

When a peer has closed its socket, a write fails with a system error, and so does a read, which tries to send
an alert. CPython raises that error but leaves it in the thread's OpenSSL error queue. Every later read on the
thread that has to wait for data then raises it too, so Dask drops healthy connections.

This file is uploaded to schedulers and workers, which may not have regsweep. So it imports only the standard
library, and its name is unique as a top-level module.
"""

import contextlib
import functools
import inspect
import ssl
from collections.abc import Callable
from typing import Any


def clear_error_queue() -> None:
    """Start a handshake on memory buffers: OpenSSL clears the queue first, and `ssl` has no direct call."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with contextlib.suppress(ssl.SSLError):
        context.wrap_bio(ssl.MemoryBIO(), ssl.MemoryBIO(), server_side=True).do_handshake()


def wrap_method(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def call_method(*args: Any, **kwargs: Any) -> Any:
        try:
            return method(*args, **kwargs)
        except OSError as error:
            if not isinstance(error, ssl.SSLError):  # CPython clears the queue when it raises SSLError
                clear_error_queue()
            raise
        finally:
            del args  # a traceback that holds a memoryview would prevent Tornado from resizing its buffer

    return call_method


def install_fix() -> None:
    for name in ("read", "send", "do_handshake"):
        original = inspect.unwrap(getattr(ssl.SSLSocket, name))  # a shared cluster reloads this file per run
        setattr(ssl.SSLSocket, name, wrap_method(original))


install_fix()
