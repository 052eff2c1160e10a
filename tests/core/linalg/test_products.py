import numpy as np
import pytest

from regsweep_core.linalg import products
from regsweep_core.linalg.products import multiply_matrices, multiply_transposed, transpose_matrix
from regsweep_core.simd.arrays import Matrix
from regsweep_core.simd.compiler import Kernel
from regsweep_core.simd.cpu import LANES


@Kernel
def apply_product(out: Matrix, a: Matrix, b: Matrix, transposed: bool, mode: int) -> None:
    if transposed:
        multiply_transposed(out, a, b, mode)
    else:
        multiply_matrices(out, a, b, mode)


@Kernel
def apply_transpose(out: Matrix, a: Matrix) -> None:
    transpose_matrix(out, a)


@pytest.mark.parametrize("mode", [products.SET, products.ADD])
def test_products_are_exact_on_every_shape_of_tile(mode):
    rng = np.random.default_rng(0)
    for rows, columns in np.ndindex(14, 10):
        for transposed, width, depth in ((False, (1 + columns) * LANES, 5), (True, 1 + columns, 3 * LANES)):
            out, a, b = (
                rng.integers(9, size=s).astype(float)
                for s in [(1 + rows, width), (1 + rows, depth), (depth, width)]
            )
            expected = a @ b + out * (mode == products.ADD)
            apply_product(out, a, b.T.copy() if transposed else b, transposed, mode)
            np.testing.assert_array_equal(out, expected)


def test_a_transpose_writes_only_the_top_left_block():
    for rows, columns in np.ndindex(20, 20):
        a, out = 1.0 + np.arange(rows * columns).reshape(rows, columns), np.zeros((21, 22))
        apply_transpose(out, a)
        np.testing.assert_array_equal(out, np.pad(a.T, [(0, 21 - columns), (0, 22 - rows)]))


def test_a_symmetric_product_too_large_for_the_cache_has_its_upper_triangle():
    a, out = np.random.default_rng(0).integers(9, size=(301, 248)).astype(float), np.zeros((301, 301))
    apply_product(out, a, a, True, products.ADD_UPPER)
    np.testing.assert_array_equal(np.triu(out), np.triu(a @ a.T))
