"""The Prefect flows."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from regsweep import monitoring, tasks
from regsweep.prefect_runtime.private_flow import define_flow, get_unredacted_arguments
from regsweep.prefect_runtime.sdk import Cancelled, Completed, Failed, State, get_run_logger
from regsweep.session import Session
from regsweep.stages import CANCELLED_MESSAGE, STOPPED_MESSAGE, Run
from regsweep_data.redaction import redact_credentials
from regsweep_pipeline.errors import RunError
lazy from regsweep.papers import run_papers
lazy from regsweep_pipeline.aggregation.run_result import RunResult
lazy from regsweep_pipeline.papers.studies import plan_papers


@define_flow("regsweep")
def sweep_flow(
    study: Any,
    out: Any,
    workers: int | None = None,
    cluster: Any = None,
    tls: Any = None,
    fresh: bool = False,
    diff: bool = False,
) -> Any:
    """Plan a study, train each dataset and trainer on Dask, publish a snapshot and write a report.

    This is the Prefect flow behind `regsweep.run`, for use in deployments.

    Parameters
    ----------
    study, out, workers, cluster, tls, fresh
        As for `regsweep.run`.
    diff : bool, default False
        Whether to compare the results with the previous run's.

    Returns
    -------
    xarray.Dataset
        The study's results.

    Raises
    ------
    RunError
        A trial failed or was not computed, or the Prefect API cannot be reached.

    Examples
    --------
    >>> import regsweep
    >>> regsweep.sweep_flow.with_options(name="nightly").name
    'nightly'
    """
    with ExitStack() as stack:

        def open_run() -> Run:
            arguments = get_unredacted_arguments(study=study, out=out, cluster=cluster, tls=tls)
            if isinstance(arguments["study"], Run):  # from run_sweep_flow
                return arguments["study"]
            session = stack.enter_context(Session(None, workers, arguments["cluster"], arguments["tls"]))
            plan = session.make_plan(arguments["study"], arguments["out"], fresh)
            return stack.enter_context(session.open_run(plan, diff))

        run = tasks.plan_study(open_run)
        run.start_stages(_run_tasks)  # on another thread, so that a slow API call delays no work
        monitoring.monitor_run(run)

    if run.is_cancelled:
        return Cancelled(message=redact_credentials(f"{CANCELLED_MESSAGE} {run.format_resume_hint()}"))
    if run.stop.is_set():
        message = redact_credentials(f"{STOPPED_MESSAGE} {run.format_resume_hint()}")
        return Failed(name="Incomplete", message=message, data=RunError(message))
    result = run.outcome.result()
    monitoring.publish_artifacts(run, result)
    return _make_final_state([result], result.results)


def _run_tasks(run: Run) -> RunResult:
    """Run the stages of `Run.run_stages` as tasks."""
    with tasks.redact_errors():
        dispatcher = run.prepare_training()
        train_futures = [
            tasks.submit_training(run, dispatcher, unit) for unit in tasks.list_training_units(run.plan)
        ]
        execution = run.dispatch_batches(dispatcher)
    result = tasks.aggregate_results(
        lambda: run.publish_snapshot(execution), wait_for=tasks.wait_for_training(train_futures)
    )
    if not run.stop.is_set():
        tasks.write_report(run, result)
        if run.with_diff:
            tasks.compute_diff(run, result)
    return result


def run_sweep_flow(run: Run) -> State:
    """Run `sweep_flow` on a plan that a session has already opened, and return the final state."""
    if run.stop.is_set():
        raise RunError(STOPPED_MESSAGE)
    plan = run.plan
    parameters = {
        "study": redact_credentials(plan.study.name),
        "out": redact_credentials(plan.store.name),
        "fresh": bool(plan.opened_generation),
        "diff": run.with_diff,
    }
    state = sweep_flow.run_redacted(parameters, {"study": run})
    if state.is_cancelled():
        run.cancel()
    return state


@define_flow("regsweep-papers")
def papers_flow(
    out: Any,
    trials: int | None = None,
    workers: int | None = None,
    cluster: Any = None,
    tls: Any = None,
    fresh: bool = False,
) -> Any:
    """Run both papers' studies as subflows on one cluster, and compare each with its previous run."""
    arguments = get_unredacted_arguments(out=out, cluster=cluster, tls=tls)
    directory = os.fspath(arguments["out"])
    with (
        tasks.redact_errors(),
        Session(run_sweep_flow, workers, arguments["cluster"], arguments["tls"]) as session,
    ):
        papers = plan_papers(directory, fresh, trials)
        if papers.advice:
            get_run_logger().warning(redact_credentials(papers.advice))
        result = run_papers(session, papers, directory, diff=True)
    get_run_logger().info(redact_credentials(f"The verdicts are in {result.report}"))
    return _make_final_state(list(result.runs.values()), result.report)


def _make_final_state(results: Sequence[RunResult], return_value: object) -> State:
    """Return the state that corresponds to the exit status of `results`."""
    sentences = (sentence for result in results for sentence in (result.format_summary(), *result.problems))
    message = redact_credentials(" ".join(sentences))
    if not all(result.complete for result in results):
        name = "Failed" if any(result.failed for result in results) else "Incomplete"
        return Failed(name=name, message=message, data=RunError(message))
    name = "Shifted" if any(result.exit_status for result in results) else "Completed"
    return Completed(name=name, message=message, data=return_value)
