"""Sensitivity of the verdicts to settings that the papers do not state."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import xarray as xr

from regsweep_pipeline.analysis import formatting
from regsweep_pipeline.papers import guijarro, hamamoto
from regsweep_pipeline.papers.document import Subsection, Table
from regsweep_pipeline.papers.extended_studies import (
    BACKPROP_VARIANTS,
    EXCLUDED_DATASET,
    SBLLM_VARIANTS,
    SHORT_FITS,
    SHORT_FITS_STUDY,
    UNSCALED_LOSS,
    UNSCALED_STUDY,
    VARIANT_ALPHAS,
    Variant,
)
from regsweep_pipeline.papers.number_formats import format_list
from regsweep_pipeline.papers.results import PaperResults, StudyResults, collect_paper_results
from regsweep_pipeline.papers.tables import ACCURACY_TABLE
from regsweep_pipeline.papers.verdicts import Claim, ClaimResult, Verdict, evaluate_claim

_METHOD = (
    "Each row changes the settings that it names, and is evaluated by the same rules. Brackets count the "
    "outcomes of each check. With fewer trials, the first row may differ from the verdicts above."
)


def evaluate_short_fits(studies: StudyResults) -> list[ClaimResult]:
    """Evaluate claims 5 to 7 with the SHORT_FITS settings. Return [] if that study did not run."""
    if SHORT_FITS_STUDY not in studies:
        return []
    results = collect_paper_results({"guijarro": studies[SHORT_FITS_STUDY]}, [EXCLUDED_DATASET])
    return [evaluate_claim(claim, results) for claim in guijarro.CLAIMS]


def build_sensitivity_subsection(
    studies: StudyResults, headline: Sequence[ClaimResult], short_fits: Sequence[ClaimResult]
) -> Subsection:
    """Compare claims 5 to 7 and table 4 between the headline settings and the two post hoc variants."""
    rows = [
        [
            f"{result.claim.number}. {result.claim.title}",
            label,
            _format_verdict(result),
            result.checks.summary,
        ]
        for pair in zip(headline, short_fits, strict=True)
        for label, result in zip((Variant().label, SHORT_FITS.label), pair, strict=True)
        if result.checks
    ]
    verdicts = pd.DataFrame(rows, columns=["claim", "settings", "verdict", "means"])
    verdicts["claim"] = verdicts["claim"].mask(verdicts["claim"].duplicated(), "")
    return Subsection(
        "Sensitivity: explored after the results were known",
        "These two variants were found by exploring other settings with the headline results in view. They "
        "show how much the unstated settings matter, and are not independent evidence for a claim.",
        f"{SHORT_FITS.label} starts with less noise and stops earlier than the headline's noise=0.1, "
        f"max_epochs=100. {UNSCALED_LOSS.label} keeps the penalty and omits the scaling term; it runs "
        "only on table 4's datasets, as table 3's values are not comparable. Both omit Forest.",
        [Table("", verdicts), Table("Table 4: accuracy (%), train / test", _build_accuracy_table(studies))],
    )


def _build_accuracy_table(studies: StudyResults) -> pd.DataFrame:
    variants = {"guijarro": Variant(), SHORT_FITS_STUDY: SHORT_FITS, UNSCALED_STUDY: UNSCALED_LOSS}
    reproduced = {
        variant.label: ACCURACY_TABLE.select_reproduced_rows(studies.get(name))
        for name, variant in variants.items()
    }
    rows = []
    for dataset in reproduced[UNSCALED_LOSS.label]:
        rows.append([dataset, "paper", *ACCURACY_TABLE.format_published(dataset)])
        rows += [
            ["", label, *ACCURACY_TABLE.format_reproduced(by_dataset[dataset])]
            for label, by_dataset in reproduced.items()
        ]
    return pd.DataFrame(rows, columns=["dataset", "from", "α = 0", "best α"])


def build_variant_subsections(studies: StudyResults) -> list[Subsection]:
    """Evaluate each paper's claims under every variant of the extended studies."""

    def format_trial_count(study: str) -> str:
        return formatting.format_count(studies[f"{study}_settings"].sizes["trial"], "trial")

    return [
        _build_variant_subsection(
            "Do Hamamoto's claims hold with other settings?",
            f"{_METHOD} The Ness datasets have {format_trial_count('hamamoto_ness')}. The headline settings "
            "are learning_rate=0.1, mse_goal=0.0001, min_change=1e-09, shuffled online updates and unscaled "
            "inputs.",
            {
                variant.label: select_variant_results(variant, studies, ["hamamoto_ness", "hamamoto_8ox"])
                for variant in BACKPROP_VARIANTS
            },
            hamamoto.CLAIMS,
        ),
        _build_variant_subsection(
            "Do Guijarro-Berdiñas's claims hold with other settings?",
            f"{_METHOD} There are {format_trial_count('guijarro')} without Forest, at α = "
            f"{format_list(VARIANT_ALPHAS)}. The headline settings are noise=0.1, step=0.05, max_epochs=100, "
            "a logistic output and standardized inputs. start and sample_seed select other excerpts; "
            "target_noise is Gaussian noise on the series' training targets; refit_output is not in the "
            "paper.",
            {
                variant.label: select_variant_results(variant, studies, ["guijarro"])
                for variant in SBLLM_VARIANTS
            },
            guijarro.CLAIMS,
        ),
    ]


def _build_variant_subsection(
    heading: str, method: str, results_by_variant: Mapping[str, PaperResults], claims: Sequence[Claim]
) -> Subsection:
    rows = {
        label: [evaluate_claim(claim, results) for claim in claims]
        for label, results in results_by_variant.items()
    }
    table = pd.DataFrame(
        [[label, *map(_format_verdict, row)] for label, row in rows.items()],
        columns=["variant", *(f"{claim.number}. {claim.title}" for claim in claims)],
    )
    counts = " ".join(map(_format_verdict_counts, zip(*rows.values(), strict=True)))
    return Subsection(heading, f"Verdicts over {len(rows)} variants. {counts}", method, [Table("", table)])


def _format_verdict_counts(claim_results: Sequence[ClaimResult]) -> str:
    counts = Counter(result.verdict for result in claim_results)
    text = ", ".join(f"{verdict} ({counts[verdict]})" for verdict in Verdict if counts[verdict])
    return f"Claim {claim_results[0].claim.number}: {text}."


def _format_verdict(result: ClaimResult) -> str:
    has_several_cases = result.checks and any(len(cases) > 1 for cases in result.checks.outcomes.values())
    return result.verdict + (f" ({'; '.join(result.outcome_counts.values())})" if has_several_cases else "")


def select_variant_results(variant: Variant, studies: StudyResults, names: Sequence[str]) -> PaperResults:
    """Select the results of `variant` for the main studies `names`, relabeled as in those studies."""
    suffix = "data" if variant.data else "settings"
    selected = {
        name: _select_variant(variant, studies[f"{name}_{suffix}"])
        for name in names
        if f"{name}_{suffix}" in studies
    }
    return collect_paper_results(selected, [EXCLUDED_DATASET])


def _select_variant(variant: Variant, ds: xr.Dataset) -> xr.Dataset:
    if variant.data:
        return ds.isel(dataset=ds["family"].values == list(map(variant.format_label, ds["source"].values)))
    labels = [label for label in ("backprop", "sbllm", "original") if label in ds["trainer"].values]
    selection = ds.sel(trainer=list(map(variant.format_label, labels)))
    return selection.assign_coords(trainer=np.array(labels, dtype=object))
