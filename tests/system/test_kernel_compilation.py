"""Compilation and its cache, in real processes on a copy of the package."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import regsweep_core
from regsweep_core.simd.cpu import CPU_FEATURES

PROBE = """
from regsweep_core.simd.activation import logistic
from regsweep_core.simd.compiler import Kernel
from regsweep_core.simd.tiles import as_scalar, as_tile

@Kernel
def probe(x: float) -> float:
    return as_scalar(logistic(as_tile(x)))

@Kernel
def other(x: float) -> float:
    return x + 1
"""
RUN_PROBE = """
from regsweep_core.simd.compiler import load_kernels
from regsweep_core.probe import probe
load_kernels([probe], lambda: print("compiled"))
print(probe(0.0))
"""
SHARE_COMPILATION = """
from filelock import FileLock
from regsweep_core.simd.compiler import load_kernels
from regsweep_core.simd.kernel_cache import get_cache_directory
from regsweep_core.probe import other, probe

def on_compile():  # reached only if `other` is compiled while `probe` is locked
    print("compiled")
    lock.release()

lock = FileLock(get_cache_directory() / "regsweep_core.probe.probe.lock")
lock.acquire()
load_kernels([probe, other], on_compile)
print(probe(0.0), other(0.0))
"""
FIT_ALL = """
import hashlib, numpy as np
from regsweep_core.backprop import batch, online
from tests.core.examples import BUILT_IN_TRAINERS, fit, get_layer_weights, make_data, resolve_params
from tests.reference import backprop, sbllm
from tests.reference.network import compute_outputs

data, digest = make_data(45, 13, 3), hashlib.sha256()
for name, oracle, params in [
    ("backprop", backprop, {"learning_rate": 0.01}),
    ("backprop", backprop, {"learning_rate": 0.01, "hidden_units": 13}),
    ("backprop", backprop, {"learning_rate": 0.01, "hidden_units": 5}),
    ("backprop", backprop, {"learning_rate": 0.01, "update": "batch"}),
    ("backprop", backprop, {"learning_rate": 0.01, "update": "batch", "hidden_units": 5}),
    ("sbllm", sbllm, {}),
    ("sbllm", sbllm, {"hidden_units": 2}),
]:
    params = resolve_params(name, {"hidden_units": 75, "max_epochs": 3} | params)
    BUILT_IN_TRAINERS[name].warm_up(params, None, lambda: print("compiled"))
    assert batch.run_epochs.compiled is None or params.get("update") != "online"
    network = fit(name, data, **params).predictor
    weights = get_layer_weights(network)
    outputs = network.predict_outputs(data.inputs)[0]
    np.testing.assert_allclose(outputs, compute_outputs(*weights, data.inputs, True), atol=1e-12)
    np.testing.assert_allclose(weights[0], oracle.fit(params, data, 0).w1, atol=1e-9)
    digest.update(weights[0].tobytes() + weights[1].tobytes())
print(digest.hexdigest())
"""
SET_REGISTER_FILE = """
from regsweep_core.simd import cpu
cpu.LANES, cpu.REGISTER_COUNT = cpu.get_register_file({!r})
"""
SHOW_REGISTERS = """
code = online.run_epochs.compiled.library.get_asm_str()
print(any("vfmadd" in line and "ymm" in line for line in code.splitlines()), "zmm" in code)
"""


@pytest.fixture
def start_script(tmp_path):
    shutil.copytree(Path(regsweep_core.__file__).parent, tmp_path / "regsweep_core")
    (tmp_path / "regsweep_core" / "probe.py").write_text(PROBE)
    default_environment = {
        "NUMBA_CACHE_DIR": str(tmp_path / "cache"),
        "PYTHONPATH": str(Path(__file__).parents[2]),
    }

    def start_script(script, **variables):
        command, environment = (
            [sys.executable, "-W", "error", "-c", script],
            os.environ | default_environment | variables,
        )
        return subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, text=True)

    return start_script


def read_output_words(process):
    output = process.communicate()[0]
    assert process.returncode == 0
    return output.split()


def test_one_process_compiles_and_the_others_wait_for_it(start_script):
    processes = [start_script(RUN_PROBE) for _ in range(3)]
    assert sorted(map(read_output_words, processes)) == [["0.5"], ["0.5"], ["compiled", "0.5"]]


def test_a_process_compiles_unlocked_kernels_before_it_waits(start_script):
    assert read_output_words(start_script(SHARE_COMPILATION)) == ["compiled", "0.5", "1.0"]


def test_a_change_in_another_file_compiles_again(start_script, tmp_path):
    assert read_output_words(start_script(RUN_PROBE)) == ["compiled", "0.5"]
    helper = tmp_path / "regsweep_core" / "simd" / "activation.py"
    helper.write_text(helper.read_text().replace("return denominator /", "return 3.0 * denominator /"))
    assert read_output_words(start_script(RUN_PROBE)) == ["compiled", "1.5"]


def test_a_damaged_cache_is_compiled_again(start_script, tmp_path):
    for pattern in ("*.nbc", "*.nbi", None):
        assert read_output_words(start_script(RUN_PROBE)) == ["compiled", "0.5"]
        for file in (tmp_path / "cache").rglob(pattern) if pattern else ():
            file.write_bytes(file.read_bytes()[:100])
    assert read_output_words(start_script(RUN_PROBE)) == ["0.5"]


@pytest.mark.skipif(sys.platform != "linux", reason="sets the user's cache directory as Linux does")
def test_an_unusable_cache_directory_falls_back_to_the_user_cache_and_then_to_a_temporary_one(
    start_script, tmp_path
):
    unusable = str(tmp_path / "regsweep_core" / "probe.py" / "cache")
    directories = {
        "NUMBA_CACHE_DIR": unusable,
        "XDG_CACHE_HOME": str(tmp_path / "user"),
        "TMPDIR": str(tmp_path),
    }
    assert read_output_words(start_script(RUN_PROBE, **directories)) == ["compiled", "0.5"]
    assert read_output_words(start_script(RUN_PROBE, **directories)) == ["0.5"]
    assert read_output_words(start_script(RUN_PROBE, **directories | {"XDG_CACHE_HOME": unusable})) == [
        "compiled",
        "0.5",
    ]
    assert not list(tmp_path.glob("regsweep-kernels-*"))


@pytest.mark.skipif("+avx2" not in CPU_FEATURES, reason="needs a CPU with AVX2")
def test_avx2_code_is_vectorized_correct_and_identical_when_cached(start_script):
    avx2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma"}
    *announcements, digest, uses_256_bits, uses_512_bits = read_output_words(
        start_script(FIT_ALL + SHOW_REGISTERS, **avx2)
    )
    assert (announcements, uses_256_bits, uses_512_bits) == (["compiled"] * 4, "True", "False")
    assert read_output_words(start_script(FIT_ALL, **avx2)) == [digest]


def test_tiles_for_avx512_match_the_oracles_on_any_cpu(start_script):
    """LLVM splits vectors that are wider than the registers, so only the speed differs."""
    words = read_output_words(start_script(SET_REGISTER_FILE.format("+avx512f") + FIT_ALL))
    assert words[:-1] == ["compiled"] * 4
