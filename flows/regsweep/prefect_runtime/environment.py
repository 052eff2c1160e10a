"""Temporary environment variables."""

import os
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def set_environment(**values: str) -> Iterator[None]:
    """Set environment variables for the duration of a block."""
    previous = {name: os.environ.get(name) for name, value in values.items() if os.environ.get(name) != value}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in previous.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def set_private_environment() -> Iterator[None]:
    """Disable usage reporting, and bypass any HTTP proxy for loopback."""
    hosts = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    with set_environment(DO_NOT_TRACK="1", no_proxy=f"{hosts},127.0.0.1" if hosts else "127.0.0.1"):
        yield
