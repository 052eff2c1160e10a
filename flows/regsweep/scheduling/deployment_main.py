"""The process of a schedule: publishes its deployment, and starts each run when it is due, one at a time.

Prefect's concurrency limit is not used: a killed run keeps its slot for minutes, or indefinitely if the
server was killed too. The runner's limit and the store's lock are released when their processes exit.
"""

import asyncio
import json
import logging
import os
import sys
from datetime import UTC, datetime
from typing import Any
from uuid import UUID

import httpx
lazy from prefect.client.orchestration import PrefectClient
lazy from prefect.client.schemas import FlowRun, StateType
lazy from prefect.client.schemas.filters import FlowRunFilter
lazy from prefect.client.schemas.sorting import FlowRunSort
lazy from prefect.runner import Runner
lazy from prefect.states import Crashed
lazy from prefect.types.entrypoint import EntrypointType

from regsweep.flows import papers_flow, sweep_flow
from regsweep.prefect_runtime.sdk import Cancelled, get_client
from regsweep.progress import format_duration, print_message
from regsweep.scheduling.schedule import Schedule

MAX_POLL_INTERVAL = 10.0  # seconds


async def serve_deployment(schedule: Schedule) -> None:
    name, interval = schedule.deployment_name, schedule.interval_seconds
    poll_interval = min(MAX_POLL_INTERVAL, (interval or 60) / 4)
    runner = Runner(name, query_seconds=poll_interval, prefetch_seconds=0, limit=1)
    flow = sweep_flow if "study" in schedule.arguments else papers_flow
    times = schedule.to_prefect_schedule()
    deployment = await flow.ato_deployment(
        name, schedule=times, parameters=schedule.arguments, entrypoint_type=EntrypointType.MODULE_PATH
    )
    deployment_id = await runner.aadd_deployment(deployment)
    frequency = f"every {format_duration(interval)}" if interval else f'at "{times.cron}" ({times.timezone})'
    print_message(f'Serving the deployment "{flow.name}/{name}", {frequency}. Ctrl-C stops it.')

    async with get_client() as client:
        active_states = StateType.PENDING, StateType.RUNNING, StateType.CANCELLING
        for run in await _list_runs(client, deployment_id, *active_states):
            await client.set_flow_run_state(run.id, Crashed(message="Its schedule was killed."), force=True)
        await _skip_overdue_runs(client, deployment_id)
        runner_task = asyncio.create_task(runner.start())
        last_end_time = datetime.now(UTC)
        while not (await asyncio.wait([runner_task], timeout=poll_interval))[0]:
            await _skip_overdue_runs(client, deployment_id)
            last_end_time = await _print_final_states(client, deployment_id, last_end_time)
        await runner_task


async def _print_final_states(client: PrefectClient, deployment_id: UUID, since: datetime) -> datetime:
    """Print the state of each run that ended after `since`, and return the latest end time."""
    final_states = StateType.COMPLETED, StateType.FAILED, StateType.CRASHED, StateType.CANCELLED
    for run in await _list_runs(client, deployment_id, *final_states, end_time={"after_": since}):
        if run.state and run.end_time and run.end_time > since:
            print_message(f"{run.name}: {run.state.name}. {run.state.message}")
            since = run.end_time
    return since


async def _skip_overdue_runs(client: PrefectClient, deployment_id: UUID) -> None:
    """Of the runs that became due during a long run or an outage, keep only the last."""
    due = {"before_": datetime.now(UTC)}
    overdue = await _list_runs(client, deployment_id, StateType.SCHEDULED, expected_start_time=due)
    for run in [run for run in overdue if run.auto_scheduled][:-1]:
        await client.set_flow_run_state(
            run.id, Cancelled(name="Skipped", message="A later run was already due.")
        )


async def _list_runs(
    client: PrefectClient, deployment_id: UUID, *state_types: StateType, **conditions: Any
) -> list[FlowRun]:
    conditions |= {"deployment_id": {"any_": [deployment_id]}, "state": {"type": {"any_": list(state_types)}}}
    return await client.read_flow_runs(
        flow_run_filter=FlowRunFilter.model_validate(conditions), sort=FlowRunSort.EXPECTED_START_TIME_ASC
    )


if __name__ == "__main__":
    # One line is printed per run. Its full log, with tracebacks, is in the UI.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    logging.getLogger("prefect.runner").setLevel(logging.WARNING)
    try:
        asyncio.run(serve_deployment(Schedule(**json.loads(sys.argv[1]))))
    except* httpx.HTTPError:
        print_message("Prefect's server does not respond.")
