"""The reproduction's outputs: terminal tables, an HTML report and a Markdown page."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from regsweep_data.catalog.entries import CATALOG
from regsweep_data.redaction import redact_credentials
from regsweep_pipeline.analysis import formatting
from regsweep_pipeline.analysis.tables import escape_markdown, to_markdown
from regsweep_pipeline.errors import RunError
from regsweep_pipeline.papers import guijarro, hamamoto, outline, sensitivity
from regsweep_pipeline.papers.document import Section
from regsweep_pipeline.papers.extended_studies import SHORT_FITS
from regsweep_pipeline.papers.figures import draw_figure
from regsweep_pipeline.papers.published import DATASETS, MAIN_STUDIES
from regsweep_pipeline.papers.results import StudyResults, collect_paper_results
from regsweep_pipeline.papers.studies import list_download_urls, read_paper_study
from regsweep_pipeline.papers.tables import PUBLISHED_TABLES
from regsweep_pipeline.papers.verdicts import VERDICT_RULE, Verdict, apply_sensitivity_result, evaluate_claim
from regsweep_pipeline.report.figures import to_inline_svg
from regsweep_pipeline.report.page import get_template_environment
from regsweep_pipeline.storage.store import Store

REPORT_NAME = "reproduction.html"
CLAIMS = (*hamamoto.CLAIMS, *guijarro.CLAIMS)


class Reproduction:
    """The verdicts on both papers, evaluated on the results of `studies`."""

    def __init__(self, studies: StudyResults) -> None:
        self._studies = studies
        self._results = collect_paper_results(studies)
        self._headline = {claim: evaluate_claim(claim, self._results) for claim in CLAIMS}
        self._short_fits = sensitivity.evaluate_short_fits(studies)
        adjusted = {
            result.claim: apply_sensitivity_result(self._headline[result.claim], result, SHORT_FITS.label)
            for result in self._short_fits
        }
        self.claim_results = list((self._headline | adjusted).values())

    @cached_property
    def extended_section(self) -> Section | None:
        return outline.build_extended_section(self._studies) if "tuning" in self._studies else None

    @cached_property
    def sections(self) -> list[Section]:
        sensitivity_subsections = []
        if self._short_fits:
            headline = [self._headline[result.claim] for result in self._short_fits]
            sensitivity_subsections.append(
                sensitivity.build_sensitivity_subsection(self._studies, headline, self._short_fits)
            )
        return [
            outline.build_hamamoto_section(self._results, self.claim_results),
            outline.build_guijarro_section(self._results, self.claim_results, sensitivity_subsections),
            *filter(None, [self.extended_section]),
        ]

    @property
    def trial_count_warning(self) -> str:
        """A warning if fewer trials ran than the papers specify, else ""."""
        counts = {name: self._studies[name].sizes["trial"] for name in MAIN_STUDIES if name in self._studies}
        if all(count >= read_paper_study(name).trials for name, count in counts.items()):
            return ""
        trials = formatting.format_count(min(counts.values()), "trial")
        return f"These verdicts are provisional: they are based on {trials}, where the papers have 10 or 100."

    def iter_summary_tables(self) -> Iterator[tuple[str, pd.DataFrame]]:
        """Yield (title, table) for the terminal: reproduced beside published values, then the verdicts."""
        tables = {"Hamamoto et al. Means at λ = 0 → λ = −0.1": hamamoto.build_summary_table(self._results)}
        for table in PUBLISHED_TABLES:
            title = f"Guijarro-Berdiñas et al. {table.title}, train / test"
            tables[title] = table.build_summary(self._results.sbllm)
        yield from ((title, frame) for title, frame in tables.items() if frame is not None)
        yield "Verdicts", self._build_verdict_table().drop(columns="rationale")

    def write_html(self, out: str) -> str:
        """Write or replace the report in the directory `out`, and return its location."""
        store, page = Store(out), self._render_template(REPORT_NAME)
        with _translate_write_errors(store.name):
            store.fs.pipe_file(store.get_path(REPORT_NAME), page.encode())
        return f"{store.name}/{REPORT_NAME}"

    def write_markdown(self, path: Path) -> None:
        """Write the findings to `path`, and their figures to the sibling directory `figures`."""
        figure_directory = path.parent / "figures"
        subsections = [subsection for section in self.sections for subsection in section.subsections]
        figures = [
            figure for subsection in subsections for figure in subsection.figures if not figure.html_only
        ]
        page = self._render_template(
            "findings.md",
            path=shlex.quote(str(path)),
            escape_markdown=escape_markdown,
            to_markdown=to_markdown,
        )
        with _translate_write_errors(str(path)):
            figure_directory.mkdir(parents=True, exist_ok=True)
            for figure in figures:
                svg = to_inline_svg(draw_figure(figure))
                (figure_directory / f"{figure.name}.svg").write_text(f"{svg}\n", "utf-8")
            path.write_text(page, "utf-8")

    def _build_verdict_table(self) -> pd.DataFrame:
        rows = [
            (f"{result.claim.number}. {result.claim.statement}", result.verdict, result.rationale)
            for result in self.claim_results
        ]
        return pd.DataFrame(rows, columns=["claim", "verdict", "rationale"])

    def _render_template(self, name: str, **context: Any) -> str:
        report_environment = get_template_environment()
        assert report_environment.loader is not None
        loaders = [jinja2.FileSystemLoader(Path(__file__).parent / "templates"), report_environment.loader]
        environment = report_environment.overlay(
            loader=jinja2.ChoiceLoader(loaders), autoescape=jinja2.select_autoescape()
        )
        runs = [ds.attrs for ds in self._studies.values()]
        return environment.get_template(name).render(
            **context,
            claim_results=self.claim_results,
            verdict_table=self._build_verdict_table(),
            verdict_classes={verdict.value: verdict.name.lower() for verdict in Verdict},
            sections=self.sections,
            verdict_rule=VERDICT_RULE,
            pilot_note=outline.PILOT_NOTE,
            trial_count_warning=self.trial_count_warning,
            extended=self.extended_section is not None,
            missing_datasets={name: list_download_urls(name) for name in self._results.missing_datasets},
            catalog={name: CATALOG[name] for name in DATASETS},
            provenance_table=outline.build_provenance_table(self._studies),
            processors=sorted({model for run in runs for model in run["hosts"].values()}),
            libraries={library: version for run in runs for library, version in run["libraries"].items()},
            finished=max(run["finished"] for run in runs),
        )


@contextmanager
def _translate_write_errors(location: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = error.strerror or redact_credentials(str(error))
        raise RunError(f"Cannot write to {location}: {cause}. The studies' results are stored.") from None
