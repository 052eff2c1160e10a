import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from regsweep_pipeline.analysis.moments import Moments


@given(st.lists(st.lists(st.floats(-10, 10) | st.just(np.nan), min_size=1), min_size=1))
def test_merged_moments_equal_one_pass_even_far_from_zero(chunks):
    moments = Moments().add(np.array([1e8, 1e8 + 1]))
    for chunk in chunks:
        moments.add(1e8 + np.array(chunk))
    values = np.concatenate([[0, 1], *chunks])
    np.testing.assert_allclose(
        np.array([moments.mean, moments.minimum, moments.maximum]) - 1e8,
        [np.nanmean(values), np.nanmin(values), np.nanmax(values)],
        atol=1e-6,
    )
    assert moments.variance == pytest.approx(np.nanvar(values, ddof=1), rel=1e-5)
