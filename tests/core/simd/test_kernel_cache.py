"""Numba's private cache API, on which `kernel_cache` depends."""

import numba

from regsweep_core.simd import kernel_cache
from regsweep_core.simd.inlining import SinglePassCompiler


def add_one(value):
    return value + 1


def test_a_second_load_reads_the_cache_and_does_not_compile(tmp_path, monkeypatch):
    monkeypatch.setattr(kernel_cache, "get_cache_directory", lambda: tmp_path)
    compilations = []
    for _ in range(2):
        compiled = kernel_cache.load_or_compile(
            add_one,
            (numba.float64,),
            {"pipeline_class": SinglePassCompiler},
            lambda: compilations.append(1),
            blocking=True,
        )
        assert compiled.entry_point(1.5) == 2.5
    assert compilations == [1]
    assert list(tmp_path.rglob("*.nbc"))
