"""Standard preprocessing: one-hot encoding, median imputation and scaling, fitted on the training rows.

Each function takes one matrix whose first `train_count` rows are the training rows.
"""

from typing import Literal

import numpy as np

from regsweep_data.dataset import FloatArray, IndexArray
from regsweep_data.rows import Rows

Scale = Literal["standard", "minmax", "none"]


def preprocess_inputs(
    rows: Rows, index: IndexArray, train_count: int, scale: Scale, keep_nan: bool
) -> tuple[FloatArray, tuple[str, ...]]:
    """Return the preprocessed inputs of the rows in `index`, and the names of their columns."""
    inputs = rows.inputs[index].toarray() if rows.is_sparse else rows.inputs.take(index, axis=0)
    inputs, names = inputs.astype(np.float64, copy=False), rows.names
    if not rows.is_numeric_and_complete:
        inputs, names = _encode_inputs(rows, inputs, train_count, keep_nan)
    if scale != "none":
        (_scale_with_nan if keep_nan else _scale_inputs)(inputs, train_count, scale)
    return inputs, names


def _scale_inputs(inputs: FloatArray, train_count: int, scale: Scale) -> None:
    """Scale in place. A column that is constant in the training rows is only shifted."""
    train = inputs[:train_count]
    if scale == "minmax":
        inputs -= train.min(axis=0)
        spread = train.max(axis=0)
    else:
        # Subtracting a row makes a constant column exactly zero. The mean alone leaves a rounding error,
        # which scaling would amplify.
        inputs -= train[0].copy()
        inputs -= np.einsum("ij->j", train) / train_count
        spread = np.sqrt(np.einsum("ij,ij->j", train, train) / train_count)
    inputs /= spread + (spread == 0)


def _scale_with_nan(inputs: FloatArray, train_count: int, scale: Scale) -> None:
    """Scale in place like `_scale_inputs`, ignoring NaN."""
    train = inputs[:train_count]
    inputs -= np.nanmin(train, axis=0)
    if scale == "minmax":
        spread = np.nanmax(train, axis=0)
    else:
        inputs -= np.nanmean(train, axis=0)
        spread = np.nanstd(train, axis=0)
    inputs /= spread + (spread == 0)


def _encode_inputs(
    rows: Rows, inputs: FloatArray, train_count: int, keep_nan: bool
) -> tuple[FloatArray, tuple[str, ...]]:
    """Impute numeric columns, and one-hot encode the categories that occur in the training rows.

    A missing category is a category of its own, so no information is lost if "NA" meant North America.
    """
    blocks, names = [], []
    for column, name, categories in zip(inputs.T, rows.names, rows.categories, strict=True):
        missing = np.isnan(column)
        if categories:
            column[missing] = len(categories)
            train_codes = np.bincount(column[:train_count].astype(np.int64)).nonzero()[0]
            blocks.append(column[:, None] == train_codes)
            levels = (*categories, "(missing)")
            names += [f"{name}={levels[code]}" for code in train_codes]
            continue
        if missing[:train_count].all():  # the model cannot learn from it, so test values would be noise
            column[:] = 0
        elif missing.any() and not keep_nan:
            column[missing] = np.median(column[:train_count][~missing[:train_count]])
        blocks.append(column[:, None])
        names.append(name)
    return np.ascontiguousarray(np.hstack(blocks, dtype=np.float64)), tuple(names)
