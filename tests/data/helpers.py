"""Small tables, and functions that load them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from regsweep_data.dataset import DataError
from regsweep_data.loading import load_dataset
from regsweep_data.tables.build import read_rows
from regsweep_data.tables.options import TableOptions


def load_test_dataset(source, **options):
    return load_dataset({"source": source, **options}, Path())


def read_test_rows(source, **options):
    """Return a table's rows without splitting them."""
    return read_rows(source, TableOptions(**options), Path())[0]


def get_error_message(source, **options):
    """Return the message of the DataError that loading raises."""
    with pytest.raises(DataError) as caught:
        load_test_dataset(source, **options)
    return str(caught.value)


def make_plant_table(row_count=45):
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "length": random.normal(5, 2, row_count).round(2),
            "site": random.choice(["Málaga", "Zürich", "North side"], row_count),
            "mass": random.normal(3000, 900, row_count).round(1),
            "potted": random.random(row_count) < 0.5,
            "species": np.resize(["crème", "olive", "rosé"], row_count),
        }
    )


def make_house_table(row_count=45):
    random = np.random.default_rng(1)
    frame = pd.DataFrame(
        {
            "rooms": random.integers(1, 7, row_count),
            "slope": random.normal(0, 2, row_count).round(2),
            "price": random.normal(250_000, 50_000, row_count).round(2),
        }
    )
    frame.loc[3, "slope"] = np.nan
    return frame


def make_demand_table(row_count=45):
    random = np.random.default_rng(2)
    return pd.DataFrame(
        {
            "day": pd.date_range("2024-01-01", periods=row_count),
            "temp": random.normal(0, 5, row_count).round(1),
            "load": random.normal(2000, 500, row_count).round(1),
        }
    )


def make_numbered_table(labels, **options):
    """Return a dataset whose one input is the row's number, so that a fold shows which rows it has."""
    frame = pd.DataFrame({"row": np.arange(len(labels)), "y": labels, **options.pop("columns", {})})
    return load_test_dataset(frame, target="y", features="row", scale="none", **options)


def load_rows(part):
    return part.inputs[:, 0].astype(int).tolist()
