import pytest

from regsweep_core.registry import BUILT_IN_TRAINERS
from regsweep_data.catalog.files import FILES
from regsweep_pipeline.papers.extended_studies import derive_sensitivity_studies
from regsweep_pipeline.papers.published import DATASETS, MAIN_STUDIES, STATED_ALPHAS
from regsweep_pipeline.papers.studies import plan_papers, read_paper_study

# Tables 1 and 2: rows, inputs, hidden units, outputs, folds.
TOPOLOGIES = {
    "lorenz": (500, 8, 10, 1, 10),
    "leuven": (500, 8, 10, 1, 10),
    "dow_jones": (500, 8, 10, 1, 10),
    "waves": (150, 7, 15, 1, 10),
    "henon": (150, 7, 15, 1, 10),
    "kobe": (100, 5, 10, 1, 10),
    "tree_rings": (110, 5, 12, 1, 10),
    "co2": (40, 8, 15, 1, 40),
    "oscillation": (20, 4, 15, 1, 20),
    "mackey_glass": (50, 5, 12, 1, 50),
    "blowfly": (50, 7, 10, 1, 50),
    "iris": (150, 4, 7, 3, 10),
    "lenses": (24, 4, 4, 3, 24),
    "forest": (500, 54, 100, 2, 1),
    "dim": (150, 14, 10, 2, 10),
    "housing": (150, 13, 10, 2, 10),
}


@pytest.fixture
def offline(monkeypatch, tmp_path):
    monkeypatch.delenv("REGSWEEP_DATA_DIR", raising=False)
    monkeypatch.setattr("regsweep_data.catalog.download.get_cache_directory", lambda: tmp_path / "cache")


@pytest.mark.parametrize("name", MAIN_STUDIES)
def test_no_parameter_is_left_to_its_default(name):
    study = read_paper_study(name)
    for label, trainer in study.trainers.items():
        for dataset in study.datasets.values():
            explicit = {*trainer, *dataset.get("params", ())} - {"use"}
            assert explicit == set(BUILT_IN_TRAINERS[trainer.get("use", label)].defaults)


def test_alpha_takes_the_stated_grid_and_the_two_published_optima_outside_it():
    assert len(STATED_ALPHAS) == 16
    assert set(read_paper_study("guijarro").trainers["sbllm"]["alpha"]) == {*STATED_ALPHAS, 0.007, 0.1}


def test_the_studies_match_the_published_sizes_and_topologies(data_dir, tmp_path):
    papers = plan_papers(str(tmp_path))
    assert not papers.advice
    assert [plan.total_count for plan in papers.plans[:3]] == [4 * 10 * 100, 2 * 7 * 10, 16 * 19 * 10]
    topologies = {}
    for dataset in papers.plans[2].grid.datasets:
        metadata = dataset.data.metadata
        row_count = metadata.row_count if metadata.fold_count > 1 else metadata.train_row_count
        topologies[dataset.label] = (
            row_count,
            metadata.input_count,
            dataset.params["hidden_units"],
            metadata.output_count,
            metadata.fold_count,
        )
    assert topologies == TOPOLOGIES


def test_offline_planning_skips_and_lists_unavailable_datasets(offline, tmp_path):
    papers = plan_papers(str(tmp_path / "out"), trials=2)
    planned = {plan.study.name: list(plan.study.datasets) for plan in papers.plans}
    bundled = ["lorenz", "henon", "mackey_glass", "iris"]
    assert planned == {
        "hamamoto_ness": ["ness"],
        "guijarro": bundled,
        "sensitivity_short_fits": bundled,
        "sensitivity_unscaled": ["iris"],
    }
    assert {plan.study.trials for plan in papers.plans} == {2}
    assert set(papers.unavailable_datasets) == set(DATASETS) - {"ness", *planned["guijarro"]}
    assert FILES["data8OX.txt"].url in papers.advice
    assert "REGSWEEP_DATA_DIR" in papers.advice
    assert not (tmp_path / "out").exists()


def test_every_variant_has_distinct_keys(offline, tmp_path):
    plans = {plan.study.name: plan for plan in plan_papers(str(tmp_path), extended=True).plans}
    for study in ("hamamoto_ness", "guijarro"):
        settings, data = plans[f"{study}_settings"], plans[f"{study}_data"]
        assert settings.pending_count == settings.total_count  # duplicates would be computed once
        assert set(settings.grid.keys) & set(plans[study].grid.keys)
        series = [group for group in data.grid.groups if group.dataset.data.metadata.source != "iris"]
        keys = {data.grid.keys[index] for group in series for index in group.configurations}
        assert keys
        assert not keys & set(settings.grid.keys)


def test_the_sensitivity_studies_change_only_the_settings_that_they_name():
    headline = read_paper_study("guijarro")
    short_fits, unscaled = derive_sensitivity_studies(headline)
    assert short_fits.trainers == {
        label: options | {"noise": 0.01, "max_epochs": 10} for label, options in headline.trainers.items()
    }
    assert unscaled.trainers == {"sbllm": headline.trainers["sbllm"] | {"scaled_loss": False}}
    assert set(headline.datasets) - set(short_fits.datasets) == {"forest"}
    assert list(unscaled.datasets) == ["iris", "lenses", "dim", "housing"]
