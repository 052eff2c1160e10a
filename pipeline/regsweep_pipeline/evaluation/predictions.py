"""A trial's test targets and predictions. Arrays hold the test rows of all folds, in fold order."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from regsweep_core.protocol import FloatArray, IndexArray


@dataclass(frozen=True, slots=True)
class TrialTargets:
    """The test rows of one trial, shared by every trainer and setting."""

    row_indices: IndexArray  # among the dataset's rows; a scikit-learn splitter may repeat a row
    fold_sizes: tuple[int, ...]
    y_true: NDArray[Any]  # class indices, or rows × outputs for regression
    weights: FloatArray | None

    @property
    def fold_slices(self) -> list[slice]:
        bounds = itertools.accumulate(self.fold_sizes, initial=0)
        return [slice(start, stop) for start, stop in itertools.pairwise(bounds)]


@dataclass(slots=True)  # not frozen: one is created per trial, and frozen instances cost three times as much
class TrialPredictions:
    """One setting's predictions for a trial's test rows. Floats keep the model's dtype."""

    y_pred: NDArray[Any]  # class indices, or rows × outputs for regression
    y_proba: NDArray[Any] | None = None  # rows × classes
    y_score: NDArray[Any] | None = None  # rows × classes; for two classes, a vector that favors class 1
    errors: Mapping[str, str] | None = None  # by method name, why its output is missing; not stored

    @property
    def nbytes(self) -> int:
        size = self.y_pred.nbytes + (0 if self.y_proba is None else self.y_proba.nbytes)
        return size + (0 if self.y_score is None else self.y_score.nbytes)


def concatenate_arrays(arrays: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """Concatenate the folds' arrays, without copying a single one."""
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)
