from contextlib import closing

import pytest

from regsweep_pipeline.cluster.connection import ClusterManager
from tests.pipeline.project import PipelineProject


@pytest.fixture(scope="module")
def client():
    with closing(ClusterManager(workers=1)) as cluster:
        yield cluster.connect()


@pytest.fixture
def project(tmp_path, client):
    return PipelineProject(tmp_path, client)
