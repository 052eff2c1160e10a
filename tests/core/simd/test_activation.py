import numpy as np

from regsweep_core.simd.activation import logistic, logit
from regsweep_core.simd.arrays import Vector
from regsweep_core.simd.compiler import Kernel
from regsweep_core.simd.cpu import LANES
from regsweep_core.simd.loops import WIDE_SPAN, iterate_spans


@iterate_spans(WIDE_SPAN, LANES, 1)
def _apply_activation(at, values, inverse):
    values[at] = logit(values[at]) if inverse else logistic(values[at])


@Kernel
def apply_activation(values: Vector, inverse: bool) -> None:
    _apply_activation(values.size, values, inverse)


def run_activation(values, inverse=False):
    result = np.array(values, float)
    apply_activation(result, inverse)
    return result


def test_the_logistic_is_accurate():
    x = np.linspace(-190, 190, 100_003)
    exact = 1 / (1 + np.exp(-x.astype(np.longdouble)))
    # Rounding x itself changes the result by |x| ε.
    assert np.max(abs(run_activation(x) / exact - 1) / (1.5e-15 + 2.3e-16 * np.maximum(-x, 0))) < 1


def test_the_logistic_saturates_without_denormals_and_keeps_nan():
    low, lower, high, higher, unknown = run_activation([-1e3, -np.inf, 1e300, np.inf, np.nan])
    assert np.finfo(float).tiny < low**3 < 1e-250
    assert (lower, high, higher) == (low, 1, 1)
    assert np.isnan(unknown)


def test_the_logit_is_accurate():
    z = np.linspace(0.001, 0.999, 100_003)
    exact = np.log(z / (1 - z.astype(np.longdouble)))
    np.testing.assert_allclose(run_activation(z, inverse=True), exact, rtol=4e-16, atol=4e-16)
