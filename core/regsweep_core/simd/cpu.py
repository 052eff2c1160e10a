"""The vector registers of the CPU that kernels are compiled for. Every tile size derives from them."""

from typing import Any

import numba
from numba.core import codegen

_numba: Any = numba  # Numba's annotations omit most options

CPU_FEATURES: str = _numba.config.CPU_FEATURES
if CPU_FEATURES is None:
    CPU_FEATURES = codegen.get_host_cpu_features()


def get_register_file(features: str) -> tuple[int, int]:
    """Return the float64 elements per vector, and the number of such vectors that the registers hold.

    Where registers have 128 bits, a vector takes two.
    """
    enabled = features.split(",")
    if "+avx512f" in enabled:
        return 8, 32
    return 4, 8 if "+sse2" in enabled and "+avx" not in enabled else 16


LANES, REGISTER_COUNT = get_register_file(CPU_FEATURES)
