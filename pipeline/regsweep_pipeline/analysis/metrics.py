"""What the analysis knows about a metric: its direction, its range and the variables that hold it."""

import math
from dataclasses import dataclass, replace

import xarray as xr

from regsweep_pipeline.analysis.formatting import PERCENT_METRICS

_NON_NEGATIVE_METRICS = ("train_mse", "test_mse", "epochs", "weight_norm", "fit_seconds")
_BUILT_IN_RANGES = dict.fromkeys(PERCENT_METRICS, (0.0, 1.0)) | dict.fromkeys(
    _NON_NEGATIVE_METRICS, (0.0, math.inf)
)


@dataclass(frozen=True)
class Metric:
    """A variable with one value per trial."""

    name: str
    sign: int  # 1 if lower is better, -1 if greater is better, 0 if unknown
    held_out: bool  # measured on test rows
    is_pooled: bool  # computed on all folds' rows together, not averaged over folds
    value_range: tuple[float, float]  # infinite where unbounded or unknown
    fold_variable: str | None
    jackknife_variable: str | None
    baseline: Metric | None = None  # the same metric of a model that ignores the inputs
    is_output: bool = False  # returned by a plain function


def describe_metric(ds: xr.Dataset, name: str, task_metric: str) -> Metric:
    """Describe the variable `name`, on a dataset whose `fold_score` holds `task_metric`."""

    def find_variable(candidate: str) -> str | None:
        return candidate if candidate in ds.variables else None

    attrs = ds.variables[name].attrs
    if attrs.get("function_output"):
        sign = {None: 0, 0: 1, 1: -1}[attrs.get("greater_is_better")]
        return Metric(name, sign, False, False, (-math.inf, math.inf), None, None, is_output=True)
    is_extra = name in ds.attrs.get("metrics", ())
    greater_is_better = attrs.get("greater_is_better", None if is_extra else False)
    declared_range = attrs.get("valid_min", -math.inf), attrs.get("valid_max", math.inf)
    suffix = "score" if name == task_metric else name
    metric = Metric(
        name,
        sign=0 if greater_is_better is None else -1 if greater_is_better else 1,
        held_out=is_extra or name in ("test_error", "test_mse"),
        is_pooled=bool(attrs.get("pooled", True)),
        value_range=_BUILT_IN_RANGES.get(name, declared_range),
        fold_variable=find_variable(f"fold_{suffix}"),
        jackknife_variable=find_variable(f"jackknife_{suffix}"),
    )
    if not (baseline_name := find_variable(attrs.get("baseline", ""))):
        return metric
    fold_attrs = ds.variables[metric.fold_variable].attrs if metric.fold_variable else {}
    baseline = replace(
        metric,
        name=baseline_name,
        fold_variable=find_variable(fold_attrs.get("baseline", "")),
        jackknife_variable=find_variable(f"jackknife_baseline_{suffix}"),
    )
    return replace(metric, baseline=baseline)
