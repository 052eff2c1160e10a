import subprocess
import sys

import pytest

MEMORY_LIMITED_CLI = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
from regsweep.cli import main
main()
"""
GRID = "{ start = 1, stop = 5000, step = 1 }"


@pytest.mark.parametrize(
    ("top_level", "trainer", "count", "limit"),
    [
        ("", "alpha = { start = 0, stop = 1, step = 1e-12 }", "1,000,000,000,001 values", "10,000"),
        ("", "alpha = { start = 0, stop = 1e300, step = 1e-300 }", "about 1e600 values", "10,000"),
        ("", "hidden_units = 1_000_000_000", "1,000,000,000", "16 GB"),
        ("", f"alpha = {GRID}\nhidden_units = {GRID}\nstep = {GRID}", "125,000,000,000", "1,000,000"),
        ("trials = 1_000_000_000_000", "", "1,000,000,000,000 trials", "100,000,000"),
    ],
)
def test_a_study_past_a_limit_is_refused_within_a_gigabyte(tmp_path, top_level, trainer, count, limit):
    (tmp_path / "study.toml").write_text(f"{top_level}\n[datasets.iris]\n[trainers.sbllm]\n{trainer}")
    command = [sys.executable, "-c", MEMORY_LIMITED_CLI, "run", "study.toml", "--out", "out"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 2
    assert count in process.stderr
    assert f"the limit is {limit}" in process.stderr
    assert not (tmp_path / "out").exists()
