"""Supervising a schedule's processes: Prefect's runner and, if no API is configured, a server."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import asdict

from filelock import FileLock, Timeout

from regsweep.prefect_runtime.client import is_api_configured, use_server
from regsweep.prefect_runtime.environment import set_private_environment
from regsweep.prefect_runtime.private_flow import SECRETS_VARIABLE
from regsweep.prefect_runtime.sdk import get_current_settings
from regsweep.prefect_runtime.server import PrefectServer, generate_password
from regsweep.progress import print_message
from regsweep.scheduling.schedule import Schedule
from regsweep_data.redaction import redact_credentials
from regsweep_pipeline.errors import RunError
from regsweep_pipeline.execution.processes import ManagedProcess

STOP_TIMEOUT, RESTART_DELAY = 4.0, 15.0  # seconds


def serve_schedule(schedule: Schedule, port: int | None) -> None:
    """Serve `schedule` until interrupted."""
    schedule.to_prefect_schedule()  # validates it
    with ExitStack() as stack:
        stack.enter_context(set_private_environment())
        server = None
        if not is_api_configured():
            server = stack.enter_context(_start_persistent_server(schedule.deployment_name, port))
        with use_server(server):  # the flow runs inherit these settings
            settings = get_current_settings().to_environment_variables(exclude_unset=True)
        while True:
            _run_deployment_process(schedule, settings, server)
            print_message(f"Prefect's runner process has exited. Restarting it in {RESTART_DELAY:.0f} s.")
            time.sleep(RESTART_DELAY)


def _run_deployment_process(
    schedule: Schedule, settings: dict[str, str], server: PrefectServer | None
) -> None:
    """Run Prefect's runner in a managed process, so that no flow run outlives this process."""
    strings = {name: value for name, value in schedule.arguments.items() if isinstance(value, str)}
    redacted = {name: redact_credentials(value) for name, value in strings.items()}
    secrets = json.dumps({redacted[name]: value for name, value in strings.items()})
    schedule_json = json.dumps(asdict(schedule) | {"arguments": schedule.arguments | redacted})
    command = [sys.executable, "-P", "-m", "regsweep.scheduling.deployment_main", schedule_json]
    with closing(ManagedProcess(command, env=os.environ | settings | {SECRETS_VARIABLE: secrets})) as runner:
        try:
            while runner.process.poll() is None:
                if server and not server.is_running:
                    raise RunError(
                        f"Prefect's server has stopped: see {server.log_path}, and run this again."
                    )
                time.sleep(1)
        except KeyboardInterrupt, SystemExit:
            runner.process.terminate()
            with suppress(subprocess.TimeoutExpired):
                runner.process.wait(STOP_TIMEOUT)
            raise


@contextmanager
def _start_persistent_server(deployment_name: str, port: int | None) -> Iterator[PrefectServer]:
    """Start the schedule's own server, with its previous history, password and port."""
    home = get_current_settings().home.absolute() / "regsweep" / deployment_name
    password_path, port_path = home / "password", home / "port"
    with ExitStack() as stack:
        try:
            home.mkdir(mode=0o700, parents=True, exist_ok=True)
            stack.enter_context(FileLock(home / "lock", blocking=False))
            if not (password_path.exists() and password_path.read_text().strip()):
                password_path.touch(mode=0o600)
                password_path.write_text(generate_password())
            password = password_path.read_text().strip()
            try:
                server = PrefectServer(home, password, port or int(port_path.read_text()))
            except OSError, ValueError:
                if port:
                    raise
                server = PrefectServer(home, password)
            stack.callback(server.close)
            port_path.write_text(str(server.port))
        except Timeout:
            raise RunError(
                "This study is already being scheduled into this directory, by another process."
            ) from None
        except OSError as error:
            raise RunError(f"Cannot start Prefect's server in {home}: {error}.") from None
        print_message(f"Starting Prefect's server at {server.address}\nIts password is in {password_path}")
        yield server
