"""`regsweep reproduce`."""

import json
import sys
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

from regsweep.api import Driver
from regsweep.cli.console import print_table
from regsweep.cli.options import DryRunOption, FreshOption, JsonOption, OutputOption, add_driver_options
from regsweep.cli.run import print_estimate
from regsweep.progress import print_message
from regsweep_pipeline.analysis.formatting import format_count
lazy from regsweep.papers import run_papers
lazy from regsweep_pipeline.papers.reproduction import Reproduction
lazy from regsweep_pipeline.papers.studies import PaperPlans, plan_papers

_COUNT_NAMES = ("total", "computed", "reused", "failed")


@add_driver_options
def reproduce(
    driver: Driver,
    out: OutputOption = "results",
    trials: Annotated[
        int | None, Option(metavar="N", min=1, help="Trials per setting, instead of the papers' 10 or 100.")
    ] = None,
    extended: Annotated[
        bool, Option("--extended", help="Also run other unstated settings, nested tuning and other models.")
    ] = False,
    markdown: Annotated[
        Path | None,
        Option(metavar="FILE", dir_okay=False, help="Also write the findings here, and figures/ beside it."),
    ] = None,
    dry_run: DryRunOption = False,
    fresh: FreshOption = False,
    as_json: JsonOption = False,
) -> None:
    """Run both papers' studies, each in a subdirectory of DIR, and give a verdict on each claim.

    Datasets that cannot be downloaded are listed and skipped.
    """
    papers = plan_papers(out, fresh, trials, extended)
    if unavailable := papers.unavailable_datasets:
        name, error = next(iter(unavailable.items()))
        print_message(f"Skipping {format_count(len(unavailable), 'dataset')}. The first, {name}, {error}")
    if dry_run:
        counts = _sum_counts({plan.study.name: print_estimate(plan) for plan in papers.plans}, papers)
        if papers.advice:
            print_message(papers.advice)
        if as_json:
            print(json.dumps(counts))
        return

    result = run_papers(
        driver, papers, out, on_result=lambda name, run: print_message(f"{name}: {run.format_summary()}")
    )
    reproduction = result.reproduction
    _print_results(reproduction, stderr=as_json)
    if markdown:
        reproduction.write_markdown(markdown)
    messages = [
        reproduction.trial_count_warning,
        papers.advice,
        "" if result.complete else "Some trials failed or did not run. Run the same command to retry them.",
        f"Findings: {markdown}" if markdown else "",
        f"Report: {result.report}",
    ]
    print_message("\n".join(filter(None, messages)))
    if as_json:
        counts = _sum_counts({name: run.get_counts() for name, run in result.runs.items()}, papers)
        verdicts = {
            claim_result.claim.number: claim_result.verdict for claim_result in reproduction.claim_results
        }
        print(json.dumps(counts | {"report": result.report, "verdicts": verdicts}))
    raise Exit(0 if result.complete else 1)


def _sum_counts(studies: Mapping[str, Mapping[str, Any]], papers: PaperPlans) -> dict[str, Any]:
    totals = {name: sum(counts[name] for counts in studies.values()) for name in _COUNT_NAMES}
    return totals | {"studies": studies, "left_out": list(papers.unavailable_datasets)}


def _print_results(reproduction: Reproduction, stderr: bool) -> None:
    for title, table in reproduction.iter_summary_tables():
        print_table(table, f"\n{title}", stderr=stderr)
    lines = [""]
    for subsection in section.subsections if (section := reproduction.extended_section) else ():
        lines += [subsection.heading, textwrap.indent(textwrap.fill(subsection.summary, 78), "  "), ""]
    print("\n".join(lines), file=sys.stderr if stderr else sys.stdout, flush=True)
