"""Explicit vector arithmetic for Numba, spelled like NumPy.

A *span* is a slice whose length is known to the compiler. Indexing an array with spans gives a *tile*, a
small matrix held in vector registers, and tiles broadcast against each other and against numbers:

    total += a[rows, k] * b[k, columns]

A single span indexes the flattened array; a span of columns needs them to be adjacent in memory. Tiles are
generic LLVM vectors, so this runs on any CPU. A product may fuse with a sum, and nothing else is reordered.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model, type_callable

from regsweep_core.simd.compiler import intrinsic
from regsweep_core.simd.cpu import LANES
from regsweep_core.simd.inlining import disable_unrolling

type Span = Any
type Tile = Any

DOUBLE, INT32, INT64 = ir.DoubleType(), ir.IntType(32), ir.IntType(64)
FUSE = ("contract",)


class SpanType(types.Type):
    def __init__(self, length: int) -> None:
        self.length = length
        super().__init__(f"Span({length})")


class TileType(types.Type):
    """Held row by row as vectors. A width is less than LANES, or a multiple of it."""

    def __init__(self, height: int, width: int) -> None:
        self.height, self.width = height, width
        self.vector = ir.VectorType(DOUBLE, min(width, LANES))
        self.vectors_per_row = width // self.vector.count
        self.vectors = ir.ArrayType(self.vector, height * self.vectors_per_row)
        super().__init__(f"Tile({height}, {width})")


register_model(SpanType)(lambda manager, kind: models.PrimitiveModel(manager, kind, INT64))
register_model(TileType)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.vectors))


def shuffle_vectors(builder: Any, first: Any, second: Any, lane_indices: Any) -> Any:
    lane_indices = list(lane_indices)
    return builder.shuffle_vector(
        first, second, ir.Constant(ir.VectorType(INT32, len(lane_indices)), lane_indices)
    )


def _broadcast_to_vectors(context: Any, builder: Any, value: Any, kind: Any, target: TileType) -> list[Any]:
    """Broadcast a number or a tile, and return its vectors."""
    if isinstance(kind, TileType):
        vectors = list(cgutils.unpack_tuple(builder, value))
    else:
        number = context.cast(builder, value, kind, types.float64)
        kind = TileType(1, 1)
        vectors = [builder.insert_element(kind.vector(None), number, INT32(0))]
    if kind.width < target.width:
        splats = [shuffle_vectors(builder, vector, vector, [0] * target.vector.count) for vector in vectors]
        vectors = [vector for vector in splats for _ in range(target.vectors_per_row)]
    return vectors * int(target.height // kind.height)


def _broadcast_types(*kinds: Any) -> TileType | None:
    tiles = [kind for kind in kinds if isinstance(kind, TileType)]
    if not tiles or not all(isinstance(kind, TileType | types.Number) for kind in kinds):
        return None
    height, width = max(tile.height for tile in tiles), max(tile.width for tile in tiles)
    fits = all(tile.height in (1, height) and tile.width in (1, width) for tile in tiles)
    return TileType(height, width) if fits else None


def _map_vectors(emit_code: Callable[..., Any]) -> Callable[..., Any]:
    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = [
            _broadcast_to_vectors(context, builder, value, kind, signature.return_type)
            for value, kind in zip(values, signature.args, strict=True)
        ]
        return cgutils.pack_array(
            builder, [emit_code(builder, *each) for each in zip(*operands, strict=True)]
        )

    return generate_code


def _define_operator(symbol: Any, instruction: str) -> None:
    type_callable(symbol)(lambda _: lambda left, right: _broadcast_types(left, right))
    generate_code = _map_vectors(
        lambda builder, left, right: getattr(builder, instruction)(left, right, flags=FUSE)
    )
    for operands in ((TileType, TileType), (TileType, types.Number), (types.Number, TileType)):
        lower_builtin(symbol, *operands)(generate_code)


for _symbol, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define_operator(getattr(operator, _symbol), _instruction)
    _define_operator(getattr(operator, f"i{_symbol}"), _instruction)


def make_lanewise(emit_code: Callable[..., Any]) -> Any:
    """Make a function of tiles and numbers from one that emits code for a vector of each."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        unpacked = signature.return_type(*signature.args[0])
        return _map_vectors(emit_code)(context, builder, unpacked, cgutils.unpack_tuple(builder, values[0]))

    def type_function(_: Any, *operands: Any) -> Any:
        result: Any = _broadcast_types(*operands)
        return result(types.StarArgTuple.from_types(operands)), generate_code

    return intrinsic(type_function)


def _wrap_llvm_function(name: str) -> Any:
    def emit_code(builder: Any, *vectors: Any) -> Any:
        vector = vectors[0].type
        kind = ir.FunctionType(vector, [vector] * len(vectors))
        function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{vector.count}f64")
        return builder.call(function, vectors)

    return make_lanewise(emit_code)


sqrt = _wrap_llvm_function("sqrt")
multiply_add = _wrap_llvm_function("fmuladd")  # a * b + c, fused even if a * b is used elsewhere

# Both propagate a NaN in the first argument.
clip_below = make_lanewise(lambda builder, x, low: builder.select(builder.fcmp_ordered("<", x, low), low, x))
clip_above = make_lanewise(
    lambda builder, x, high: builder.select(builder.fcmp_ordered(">", x, high), high, x)
)


@make_lanewise
def select_greater(builder: Any, x: Any, y: Any, one: Any, other: Any) -> Any:
    """`one` where x > y, and `other` elsewhere."""
    return builder.select(builder.fcmp_ordered(">", x, y), one, other)


def _infer_tile_type(array: Any, index: Any) -> TileType | None:
    """Return the tile type of `array[index]`, or None if `index` contains no span."""
    parts = getattr(index, "types", [index])
    if not isinstance(array, types.Array) or not any(isinstance(part, SpanType) for part in parts):
        return None
    return TileType(*[1, *(getattr(part, "length", 1) for part in parts)][-2:])


def _get_vector_pointers(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    disable_unrolling(builder)
    kind, index = signature.args[:2]
    tile: Any = _infer_tile_type(kind, index)
    array = context.make_array(kind)(context, builder, values[0])
    if isinstance(index, SpanType):
        rows = [builder.gep(array.data, [values[1]])]
    else:
        row, column = cgutils.unpack_tuple(builder, values[1])
        row_stride, column_stride = cgutils.unpack_tuple(builder, array.strides)
        if tile.width > 1 or kind.layout == "C":
            column_stride = INT64(8)
        start = builder.bitcast(array.data, cgutils.voidptr_t)
        rows = [
            builder.gep(
                builder.gep(start, [builder.mul(row, row_stride)]), [builder.mul(column, column_stride)]
            )
        ]
        rows += [
            builder.gep(rows[0], [builder.mul(INT64(row_offset), row_stride)])
            for row_offset in range(1, tile.height)
        ]
    rows = [builder.bitcast(row, tile.vector.as_pointer()) for row in rows]
    return [builder.gep(row, [INT64(index)]) for row in rows for index in range(tile.vectors_per_row)]


@lower_builtin("tile.load", types.Array, types.Any)  # type: ignore[untyped-decorator]
def _load_tile(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    pointers = _get_vector_pointers(context, builder, signature, values)
    return cgutils.pack_array(builder, [builder.load(pointer, align=8) for pointer in pointers])


@lower_builtin("tile.store", types.Array, types.Any, types.Any)  # type: ignore[untyped-decorator]
def _store_tile(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    tile: Any = _infer_tile_type(*signature.args[:2])
    vectors = _broadcast_to_vectors(context, builder, values[2], signature.args[2], tile)
    for vector, pointer in zip(
        vectors, _get_vector_pointers(context, builder, signature, values), strict=True
    ):
        builder.store(vector, pointer, align=8)
    return context.get_dummy_value()


@infer_global(operator.getitem)
@infer_global(operator.setitem)
class _Indexing(AbstractTemplate):
    def generic(self, arguments: Any, _: Any) -> Any:
        tile = _infer_tile_type(*arguments[:2])
        return tile and (tile if len(arguments) == 2 else types.void)(*arguments)

    def get_impl_key(self, signature: Any) -> str:
        return "tile.load" if len(signature.args) == 2 else "tile.store"


@intrinsic(prefer_literal=True)
def span(_: Any, start: Any, length: Any) -> Any:
    """`start:start + length`, for a constant length."""
    return SpanType(length.literal_value)(types.int64, length), lambda context, builder, _, values: values[0]


@intrinsic
def get_span_start(_: Any, where: Any) -> Any:
    return types.int64(where), lambda context, builder, _, values: values[0]


@intrinsic
def zeros_like(_: Any, tile: Any) -> Any:
    return tile(tile), lambda context, builder, *_: context.get_constant_null(tile)


@intrinsic
def as_tile(_: Any, number: Any) -> Any:
    """A tile of one number, which then follows the tiles' arithmetic."""
    return TileType(1, 1)(number), _map_vectors(lambda builder, row: row)


@intrinsic
def as_scalar(_: Any, tile: Any) -> Any:
    def generate_code(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.extract_element(builder.extract_value(values[0], 0), INT32(0))

    return types.float64(TileType(1, 1)), generate_code


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start to fetch an element of the flattened array into the cache. `index` may be out of bounds."""

    def generate_code(context: Any, builder: Any, _: Any, values: Any) -> None:
        pointer = builder.gep(context.make_array(array)(context, builder, values[0]).data, [values[1]])
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, INT32, INT32, INT32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(
            function, [pointer, INT32(0), INT32(3), INT32(1)]
        )  # read access, high locality, data cache

    return types.void(array, types.int64), generate_code
