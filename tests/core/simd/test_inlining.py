"""Numba's private compiler API, on which `inlining` depends."""

import numba

from regsweep_core.simd.compiler import compile_inline


@compile_inline
def divide_by_sum(a, b):
    return a / (a + b), a + b


def test_an_inline_function_is_compiled_into_its_caller_for_each_type():
    caller = numba.njit(lambda a, b: (divide_by_sum(a, 3), divide_by_sum(b, -b)))
    assert caller(1, 2.0) == ((0.25, 4), (float("inf"), 0.0))
    calls = [line for line in caller.inspect_llvm(caller.signatures[0]).splitlines() if " call " in line]
    assert not any("divide_by_sum" in line for line in calls)
