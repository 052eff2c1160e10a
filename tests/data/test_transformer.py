import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone

from tests.data.helpers import load_test_dataset, make_demand_table, make_plant_table


def make_mixed_table():
    frame = make_plant_table()
    frame.loc[::4, "mass"] = np.nan
    frame.loc[::5, "site"] = None
    frame.loc[44, "site"] = "only in the test rows"
    return frame.assign(
        grade=pd.Categorical(np.resize([3, 1, 2, 1, None], 45)),
        count=pd.array(np.resize([4, None, 1, 9], 45), "Int64"),
        late=np.where(np.arange(45) > 40, np.arange(45) / 7, np.nan),
    )


def load_cases():
    frame, rng = make_mixed_table(), np.random.default_rng(0)
    table = {"source": frame[:35], "test": frame[35:], "target": "species"}
    return {
        "standard": table,
        "minmax": table | {"scale": "minmax"},
        "unscaled": table | {"scale": "none"},
        "catalog": {"source": "iris"},
        "generated": {"source": "ness"},
        "window": {"source": make_demand_table(), "target": "load", "date": "day", "window": 2},
        "vector": {"source": (rng.normal(size=30), rng.normal(size=30))},
        "sparse": {"source": (sparse.random_array((30, 5), density=0.5, rng=0), rng.normal(size=30))},
    }


@pytest.mark.parametrize("preprocessing", ["standard", "standard_keep_nan"])
@pytest.mark.parametrize("case", load_cases())
def test_transformer_reproduces_the_inputs_from_raw_rows(case, preprocessing):
    fold = load_test_dataset(**load_cases()[case]).make_folds(0, 0)[0].with_preprocessing(preprocessing)
    raw, transformer = fold.with_preprocessing("none"), fold.make_transformer()
    assert b"regsweep" not in pickle.dumps(transformer)
    for fitted in (transformer, clone(transformer).fit(raw.train.inputs)):
        np.testing.assert_allclose(fitted.transform(raw.test.inputs), fold.test.inputs, atol=1e-12)


def test_transformer_matches_columns_by_name():
    frame = make_plant_table()
    fold = load_test_dataset(frame, target="species").make_full_fold(0)
    np.testing.assert_allclose(fold.make_transformer().transform(frame.iloc[:, ::-1]), fold.train.inputs)
