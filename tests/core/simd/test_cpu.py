import pytest

from regsweep_core.simd.cpu import get_register_file


@pytest.mark.parametrize(
    ("features", "expected"),
    [
        ("+sse2,+avx,+avx2,+avx512f", (8, 32)),
        ("+sse2,+avx,+avx2,-avx512f", (4, 16)),
        ("+sse2,-avx,-avx2,-avx512f", (4, 8)),
        ("+neon,+fp-armv8", (4, 16)),
    ],
)
def test_the_register_file_follows_the_enabled_features(features, expected):
    assert get_register_file(features) == expected
