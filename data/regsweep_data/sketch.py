"""MinHash sketches, from which the share of rows that two versions of a table have in common is estimated."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from regsweep_data.row_hashing import hash_rows
from regsweep_data.rows import Rows

SKETCH_SIZE = 96  # hashes; the standard error of an overlap is then at most 0.06
_HASH_DTYPE = ">u4"


def compute_row_sketch(rows: Rows) -> list[str]:
    """Return three sketches, in hexadecimal: of whole rows, and of the targets with each half of the inputs.

    After an edit to one input column, the sketch of the other half still identifies the rows.
    """
    middle, width = rows.inputs.shape[1] // 2, rows.inputs.shape[1]
    left, right = hash_rows(rows.inputs[:, :middle]), hash_rows(rows.inputs[:, middle:], middle)
    targets = hash_rows(rows.targets, width)
    return [_encode_smallest(targets + inputs) for inputs in (left + right, left, right)]


def estimate_row_overlap(first: Sequence[str], second: Sequence[str]) -> float:
    """Estimate the rows that two sketched tables share, as a fraction of their mean row count."""
    return max(map(_estimate_sketch_overlap, first, second, strict=True))


def _encode_smallest(hashes: NDArray[np.uint64]) -> str:
    """Encode the smallest hashes, with 0 in the lowest bit if the row is repeated and 1 if it is unique."""
    distinct, counts = np.unique(hashes >> np.uint64(33), return_counts=True)
    flagged = distinct[:SKETCH_SIZE] * np.uint64(2) + (counts[:SKETCH_SIZE] == 1)
    return bytes(flagged.astype(_HASH_DTYPE).tobytes()).hex()


def _estimate_sketch_overlap(first: str, second: str) -> float:
    """Count only unique rows as shared: independent samples have their repeated rows in common too."""
    sketches = [np.frombuffer(bytes.fromhex(text), _HASH_DTYPE) for text in (first, second)]
    limit = min((sketch[-1] for sketch in sketches if len(sketch) == SKETCH_SIZE), default=np.inf)
    left, right = (sketch[sketch <= limit] for sketch in sketches)
    shared_count = np.count_nonzero(np.intersect1d(left, right) % 2)
    return float(2 * shared_count / max(len(left) + len(right), 1))
