import numpy as np
import xarray as xr

from regsweep_pipeline.papers import extended_analyses, sensitivity
from regsweep_pipeline.papers.extended_studies import Variant
from regsweep_pipeline.status import Status
from tests.pipeline.analysis.snapshots import make_snapshot, set_status
from tests.pipeline.papers.synthetic_results import add_noise


def test_tuning_measures_the_retained_gain():
    means = [[[0.3, 0.1], [0.2, 0]], [[0.3, 0.2], [0.25, 0]], [[0.3, 0.4], [0.35, 0]]]
    trainers = {"sbllm": {"alpha": [0, 0.01]}, "tuned": {}}
    subsection = extended_analyses.compare_tuning_methods(
        make_snapshot(add_noise(means, 20, 5), trainers=trainers, datasets=list("abc"))
    )
    assert "on 2 of 3 datasets, significantly on 2. It retains a median 50%" in subsection.summary
    assert list(subsection.tables[0].frame["gain retained"]) == ["50%", "50%", "–"]


def test_each_loss_is_evaluated_at_its_own_best_alpha():
    means = [[[0.3, 0.1], [0.2, 0.4]], [[0.3, 0.4], [0.4, 0.1]]]
    trainers = {"sbllm": {"alpha": [0, 0.01]}, "unscaled": {"alpha": [0, 0.25]}}
    subsection = extended_analyses.compare_losses(
        make_snapshot(np.reshape(means, (2, 2, 2, 1, 1)), trainers=trainers, datasets=list("ab"))
    )
    assert "on 1 of 2 datasets, and 0.50× to 3.00×" in subsection.summary


def test_epoch_limit_and_learning_rate_are_selected_by_epochs_and_not_by_test_error():
    trainers = {
        "plain": {},
        "anti": {},
        "early": {"max_epochs": [10, 50, 100]},
        "faster": {"learning_rate": [0.5, 1, 2]},
    }
    means = [[[0.3, 0, 0], [0.2, 0, 0], [0.1, 0.15, 0.05], [0.1, 0.25, 0.5]]]
    ds = make_snapshot(add_noise(means, 30, 1), trainers=trainers, split="fresh")
    epochs = xr.DataArray(
        [[900, 0, 0], [60, 0, 0], [10, 50, 100], [300, 120, 20]], dims=("trainer", "setting")
    )
    subsection = extended_analyses.compare_early_stopping(ds.assign(epochs=ds.epochs * 0 + epochs))
    row = subsection.tables[0].frame.iloc[0].tolist()
    assert [row[1], row[3], row[4][:4], row[5], row[6][:4]] == ["60", "50", "−5.0", "120 at 1", "+5.0"]
    assert "lower on 1 of 1 and higher on 0" in subsection.summary
    assert "takes 2.00× the epochs" in subsection.summary


def test_a_trainer_with_diverged_trials_ranks_last_despite_the_best_mean():
    means = np.broadcast_to([[0.1], [0.2], [0.3]], (4, 3, 1))
    ds = make_snapshot(
        add_noise(means, 3, 5),
        trainers={"unstable": {}, "good": {}, "poor": {}},
        datasets=list("abcd"),
        source=list("abcd"),
    )
    ds = set_status(ds, Status.DIVERGED, trainer=0, trial=0)
    subsection = extended_analyses.compare_models({"rivals_classes": ds, "rivals_series": ds})
    table = subsection.tables[0].frame
    assert list(table["trainer"]) == ["good", "poor", "unstable"]
    assert list(table["diverged or failed trials"]) == ["0", "0", "4"]
    ax = subsection.figures[1].panels[0].to_figure().axes[0]
    np.testing.assert_allclose(
        [line.get_xydata()[0] for line in ax.lines], [[2, 3], [2, 1], [2, 2]]
    )  # ms, rank


def test_each_variant_is_evaluated_on_its_own_results():
    noise, scale, excerpt = (
        Variant({"noise": 0.3}),
        Variant(data={"scale": {"scale": "minmax"}}),
        Variant(data={"window": {"start": 9}}),
    )
    labels = [
        variant.format_label(label) for variant in (Variant(), noise) for label in ("sbllm", "original")
    ]
    settings = make_snapshot(
        np.arange(4).reshape(1, 4, 1, 1, 1), trainers={label: {} for label in labels}, source="iris"
    )
    families = [excerpt.format_label("iris"), scale.format_label("iris")]
    data = make_snapshot(
        np.arange(4, 8).reshape(2, 2, 1, 1, 1),
        trainers={"sbllm": {}, "original": {}},
        datasets=families,
        source="iris",
    )
    results = {"guijarro_settings": settings, "guijarro_data": data}
    for variant, expected in ((Variant(), 1), (noise, 3), (excerpt, 5), (scale, 7)):
        ds = sensitivity.select_variant_results(variant, results, ["guijarro"]).sbllm
        assert ds.test_error.sel(dataset="iris", trainer="original").item() == expected
