"""Parsers for the catalog's files. Checksums fix their content, so no format detection is needed."""

import csv
import gzip
from importlib.util import find_spec
from io import BytesIO
from pathlib import Path

import numpy as np
lazy from scipy.io import loadmat

from regsweep_data.dataset import FloatArray
from regsweep_data.rows import Rows


def make_series_rows(values: FloatArray) -> Rows:
    """Return a series as rows that have a target and, until windows are built, no inputs."""
    return Rows.from_numeric_arrays(np.empty((len(values), 0)), values, times=np.arange(len(values)))


def read_first_column(content: bytes) -> Rows:
    """Read a series with one value per line, and NA where it is missing."""
    tokens = [line.split()[0] for line in content.splitlines() if line.strip()]
    return make_series_rows(np.array([np.nan if token == b"NA" else float(token) for token in tokens]))


def read_leuven(content: bytes) -> Rows:
    """Read the numbers in a MATLAB script's brackets."""
    return read_first_column(content.partition(b"[")[2].partition(b"]")[0])


def read_dow_jones(content: bytes) -> Rows:
    """Read the closing values of 1994 to 1996."""
    header, *lines = content.decode().splitlines()
    days = csv.DictReader([header, *(line for line in lines if "1994" <= line < "1997")])
    return make_series_rows(np.array([float(day["Close"]) for day in days]))


def read_iris() -> Rows:
    """Read the copy that scikit-learn ships, without the cost of importing scikit-learn."""
    spec = find_spec("sklearn")
    assert spec
    table = np.loadtxt(Path(str(spec.origin)).parent / "datasets/data/iris.csv", delimiter=",", skiprows=1)
    names = ("sepal_length", "sepal_width", "petal_length", "petal_width")
    return Rows.from_numeric_arrays(
        table[:, :4], table[:, 4], names, classes=("setosa", "versicolor", "virginica")
    )


def read_8ox(content: bytes) -> Rows:
    """Read 8OX."""
    table = np.loadtxt(BytesIO(content), skiprows=3)
    return Rows.from_numeric_arrays(table[:, :8], table[:, 8] - 1, classes=("8", "O", "X"))


def read_lenses(content: bytes) -> Rows:
    """Read Lenses, whose nominal inputs stay integers as in the paper's 4-4-3 network."""
    table = np.loadtxt(BytesIO(content), delimiter=",", skiprows=1)
    names = ("age", "spectacle", "astigmatic", "rate")
    return Rows.from_numeric_arrays(table[:, 1:5], table[:, 5] - 1, names, classes=("hard", "soft", "none"))


def read_forest(inputs: bytes, cover: bytes) -> Rows:
    """Read Forest CoverType as type 2 against the rest."""

    def read_matrix(content: bytes) -> np.typing.NDArray[np.int16]:
        return np.loadtxt(gzip.decompress(content).decode().splitlines(), np.int16, delimiter=",")

    return Rows.from_numeric_arrays(read_matrix(inputs), read_matrix(cover) == 2, classes=("other", "type 2"))


def read_wisconsin(content: bytes) -> Rows:
    """Read a MATLAB file with inputs A and classes d = ±1."""
    arrays = loadmat(BytesIO(content))
    return Rows.from_numeric_arrays(np.ascontiguousarray(arrays["A"]), arrays["d"] > 0, classes=(-1, 1))
