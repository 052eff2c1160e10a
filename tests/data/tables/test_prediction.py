"""New rows are read with the column types of the training table."""

import numpy as np
import pandas as pd
import pytest

from regsweep_data.dataset import DataError
from regsweep_data.tables.prediction import read_inputs
from tests.data.helpers import make_house_table, make_plant_table, read_test_rows

OPTIONS = {"target": "species", "categorical": ["bed", "code"], "missing": ["unknown"]}


@pytest.fixture
def training_path(tmp_path):
    frame = make_plant_table().assign(
        bed=[1, 2, 3] * 15, code=["250.1", "250.10", "7"] * 15, count=[4, 5, 4] * 15
    )
    frame.assign(label=["12", "x", "y"] * 15).to_csv(path := tmp_path / "training.csv", index=False)
    return path


@pytest.mark.parametrize("row_count", [1, 45])
@pytest.mark.parametrize("source_type", ["file", "DataFrame"])
def test_training_rows_are_read_back_with_the_same_types(tmp_path, training_path, row_count, source_type):
    expected = read_test_rows(training_path, **OPTIONS).raw_inputs
    source = pd.read_csv(training_path, dtype={"code": str}).drop(columns="species").iloc[:row_count, ::-1]
    if source_type == "file":
        source.to_csv(tmp_path / "new.csv", index=False, sep=";")
        source = tmp_path / "new.csv"
    pd.testing.assert_frame_equal(read_inputs(source, expected[:0], OPTIONS), expected[:row_count])


def test_missing_values_and_unseen_categories_are_kept(tmp_path, training_path):
    template = read_test_rows(training_path, **OPTIONS).raw_inputs[:0]
    (path := tmp_path / "new.csv").write_text(
        "id,length,site,mass,potted,bed,code,count,label\n1,unknown,,2,,9,250.100,4.5,\n2,1,,3,true,,,,\n"
    )
    actual = read_inputs(path, template, OPTIONS)
    assert actual.astype(object).fillna("-").to_numpy().tolist() == [
        ["-", "-", 2.0, "-", 9, "250.100", 4.5, "-"],
        [1.0, "-", 3.0, 1.0, "-", "-", "-", "-"],
    ]
    assert actual.bed.cat.categories.tolist() == [1, 2, 3, 9]


def test_the_dtypes_of_a_dataframe_are_restored(tmp_path):
    expected = pd.DataFrame(
        {
            "size": pd.Categorical(["small", "large"], ["small", "medium", "large"], ordered=True),
            7: np.float32([0.5, np.nan]),
            "count": pd.array([1, None], "Int8"),
            "flag": pd.Categorical([True, False]),
        }
    )
    expected.to_csv(path := tmp_path / "new.csv", index=False)
    for source in (expected, path):
        pd.testing.assert_frame_equal(read_inputs(source, expected[:0]), expected)


@pytest.mark.parametrize("columns", [["price", "rooms", "slope"], ["rooms", "slope"]])
def test_a_headerless_file_may_omit_the_target(tmp_path, columns):
    frame, path = make_house_table(), tmp_path / "a.csv"
    frame[["price", "rooms", "slope"]].to_csv(path, header=False, index=False)
    expected = read_test_rows(path, target=1).raw_inputs
    frame[columns].to_csv(path, header=False, index=False)
    pd.testing.assert_frame_equal(read_inputs(path, expected[:0], {"target": 1}), expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rooms,slop\n1,2\n", 'no column "slope" in .*Did you mean "slop"'),
        ("rooms,slope\n1,steep\n", 'row 2, column "slope": "steep"'),
        ("1,2,3\n4,5,6\n", "cannot match the 3 columns"),
    ],
)
def test_unusable_rows_raise_an_error_that_names_the_cause(tmp_path, text, message):
    (path := tmp_path / "new.csv").write_text(text)
    with pytest.raises(DataError, match=message):
        read_inputs(path, make_house_table()[["rooms", "slope"]][:0], {"target": "price"})
