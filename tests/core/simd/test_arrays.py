from hypothesis import given
from hypothesis import strategies as st

from regsweep_core.simd.arrays import BufferLayout


@given(st.lists(st.tuples(st.integers(1, 9), st.integers(1, 9)), min_size=1))
def test_a_layout_gives_aligned_arrays_that_do_not_overlap(shapes):
    arrays = BufferLayout(*shapes).allocate_buffers()
    for array in arrays:
        array += 1
    assert [(a.shape, a.ctypes.data % 64, a.max()) for a in arrays] == [(shape, 0, 1) for shape in shapes]
