"""The arrays that kernels work on. Their annotations double as the compiled signatures."""

import ctypes
import math
import threading
from typing import Annotated, Any

import numpy as np

from regsweep_core.protocol import FloatArray, IndexArray
lazy from regsweep_core.simd.cpu import LANES

CACHE_LINE = 8  # elements
BLOCK = 31 * CACHE_LINE  # an odd number of lines spreads a block's rows over the cache's sets
MAX_REUSED_ELEMENTS = 2**15  # up to this size, allocating a fit's arrays can take a tenth of its time

Labels = Annotated[IndexArray, "int64[::1]"]
Vector = Annotated[FloatArray, "float64[::1]"]
Matrix = Annotated[FloatArray, "float64[:, ::1]"]
View = Annotated[FloatArray, "float64[:, :]"]  # part of a matrix, or its transpose
Blocks = Annotated[FloatArray, "float64[:, :, ::1]"]


def round_up_to_lanes(count: int) -> int:
    """Round `count` up to a multiple of LANES."""
    return -(-count // LANES) * LANES


def split_equal_blocks(rows: int) -> tuple[int, int]:
    """Return the minimum number of cache-sized blocks for `rows`, and their padded width."""
    blocks = -(-rows // BLOCK)
    return blocks, round_up_to_lanes(-(-rows // blocks))


class BufferLayout:
    """Arrays of given shapes, backed by one allocation so that each starts on a cache line."""

    def __init__(self, *shapes: tuple[int, ...]) -> None:
        self.offsets = []
        self.size = 0
        self._thread_cache = threading.local()
        for shape in shapes:
            self.offsets.append((shape, 8 * self.size))
            self.size += -(-math.prod(shape) // CACHE_LINE) * CACHE_LINE

    def allocate_buffers(self) -> tuple[Any, ...]:
        """Return the arrays, filled with zeros."""
        memory = np.zeros(self.size + CACHE_LINE)
        alignment_offset = -ctypes.addressof(ctypes.c_char.from_buffer(memory.data)) % (8 * CACHE_LINE)
        return tuple(
            [
                np.ndarray(shape, np.float64, memory, alignment_offset + offset)
                for shape, offset in self.offsets
            ]
        )

    def acquire_buffers(self, zeroed: bool = True) -> tuple[Any, ...]:
        """Like `allocate_buffers`, but small arrays are cached and valid until this thread's next call."""
        arrays: tuple[Any, ...] = getattr(self._thread_cache, "arrays", ())
        if arrays:
            if zeroed:
                arrays[0].base.fill(0)
            return arrays
        arrays = self.allocate_buffers()
        if self.size <= MAX_REUSED_ELEMENTS:
            self._thread_cache.arrays = arrays
        return arrays
