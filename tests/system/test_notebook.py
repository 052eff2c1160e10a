"""Plots in a real Jupyter kernel."""

import os

import pytest
from jupyter_client.manager import start_new_kernel

SETUP = """
from matplotlib import pyplot
from tests.pipeline.analysis.snapshots import make_snapshot
ds = make_snapshot()
"""


@pytest.fixture(scope="module")
def count_images(request, tmp_path_factory):
    """Return a function that executes a notebook cell, and counts the images that it displays."""
    environment = os.environ | {"IPYTHONDIR": str(tmp_path_factory.mktemp("ipython"))}
    environment.pop("MPLBACKEND", None)
    manager, client = start_new_kernel(startup_timeout=120, cwd=request.config.rootpath, env=environment)

    def execute_cell(source):
        messages = []
        reply = client.execute_interactive(source, output_hook=messages.append, timeout=120)
        assert reply["content"]["status"] == "ok", reply["content"]
        return sum("image/png" in message["content"].get("data", {}) for message in messages)

    try:
        execute_cell(SETUP)
        yield execute_cell
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("ds.sweep.plot()", 1),
        ("figure = ds.sweep.heatmap()", 1),
        ("figure = ds.sweep.plot(); figure.suptitle('title'); figure", 1),
        ("ds.sweep.plot(ax=pyplot.subplots()[1])", 1),
        ("ds.sweep.plot(); pyplot.show()", 1),
        ("for x in ('n', 'trainer'): ds.sweep.plot(x)", 2),
    ],
)
def test_each_plot_is_displayed_once(count_images, source, expected):
    assert count_images(source) == expected
