"""The stages that follow planning. The flow's tasks and `--no-prefect` both call these methods."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import ExitStack
from time import monotonic
from typing import Self

lazy from distributed import Client

from regsweep.threads import import_lock, import_modules, start_background_thread, wait_for_any
from regsweep_pipeline.errors import RunError
from regsweep_pipeline.events import Event, Listener, Notice, Progress
lazy from regsweep_pipeline.aggregation.layout import begin_run
lazy from regsweep_pipeline.aggregation.results import open_previous_results
lazy from regsweep_pipeline.aggregation.run_result import RunResult
lazy from regsweep_pipeline.aggregation.snapshot import publish_snapshot
lazy from regsweep_pipeline.analysis.diff import diff_runs
lazy from regsweep_pipeline.execution.dispatch import Dispatcher, ExecutionResult
lazy from regsweep_pipeline.planning.plan import Plan
lazy from regsweep_pipeline.report.page import preload_report_modules, render_report

PUBLISH_TIMEOUT = 3.3  # seconds after a signal. A snapshot that takes longer is left to the next run.
STOPPED_MESSAGE = "The run was stopped."
CANCELLED_MESSAGE = "The run was cancelled in Prefect."


class Run:
    """One run of a plan. It holds the store's lock; leaving it by an exception stops the stages."""

    def __init__(
        self,
        plan: Plan,
        connect: Callable[[], Future[Client]],
        check_cluster: Callable[[], None],
        listener: Listener,
        with_diff: bool,
    ) -> None:
        self.plan, self.with_diff = plan, with_diff
        self.progress: Progress | None = None
        self.notices: list[str] = []
        self.stop = threading.Event()
        self.is_started = self.is_cancelled = False
        self.outcome: Future[RunResult] = Future()
        self._connect, self._check_cluster, self._listener = connect, check_cluster, listener
        self._published: RunResult | None = None
        self._interrupt_time: float | None = None
        self._exit_stack = ExitStack()

    def __enter__(self) -> Self:
        if not self.plan.current_snapshot:
            self._exit_stack.enter_context(self.plan.store.acquire_lock())
        return self

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        with self._exit_stack:
            if error is None:
                return
            self._interrupt_time = monotonic()
            self.stop.set()
            if self.is_started:
                wait([self.outcome], PUBLISH_TIMEOUT)
            if not isinstance(error, Exception):
                self._listener(Notice(f"Stopped. {self.format_resume_hint()}"))

    def start_stages(self, run_stages: Callable[[Run], RunResult]) -> None:
        """Call `run_stages` on a background thread, which resolves `outcome`."""
        self.is_started = True
        start_background_thread(lambda: run_stages(self), self.outcome)

    def run_stages(self) -> RunResult:
        """Run every stage without Prefect."""
        dispatcher = self.prepare_training()
        dispatcher.enable_groups(range(len(self.plan.grid.groups)))
        result = self.publish_snapshot(self.dispatch_batches(dispatcher))
        if not self.stop.is_set():
            self.write_report(result)
            if self.with_diff:
                self.compute_diff(result)
        return result

    def prepare_training(self) -> Dispatcher:
        """Wait for the cluster if there are trials to compute, and write the plan to the journal."""
        if self.plan.pending_count:
            wait_for_any(self._connect(), until=self.stop.is_set)
        if self.stop.is_set():
            raise RunError(STOPPED_MESSAGE)
        if self.plan.pending_count:
            self._connect().result()
        if not self.plan.current_snapshot:
            import_modules("regsweep_pipeline.aggregation.layout")
            begin_run(self.plan, self._handle_event, self.stop)
        return Dispatcher(self.plan, self._handle_event)

    def dispatch_batches(self, dispatcher: Dispatcher) -> ExecutionResult:
        return dispatcher.run(lambda: self._connect().result(), self.stop, self._check_cluster)

    def publish_snapshot(self, execution: ExecutionResult) -> RunResult:
        if not self.plan.current_snapshot:
            import_modules("regsweep_pipeline.aggregation.writer")
        self._published = publish_snapshot(execution)
        return self._published

    def write_report(self, result: RunResult) -> None:
        store = self.plan.store
        if not store.has_report(result.run):
            self.preload_modules()
            store.write_report(result.run, render_report(result.results))
        result.report = store.get_report_url(result.run)

    def compute_diff(self, result: RunResult) -> None:
        """Compare a new snapshot with its baseline."""
        if result.changed and (baseline := open_previous_results(result.store, result.run)) is not None:
            result.diff = diff_runs(baseline, result.results)

    def preload_modules(self) -> None:
        """Import what aggregation and the report need. A background thread calls this during training."""
        import_modules(
            "regsweep_pipeline.aggregation.writer",
            "regsweep_pipeline.aggregation.results",
            "regsweep_pipeline.report.page",
        )
        with import_lock:
            if not self.stop.is_set():
                preload_report_modules()

    def cancel(self) -> None:
        self.is_cancelled = True
        self.stop.set()

    def get_remaining_timeout(self, timeout: float) -> float:
        """Return what remains of `timeout`, counted from the exception that interrupted the run."""
        if self._interrupt_time is None:
            return timeout
        return max(0, self._interrupt_time + timeout - monotonic())

    def format_resume_hint(self) -> str:
        summary = f"{self._published.format_summary()} " if self._published else ""
        return f"{summary}Finished trials are kept in {self.plan.store.name}: run the same command to resume."

    def _handle_event(self, event: Event) -> None:
        if isinstance(event, Progress):
            self.progress = event
        else:
            self.notices.append(event.text)
        self._listener(event)
