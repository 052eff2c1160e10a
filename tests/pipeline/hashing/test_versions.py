"""A stage's output changes only together with its result version."""

import json

import pytest

from regsweep_pipeline.hashing.versions import RESULT_VERSIONS
from tests.pipeline.hashing.golden import GOLDEN_PATH, compute_values


@pytest.mark.parametrize("stage", RESULT_VERSIONS)
def test_output_matches_the_values_recorded_for_its_result_version(project, stage):
    def run_study(study):
        project.run(study)
        return project.open_results()

    golden = json.loads(GOLDEN_PATH.read_text())[stage]
    assert golden["version"] == RESULT_VERSIONS[stage], "Run `python -m tests.pipeline.hashing.golden`."
    expected = {case: pytest.approx(values, rel=1e-10, abs=1e-12) for case, values in golden["cases"].items()}
    assert compute_values(stage, project.directory, run_study) == expected, (
        f'Stored results would be stale. Undo the change, or increment RESULT_VERSIONS["{stage}"].'
    )
