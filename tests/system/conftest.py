from contextlib import closing

import numpy as np
import pytest

from regsweep_pipeline.aggregation.results import open_results
from tests.system.fault_injection import MAX_TRIALS, FaultInjectionProject


@pytest.fixture(scope="session")
def reference_results(tmp_path_factory):
    """The results of a run without faults."""
    with closing(FaultInjectionProject(tmp_path_factory.mktemp("reference"))) as project:
        project.write_study(MAX_TRIALS)
        project.run("--workers", 1)
        results = open_results(project.output_directory)
    assert len(np.unique(results.test_mse)) == results.test_mse.size  # a misplaced score is detectable
    return results


@pytest.fixture
def fault_project(tmp_path, reference_results):
    with closing(FaultInjectionProject(tmp_path, reference_results)) as project:
        yield project
