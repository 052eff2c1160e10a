import io

import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure

from regsweep_pipeline.analysis import plots
from regsweep_pipeline.analysis.overview_panels import find_rank_groups
from regsweep_pipeline.errors import InputError
from regsweep_pipeline.status import Status
from tests.pipeline.analysis.snapshots import add_curves, make_snapshot, select_trainer_group, set_status


@pytest.fixture
def ax():
    return Figure().add_subplot()


def get_legend_labels(ax):
    return [entry.get_text() for entry in ax.get_legend().get_texts()]


@pytest.mark.parametrize(
    ("values", "scale"),
    [
        ([-1, -0.1, -0.01, -0.001, 0, 0.001, 0.01, 0.1], "symlog"),
        ([-0.1, -0.01, 0], "symlog"),
        ([4, 8, 16, 32, 64], "log"),
        (np.linspace(0, 0.03, 16), "linear"),
        (range(1, 1000), "linear"),
        ([0], "linear"),
    ],
)
def test_an_axis_gets_the_scale_that_spreads_its_values(ax, values, scale):
    plots.configure_parameter_axis(ax, "x", np.array(values))
    assert ax.get_xscale() == scale


def test_lines_show_the_means_with_bands_and_mark_diverged_trials(ax):
    net = select_trainer_group(
        set_status(make_snapshot(), Status.DIVERGED, trainer=0, setting=0, trial=0), "net"
    )
    net.sweep.plot("weight_decay", ax=ax)
    summary = net.sweep.summary().sel(dataset="iris", hidden_units=4)
    np.testing.assert_allclose(ax.lines[0].get_xydata(), np.c_[summary.weight_decay, summary["mean"]])
    assert ax.collections[0].get_paths()[0].vertices[:, 1].max() == summary["high"].max()
    assert get_legend_labels(ax) == ["hidden_units=4", "hidden_units=16", "diverged or failed"]


def test_a_datasets_axis_has_a_line_for_each_trainer(ax):
    ds = make_snapshot(datasets=["a(size=10)", "a(size=20)"], family="a", size=[10, 20], bayes_error=0.05)
    ds.sweep.plot("size", ax=ax)
    np.testing.assert_allclose(ax.lines[0].get_ydata(), ds.sweep.best()["mean"].sel(trainer="net"))
    assert get_legend_labels(ax)[2:] == ["linear", "Bayes error"]


def test_a_heat_map_shows_the_means(ax):
    net = select_trainer_group(make_snapshot(), "net")
    net.sweep.heatmap("hidden_units", "weight_decay", ax=ax)
    np.testing.assert_allclose(ax.images[0].get_array(), net.sweep.summary()["mean"][0])


def test_a_heat_maps_default_axes_belong_to_one_trainer(ax):
    make_snapshot(trainers={"a": {"k": range(9)}, "b": {"i": [1, 2], "j": [1, 2, 3]}}).sweep.heatmap(ax=ax)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("j", "i")


def test_curves_show_test_and_training_rows(ax):
    linear = add_curves(make_snapshot()).sel(dataset="iris", trainer="linear", setting=0)
    linear.sweep.curves(ax=ax)
    test_line, train_line = (line for line in ax.lines if len(line.get_xdata()))
    for line, curve in ((test_line, linear.test_curve), (train_line, linear.train_curve)):
        np.testing.assert_allclose(line.get_xydata(), np.c_[linear.epoch, curve.mean("trial")])
    assert (test_line.get_linestyle(), train_line.get_linestyle()) == ("-", "--")


@pytest.mark.parametrize(("x", "panel_count"), [(None, 2), ("trainer", 2), ("dataset", 1), ("n", 2)])
def test_without_axes_a_plot_is_a_figure_that_pyplot_can_show(x, panel_count):
    figure = make_snapshot(datasets=["a", "b"]).sweep.plot(x)
    figure.savefig(io.BytesIO(), format="svg")
    assert pyplot.fignum_exists(figure.number)
    pyplot.close(figure)
    assert [bool(ax.lines) for ax in figure.axes] == [True] * panel_count


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ds, ax: ds.sweep.plot("weight_decy"), 'Did you mean "weight_decay"'),
        (lambda ds, ax: ds.sweep.plot(ax=ax), "2 panels"),
        (lambda ds, ax: ds.sel(trainer="knn").sweep.plot("weight_decay"), "None of the selected"),
        (lambda ds, ax: ds.sel(trainer="knn").sweep.heatmap(), "two swept parameters"),
        (lambda ds, ax: ds.sweep.curves(), "curves = true"),
    ],
)
def test_invalid_arguments_raise_input_errors(call, message, ax):
    with pytest.raises(InputError, match=message):
        call(make_snapshot(datasets=["a", "b"]), ax)


@pytest.mark.parametrize(
    ("ranks", "expected"),
    [
        ([1, 1.5, 2.2, 4], [(0, 1), (1, 2)]),
        ([1, 1.2, 1.4], [(0, 2)]),
        ([1, 2, 3], []),
        ([1, 1, 3, 3], [(0, 1), (2, 3)]),
    ],
)
def test_rank_groups_are_maximal_runs_within_the_critical_difference(ranks, expected):
    assert find_rank_groups(np.array(ranks), 1) == expected


def test_the_rank_diagram_connects_trainers_within_the_critical_difference(ax):
    means = np.broadcast_to(np.reshape([0.2, 0.1, 0.3], (3, 1, 1, 1)), (6, 3, 1, 2, 2))
    ds = make_snapshot(means, datasets=list("abcdef"), trainers={"x": {}, "y": {}, "z": {}})
    ds.sweep.plot_ranks(ax=ax)
    texts = [text.get_text().strip() for text in ax.texts]
    assert texts[3:] == ["critical difference = 1.35", "y (1.00)", "x (2.00)", "z (3.00)"]
    assert [list(line.get_xdata()) for line in ax.lines if line.get_linewidth() == 3] == [[1, 2], [2, 3]]


def test_variance_shares_are_drawn_as_bars(ax):
    scores = np.reshape([0.1, 0.2, 0.3, 0.4], (1, 1, 4, 1, 1))
    make_snapshot(scores, trainers={"net": {"a": [0, 1], "b": [0, 1]}}).sweep.plot_importance(ax=ax)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["a 80%", "b 20%", "interactions 0%"]
    np.testing.assert_allclose([bar.get_width() for bar in ax.patches], [80, 20, 0], atol=1e-9)
