import numpy as np
import pytest
from scipy import sparse

from regsweep_data.rows import Rows
from regsweep_data.sketch import compute_row_sketch, estimate_row_overlap

TABLE = np.random.default_rng(0).normal(size=(2000, 5))


def estimate_overlap(*tables):
    rows = (Rows.from_numeric_arrays(table[:, :-1], table[:, -1] > 0) for table in tables)
    return estimate_row_overlap(*map(compute_row_sketch, rows))


@pytest.mark.parametrize(
    ("rows", "expected"),
    [(slice(999, None, -1), 1), (slice(1100), 0.95), (slice(500, 1500), 0.5), (slice(1000, 2000), 0)],
)
def test_overlap_is_the_fraction_of_shared_rows(rows, expected):
    assert estimate_overlap(TABLE[:1000], TABLE[rows]) == pytest.approx(expected, abs=0.1)


def test_overlap_of_small_tables_is_exact():
    assert estimate_overlap(TABLE[:40], TABLE[10:70]) == 30 / 50


@pytest.mark.parametrize("column", range(4))
def test_rows_are_recognized_after_one_input_is_shuffled(column):
    edited = TABLE.copy()
    np.random.default_rng(1).shuffle(edited[:, column])
    assert estimate_overlap(TABLE, edited) == 1


def test_independent_samples_of_discrete_rows_do_not_overlap():
    assert estimate_overlap(np.sign(TABLE[:1000]), np.sign(TABLE[1000:])) == 0


def test_sketch_is_stable_because_snapshots_store_it():
    rows = Rows.from_numeric_arrays(np.array([[1.5, 2.0]]), np.array([3.0]))
    assert compute_row_sketch(rows) == ["63926fa3", "51cbbd3f", "93398c47"]


def test_sparse_inputs_have_the_sketch_of_their_dense_form():
    inputs = np.maximum(TABLE[:, :1], 0)
    dense, compressed = (
        Rows.from_numeric_arrays(x, TABLE[:, -1]) for x in (inputs, sparse.csr_array(inputs))
    )
    assert compute_row_sketch(compressed) == compute_row_sketch(dense)
