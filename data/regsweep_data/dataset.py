"""The interface between the data package and the pipeline."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.float64]
IndexArray = NDArray[np.int64]
Task = Literal["classification", "regression", "multilabel"]
# "fresh" draws new rows for every trial, and "fixed" has one test set for all trials. A scikit-learn splitter
# with several folds is "random_splitter" if it is reseeded for every trial, and "splitter" otherwise.
SplitKind = Literal["fresh", "holdout", "kfold", "loo", "forward", "fixed", "splitter", "random_splitter"]
# "standard" encodes, imputes and scales; "standard_keep_nan" does not impute; "none" is the table as read.
Preprocessing = Literal["standard", "standard_keep_nan", "none"]


class DataError(ValueError):
    """A dataset's options or file are invalid. The message names the cause."""


class DataUnavailableError(DataError):
    """A catalog file can be neither found nor downloaded. The message says how to obtain it."""


class FixableDataError(DataError):
    """An error that setting the options in `remedy` resolves, as `regsweep init` does."""

    def __init__(self, message: str, **remedy: Any) -> None:
        super().__init__(message)
        self.remedy = remedy


@dataclass(slots=True)  # freezing would slow down the construction of every fold
class Partition:
    """The training, validation or test rows of a fold. It is shared between settings: do not modify it.

    With standard preprocessing, `inputs` is a C-contiguous, finite, read-only float64 matrix. With "none" it
    is a DataFrame, an ndarray or a CSR matrix.
    """

    inputs: Any
    targets: FloatArray  # rows × outputs: one-hot 0/1 for classes, otherwise in the target's units
    labels: IndexArray | None  # indices into `class_labels`; multi-label: rows × labels of 0/1; else None
    index: IndexArray  # positions in the dataset's rows
    class_labels: NDArray[Any] | None
    weights: FloatArray | None

    @property
    def y(self) -> NDArray[Any]:
        """The target as scikit-learn takes it."""
        return decode_targets(self.targets, self.labels, self.class_labels)


def decode_targets(
    targets: FloatArray, labels: IndexArray | None, class_labels: NDArray[Any] | None
) -> NDArray[Any]:
    """Return a new array of the original labels, or of the numeric targets: 1-D if there is one target."""
    if labels is not None:
        return labels.copy() if class_labels is None else class_labels.take(labels)
    return (targets[:, 0] if targets.shape[1] == 1 else targets).copy()


class Fold(Protocol):
    """A training and a test partition. Preprocessing is fitted on the training rows, on first access."""

    @property
    def train_index(self) -> IndexArray: ...

    @property
    def test_index(self) -> IndexArray: ...

    @property
    def train(self) -> Partition: ...

    @property
    def test(self) -> Partition: ...

    @property
    def input_names(self) -> Sequence[str]: ...

    def with_preprocessing(self, preprocessing: Preprocessing) -> Fold:
        """Return a fold of the same rows with this preprocessing. The result is cached."""

    def make_inner_folds(self, fold_count: int) -> Sequence[Fold]:
        """Split the training rows for tuning, respecting groups, duplicates and time."""

    def split_validation(self, fraction: float) -> tuple[Partition, Partition]:
        """Divide `train` into rows to fit on and validation rows, respecting groups, duplicates and time."""

    def make_transformer(self) -> Any:
        """Return a fitted scikit-learn transformer from raw rows to this fold's inputs, or "passthrough"."""


@dataclass(frozen=True)
class DatasetMetadata:
    """The description of a dataset that planning uses and results record."""

    source: str  # a catalog name, file name or URL, without credentials
    task: Task | Literal["function"]  # the latter for the placeholder on which plain functions run
    split: SplitKind
    row_count: int
    train_row_count: int  # of the largest training partition
    input_count: int  # after encoding; an upper bound
    output_count: int
    fold_count: int
    classes: tuple[Any, ...] = ()  # the original labels, in the order of their codes
    identity: str = ""  # "same", "named" or "guess" for the papers' datasets
    credit: str = ""
    bayes_error: float = float("nan")
    notes: tuple[str, ...] = ()  # messages for the user, such as the number of dropped rows
    positive_class: Any = None  # one of `classes`; None unless it is set or has a default
    test_row_count: int = 0  # summed over a trial's folds; approximate where it varies between trials
    overlapping_tests: bool = False  # whether a trial can test a row in several folds
    weighted: bool = False
    sparse: bool = False
    has_missing_values: bool = False  # in numeric columns
    target_names: tuple[str, ...] = ()  # in the order of the outputs, which is the table's

    @property
    def label_names(self) -> tuple[str, ...]:
        """The columns of a multi-label target, which has no `classes`; empty for other tasks."""
        return self.target_names if self.task == "multilabel" else ()


class Dataset(Protocol):
    """Data with its split protocol. It is picklable, and reads no file once loaded."""

    @property
    def metadata(self) -> DatasetMetadata: ...

    @property
    def content_hash(self) -> str:
        """A hash of the values in use, independent of path, spelling and file format."""

    @property
    def label_hash(self) -> str:
        """A hash of the original class labels and their dtype."""

    @property
    def raw_input_hash(self) -> str:
        """With `content_hash`, a hash of the inputs as preprocessing "none" returns them."""

    @property
    def protocol(self) -> Mapping[str, Any]:
        """Every other option that determines the folds, as canonical JSON values with defaults filled in."""

    @property
    def class_labels(self) -> NDArray[Any] | None:
        """The original label of each class code, not necessarily sorted; None for regression."""

    @property
    def y(self) -> NDArray[Any]:
        """The target of every row, as scikit-learn takes it."""

    @property
    def weights(self) -> FloatArray | None:
        """The sample weight of every row."""

    @property
    def table_index(self) -> IndexArray:
        """The position of every row in the source table, which is followed by the test table."""

    def get_raw_inputs(self) -> Any:
        """Return the inputs of every row as preprocessing "none" returns them."""

    def check_preprocessing(self, preprocessing: Preprocessing) -> None:
        """Raise DataError if this preprocessing cannot be applied to the inputs."""

    def make_folds(self, seed: int, trial: int) -> Sequence[Fold]:
        """Return a trial's folds, with standard preprocessing."""

    def make_full_fold(self, seed: int) -> Fold:
        """Return a fold that trains on every row and has no test rows."""
