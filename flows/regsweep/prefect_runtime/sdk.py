"""Prefect's SDK, imported without its side effects. Import this module before any of Prefect's.

A plain import reports usage, closes the program's log handlers and configures the root logger.
"""

import logging.config
from importlib import import_module
from typing import Any

import httpx

from regsweep.prefect_runtime.environment import set_environment


class _PrefectLoggingConfigurator(logging.config.DictConfigurator):
    """Applies Prefect's logging configuration to Prefect's loggers only, and closes no existing handler."""

    def configure(self) -> None:
        config: Any = self.config
        for section, build in (
            ("formatters", self.configure_formatter),
            ("filters", self.configure_filter),
            ("handlers", self.configure_handler),
        ):
            entries = config.get(section, {})
            for name in entries:
                entries[name] = build(entries[name])
        loggers = config.get("loggers", {})
        if root := config.get("root"):
            loggers["prefect"] = {
                **loggers.get("prefect", {}),
                "handlers": root["handlers"],
                "propagate": False,
            }
        for name in loggers:
            if name.startswith("prefect"):
                self.configure_logger(name, loggers[name])


def _import_prefect() -> None:
    default_class = logging.config.dictConfigClass  # the documented way to customize dictConfig
    logging.config.dictConfigClass = _PrefectLoggingConfigurator
    try:
        with set_environment(DO_NOT_TRACK="1"):
            import_module("prefect.main")
    finally:
        logging.config.dictConfigClass = default_class


_import_prefect()

# ruff: noqa: E402
from prefect import Flow, State, Task, allow_failure, get_client, get_run_logger
from prefect.artifacts import create_markdown_artifact, create_progress_artifact, update_progress_artifact
from prefect.cache_policies import NO_CACHE
from prefect.context import FlowRunContext
from prefect.events import emit_event
from prefect.events.worker import EventsWorker
from prefect.exceptions import PrefectException
from prefect.futures import PrefectFuture
from prefect.logging.handlers import APILogWorker
from prefect.runtime import flow_run
from prefect.settings import get_current_settings, temporary_settings
from prefect.states import Cancelled, Completed, Failed

API_ERRORS = (httpx.HTTPError, PrefectException)

__all__ = [
    "API_ERRORS", "NO_CACHE", "APILogWorker", "Cancelled", "Completed", "EventsWorker", "Failed", "Flow",
    "FlowRunContext", "PrefectFuture", "State", "Task", "allow_failure", "create_markdown_artifact",
    "create_progress_artifact", "emit_event", "flow_run", "get_client", "get_current_settings",
    "get_run_logger", "temporary_settings", "update_progress_artifact",
]  # fmt: skip
