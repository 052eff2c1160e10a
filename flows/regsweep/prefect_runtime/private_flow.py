"""A flow that keeps its arguments from Prefect, which stores a flow's parameters in its database."""

import contextvars
import copy
import inspect
import json
import os
from collections.abc import Callable, Mapping
from contextlib import closing
from contextvars import ContextVar
from datetime import datetime
from pathlib import PurePosixPath
from typing import Any, Self

import httpx

from regsweep.prefect_runtime.connection import PrefectConnection
from regsweep.prefect_runtime.environment import set_environment
from regsweep.prefect_runtime.sdk import Cancelled, Flow, State, flow_run, get_client
from regsweep.threads import start_background_thread
from regsweep_data.redaction import redact_credentials
from regsweep_pipeline.errors import RunError

# Passes credentials from a schedule to its runs: JSON that maps each redacted URL to the full URL.
SECRETS_VARIABLE = "REGSWEEP_SCHEDULE_SECRETS"

_call_arguments: ContextVar[Mapping[str, Any] | None] = ContextVar("call_arguments", default=None)


def redact_argument(value: Any) -> Any:
    """Return what Prefect may store of an argument: no data, no object and no credentials."""
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, str | os.PathLike):
        return redact_credentials(os.fspath(value))
    name = value.get("name") if isinstance(value, Mapping) else getattr(value, "name", None)
    return redact_credentials(name) if isinstance(name, str) else type(value).__name__


def get_unredacted_arguments(**parameters: Any) -> dict[str, Any]:
    """Reverse `redact_argument`, in the body of a flow that was called directly or by a schedule."""
    if (arguments := _call_arguments.get()) is not None:
        return parameters | dict(arguments)
    urls = json.loads(os.environ.get(SECRETS_VARIABLE, "{}"))
    return {
        name: urls.get(value, value) if isinstance(value, str) else value
        for name, value in parameters.items()
    }


class PrivateFlow(Flow[..., Any]):
    """A flow that, when called, connects to a server and passes Prefect only redacted arguments."""

    def __call__(self, *args: Any, return_state: bool = False, wait_for: Any = None, **kwargs: Any) -> Any:
        arguments = inspect.signature(self.fn).bind(*args, **kwargs).arguments
        parameters = {name: redact_argument(value) for name, value in arguments.items()}
        with closing(PrefectConnection()) as connection:
            connection.start()
            with connection.connect():
                try:
                    state = self.run_redacted(parameters, arguments, wait_for)
                except httpx.HTTPError:
                    raise RunError(
                        "Prefect's server was lost. Finished trials are kept: run again to resume."
                    ) from None
        if return_state:
            return state
        if state.is_cancelled():
            raise RunError(state.message)
        return _get_state_result(state)

    def run_redacted(
        self, parameters: Mapping[str, Any], arguments: Mapping[str, Any], wait_for: Any = None
    ) -> State:
        """Run the flow with `parameters`. In its body, `get_unredacted_arguments` returns `arguments`."""
        with _call_arguments.set(arguments):
            call_flow: Callable[..., State] = super().__call__
            state = call_flow(**parameters, return_state=True, wait_for=wait_for)
        if state.is_cancelling() and (run_id := state.state_details.flow_run_id):
            # The request came after the last poll, and the server accepts no other final state.
            state = Cancelled(message="The flow run was cancelled.")
            with get_client(sync_client=True) as client:
                client.set_flow_run_state(run_id, state)
        return state

    def with_options(self, **options: Any) -> Self:
        flow = copy.copy(self)  # the base class returns a plain Flow
        vars(flow).update(vars(super().with_options(**options)))
        return flow


def define_flow(name: str) -> Callable[[Callable[..., Any]], PrivateFlow]:
    def decorate(function: Callable[..., Any]) -> PrivateFlow:
        with set_environment(DO_NOT_TRACK="1"):  # Prefect also reports the definition of a flow
            return PrivateFlow(
                function,
                name=name,
                flow_run_name=_make_run_name,
                validate_parameters=False,
                persist_result=False,
            )

    return decorate


def _make_run_name() -> str:
    study = PurePosixPath(str(flow_run.parameters.get("study", "papers")))
    return f"{study.name.removesuffix('.toml')} {datetime.now():%Y-%m-%d %H:%M:%S}"


def _get_state_result(state: State) -> Any:
    """Call `result` on a new thread: where an event loop is running, it returns a coroutine."""
    return contextvars.Context().run(start_background_thread, state.result).result()
