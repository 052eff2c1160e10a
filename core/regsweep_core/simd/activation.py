"""The logistic function and its inverse on tiles, without branches or calls, to about 1e-15."""

import math
from typing import Any

from llvmlite import ir

from regsweep_core.simd.compiler import compile_inline
from regsweep_core.simd.tiles import INT64, Tile, clip_above, clip_below, make_lanewise, multiply_add

LN2 = math.log(2)
ROUNDING_BIAS = 1.5 * 2**52 + 1023  # x plus this ends in the exponent bits of 2^round(x)

# Outputs are clamped at 2^-280, or 5e-85, so that a product of three is never a slow denormal.
LARGEST_EXPONENT = 280.0

# The (5, 5) Padé form of 2^r is (even + odd r) / (even - odd r), with these coefficients of r^0 to r^4.
P0, P1, P2, P3, P4 = (c / LN2 ** (5 - n) for n, c in enumerate((30240, 15120, 3360, 420, 30)))

# 2 atanh(s) / s = 2 + A1 s² + A2 s⁴ + ...: a least-squares fit for |s| ≤ 0.2.
A1, A2, A3, A4 = 0.6666666666667309, 0.39999999995982605, 0.28571429424493533, 0.22222136263412826
A5, A6, A7 = 0.1818644366178659, 0.15248494615279742, 0.15381023505205352


def _cast_to_bits(builder: Any, row: Any) -> Any:
    return builder.bitcast(row, ir.VectorType(INT64, row.type.count))


@make_lanewise
def _compute_power_of_two(builder: Any, rounded: Any) -> Any:
    """2^k, given k + ROUNDING_BIAS."""
    bits = _cast_to_bits(builder, rounded)
    return builder.bitcast(builder.shl(bits, bits.type(52)), rounded.type)


@make_lanewise
def _round_log2_ratio(builder: Any, u: Any, v: Any) -> Any:
    """k + ROUNDING_BIAS, for an integer k within 0.59 of log2(u / v), estimated from the bit patterns."""
    gap = builder.sub(_cast_to_bits(builder, u), _cast_to_bits(builder, v))
    k_plus_1024 = builder.lshr(builder.add(gap, gap.type(2**62 + 2**51)), gap.type(52))
    return builder.bitcast(
        builder.add(k_plus_1024, _cast_to_bits(builder, u.type(ROUNDING_BIAS - 1024))), u.type
    )


@compile_inline
def logistic(x: Tile) -> Tile:
    return scaled_logistic(x, 1.0)


@compile_inline
def scaled_logistic(x: Tile, scale: float) -> Tile:
    """1 / (1 + exp(-scale · x)), as 1 / (1 + 2^k 2^r) with k an integer and |r| ≤ ½."""
    exponent = clip_above(clip_below(x * (-scale * (1 / LN2)), -LARGEST_EXPONENT), LARGEST_EXPONENT)
    rounded = exponent + ROUNDING_BIAS
    r = exponent - (rounded - ROUNDING_BIAS)
    r2 = r * r
    even = (P4 * r2 + P2) * r2 + P0
    odd = (r2 + P3) * r2 + P1
    numerator, denominator = multiply_add(odd, r, even), even - odd * r
    return denominator / (denominator + numerator * _compute_power_of_two(rounded))


@compile_inline
def logit(z: Tile) -> Tile:
    """log(z / (1 - z)) for 0 < z < 1, as k log 2 + 2 atanh(s) with k an integer and |s| ≤ 0.2."""
    rounded = _round_log2_ratio(z, 1.0 - z)
    near_z = (1.0 - z) * _compute_power_of_two(rounded)
    s = (z - near_z) / (z + near_z)
    s2 = s * s
    series = ((((((A7 * s2 + A6) * s2 + A5) * s2 + A4) * s2 + A3) * s2 + A2) * s2 + A1) * s2 + 2.0
    return series * s + (rounded - ROUNDING_BIAS) * LN2
