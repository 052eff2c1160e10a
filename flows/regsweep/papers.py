"""Running the papers' studies in one session, for `regsweep reproduce` and `papers_flow`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

lazy from regsweep.session import Session
lazy from regsweep_pipeline.aggregation.run_result import RunResult
lazy from regsweep_pipeline.papers.reproduction import Reproduction
lazy from regsweep_pipeline.papers.studies import PaperPlans


@dataclass(frozen=True)
class PapersResult:
    runs: Mapping[str, RunResult]  # by study name
    reproduction: Reproduction
    report: str  # the location of the HTML report

    @property
    def complete(self) -> bool:
        return all(run.complete for run in self.runs.values())


def run_papers(
    session: Session,
    papers: PaperPlans,
    out: str,
    *,
    diff: bool = False,
    on_result: Callable[[str, RunResult], object] = lambda name, run: None,
) -> PapersResult:
    """Run each plan of `papers`, calling `on_result` after each, and write the HTML report to `out`."""
    runs = {}
    for plan in papers.plans:
        run = runs[plan.study.name] = session.run_plan(plan, diff=diff)
        on_result(plan.study.name, run)
    reproduction = Reproduction({name: run.results for name, run in runs.items()})
    return PapersResult(runs, reproduction, reproduction.write_html(out))
