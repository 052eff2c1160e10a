"""Detection of identical rows, and the test of whether chance explains them.

Rows are compared by 64-bit hashes. A collision only keeps two different rows on the same side of a split.
"""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from regsweep_data.dataset import IndexArray
from regsweep_data.row_hashing import HashArray, hash_rows
from regsweep_data.rows import Rows

_MAX_BLOCKS = 12  # of adjacent input columns; bounds the number of sorts
_MAX_TESTED_ROWS = 100_000  # distinct rows on which the expectation is estimated
_PREFILTER_COLUMNS = 4
_SATURATED_ROWS_PER_COMBINATION = 10
_FEW_DISTINCT_ROWS = 20


@dataclass(frozen=True)
class Duplicates:
    """The identical rows of a table: rows with equal inputs and equal targets."""

    ids: IndexArray  # equal for identical rows, and numbered in order of first occurrence
    count: int  # rows that repeat an earlier row
    by_chance: bool


def find_duplicates(rows: Rows) -> Duplicates | None:
    """Return the identical rows, or None if all rows are distinct."""
    input_count = rows.inputs.shape[1]
    target_hashes = hash_rows(rows.targets, first_column=input_count)
    if _are_distinct(target_hashes + hash_rows(rows.inputs[:, :_PREFILTER_COLUMNS])):
        return None  # the usual case for continuous inputs, at a fraction of the cost
    edges = np.linspace(0, input_count, min(input_count, _MAX_BLOCKS) + 1).astype(int)
    block_hashes = [hash_rows(rows.inputs[:, start:stop], start) for start, stop in pairwise(edges)]
    block_hashes.append(target_hashes)
    row_hashes = sum(block_hashes[1:], block_hashes[0])
    if _are_distinct(row_hashes):
        return None

    _, first_rows, ids, multiplicities = np.unique(
        row_hashes, return_index=True, return_inverse=True, return_counts=True
    )
    distinct_hashes = [hashes[first_rows] for hashes in block_hashes]
    by_chance = (
        _is_saturated(distinct_hashes[:-1], len(rows))
        or (input_count == 1 and not rows.is_sparse and _is_coarsely_rounded(rows.inputs[:, 0]))
        or _is_explained_by_chance(distinct_hashes, multiplicities)
    )
    return Duplicates(first_rows.argsort().argsort()[ids], len(rows) - len(first_rows), by_chance)


def _are_distinct(hashes: HashArray) -> bool:
    return bool(np.diff(np.sort(hashes)).all())


def _is_saturated(input_hashes: list[HashArray], row_count: int) -> bool:
    """Return whether the rows far outnumber the possible combinations of input values."""
    value_counts = [len(np.unique(hashes)) for hashes in input_hashes]
    combination_count, distinct_count = math.prod(value_counts), len(input_hashes[0])
    # The columns of a dummy-coded category have far fewer combinations than their product.
    if max(value_counts) < distinct_count <= min(_FEW_DISTINCT_ROWS, row_count / 4):
        return True
    return combination_count * _SATURATED_ROWS_PER_COMBINATION <= row_count


def _is_coarsely_rounded(column: NDArray[Any]) -> bool:
    """Return whether values one rounding step apart are about as common as repeated values.

    With a single input, there are no other columns from which to estimate the chance of a match.
    """
    values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
    steps = np.diff(values.astype(np.float64))
    neighbor_count = np.count_nonzero(steps < 1.001 * steps.min(initial=np.inf)) - 1
    return bool(np.count_nonzero(counts > 1) <= 2 * neighbor_count)


def _is_explained_by_chance(block_hashes: list[HashArray], multiplicities: IndexArray) -> bool:
    """Compare the number of distinct rows that are repeated with its expectation under independent sampling.

    Rows that are identical by chance come with many more that agree on only some of the columns; copies do
    not. Divide the columns in two. If `a` rows agree with a given row on only the first part, `b` on only the
    second and `c` on neither, then a·b/c are expected to agree on both. Dependence between the two parts
    lowers this estimate, so the largest over several divisions is used.
    """
    row_hashes, row_count = sum(block_hashes[1:], block_hashes[0]), multiplicities.sum()
    tested = slice(None, None, math.ceil(len(row_hashes) / _MAX_TESTED_ROWS))
    observed = np.count_nonzero(multiplicities[tested] > 1)

    def count_partial_matches(hashes: HashArray) -> NDArray[Any]:
        ids = np.unique(hashes, return_inverse=True)[1]
        return np.bincount(ids, multiplicities)[ids[tested]] - multiplicities[tested]

    def is_explained_by(part_hashes: HashArray) -> bool:
        first, second = count_partial_matches(part_hashes), count_partial_matches(row_hashes - part_hashes)
        neither = row_count - multiplicities[tested] - first - second
        rate = (first * second / np.maximum(neither, 1)).clip(1e-12, 50)
        expected = (1 - rate / np.expm1(rate)).sum()  # P(count ≥ 2 | count ≥ 1) of a Poisson count
        # The factor allows for the remaining dependence, and the square root for sampling noise.
        return bool(expected >= 1 and observed <= 1.5 * expected + 3 * math.sqrt(expected))

    prefixes = np.cumsum(block_hashes[:-1], axis=0)[1:-1]
    return any(map(is_explained_by, (*block_hashes, *prefixes)))
