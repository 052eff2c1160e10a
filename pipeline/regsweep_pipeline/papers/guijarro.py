"""The three claims of Guijarro-Berdiñas et al. (2008), and the checks for each."""

from typing import Any

import pandas as pd
import xarray as xr

from regsweep_pipeline.papers.number_formats import (
    format_differences,
    format_means,
    format_metric,
    format_number,
    format_p_values,
)
from regsweep_pipeline.papers.published import STATED_ALPHAS, TABLE_3, TABLE_4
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
    Outcome,
    classify_cases,
    find_significant_changes,
    is_evaluable,
)

FIGURE_2_DATASET = "oscillation"
DATASETS = (*TABLE_3, *TABLE_4)


def select_stated_grid(ds: xr.Dataset) -> xr.Dataset:
    """Select SBLLM at the values of α that the paper states."""
    return select_trainer(ds, "sbllm", alpha=STATED_ALPHAS)


def select_series(ds: xr.Dataset) -> xr.Dataset:
    return ds.isel(dataset=ds["task"].values == "regression")


def check_curve_shapes(results: PaperResults) -> CheckResults | None:
    if results.sbllm is None:
        return None
    ds = select_series(results.sbllm)
    test = summarize_configurations(select_trainer(ds, "sbllm"))
    evaluable = is_evaluable(test).groupby(test["dataset"], sort=False).all()
    train = summarize_configurations(select_stated_grid(ds), "train")
    curves = train.pivot(index="alpha", columns="dataset", values="mean")[evaluable.index]
    spearman = curves.rank().assign(alpha=range(len(curves))).corr()["alpha"][evaluable.index]
    change = compare_configurations(select_stated_grid(ds), {"alpha": 0}, "train")
    change = change[change["alpha"] == curves.index[-1]].set_index("dataset")
    rises = classify_cases(
        (change["low"] > 0) & (spearman > 0),
        (change["high"] < 0) | ((change["low"] > 0) & (spearman <= 0)),
        evaluable,
    )
    has_minimum = _check_interior_minimum(select_trainer(ds, "sbllm"), test, evaluable)
    best_alphas = select_minimum_rows(test)["alpha"]
    table: dict[str, Any] = {
        "case": list(evaluable.index),
        "train MSE, α = 0": [format_metric(mean, "mse") for mean in curves.iloc[0]],
        "α = 0.03": [format_metric(mean, "mse") for mean in curves.iloc[-1]],
        "rank correlation": [format_number(round(value, 2)) for value in spearman],
        "rises": rises,
        "lowest test MSE at α": list(map(format_number, best_alphas)),
        "falls, then rises": has_minimum,
    }
    rise_count = ((change["difference"] > 0) & (spearman > 0)).sum()
    minimum_count = best_alphas.between(0, test["alpha"].max(), inclusive="neither").sum()
    summary = (
        f"The mean training error rises on {rise_count} of {len(evaluable)} series, and the mean test error "
        f"falls and then rises on {minimum_count}. The first step from α = 0 lowers the training error on "
        f"{(curves.iloc[0] > curves.iloc[1]).sum()}."
    )
    for name, *outcomes in zip(evaluable.index, rises, has_minimum, strict=True):
        if name == FIGURE_2_DATASET:
            summary += f" On the paper's example, Oscillation, the outcomes are {' and '.join(outcomes)}."
    outcomes_by_check = {"Training error rises": rises, "Test error falls, then rises": has_minimum}
    return CheckResults(outcomes_by_check, pd.DataFrame(table), summary)


def _check_interior_minimum(ds: xr.Dataset, test: pd.DataFrame, evaluable: pd.Series[bool]) -> list[Outcome]:
    """Compare each dataset's best interior α with the smallest and the largest α."""
    ends = [test["alpha"].min(), test["alpha"].max()]
    best = select_minimum_rows(test[~test["alpha"].isin(ends)])
    (below_first, above_first), (below_last, above_last) = (
        find_significant_changes(compare_configurations(ds, {"alpha": end}).loc[best.index], "p_holm")
        for end in ends
    )
    return classify_cases(below_first & below_last, above_first | above_last, evaluable)


def check_regularization_gain(results: PaperResults) -> CheckResults | None:
    if results.sbllm is None:
        return None
    ds = select_stated_grid(results.sbllm)
    rows = compare_configurations(ds, {"alpha": 0})
    rows["p_kruskal"] = compare_configurations(ds, {"alpha": 0}, test="kruskal")["p_value"]
    best = select_minimum_rows(rows[rows["alpha"] > 0], "difference")
    by_kruskal, by_default = (
        classify_cases(*find_significant_changes(best, p_column), is_evaluable(best))
        for p_column in ("p_kruskal", "p_holm")
    )
    table = {
        "case": best["dataset"],
        "best α above 0": best["alpha"].map(format_number),
        "change in test MSE, or points of error": format_differences(best),
        "Kruskal-Wallis p": format_p_values(best["p_kruskal"]),
        "by the paper's test": by_kruskal,
        "default test's p": format_p_values(best["p_holm"]),
        "by the default test": by_default,
    }
    return CheckResults(
        {"By the paper's test": by_kruskal, "By the default test": by_default},
        pd.DataFrame(table),
        f"The best α lowers the mean test error on {(best['difference'] < 0).sum()} of {len(best)} datasets.",
    )


def check_scaling_term(results: PaperResults) -> CheckResults | None:
    if results.sbllm is None:
        return None
    ds = results.sbllm.isel(setting=0)  # α = 0, since axes are sorted
    comparison, means = compare_configurations(ds, {"trainer": "original"}), summarize_configurations(ds)
    is_scaled = comparison["trainer"] == "sbllm"
    rows = comparison[is_scaled]
    outcomes = classify_cases(*find_significant_changes(rows), is_evaluable(rows))
    table = {
        "case": rows["dataset"],
        "test MSE or error, original": format_means(means[~is_scaled]),
        "scaled": format_means(means[is_scaled]),
        "difference": format_differences(rows),
        "p": format_p_values(rows["p_value"]),
        "outcome": outcomes,
    }
    return CheckResults(
        {"Lower test error": outcomes},
        pd.DataFrame(table),
        f"The mean is lower on {(rows['difference'] < 0).sum()} of {len(rows)} datasets.",
    )


CLAIMS = (
    Claim(
        5,
        "Train rises; test falls, then rises",
        "In SBLLM, training error rises with α, while test error falls and then rises.",
        "The cases are the 11 series, as the paper says that all resemble its figure 2. First, the mean "
        "training MSE is higher at α = 0.03 than at 0, and its rank correlation with α is positive. Second, "
        "the test MSE at the best α between 0 and 0.1, the largest that was run, is lower than at both, with "
        "Holm's correction for the values of α.",
        check_curve_shapes,
        datasets=tuple(TABLE_3),
        required_datasets=(FIGURE_2_DATASET,),
    ),
    Claim(
        6,
        "α helps: paper's test; default test",
        "α improves every dataset, significantly.",
        "The cases are the 16 datasets, each at its best α of the stated grid. The check is that the test "
        "error is lower than at α = 0. The paper's test is Kruskal-Wallis over trials, which treats repeats "
        "on the same rows as independent and ignores that α was selected. The second check uses regsweep's "
        "default test, with Holm's correction for the values of α.",
        check_regularization_gain,
        datasets=DATASETS,
        required_datasets=DATASETS,
    ),
    Claim(
        7,
        "Scaling helps",
        "The scaling term improves on the original SBLLM.",
        "The cases are the 16 datasets at α = 0, as the original has no penalty. The check is that the test "
        "error is lower with the scaled loss than without. The extended studies also compare the two losses "
        "with a penalty.",
        check_scaling_term,
        datasets=DATASETS,
    ),
)
