"""The memory layout of a network's weights."""

from functools import lru_cache
from typing import NamedTuple

from regsweep_core.simd.arrays import BufferLayout, Matrix, Vector, round_up_to_lanes


class Weights(NamedTuple):
    """Weights as kernels hold them, with hidden units along the rows, padded with zeros to whole vectors."""

    hidden: Matrix  # (1 + inputs) × hidden units; the first row is the bias
    output: Matrix  # outputs × hidden units
    bias: Vector  # of the outputs; padded too

    @staticmethod
    def get_shapes(inputs: int, hidden_units: int, outputs: int) -> list[tuple[int, ...]]:
        return [
            (1 + inputs, round_up_to_lanes(hidden_units)),
            (outputs, round_up_to_lanes(hidden_units)),
            (round_up_to_lanes(outputs),),
        ]

    @staticmethod
    def create_zeros(inputs: int, hidden_units: int, outputs: int) -> Weights:
        return Weights(*_build_layout(inputs, hidden_units, outputs).allocate_buffers())


@lru_cache(maxsize=256)
def _build_layout(inputs: int, hidden_units: int, outputs: int) -> BufferLayout:
    return BufferLayout(*Weights.get_shapes(inputs, hidden_units, outputs))
