import csv
import io

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from markupsafe import escape

from regsweep_pipeline.analysis import tables
from regsweep_pipeline.analysis.grid import ResultGrid
from regsweep_pipeline.status import Status
from tests.pipeline.analysis.snapshots import (
    SPECIAL_CHARACTER_LABELS,
    make_single_trainer_snapshot,
    make_snapshot,
    set_status,
)


def test_a_small_studys_headline_has_every_configuration_with_its_diverged_trials():
    table = tables.build_headline_table(
        set_status(make_snapshot(), Status.DIVERGED, trainer=0, setting=0, trial=[0, 1])
    )
    assert list(table) == [
        "dataset",
        "trainer",
        "setting",
        "best, corrected",
        "test error",
        "95% interval",
        "trials",
    ]
    assert table["trials"].tolist() == ["4 (+ 2 diverged)", *["6"] * 8]


@pytest.mark.parametrize(("datasets", "rows"), [(4, 12), (20, 20), (40, 25)])
def test_a_large_studys_headline_has_only_the_best_configurations(datasets, rows):
    table = tables.build_headline_table(make_snapshot(datasets=list(map(str, range(datasets)))))
    assert len(table) == rows
    assert list(table)[2:6] == ["best setting", "corrected test error", "95% interval", "uncorrected"]
    assert (table["dataset"].iloc[-1] == "and 16 more") == (datasets == 40)


def test_tables_lead_with_the_corrected_mean():
    ds = make_single_trainer_snapshot(np.random.default_rng(0).uniform(0.2, 0.5, (8, 2, 5)))
    best, grid = ds.sweep.best().squeeze(), ResultGrid(ds)
    corrected, uncorrected = (f"{float(best[name]):.2%}" for name in ("corrected_mean", "mean"))
    assert corrected > uncorrected
    [row] = tables.to_display_table(tables.select_summary_rows(grid, best=True)).values.tolist()
    assert (row[3], row[5]) == (corrected, uncorrected)
    table = tables.build_headline_table(ds).set_index("test error")["best, corrected"]
    assert table[table != ""].to_dict() == {uncorrected: corrected}


def test_the_rank_table_has_scores_ranks_and_mean_ranks():
    means = np.reshape([[0.1, 0.2, 0.2], [0.4, 0.3, 0.5]], (2, 3, 1, 1, 1))
    ds = make_snapshot(
        means,
        datasets=["a", "b"],
        trainers={"x_1": {}, "y": {}, "z": {}},
        task=["classification", "regression"],
    )
    assert tables.to_latex(tables.to_rank_table(ds.sweep.ranks())).splitlines()[2:7] == [
        r"dataset & metric & x\_1 & y & z \\",
        r"\midrule",
        r"a & test error & 10.00\% (1) & 20.00\% (2.5) & 20.00\% (2.5) \\",
        r"b & test MSE & 0.4000 (2) & 0.3000 (1) & 0.5000 (3) \\",
        r"mean rank &  & 1.50 & 1.75 & 2.75 \\",
    ]


def test_csv_has_no_formula_and_keeps_numbers_as_numbers():
    table = make_snapshot(datasets=["=1+1", "@a", " +b", "-c", 'd,"e']).sweep.table()
    rows = list(csv.DictReader(io.StringIO(tables.to_csv(table))))
    assert list(dict.fromkeys(row["dataset"] for row in rows)) == ["'=1+1", "'@a", "' +b", "'-c", 'd,"e']
    assert (rows[0]["weight_decay"], float(rows[0]["mean"])) == ("-0.1", table["mean"][0])


@pytest.mark.parametrize(
    "label", [*SPECIAL_CHARACTER_LABELS, "a|b", "*a* __b__ `c` [d](e) ~~f~~ &amp; \\", "weight_decay"]
)
def test_markdown_renders_a_label_verbatim(label):
    html = (
        MarkdownIt()
        .enable(["table", "strikethrough"])
        .render(tables.to_markdown(pd.DataFrame({"h": [label]})))
    )
    assert f"<td>{escape(label)}</td>" in html


def test_latex_escapes_special_characters():
    latex = tables.to_latex(pd.DataFrame({"95% of a_b": ["$x$ & \\input{y}", "[1]<2>"]}))
    assert latex.splitlines()[2:6] == [
        r"95\% of a\_b \\",
        r"\midrule",
        r"\$x\$ \& \textbackslash{}input\{y\} \\",
        r"{[}1{]}\textless{}2\textgreater{} \\",
    ]
