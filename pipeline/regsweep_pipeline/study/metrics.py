"""From a study's `metrics` and `primary_metric` to validated metrics, bound to each dataset."""

import dataclasses
import functools
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
lazy from sklearn.metrics import get_scorer_names

from regsweep_data.dataset import Dataset
from regsweep_data.suggestions import suggest_name
from regsweep_pipeline.errors import InputError
from regsweep_pipeline.evaluation.metric_definition import MetricDefinition, define_metric
from regsweep_pipeline.evaluation.predictions import TrialPredictions, TrialTargets
from regsweep_pipeline.evaluation.scoring import Scorer
from regsweep_pipeline.hashing.source import hash_json, trace_imports
from regsweep_pipeline.hashing.user_code import CodeReference, LocalModuleImporter, resolve_reference

_TABLE_KEYS = ("use", "name", "greater_is_better")


@dataclass(frozen=True)
class Metric:
    """A scikit-learn scorer or a user's function. `load_scorer` imports its code."""

    name: str
    reference: CodeReference
    is_named_scorer: bool
    greater_is_better: bool | None  # None if nothing declares it
    value_range: tuple[float, float]
    task: str | None  # None for both tasks
    response_methods: tuple[str, ...]
    is_pooled: bool
    is_sklearn_metric: bool
    accepts_weights: bool
    needs_estimator: bool
    needs_positive_class: bool
    # Set by `bind_to_dataset`: the value that the function receives for each class, and the positive one.
    labels: Any = dataclasses.field(default=None, compare=False)
    positive_label: Any = None

    @functools.cached_property
    def key(self) -> str:
        """Its column in the journal. Other code or labels make it another column, which no stored row has."""
        labels = None if self.labels is None else [repr(self.labels.tolist()), repr(self.positive_label)]
        return "metric_" + hash_json([self.reference.name, self.reference.code.get_key_components(), labels])

    def load_scorer(self) -> Scorer:
        """Import the metric. Call this inside `LocalModuleImporter(self.reference.code.local)`."""
        definition = _load_definition(self.name, self.reference, self.is_named_scorer)
        return Scorer(definition, self.labels, self.positive_label)

    def bind_to_dataset(self, dataset: Dataset) -> Metric | None:
        """Return None if it is for the other task. Raise InputError if it cannot score these classes."""
        metadata, labels = dataset.metadata, dataset.class_labels
        if self.task not in (None, "classification" if metadata.label_names else metadata.task):
            return None
        if labels is None:
            if metadata.label_names and self.is_sklearn_metric:
                self._check_labels(len(metadata.label_names))
            return self
        positive_label = None
        if self.needs_positive_class and len(labels) == 2:
            if metadata.positive_class is None:
                first, second = metadata.classes
                raise InputError(
                    f'"{self.name}" depends on which class is positive. '
                    f'Set `positive_class` on the dataset to "{first}" or "{second}".'
                )
            positive_label = labels.tolist()[metadata.classes.index(metadata.positive_class)]
        if self.is_named_scorer:  # these ignore the labels' values, and are several times faster on integers
            if positive_label is None:
                labels = np.arange(len(labels))
            else:
                labels, positive_label = (labels == positive_label).astype(np.int64), 1
        metric = dataclasses.replace(self, labels=labels, positive_label=positive_label)
        if self.is_sklearn_metric:
            metric._check_classes(metadata.weighted)
        return metric

    def _check_labels(self, count: int) -> None:
        """Score perfect predictions, to reject a metric that is undefined for a multi-label target."""
        y_true = np.vstack([np.eye(count, dtype=np.int64), np.ones(count, np.int64)])
        targets, scores = TrialTargets(np.arange(count + 1), (count + 1,), y_true, None), y_true.astype(float)
        with LocalModuleImporter(self.reference.code.local), warnings.catch_warnings(action="ignore"):
            try:
                self.load_scorer().score(targets, TrialPredictions(y_true, scores, scores))
            except TypeError, ValueError:
                raise InputError(
                    f'"{self.name}" cannot score a multi-label target. Use one such as "f1_micro", '
                    '"f1_samples" or "sklearn.metrics:hamming_loss".'
                ) from None

    def _check_classes(self, weighted: bool) -> None:
        """Score perfect predictions, to reject a metric that is undefined for these classes or weights."""
        count = len(self.labels)
        y_true = np.tile(np.arange(count), 2)
        probabilities = np.eye(count)[y_true]
        predictions = TrialPredictions(
            y_true, probabilities, probabilities[:, 1] if count == 2 else probabilities
        )
        with LocalModuleImporter(self.reference.code.local), warnings.catch_warnings(action="ignore"):
            scorer = self.load_scorer()
            for weights in (None, np.ones(len(y_true))) if weighted else (None,):
                try:
                    scorer.score(TrialTargets(y_true, (len(y_true),), y_true, weights), predictions)
                except (TypeError, ValueError) as error:
                    advice = 'Use one that averages over classes, such as "f1_macro" or "roc_auc_ovr".'
                    cause = advice if count > 2 and weights is None else error
                    raise InputError(f'"{self.name}" cannot score {count} classes. {cause}') from None


def resolve_metric(entry: Any, directory: Path) -> Metric:
    """Resolve a scorer's name, a code reference, a Python object, or a table with one of those as `use`."""
    table = entry if isinstance(entry, Mapping) else {"use": entry}
    for key in table.keys() - set(_TABLE_KEYS):
        raise InputError(f'has a table with the unknown key "{key}".{suggest_name(key, _TABLE_KEYS)}')
    use, name, direction = (table.get(key) for key in _TABLE_KEYS)
    if (
        use is None
        or not isinstance(name, str | None)
        or name == ""
        or not isinstance(direction, bool | None)
    ):
        raise InputError(
            'has a table unlike { use = "my_file.py:cost", name = "cost", greater_is_better = false }.'
        )

    is_named_scorer = isinstance(use, str) and not set(use) & set(".:")
    if is_named_scorer and use not in get_scorer_names():
        raise InputError(f'has no scorer "{use}".{suggest_name(use, get_scorer_names())}')
    if is_named_scorer:
        reference = CodeReference(use, use, trace_imports(["sklearn"]))
    else:
        reference = resolve_reference(use, directory)
    default_name = reference.name.rpartition(":")[2].partition(" ")[0].strip("<>")
    with LocalModuleImporter(reference.code.local):
        definition = _load_definition(default_name, reference, is_named_scorer)
    if not isinstance(use, str) and not hasattr(use, "__name__"):  # a scorer or a partial, from Python
        default_name = "neg_" * (definition.sign < 0) + getattr(definition.function, "__name__", default_name)
        default_name = default_name.replace("<lambda>", "lambda")
    return Metric(
        name=name or default_name,
        reference=reference,
        is_named_scorer=is_named_scorer,
        greater_is_better=definition.infer_direction(name or default_name)
        if direction is None
        else direction,
        value_range=definition.value_range,
        task=definition.task,
        response_methods=definition.response_methods,
        is_pooled=definition.is_pooled,
        is_sklearn_metric=bool(definition.sklearn_name) and not definition.needs_estimator,
        accepts_weights="sample_weight" in definition.defaults,
        needs_estimator=definition.needs_estimator,
        needs_positive_class=definition.needs_positive_class,
    )


def _load_definition(name: str, reference: CodeReference, is_named_scorer: bool) -> MetricDefinition:
    metric = reference.target if is_named_scorer else reference.load_object()
    definition = define_metric(metric) if is_named_scorer or not isinstance(metric, str) else None
    if definition is None:
        raise InputError(
            f'"{name}" must be a scorer, or a function of (y_true, y_pred) or of (estimator, X, y).'
        )
    return definition
