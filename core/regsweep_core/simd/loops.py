"""Loops that cover an array with spans, calling a step that is compiled for each length of span."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from regsweep_core.simd.compiler import compile_inline, intrinsic
from regsweep_core.simd.cpu import LANES, REGISTER_COUNT
from regsweep_core.simd.inlining import lower_inline
from regsweep_core.simd.tiles import DOUBLE, FUSE, INT32, INT64, SpanType, shuffle_vectors

WIDE_SPAN = min(4, REGISTER_COUNT // 4) * LANES  # enough independent vectors to hide an operation's latency

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def iterate_spans(*lengths: int) -> Decorator:
    """Turn `step(span, *arguments)` into `loop(size, *arguments)`, which covers 0:size.

    Spans take the first of `lengths` while that fits, then the next. If the step returns a tuple of tiles,
    the loop returns the sum of each.
    """

    def decorate_step(function: Callable[..., Any]) -> Any:
        def type_loop(_: Any, size: Any, *arguments: Any) -> Any:
            arguments = tuple(map(types.unliteral, arguments))
            steps = {length: lower_inline(function, [SpanType(length), *arguments]) for length in lengths}
            returned = steps[lengths[0]].signature.return_type
            result = types.UniTuple(types.float64, 0 if returned == types.void else len(returned))

            def generate_code(context: Any, builder: Any, _: Any, values: Any) -> Any:
                zero = ir.VectorType(DOUBLE, LANES)(None)
                totals = [cgutils.alloca_once_value(builder, zero) for _ in result]
                start, operands = INT64(0), cgutils.unpack_tuple(builder, values[1])
                for length, step in steps.items():
                    stop = builder.sub(values[0], builder.urem(builder.sub(values[0], start), INT64(length)))
                    with cgutils.for_range_slice(builder, start, stop, INT64(length)) as (at, _):
                        tiles = step.emit_call(context, builder, [at, *operands])
                        for index, total in enumerate(totals):
                            _accumulate_tile(builder, total, builder.extract_value(tiles, index))
                    start = stop
                sums = [_sum_lanes(builder, builder.load(total)) for total in totals]
                return context.make_tuple(builder, result, sums)

            return result(types.int64, types.StarArgTuple.from_types(arguments)), generate_code

        return intrinsic(type_loop)

    return decorate_step


vectorize_loop = iterate_spans(WIDE_SPAN, LANES)  # for multiples of LANES


def _accumulate_tile(builder: Any, total: Any, tile: Any) -> None:
    term = reduce(partial(builder.fadd, flags=FUSE), cgutils.unpack_tuple(builder, tile))
    if term.type.count < LANES:
        term = shuffle_vectors(
            builder, term, term.type(None), [min(lane, term.type.count) for lane in range(LANES)]
        )
    builder.store(builder.fadd(builder.load(total), term, flags=FUSE), total)


def _sum_lanes(builder: Any, vector: Any) -> Any:
    while half := vector.type.count // 2:
        halves = (shuffle_vectors(builder, vector, vector, range(at, at + half)) for at in (0, half))
        vector = builder.fadd(*halves)
    return builder.extract_element(vector, INT32(0))


def iterate_tiles(shapes: Sequence[tuple[int, int]]) -> Decorator:
    """Turn `step(span, span, *arguments)` into `loop(outer_run, inner_run, *arguments)`.

    A run is `(start, stop, length)`, and the two lengths are one of `shapes`; see `split_even_runs`.
    """

    def decorate_step(function: Callable[..., Any]) -> Any:
        def type_loop(_: Any, outer_run: Any, inner_run: Any, *arguments: Any) -> Any:
            arguments = tuple(map(types.unliteral, arguments))
            steps = {pair: lower_inline(function, [*map(SpanType, pair), *arguments]) for pair in shapes}

            def generate_code(context: Any, builder: Any, _: Any, values: Any) -> None:
                first, second, operands = (cgutils.unpack_tuple(builder, value) for value in values)
                end = builder.append_basic_block()
                switch = builder.switch(builder.add(builder.mul(first[2], INT64(256)), second[2]), end)
                for (outer_length, inner_length), step in steps.items():
                    builder.position_at_end(builder.append_basic_block())
                    switch.add_case(outer_length * 256 + inner_length, builder.block)
                    with (
                        cgutils.for_range_slice(builder, first[0], first[1], INT64(outer_length)) as (i, _),
                        cgutils.for_range_slice(builder, second[0], second[1], INT64(inner_length)) as (j, _),
                    ):
                        step.emit_call(context, builder, [i, j, *operands])
                    builder.branch(end)
                builder.position_at_end(end)

            run = types.UniTuple(types.int64, 3)
            return types.void(run, run, types.StarArgTuple.from_types(arguments)), generate_code

        return intrinsic(type_loop)

    return decorate_step


@compile_inline
def split_even_runs(count: int, longest: int, unit: int) -> tuple[tuple[int, int, int], tuple[int, int, int]]:
    """Split `count` units into the fewest spans, of near-equal length: a run of long and a run of short."""
    spans = max(1, (count + longest - 1) // longest)
    length = longest
    while length > 1 and (length - 1) * spans >= count:  # faster than a division
        length -= 1
    middle = (count - spans * (length - 1)) * length
    return (0, middle * unit, length * unit), (middle * unit, count * unit, (length - 1) * unit)
