"""Background threads. Work runs on them, so that a signal only ever interrupts a wait."""

import contextvars
import gc
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager
from importlib import import_module
from typing import Any

# Threads that import libraries with circular imports concurrently can see partly initialized modules.
import_lock = threading.RLock()
_WAKE_INTERVAL = 0.1  # seconds; a signal that is delivered to another thread does not interrupt a wait


def start_background_thread[T](function: Callable[[], T], future: Future[T] | None = None) -> Future[T]:
    """Call `function` on a daemon thread: unlike an executor's thread, it does not delay the exit."""
    future = future or Future()

    def resolve_future() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(resolve_future,), daemon=True).start()
    return future


def wait_for_any(*futures: Future[Any], until: Callable[[], bool] = lambda: False) -> bool:
    """Wait until a future is done or `until` returns true, and return whether a future is done."""
    while not wait(futures, _WAKE_INTERVAL, FIRST_COMPLETED).done:
        if until():
            return False
    return True


def wait_for_result[T](future: Future[T]) -> T:
    wait_for_any(future)
    return future.result()


def import_modules(*names: str) -> None:
    """Import each module while holding `import_lock`."""
    for name in names:
        with import_lock:
            import_module(name)


@contextmanager
def reduce_gc_frequency() -> Iterator[None]:
    """At the default threshold, garbage collection takes a quarter of the time of large imports."""
    thresholds = gc.get_threshold()
    gc.set_threshold(thresholds[0] and max(thresholds[0], 200_000))
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
