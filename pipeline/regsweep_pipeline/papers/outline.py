"""The sections of the reproduction, in order."""

from collections.abc import Mapping, Sequence

import pandas as pd

from regsweep_pipeline.analysis.samples import EXCLUDED_STATUSES
from regsweep_pipeline.papers import extended_analyses, figures, guijarro, hamamoto, sensitivity
from regsweep_pipeline.papers.document import PanelFigure, Section, Subsection, Table
from regsweep_pipeline.papers.results import PaperResults, StudyResults
from regsweep_pipeline.papers.tables import PUBLISHED_TABLES
from regsweep_pipeline.papers.verdicts import ClaimResult
from regsweep_pipeline.status import Status

PILOT_NOTE = (
    "Neither paper states all of its settings. The headline settings fill the gaps with values that were "
    "chosen after a pilot run on some of the same datasets, so they are not independent of the results."
)


def _build_claim_subsections(
    claim_results: Sequence[ClaimResult], figures_by_claim: Mapping[int, Sequence[PanelFigure]]
) -> list[Subsection]:
    return [
        Subsection(
            f"{result.claim.number}. {result.claim.statement}",
            result.rationale,
            f"Rule: {result.claim.rule}",
            [Table("", result.checks.table, html_only=result.claim.number > 2)] if result.checks else [],
            figures_by_claim.get(result.claim.number, ()),
            result,
        )
        for result in claim_results
    ]


def build_hamamoto_section(results: PaperResults, claim_results: Sequence[ClaimResult]) -> Section:
    ness, characters = results.ness, results.characters
    redrawn = [] if ness is None else figures.build_ness_figures(ness)
    redrawn += [] if characters is None else [figures.build_8ox_figure(characters)]
    note = "Figure 3 was not run: it requires the 8OX dataset." if characters is None else ""
    claims = _build_claim_subsections(
        [result for result in claim_results if result.claim in hamamoto.CLAIMS],
        {} if ness is None else {3: [figures.build_weight_figure(ness)]},
    )
    return Section(
        "hamamoto",
        "Anti-regularization",
        "Y. Hamamoto, Y. Mitani, T. Hase and S. Tomita, “Fast learning by an anti-regularization technique”, "
        "1997. Back-propagation with a negative weight decay λ. The paper's text gives no learning rate, no "
        "stopping thresholds and none of its plotted results. Here updates are online at rate 0.1, and a fit "
        "stops at an MSE below 1e−4, a change below 1e−9, or 10,000 epochs.",
        [Subsection("Figures 1 to 3, redrawn", note, figures=redrawn), *claims],
    )


def build_guijarro_section(
    results: PaperResults, claim_results: Sequence[ClaimResult], sensitivity_subsections: Sequence[Subsection]
) -> Section:
    tables = [
        Subsection(table.title, method=table.note, tables=[Table("", table.build_comparison(results.sbllm))])
        for table in PUBLISHED_TABLES
    ]
    claims = _build_claim_subsections(
        [result for result in claim_results if result.claim in guijarro.CLAIMS],
        {} if results.sbllm is None else {5: figures.build_alpha_figures(results.sbllm)},
    )
    return Section(
        "guijarro",
        "Regularized SBLLM",
        "B. Guijarro-Berdiñas, O. Fontenla-Romero, B. Pérez-Sánchez and A. Alonso-Betanzos, “A regularized "
        "learning method for neural networks based on sensitivity analysis”, 2008. The paper states neither "
        "the initial noise nor the epoch limit; here they are 0.1 and 100. As in the paper, the best α is "
        "selected on the test rows, so its score is optimistic; ours is from the stated grid, 0 to 0.03. The "
        "“original” rows are the SBLLM of Castillo et al. (2006), with neither the penalty nor the scaling "
        "term. Brackets hold 95% intervals. A dataset's identity is “same” for the paper's own data, “named” "
        "for the dataset that it names with the excerpt unknown, and “guess” for one inferred from its name.",
        [*tables, *claims, *sensitivity_subsections],
    )


def build_extended_section(studies: StudyResults) -> Section:
    subsections = [
        *sensitivity.build_variant_subsections(studies),
        extended_analyses.compare_tuning_methods(studies["tuning"]),
        extended_analyses.compare_losses(studies["tuning"]),
        extended_analyses.compare_early_stopping(studies["shortcuts"]),
        extended_analyses.compare_models(studies),
    ]
    return Section("extended", "Extended studies", "", subsections)


def build_provenance_table(studies: StudyResults) -> pd.DataFrame:
    """Return one row per study, with its run id, trial counts and fit time."""
    rows = []
    for name, ds in studies.items():
        counts = {status.name.lower(): int((ds["status"] == status).sum()) for status in Status}
        missing_trials = ", ".join(
            f"{counts[status]:,} {status}" for status in EXCLUDED_STATUSES if counts[status]
        )
        rows.append(
            {
                "study": name,
                "run": ds.attrs["run"],
                "trials per setting": str(ds.sizes["trial"]),
                "total trials": f"{counts['ok']:,}" + (f" (+ {missing_trials})" if missing_trials else ""),
                "fit time (s)": f"{float(ds['fit_seconds'].sum()):,.0f}",
            }
        )
    return pd.DataFrame(rows)
