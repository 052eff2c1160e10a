"""The four claims of Hamamoto et al. (1997), and the checks for each."""

from collections.abc import Iterable

import pandas as pd
import xarray as xr

from regsweep_pipeline.analysis import formatting
from regsweep_pipeline.papers.number_formats import (
    format_differences,
    format_list,
    format_metric,
    format_number,
    format_percentage_points,
    format_range,
    format_ratio,
)
from regsweep_pipeline.papers.published import ANTI_DECAY, MIN_SPEED_UP
from regsweep_pipeline.papers.results import (
    PaperResults,
    compare_configurations,
    select_minimum_rows,
    select_trainer,
    summarize_configurations,
)
from regsweep_pipeline.papers.verdicts import (
    CheckResults,
    Claim,
    classify_cases,
    describe_significant_changes,
    find_significant_changes,
    is_evaluable,
)

ERROR_MARGIN = 0.02  # quantifies "comparable", which the paper does not define
MIN_WEIGHT_GROWTH = 2  # quantifies "greatly", which the paper does not define
_CASES = "The cases are the four Ness datasets and each hidden size on 8OX, at λ = −0.1 against λ = 0."


def compare_cases(results: PaperResults, metric: str, ratio: float = 1) -> pd.DataFrame | None:
    """Return one row per case, with the mean of `metric` at λ = −0.1 (`anti`) and at λ = 0 (`plain`).

    The paired `difference` is `anti - ratio * plain`, so its sign says whether `anti / plain > ratio`.
    """
    frames = [
        _compare_study(ds, metric, ratio) for ds in (results.ness, results.characters) if ds is not None
    ]
    return pd.concat(frames, ignore_index=True) if frames else None


def _compare_study(ds: xr.Dataset, metric: str, ratio: float) -> pd.DataFrame:
    ds = select_trainer(ds, "backprop", weight_decay=[ANTI_DECAY, 0])
    means = summarize_configurations(ds, metric)["mean"]
    scaled = ds[metric].where(ds["weight_decay"] == ANTI_DECAY, ratio * ds[metric])
    rows = compare_configurations(ds.assign({metric: scaled}), {"weight_decay": 0}, metric)
    is_anti = rows["weight_decay"] == ANTI_DECAY
    rows = rows[is_anti]
    hidden_units = rows["hidden_units"].map(", m = {:g}".format) if "hidden_units" in rows else ""
    return rows.assign(
        case=rows["dataset"] + hidden_units, anti=means[is_anti], plain=means[~is_anti].to_numpy()
    )


def _format_mean_columns(rows: pd.DataFrame) -> dict[str, list[str]]:
    metric = rows["metric"].iloc[0]
    return {
        f"{formatting.get_metric_title(metric)}, λ = 0": [
            format_metric(mean, metric) for mean in rows["plain"]
        ],
        "λ = −0.1": [format_metric(mean, metric) for mean in rows["anti"]],
    }


def build_summary_table(results: PaperResults) -> pd.DataFrame | None:
    """Return each case's epochs, speed-up and test error."""
    epochs, errors = compare_cases(results, "epochs"), compare_cases(results, "test_error")
    if epochs is None or errors is None:
        return None

    def format_changes(rows: pd.DataFrame) -> Iterable[str]:
        return list(map(" → ".join, zip(*_format_mean_columns(rows).values(), strict=True)))

    return pd.DataFrame(
        {
            "case": epochs["case"],
            "epochs": format_changes(epochs),
            "speed-up (paper: 10× or more)": (epochs["plain"] / epochs["anti"]).map(format_ratio),
            "test error (paper: comparable)": format_changes(errors),
        }
    )


def check_speed_up(results: PaperResults) -> CheckResults | None:
    if (rows := compare_cases(results, "epochs", 1 / MIN_SPEED_UP)) is None:
        return None
    outcomes = classify_cases(rows["high"] <= 0, rows["low"] > 0, is_evaluable(rows))
    speed_up = rows["plain"] / rows["anti"]
    table = {"case": rows["case"], **_format_mean_columns(rows), "speed-up": speed_up.map(format_ratio)}
    return CheckResults(
        {"Ten times fewer epochs": outcomes},
        pd.DataFrame(table | {"outcome": outcomes}),
        f"The speed-up is {format_range(speed_up, format_ratio)}.",
    )


def check_test_error(results: PaperResults) -> CheckResults | None:
    if (rows := compare_cases(results, "test_error")) is None:
        return None
    outcomes = classify_cases(rows["high"] <= ERROR_MARGIN, rows["low"] > ERROR_MARGIN, is_evaluable(rows))
    table = {
        "case": rows["case"],
        **_format_mean_columns(rows),
        "difference in points": format_differences(rows),
    }
    return CheckResults(
        {"At most 2 points worse": outcomes},
        pd.DataFrame(table | {"outcome": outcomes}),
        f"The mean error changes by {format_range(rows['difference'], format_percentage_points)} points: "
        f"{describe_significant_changes(rows)}.",
    )


def check_weight_growth(results: PaperResults) -> CheckResults | None:
    norms = compare_cases(results, "weight_norm", MIN_WEIGHT_GROWTH)
    epochs, at_goal, flat = (
        compare_cases(results, name) for name in ("epochs", "stopped_at_goal", "stopped_flat")
    )
    if norms is None or epochs is None or at_goal is None or flat is None:
        return None
    doubles = classify_cases(norms["low"] >= 0, norms["high"] < 0, is_evaluable(norms))
    converges = at_goal["anti"] + flat["anti"] > 0.5
    stops_earlier = classify_cases(
        converges & (epochs["high"] < 0), ~converges | (epochs["low"] >= 0), is_evaluable(epochs)
    )

    def format_stop_reasons(column: str) -> list[str]:
        shares = zip(at_goal[column], flat[column], abs(1 - at_goal[column] - flat[column]), strict=True)
        return [" / ".join(format_number(100 * share, ".0f") for share in case) for case in shares]

    table = {
        "case": norms["case"],
        **_format_mean_columns(norms),
        "doubles": doubles,
        "% at goal / flat / at limit, λ = 0": format_stop_reasons("plain"),
        "the same, λ = −0.1": format_stop_reasons("anti"),
        "stops earlier": stops_earlier,
    }
    return CheckResults(
        {"Weight norm at least doubles": doubles, "Stops earlier": stops_earlier},
        pd.DataFrame(table),
        f"The norm grows {format_range(norms['anti'] / norms['plain'], format_ratio)}.",
    )


def check_best_decay(results: PaperResults) -> CheckResults | None:
    if results.ness is None:
        return None
    ds = select_trainer(results.ness, "backprop")
    rows = compare_configurations(ds.isel(setting=ds["weight_decay"].values < 0), {})
    best = select_minimum_rows(rows, "difference")
    _, is_worse = find_significant_changes(rows, "p_holm")
    candidates = rows[~is_worse].groupby("dataset", sort=False)["weight_decay"].agg(list)
    common = sorted(set.intersection(*map(set, candidates)))
    has_single_best = bool(common) and all(len(decays) == 1 for decays in candidates)
    table = {
        "case": list(best["dataset"]),
        "best λ below 0": list(map(format_number, best["weight_decay"])),
        "not significantly worse": list(map(format_list, candidates)),
        "best λ of any sign": list(
            map(format_number, select_minimum_rows(summarize_configurations(ds))["weight_decay"])
        ),
    }
    summary = f"The negative λ with the lowest mean error is {format_range(best['weight_decay'])}."
    if common:
        summary += f" No dataset is significantly worse at {format_list(common, ' or ')}."
    outcomes = classify_cases([not common], [has_single_best], [is_evaluable(rows).all()])
    return CheckResults({"The best λ differs significantly": outcomes}, pd.DataFrame(table), summary)


CLAIMS = (
    Claim(
        1,
        "Ten times faster",
        "Anti-regularization learns at least ten times faster than back-propagation.",
        f"{_CASES} The check is that the mean epochs fall at least tenfold.",
        check_speed_up,
        datasets=("ness", "8ox"),
        required_datasets=("ness",),
    ),
    Claim(
        2,
        "Comparable error",
        "Its error is comparable or smaller, across hidden sizes too.",
        f"{_CASES} The check is that the mean test error rises by at most 2 percentage points.",
        check_test_error,
        datasets=("ness", "8ox"),
        required_datasets=("ness", "8ox"),
    ),
    Claim(
        3,
        "Weights grow; stops earlier",
        "It makes the weights grow greatly, and so stops early.",
        f"{_CASES} First, the mean weight norm at least doubles. Second, the mean epochs fall, and most fits "
        "stop before the epoch limit: at the MSE goal, or because the MSE is flat.",
        check_weight_growth,
        datasets=("ness", "8ox"),
        required_datasets=("ness",),
    ),
    Claim(
        4,
        "Best λ varies",
        "The best λ depends on the data.",
        "The one case is the four Ness datasets together. It passes if every negative λ is worse than the "
        "best on at least one dataset (Holm's p < 0.05), and fails if one λ is significantly best on all.",
        check_best_decay,
        datasets=("ness",),
        required_datasets=("ness",),
    ),
)
