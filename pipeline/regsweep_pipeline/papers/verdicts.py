"""Outcomes of single cases, and the rule that aggregates them into a claim's verdict."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

import pandas as pd

from regsweep_pipeline.papers.results import PaperResults

SIGNIFICANCE_LEVEL = 0.05
MIN_TRIALS = 3  # with fewer, the Kruskal-Wallis test cannot reach 0.05 for any scores
VERDICT_RULE = (
    "A claim has one or two checks, each applied to several cases. A case passes or fails only if its 95% "
    "interval, or its test at p < 0.05, decides the check; otherwise it is inconclusive. It is not evaluated "
    f"if one of its trials diverged, failed or did not run, or if it has fewer than {MIN_TRIALS} trials. A "
    "check holds if every case passes, and holds where decided if some pass and none fails. With failures, "
    "it holds in part if at least as many cases pass, and otherwise does not hold. It is inconclusive if no "
    "case is decided, and not comparable if half are not evaluated. A claim takes the weaker verdict of its "
    "checks, but holds in part if one check supports it and the other does not hold. It depends on unstated "
    "settings if it does not hold with the headline settings but is supported in the sensitivity table, or "
    "the reverse. It is not run if a required dataset is missing. Tests are not adjusted across cases."
)


class Outcome(StrEnum):
    """The result of one check on one case."""

    PASS = "pass"
    FAIL = "fail"
    INCONCLUSIVE = "inconclusive"
    NOT_EVALUATED = "not evaluated"


class Verdict(StrEnum):
    """The result of a check or a claim, from the strongest to the weakest."""

    HOLDS = "holds"
    HOLDS_WHERE_DECIDED = "holds where decided"
    INCONCLUSIVE = "inconclusive"
    HOLDS_IN_PART = "holds in part"
    SETTING_DEPENDENT = "depends on unstated settings"
    DOES_NOT_HOLD = "does not hold"
    NOT_COMPARABLE = "not comparable"
    NOT_RUN = "not run"


_SUPPORTING_VERDICTS = {Verdict.HOLDS, Verdict.HOLDS_WHERE_DECIDED, Verdict.HOLDS_IN_PART}


@dataclass(frozen=True)
class CheckResults:
    """The outcomes of a claim's checks."""

    outcomes: Mapping[str, Sequence[Outcome]]  # by check name, one per case
    table: pd.DataFrame  # formatted values behind the outcomes
    summary: str


@dataclass(frozen=True)
class Claim:
    number: int
    title: str
    statement: str
    rule: str
    run_checks: Callable[[PaperResults], CheckResults | None]
    datasets: Sequence[str]  # catalog names
    required_datasets: Sequence[str] = ()  # without these the verdict is NOT_RUN


@dataclass(frozen=True)
class ClaimResult:
    claim: Claim
    verdict: Verdict
    checks: CheckResults | None
    missing_datasets: Sequence[str]
    sensitivity_note: str = ""

    @property
    def outcome_counts(self) -> dict[str, str]:
        checks = self.checks.outcomes if self.checks else {}
        return {name: format_outcome_counts(outcomes) for name, outcomes in checks.items()}

    @property
    def rationale(self) -> str:
        """The outcome counts and statistics that determine the verdict."""
        sentences = [f"{name}: {counts}." for name, counts in self.outcome_counts.items()]
        sentences += [self.checks.summary if self.checks else "", self.sensitivity_note]
        if missing := self.missing_datasets:
            sentences.append(
                f"Without {', '.join(missing) if len(missing) < 4 else f'{len(missing)} datasets'}."
            )
        return " ".join(filter(None, sentences))


def evaluate_claim(claim: Claim, results: PaperResults) -> ClaimResult:
    checks = claim.run_checks(results)
    missing = [name for name in claim.datasets if name in results.missing_datasets]
    if checks is None or set(missing) & set(claim.required_datasets):
        return ClaimResult(claim, Verdict.NOT_RUN, checks, missing)
    verdicts = set(map(aggregate_outcomes, checks.outcomes.values()))
    verdict = max(verdicts, key=list(Verdict).index)
    if verdict is Verdict.DOES_NOT_HOLD and verdicts & _SUPPORTING_VERDICTS:
        verdict = Verdict.HOLDS_IN_PART
    return ClaimResult(claim, verdict, checks, missing)


def apply_sensitivity_result(headline: ClaimResult, variant: ClaimResult, label: str) -> ClaimResult:
    """Mark `headline` as SETTING_DEPENDENT if the variant named `label` reverses its verdict."""
    verdicts = {headline.verdict, variant.verdict}
    if not (Verdict.DOES_NOT_HOLD in verdicts and verdicts & _SUPPORTING_VERDICTS):
        return headline
    note = (
        f"With these headline settings the claim {headline.verdict}; with {label}, explored after the "
        f"results were known, it {variant.verdict} ({'; '.join(variant.outcome_counts.values())})."
    )
    return replace(headline, verdict=Verdict.SETTING_DEPENDENT, sensitivity_note=note)


def aggregate_outcomes(outcomes: Sequence[Outcome]) -> Verdict:
    counts = Counter(outcomes)
    if 2 * counts[Outcome.NOT_EVALUATED] >= len(outcomes):
        return Verdict.NOT_COMPARABLE
    if counts[Outcome.FAIL]:
        return (
            Verdict.HOLDS_IN_PART if counts[Outcome.PASS] >= counts[Outcome.FAIL] else Verdict.DOES_NOT_HOLD
        )
    if not counts[Outcome.PASS]:
        return Verdict.INCONCLUSIVE
    return Verdict.HOLDS if counts[Outcome.PASS] == len(outcomes) else Verdict.HOLDS_WHERE_DECIDED


def format_outcome_counts(outcomes: Sequence[Outcome]) -> str:
    if len(outcomes) == 1:
        return outcomes[0]
    return ", ".join(f"{count} {outcome}" for outcome in Outcome if (count := outcomes.count(outcome)))


def is_evaluable(rows: pd.DataFrame) -> pd.Series[bool]:
    return rows["complete"] & (rows["n"] >= MIN_TRIALS)


def classify_cases(
    passes: Iterable[object], fails: Iterable[object], evaluable: Iterable[object]
) -> list[Outcome]:
    """Return each case's outcome. An evaluable case that neither passes nor fails is inconclusive."""
    return [
        (Outcome.PASS if passed else Outcome.FAIL if failed else Outcome.INCONCLUSIVE)
        if evaluated
        else Outcome.NOT_EVALUATED
        for passed, failed, evaluated in zip(passes, fails, evaluable, strict=True)
    ]


def find_significant_changes(
    comparison: pd.DataFrame, p_column: str = "p_value"
) -> tuple[pd.Series[bool], pd.Series[bool]]:
    """Return masks of the rows whose `difference` is significantly negative, and significantly positive."""
    significant = comparison[p_column] < SIGNIFICANCE_LEVEL
    return significant & (comparison["difference"] < 0), significant & (comparison["difference"] > 0)


def describe_significant_changes(comparison: pd.DataFrame) -> str:
    lower, higher = find_significant_changes(comparison)
    return f"significantly lower on {lower.sum()} of {len(comparison)} and higher on {higher.sum()}"
