"""Operations that move elements between a tile's rows or lanes: inner products, sums and the transpose."""

from functools import partial, reduce
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from regsweep_core.simd.compiler import intrinsic
from regsweep_core.simd.cpu import LANES
from regsweep_core.simd.tiles import DOUBLE, FUSE, TileType, shuffle_vectors

_RUN_SIZES = [size for size in (1, 2, 4) if size < LANES]


def _unpack_rows(builder: Any, tile: Any, vectors_per_row: int) -> list[list[Any]]:
    vectors = list(cgutils.unpack_tuple(builder, tile))
    return [vectors[first : first + vectors_per_row] for first in range(0, len(vectors), vectors_per_row)]


@intrinsic
def multiply_row_pairs(_: Any, left: Any, right: Any) -> Any:
    """The inner product of each row of `left` with each row of `right`, still spread over a vector."""

    def generate_code(context: Any, builder: Any, _: Any, values: Any) -> Any:
        lefts, rights = (_unpack_rows(builder, value, left.vectors_per_row) for value in values)
        add, times = partial(builder.fadd, flags=FUSE), partial(builder.fmul, flags=FUSE)
        sums = [
            reduce(add, map(times, first_vector, second_vector, strict=False))
            for first_vector in lefts
            for second_vector in rights
        ]
        return cgutils.pack_array(builder, sums)

    return TileType(left.height, right.height * LANES)(left, right), generate_code


@intrinsic
def sum_columns(_: Any, tile: Any) -> Any:
    def generate_code(context: Any, builder: Any, _: Any, values: Any) -> Any:
        columns = zip(*_unpack_rows(builder, values[0], tile.vectors_per_row), strict=True)
        return cgutils.pack_array(builder, [reduce(partial(builder.fadd, flags=FUSE), c) for c in columns])

    return TileType(1, tile.width)(tile), generate_code


def _interleave_vectors(builder: Any, first_vector: Any, second_vector: Any, size: int) -> tuple[Any, Any]:
    """Split two vectors into runs of `size` lanes. Return the even runs interleaved, and the odd runs."""
    even = [lane + (LANES - size) * bool(lane & size) for lane in range(LANES)]
    return shuffle_vectors(builder, first_vector, second_vector, even), shuffle_vectors(
        builder, first_vector, second_vector, [lane + size for lane in even]
    )


@intrinsic
def sum_vectors(_: Any, tile: Any) -> Any:
    """Replace each vector of a tile by the sum of its lanes."""
    count = tile.vectors_per_row
    spacing = 1 << (count - 1).bit_length()

    def generate_code(context: Any, builder: Any, _: Any, values: Any) -> Any:
        zero = ir.VectorType(DOUBLE, LANES)(None)
        sums = [
            vector
            for row in _unpack_rows(builder, values[0], count)
            for vector in row + [zero] * (spacing - count)
        ]
        for size in _RUN_SIZES:  # each round merges two vectors into one, and halves the terms of every sum
            sums = [
                builder.fadd(*_interleave_vectors(builder, first_vector, second_vector, size))
                for first_vector, second_vector in zip(sums[::2], [*sums[1::2], zero], strict=False)
            ]
        offsets = [divmod(row * spacing, LANES) for row in range(tile.height)]
        rows = [
            shuffle_vectors(builder, sums[vector_index], zero, range(lane, lane + count))
            for vector_index, lane in offsets
        ]
        return cgutils.pack_array(builder, rows)

    return TileType(tile.height, count)(tile), generate_code


@intrinsic
def transpose_tile(_: Any, tile: Any) -> Any:
    """Transpose a tile of up to LANES × LANES."""

    def generate_code(context: Any, builder: Any, _: Any, values: Any) -> Any:
        zero, widened = tile.vector(None), [min(lane, tile.width) for lane in range(LANES)]
        rows = [*cgutils.unpack_tuple(builder, values[0]), *[zero] * (LANES - tile.height)]
        rows = [shuffle_vectors(builder, row, zero, widened) for row in rows]
        for size in _RUN_SIZES:  # each round swaps the corners of squares of twice this size
            for upper in (row for row in range(LANES) if not row & size):
                rows[upper], rows[upper + size] = _interleave_vectors(
                    builder, rows[upper], rows[upper + size], size
                )
        columns = [shuffle_vectors(builder, row, row, range(tile.height)) for row in rows[: tile.width]]
        return cgutils.pack_array(builder, columns)

    return TileType(tile.width, tile.height)(tile), generate_code
