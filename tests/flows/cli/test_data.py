import pkgutil
import tomllib
import warnings

import numpy as np
import pytest
from sklearn.model_selection import ParameterGrid
from typer.testing import CliRunner

from regsweep.cli import app
from regsweep_data.catalog.entries import CATALOG
from regsweep_pipeline.errors import InputError
from regsweep_pipeline.planning.plan import make_plan
from regsweep_pipeline.study.schema import Study
from tests.data.helpers import make_demand_table, make_house_table, make_plant_table


@pytest.fixture(autouse=True)
def use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_cli(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def run_init(*arguments, path):
    """Return the one dataset of the study that `init` writes, once the planner has accepted it."""
    run_cli("init", *arguments)
    assert make_plan(Study.from_file(path), "results").total_count == 27
    [dataset] = tomllib.loads(path.read_text("utf-8"))["datasets"].values()
    return dataset


def test_init_writes_an_example_function_and_a_study_of_its_parameters(tmp_path):
    run_cli("init", "--function", "sim.py:simulate")
    assert make_plan(Study.from_file("study.toml"), "results").total_count == 3 * 10

    (tmp_path / "studies").mkdir()
    (tmp_path / "own.py").write_text("def f(seed, size, timeout=2, name='a\"b', data=None): pass")
    run_cli("init", "--function", "own.py:f", "--out", "studies/own.toml")
    study = Study.from_file("studies/own.toml")
    assert study.trainers == {
        "f": {"function": "../own.py:f", "size": [1, 2], "params": {"timeout": 2}, "name": 'a"b'}
    }
    assert make_plan(study, "results").total_count == 2 * 10
    with pytest.raises(InputError, match='No study was written: finds no "g"'):
        run_cli("init", "--function", "own.py:g", "--out", "other.toml")


def test_datasets_lists_options_credit_and_availability(tmp_path, monkeypatch):
    monkeypatch.delenv("REGSWEEP_DATA_DIR", raising=False)
    monkeypatch.setattr("regsweep_data.catalog.download.get_cache_directory", lambda: tmp_path)
    lines = {line.split()[0]: line for line in run_cli("datasets").stdout.splitlines() if line.strip()}
    assert all(entry.credit in lines[name] for name, entry in CATALOG.items())
    assert lines["ness"].split()[1:4] == ["yes", "same", "dimensions=2"]
    assert lines["oscillation"].split()[1:4] == ["no", "guess", "window=4"]


@pytest.mark.parametrize(
    ("frame", "arguments", "expected"),
    [
        (make_plant_table(), ["--target", "species"], {"split": {"kind": "kfold", "folds": 10}}),
        (make_plant_table(12), ["--target", "species"], {"split": {"kind": "kfold", "folds": 4}}),
        (make_house_table(), ["--target", "price", "--target", "rooms"], {"target": ["price", "rooms"]}),
        (make_house_table().assign(price=[1, 2, 3] * 15), ["--target", "price"], {"task": "classification"}),
        (
            make_house_table().assign(id=range(45), n=range(45)),
            ["--target", "price"],
            {"ignore": ["id", "n"]},
        ),
        (
            make_house_table().assign(street_id=np.arange(45) // 3),
            ["--target", "price"],
            {"groups": "street_id"},
        ),
        (
            make_demand_table(),
            ["--target", "load"],
            {"date": "day", "split": {"kind": "forward", "folds": 5}},
        ),
        (make_house_table().assign(patient=np.arange(45) // 3), ["--target", "price"], {"groups": "patient"}),
        (
            make_house_table().assign(
                rooms=["4", "6", "rotary"] * 15, text=[f"a b c {n}" for n in range(45)]
            ),
            ["--target", "price", "--ignore", "slope"],
            {"categorical": ["rooms"], "ignore": ["slope", "text"]},
        ),
        (
            make_house_table().assign(y=["well", "ill", "well"] * 15),
            ["--target", "y"],
            {"positive_class": "ill"},
        ),
        (
            make_house_table().assign(y=["yes", "no", "yes"] * 15),
            ["--target", "y"],
            {"positive_class": "yes"},
        ),
        (make_house_table().assign(y=[1, 2, 1] * 15), ["--target", "y"], {"positive_class": 1}),
        (make_demand_table()[["day", "load"]], ["--target", "load"], {"date": "day", "window": 5}),
    ],
)
def test_init_sets_what_the_table_needs(tmp_path, frame, arguments, expected):
    frame.to_csv("table.csv", index=False)
    assert run_init("table.csv", *arguments, path=tmp_path / "study.toml").items() >= expected.items()


@pytest.mark.parametrize(
    ("frame", "target"), [(make_plant_table(), "species"), (make_house_table(), "price")]
)
def test_init_writes_a_baseline_that_fits_without_warnings(tmp_path, frame, target):
    frame.to_csv("table.csv", index=False)
    run_cli("init", "table.csv", "--target", target)
    baseline = tomllib.loads((tmp_path / "study.toml").read_text())["trainers"]["linear"]
    estimator_class = pkgutil.resolve_name(baseline.pop("use"))
    grid = ParameterGrid({key: np.atleast_1d(value).tolist() for key, value in baseline.items()})
    inputs = np.random.default_rng(0).normal(size=(len(frame), 2))
    with warnings.catch_warnings(record=True, action="always") as caught:
        for parameters in grid:
            estimator_class(**parameters).fit(inputs, frame[target])
    assert (len(grid), [str(warning.message) for warning in caught]) == (3, [])


def test_init_writes_the_format_flags(tmp_path):
    make_house_table().to_csv("table.txt", sep=":", header=False, index=False, na_rep="unknown")
    flags = ["--header", "0", "--separator", ":", "--missing", "unknown", "--categorical", "1"]
    dataset = run_init("table.txt", "--target", "3", *flags, path=tmp_path / "study.toml")
    expected = {"header": 0, "separator": ":", "missing": ["unknown"], "categorical": ["1"]}
    assert dataset.items() >= expected.items()


def test_init_gives_reasons_in_comments_that_a_name_cannot_escape(tmp_path):
    make_house_table().assign(**{"n\x1b\x7f": range(45)}).to_csv(file := "a\nseed = 1.csv", index=False)
    assert run_init(file, "--target", "price", path=tmp_path / "study.toml")["ignore"] == ["n\x1b\x7f"]
    assert "for an identifier, since it counts" in (tmp_path / "study.toml").read_text().replace("\n#  ", "")


def test_init_needs_no_table(tmp_path):
    assert run_init(path=tmp_path / "study.toml")["source"] == "iris"


def test_init_escapes_names_and_writes_a_path_relative_to_the_study(tmp_path):
    file, column = 'a "b" {c}\n[é].csv', 'y" \\ # {0} \x1b\x7f 🌱'
    make_house_table().rename(columns={"price": column}).to_csv(file, index=False)
    (tmp_path / "studies").mkdir()
    dataset = run_init(file, "--target", column, "--out", "studies/a.toml", path=tmp_path / "studies/a.toml")
    assert (dataset["source"], dataset["target"]) == (f"../{file}", column)


def test_init_overwrites_nothing(tmp_path):
    (tmp_path / "study.toml").write_text("mine")
    with pytest.raises(InputError, match="exists already"):
        run_cli("init")
    assert (tmp_path / "study.toml").read_text() == "mine"


def test_init_writes_nothing_that_would_not_run(tmp_path):
    make_house_table().to_csv("table.csv", index=False)
    with pytest.raises(InputError, match='Did you mean "price"'):
        run_cli("init", "table.csv", "--target", "prise")
    assert not (tmp_path / "study.toml").exists()
