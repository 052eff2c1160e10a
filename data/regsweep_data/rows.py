"""The values of a dataset as loaded, before any split."""

from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import sha256
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
lazy import pandas as pd

from regsweep_data.dataset import FloatArray, IndexArray, Task

_HASHED_FIELDS = ("inputs", "targets", "groups", "times", "held_out", "weights")
_ROW_ALIGNED_FIELDS = (*_HASHED_FIELDS, "raw_inputs", "table_index")


@dataclass(frozen=True, eq=False)
class Rows:
    """Row-aligned arrays. Categories and classes are stored as codes, and missing values as NaN."""

    inputs: Any  # rows × columns: an ndarray (of integers, where that is smaller) or a CSR matrix
    targets: FloatArray  # rows × targets
    names: tuple[str, ...]
    categories: tuple[tuple[str, ...], ...]  # per column; empty for a numeric column
    target_names: tuple[str, ...] = ("y",)
    classes: tuple[Any, ...] = ()
    groups: IndexArray | None = None
    times: IndexArray | None = None  # ascending; rows with the same timestamp share a value
    held_out: NDArray[np.bool_] | None = None  # true for the rows of a separate test table
    weights: FloatArray | None = None
    raw_inputs: Any = None  # the DataFrame or ndarray that `inputs` encodes
    text_columns: tuple[str, ...] = ()  # columns of free text, which one-hot encoding must not receive
    label_dtype: np.dtype[Any] | None = None  # None: inferred from `classes`
    table_index: IndexArray | None = None  # each row's position in the source table; None: its own position
    is_multilabel: bool = False  # the targets are 0/1 indicators, and there are no `classes`

    @classmethod
    def from_numeric_arrays(
        cls, inputs: NDArray[Any], targets: NDArray[Any], names: tuple[str, ...] = (), **fields: Any
    ) -> Self:
        """Create rows with numeric inputs and one target."""
        names = names or make_default_names(inputs.shape[1])
        return cls(inputs, targets.astype(np.float64).reshape(-1, 1), names, ((),) * len(names), **fields)

    def __len__(self) -> int:
        return len(self.targets)

    @cached_property
    def labels(self) -> IndexArray | None:
        """Each row's class code; None for regression."""
        return self.targets[:, 0].astype(np.int64) if self.classes else None

    @cached_property
    def class_labels(self) -> NDArray[Any] | None:
        """The original label of each class code; None for regression."""
        return np.array(self.classes, self.label_dtype) if self.classes else None

    @property
    def task(self) -> Task:
        return "classification" if self.classes else "multilabel" if self.is_multilabel else "regression"

    @property
    def output_count(self) -> int:
        """The number of classes, or of numeric targets."""
        return len(self.classes) or self.targets.shape[1]

    @property
    def is_sparse(self) -> bool:
        """Whether `inputs` is a sparse matrix."""
        return not isinstance(self.inputs, np.ndarray)

    @cached_property
    def has_missing_numbers(self) -> bool:
        """Whether a numeric column contains NaN."""
        if self.is_sparse:
            return bool(np.isnan(self.inputs.data).any())
        missing = np.isnan(self.inputs)
        return bool(missing.any() and missing[:, [not levels for levels in self.categories]].any())

    @cached_property
    def is_numeric_and_complete(self) -> bool:
        """Whether the inputs need neither encoding nor imputation."""
        return not any(self.categories) and not self.has_missing_numbers

    @property
    def encoded_width(self) -> int:
        """The number of inputs after one-hot encoding. A column of free text counts as one."""
        return sum(
            len(levels) + bool(np.isnan(self.inputs[:, column]).any())
            if levels and self.names[column] not in self.text_columns
            else 1
            for column, levels in enumerate(self.categories)
        )

    @cached_property
    def unprocessed_inputs(self) -> Any:
        """`raw_inputs` or, for catalog datasets and windows, `inputs` with its names and category values."""
        if self.raw_inputs is not None:
            return self.raw_inputs
        if self.is_sparse or (self.names == make_default_names(len(self.names)) and not any(self.categories)):
            return self.inputs
        columns = {
            name: pd.Categorical.from_codes(np.nan_to_num(column, nan=-1).astype(int), pd.Index(levels))
            if levels
            else column
            for name, levels, column in zip(self.names, self.categories, self.inputs.T, strict=True)
        }
        frame = pd.DataFrame(columns)
        return frame.astype(dict.fromkeys(self.text_columns, str))

    def get_table_index(self) -> IndexArray:
        """Return each row's position in the source table."""
        return np.arange(len(self)) if self.table_index is None else self.table_index

    def take_rows(self, index: IndexArray) -> Self:
        """Return the rows at the positions in `index`."""
        fields = {name: getattr(self, name) for name in _ROW_ALIGNED_FIELDS}
        fields["table_index"] = self.get_table_index()
        taken = {name: index_rows(values, index) for name, values in fields.items() if values is not None}
        return replace(self, **taken)

    @cached_property
    def content_hash(self) -> str:
        """A hash of the values, without the names of columns, categories and classes."""
        digest = sha256(repr(([len(levels) for levels in self.categories], len(self.classes))).encode())
        digest.update(b"multilabel" * self.is_multilabel)
        arrays = {name: getattr(self, name) for name in _HASHED_FIELDS}
        if self.is_sparse:
            matrix = arrays.pop("inputs").sorted_indices()
            arrays |= {name: getattr(matrix, name) for name in ("data", "indices", "indptr")}
        for name, array in arrays.items():
            if array is not None:
                digest.update(f"{name} {array.dtype} {array.shape}".encode())
                digest.update(canonicalize_floats(array).data)
        return digest.hexdigest()

    @cached_property
    def raw_input_hash(self) -> str:
        """A hash of what `unprocessed_inputs` has and `content_hash` omits: names, dtypes and raw values."""
        raw_inputs = self.raw_inputs
        if raw_inputs is None:
            return sha256(
                repr((self.names, self.categories, type(self.inputs).__name__)).encode()
            ).hexdigest()
        frame = pd.DataFrame(raw_inputs, copy=False)
        dtypes = [
            (dtype.categories.tolist(), dtype.ordered)
            if isinstance(dtype, pd.CategoricalDtype)
            else str(dtype)
            for dtype in frame.dtypes
        ]
        schema = type(raw_inputs).__name__, raw_inputs.ndim, frame.columns.tolist(), dtypes
        row_hashes = pd.util.hash_pandas_object(frame, index=False).to_numpy()
        return sha256(repr(schema).encode() + row_hashes.tobytes()).hexdigest()


def compute_label_hash(class_labels: NDArray[Any] | None) -> str:
    """Hash class labels with their dtype."""
    description = None if class_labels is None else (str(class_labels.dtype), class_labels.tolist())
    return sha256(repr(description).encode()).hexdigest()


def make_default_names(column_count: int) -> tuple[str, ...]:
    """Return the column names of an array that has none."""
    return tuple(f"x{column}" for column in range(column_count))


def index_rows(values: Any, index: IndexArray) -> Any:
    """Select rows by position from an ndarray, a sparse matrix or a pandas object."""
    return getattr(values, "iloc", values)[index]


def canonicalize_floats(array: NDArray[Any]) -> NDArray[Any]:
    """Return a C-contiguous array with one bit pattern for zero and one for NaN."""
    if array.dtype.kind == "f":
        array = np.where(np.isnan(array), np.nan, array + 0.0)
    return np.ascontiguousarray(array)
