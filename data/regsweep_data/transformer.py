"""Standard preprocessing as a scikit-learn transformer, for models that are saved and given raw rows.

It refers only to scikit-learn, pandas and NumPy, so it unpickles where regsweep is not installed.
"""

from itertools import groupby
from operator import methodcaller
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, OneHotEncoder, StandardScaler

from regsweep_data.dataset import DataError, FloatArray
from regsweep_data.preprocessing import Scale
from regsweep_data.rows import Rows

_SCALERS = {"standard": StandardScaler, "minmax": MinMaxScaler}


def fit_transformer(train_rows: Rows, scale: Scale, keep_nan: bool, expected: FloatArray) -> Any:
    """Fit a transformer on `train_rows`, and verify that it maps their raw inputs to `expected`."""
    raw_inputs, codes, steps = train_rows.unprocessed_inputs, train_rows.inputs, []
    if train_rows.is_sparse:
        codes = codes.toarray()
        steps.append(FunctionTransformer(methodcaller("toarray")))
    elif raw_inputs.ndim == 1:
        steps.append(FunctionTransformer(pd.DataFrame))

    # One transformer per run of adjacent columns of the same kind preserves the column order. Columns are
    # selected by position, so arrays are accepted too; a DataFrame is still matched by its column names.
    kinds = [
        "categorical" if levels else "empty" if np.isnan(column).all() else "numeric"
        for levels, column in zip(train_rows.categories, codes.T, strict=True)
    ]
    transformers = []
    for kind, run in groupby(range(len(kinds)), key=kinds.__getitem__):
        columns = list(run)
        if kind == "categorical":
            transformer = _make_encoder(pd.DataFrame(raw_inputs).iloc[:, columns], codes[:, columns])
        elif kind == "empty":
            transformer = _convert_before(np.float64, FunctionTransformer(np.zeros_like))
        else:
            imputer = "passthrough" if keep_nan else SimpleImputer(strategy="median")
            transformer = _convert_before(np.float64, imputer)
        transformers.append((f"{kind}_{columns[0]}", transformer, columns))
    steps.append(ColumnTransformer(transformers))
    if scale != "none":
        steps.append(_SCALERS[scale]())

    pipeline = make_pipeline(*steps)
    problem = "cannot be given a transformer for raw rows, because its columns were converted when read"
    advice = "Give numeric columns a numeric dtype, and spell each category in one way."
    try:
        actual = pipeline.fit_transform(raw_inputs)
    except (TypeError, ValueError) as error:
        raise DataError(f"{problem} ({error}). {advice}") from error
    # The tolerance allows for cancellation in a column whose spread is far below its mean.
    if actual.shape != expected.shape or not np.allclose(actual, expected, atol=1e-4, equal_nan=True):
        raise DataError(f"{problem}. {advice}")
    return pipeline


def _make_encoder(raw_columns: pd.DataFrame, codes: FloatArray) -> Any:
    """Return a one-hot encoder with the categories in the order of their codes, and missing values last."""
    values = raw_columns.to_numpy(dtype=object, na_value=np.nan)
    categories = [
        column[np.unique(column_codes, return_index=True)[1]]
        for column, column_codes in zip(values.T, codes.T, strict=True)
    ]
    encoder = OneHotEncoder(categories=categories, handle_unknown="ignore", sparse_output=False)
    return _convert_before(object, encoder)


def _convert_before(dtype: type, transformer: Any) -> Any:
    """Precede `transformer` with a conversion to an ndarray in which every missing value is NaN."""
    return make_pipeline(
        FunctionTransformer(pd.DataFrame),
        FunctionTransformer(methodcaller("astype", object if dtype is object else "Float64")),
        FunctionTransformer(methodcaller("to_numpy", dtype=dtype, na_value=np.nan)),
        transformer,
    )
