"""64-bit hashes of the rows of a dense or sparse matrix."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from regsweep_data.rows import canonicalize_floats

HashArray = NDArray[Any]  # of uint64, whose arithmetic wraps around

_CHUNK_VALUES = 1 << 15  # fits in the processor's cache


def hash_rows(matrix: Any, first_column: int = 0) -> HashArray:
    """Return the sum of each row's value hashes, so that the hashes of column blocks can be added."""
    row_count, column_count = matrix.shape
    if not isinstance(matrix, np.ndarray):
        totals = _hash_values(matrix.data, matrix.indices + first_column).cumsum()
        return np.asarray(np.diff(np.insert(totals, 0, 0)[matrix.indptr]))
    columns, step = np.arange(column_count) + first_column, max(1, _CHUNK_VALUES // max(column_count, 1))
    return np.concatenate(
        [
            np.einsum("ij->i", _hash_values(matrix[start : start + step], columns))
            for start in range(0, row_count, step)
        ]
    )


def _hash_values(values: NDArray[Any], columns: NDArray[Any]) -> HashArray:
    """Mix the bits of each value with its column index. Zero maps to zero, as sparse matrices need."""
    bits = canonicalize_floats(values.astype(np.float64, copy=False)).view(np.uint64)
    for multiplier in ((2 * columns.astype(np.uint64) + 1) * 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9):
        bits ^= bits >> 32
        bits *= multiplier
    return bits ^ (bits >> 32)
