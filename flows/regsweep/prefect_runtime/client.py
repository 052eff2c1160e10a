"""Settings for Prefect's client. They name a server that responds, so it never starts its ephemeral one."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

import httpx

from regsweep.prefect_runtime.sdk import (
    APILogWorker,
    EventsWorker,
    FlowRunContext,
    flow_run,
    get_client,
    get_current_settings,
    temporary_settings,
)
from regsweep.prefect_runtime.server import PrefectServer
from regsweep.threads import start_background_thread
from regsweep_data.redaction import redact_credentials
from regsweep_pipeline.errors import RunError

RESPONSE_TIMEOUT, SERVER_START_TIMEOUT, FLUSH_TIMEOUT = 10, 120, 5  # seconds

_is_console_muted = ContextVar("is_console_muted", default=False)
_is_server_temporary = ContextVar("is_server_temporary", default=False)


def is_api_configured() -> bool:
    """Return whether the user has chosen a server, by a setting or by calling regsweep from a flow."""
    return bool(get_current_settings().api.url or FlowRunContext.get())


def is_server_temporary() -> bool:
    """Return whether the current server has no UI and is deleted on exit, so that nobody reads artifacts."""
    return _is_server_temporary.get()


def is_cancellation_requested() -> bool:
    """Return whether the current flow run or its parent is cancelling or cancelled."""
    with get_client(sync_client=True) as client:
        run_ids = filter(None, (flow_run.id, flow_run.parent_flow_run_id))
        states = (client.read_flow_run(run_id).state for run_id in run_ids)
        return any(state and (state.is_cancelling() or state.is_cancelled()) for state in states)


@contextmanager
def use_server(server: PrefectServer | None) -> Iterator[None]:
    """Use `server` in this block or, if it is None, the configured API."""
    if FlowRunContext.get():
        yield
        return
    with ExitStack() as stack:
        if server:
            settings: dict[Any, Any] = {
                "api.url": f"{server.address}/api",
                "api.auth_string": server.password,
                "api.key": None,
                "client.max_retries": 2,  # nothing restarts this server
                "client.csrf_support_enabled": False,
                "client.server_version_check_enabled": False,
                "ui_url": server.address,
            }
            if server.is_temporary:
                settings["logging.to_api.enabled"] = False
            stack.enter_context(temporary_settings(settings))
            stack.enter_context(_is_server_temporary.set(server.is_temporary))
        stack.enter_context(_mute_console())
        _wait_for_api(server)
        stack.callback(lambda: start_background_thread(_flush_queues).result())  # outside any event loop
        yield


def _wait_for_api(server: PrefectServer | None) -> None:
    timeout = SERVER_START_TIMEOUT if server else RESPONSE_TIMEOUT
    try:
        with (
            temporary_settings({"client.max_retries": 0}),
            get_client({"timeout": timeout}, sync_client=True) as client,
        ):
            client.hello()
    except (httpx.HTTPError, RuntimeError) as error:
        if server:
            lines = server.log_path.read_text().splitlines() if server.log_path.exists() else []
            raise RunError(f"Prefect's server did not start: {lines[-1] if lines else error}.") from None
        problem = "cannot be reached"
        if isinstance(error, httpx.HTTPStatusError):
            problem = f"responded with {error.response.status_code} {error.response.reason_phrase}"
        message = f"The Prefect API at {get_current_settings().api.url} {problem}: check Prefect's settings."
        raise RunError(redact_credentials(message)) from None


@contextmanager
def _mute_console() -> Iterator[None]:
    """Send the log records of this block's flows only to the API. The driver prints the same information."""
    for name in ("", "prefect", "prefect._internal"):
        for handler in logging.getLogger(name).handlers:
            if type(handler).__module__.startswith("prefect."):
                handler.addFilter(_is_console_enabled)
    for name in ("prefect.flow_runs", "prefect.task_runs"):
        logging.getLogger(name).addFilter(_handle_without_propagation)
    with _is_console_muted.set(True):
        yield


def _is_console_enabled(record: logging.LogRecord) -> bool:
    return not _is_console_muted.get()


def _handle_without_propagation(record: logging.LogRecord) -> bool:
    """While the console is muted, pass a record to its logger's API handler and to no ancestor's."""
    if _is_console_muted.get():
        for handler in logging.getLogger(record.name).handlers:
            handler.handle(record)
    return not _is_console_muted.get()


def _flush_queues() -> None:
    """Send the task states and log records that Prefect has queued, before the server stops."""
    for worker in (EventsWorker, APILogWorker):
        # A slow worker logs a countdown, which would propagate to the program's handlers.
        logging.getLogger(worker.__name__).addFilter(_is_not_countdown)
        worker.drain_all(FLUSH_TIMEOUT)


def _is_not_countdown(record: logging.LogRecord) -> bool:
    return not record.getMessage().startswith("Still processing")
