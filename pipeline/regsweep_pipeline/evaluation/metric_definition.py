"""What a scorer or a metric function computes: its arguments, direction, range and task."""

import functools
import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

lazy from sklearn.metrics import get_scorer, get_scorer_names

from regsweep_core.protocol import ResponseMethod
lazy from regsweep_core.sklearn_adapter.private_api import is_regression_metric, unpack_scorer

# A function declares which output it takes by the name of its second parameter, as scikit-learn's do.
_METHODS_BY_PARAMETER: Mapping[str, tuple[ResponseMethod, ...]] = {
    "y_prob": ("predict_proba",),
    "y_proba": ("predict_proba",),
    "y_score": ("decision_function", "predict_proba"),
    "pred_decision": ("decision_function",),
}
# These use probabilities or decision values row by row, so unlike ranking metrics they can pool folds.
_ROW_WISE_FUNCTIONS = (
    "brier_score_loss", "d2_brier_score", "d2_log_loss_score", "hinge_loss", "log_loss",
    "top_k_accuracy_score",
)  # fmt: skip
_LIKELIHOOD_RATIOS = ("positive_likelihood_ratio", "negative_likelihood_ratio")
_FUNCTIONS_BY_RANGE = {
    (0.0, 1.0): (
        "accuracy_score", "average_precision_score", "balanced_accuracy_score", "completeness_score",
        "f1_score", "fbeta_score", "fowlkes_mallows_score", "hamming_loss", "homogeneity_score",
        "jaccard_score", "normalized_mutual_info_score", "precision_score", "rand_score", "recall_score",
        "roc_auc_score", "top_k_accuracy_score", "v_measure_score", "zero_one_loss",
    ),
    (-1.0, 1.0): ("adjusted_rand_score", "cohen_kappa_score", "matthews_corrcoef"),
    (-math.inf, 1.0): (
        "adjusted_mutual_info_score", "d2_absolute_error_score", "d2_brier_score", "d2_log_loss_score",
        "d2_pinball_score", "d2_tweedie_score", "explained_variance_score", "r2_score",
    ),
    (0.0, math.inf): ("mutual_info_score", *_LIKELIHOOD_RATIOS),
}  # fmt: skip
UNBOUNDED = (-math.inf, math.inf)


@dataclass(frozen=True)
class MetricDefinition:
    """A metric's value is `sign * function(y_true, response, **kwargs)`."""

    function: Callable[..., Any]
    kwargs: Mapping[str, Any]
    sign: int
    response_methods: tuple[ResponseMethod, ...]  # in order of preference; empty for `predict`
    is_scorer: bool
    needs_estimator: bool  # then the function's arguments are (estimator, X, y)

    @functools.cached_property
    def defaults(self) -> dict[str, Any]:
        """The function's parameters, with the values that they have in a call."""
        parameters = inspect.signature(self.function).parameters
        return {name: parameter.default for name, parameter in parameters.items()} | dict(self.kwargs)

    @property
    def sklearn_name(self) -> str:
        """The function's name if it is scikit-learn's, else an empty string."""
        is_sklearn = str(getattr(self.function, "__module__", "")).startswith("sklearn.metrics")
        return getattr(self.function, "__name__", "") if is_sklearn else ""

    @property
    def task(self) -> str | None:
        """The task that the metric applies to, or None for both."""
        if is_regression_metric(self.function):
            return "regression"
        return "classification" if self.sklearn_name or self.response_methods else None

    @property
    def is_pooled(self) -> bool:
        """Whether a trial's value is computed on all folds together, instead of averaged over them."""
        if self.needs_estimator:
            return False
        return not self.response_methods or self.sklearn_name in _ROW_WISE_FUNCTIONS

    @property
    def own_pos_label(self) -> Any:
        """The `pos_label` that the metric specifies, or None. A default of 1 is only a convention."""
        if "pos_label" in self.kwargs:
            return self.kwargs["pos_label"]
        default = self.defaults.get("pos_label")
        return None if default is inspect.Parameter.empty or default == 1 else default

    @property
    def needs_positive_class(self) -> bool:
        """Whether, with two classes, the value depends on the dataset's positive class."""
        if self.sklearn_name in _LIKELIHOOD_RATIOS:
            return True
        if "pos_label" not in self.defaults or self.own_pos_label is not None:
            return False
        if self.sklearn_name and not self.response_methods:
            return bool(self.defaults.get("average") == "binary")
        return self.sklearn_name not in _ROW_WISE_FUNCTIONS  # the Brier score is symmetric

    @property
    def value_range(self) -> tuple[float, float]:
        name = self.sklearn_name
        if not name or not self.kwargs.keys().isdisjoint(("adjusted", "normalize")):
            return UNBOUNDED
        default = (0.0, math.inf) if name.endswith(("deviance", "error", "loss")) else UNBOUNDED
        low, high = next((key for key, names in _FUNCTIONS_BY_RANGE.items() if name in names), default)
        return (low, high) if self.sign > 0 else (0.0 - high, 0.0 - low)

    def infer_direction(self, name: str) -> bool | None:
        """Return whether greater values are better, or None if nothing declares it."""
        if self.is_scorer:
            return True
        if (declared := getattr(self.function, "greater_is_better", None)) is not None:
            return bool(declared)
        if (direction := _get_scorer_directions().get(self.sklearn_name or name)) is not None:
            return direction
        if name.endswith(("error", "loss")):
            return name.startswith("neg_")
        if self.sklearn_name.endswith(("_score", "_deviance")):
            return self.sklearn_name.endswith("_score")
        return None


def define_metric(metric: Any) -> MetricDefinition | None:
    """Define a scorer's name, a scorer or a function. Return None if `metric` is none of these."""
    if isinstance(metric, str):
        metric = get_scorer(metric)
    if scorer := unpack_scorer(metric):
        methods: Any = tuple(method for method in scorer.response_methods if method != "predict")
        is_supported = set(methods) <= {"predict_proba", "decision_function"}
        if is_supported and (not methods or "predict" not in scorer.response_methods):
            return MetricDefinition(scorer.function, scorer.kwargs, scorer.sign, methods, True, False)
        return MetricDefinition(metric, {}, 1, (), True, True)
    if not callable(metric):
        return None
    parameters = [
        p for p in inspect.signature(metric).parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD
    ]
    required_count = sum(parameter.default is parameter.empty for parameter in parameters)
    if len(parameters) < 2 or required_count > 3:
        return None
    function, kwargs = metric, {}
    if isinstance(metric, functools.partial) and not metric.args and not vars(metric):
        function, kwargs = metric.func, metric.keywords
    methods = _METHODS_BY_PARAMETER.get(parameters[1].name, ()) if required_count < 3 else ()
    return MetricDefinition(function, kwargs, 1, methods, False, required_count == 3)


@functools.cache
def _get_scorer_directions() -> dict[str, bool]:
    """Return whether greater is better, by the names of scikit-learn's scorers and of their functions."""
    directions = {}
    for name in get_scorer_names():
        if scorer := unpack_scorer(get_scorer(name)):
            directions[scorer.function.__name__] = directions[name.removeprefix("neg_")] = scorer.sign > 0
            directions[name] = True
    return directions
