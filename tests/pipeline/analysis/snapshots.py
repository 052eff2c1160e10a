"""Synthetic Datasets in the snapshot's schema, built from given or random fold scores."""

import itertools

import numpy as np
import xarray as xr

import regsweep_pipeline.analysis.accessor  # noqa: F401
from regsweep_pipeline.status import Status

DIMS = ("dataset", "trainer", "setting", "trial")
SPECIAL_CHARACTER_LABELS = ["<script>alert(1)</script>", "$x$", "_a", "=1+1"]
TRAINERS = {
    "net": {"weight_decay": [-0.1, -0.01, 0.0], "hidden_units": [4, 16]},
    "knn": {"n": [1, 5]},
    "linear": {},
}


def make_snapshot(
    scores=None, *, trainers=TRAINERS, datasets=("iris",), trials=6, folds=5, seed=0, **metadata
):
    """`scores` is on (dataset, trainer, setting, trial, fold). Metadata are one value, or one per dataset."""
    settings = [
        [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
        for axes in trainers.values()
    ]
    setting_count = max(map(len, settings))
    if scores is None:
        rng = np.random.default_rng(seed)
        shape = (len(datasets), len(trainers), setting_count, trials, folds)
        scores = rng.uniform(0.1, 0.3, (*shape[:3], 1, 1)) + rng.uniform(-0.05, 0.05, shape)
    scores = np.array(scores, dtype=float)
    trials, folds = scores.shape[3:]
    status = np.full(scores.shape[:4], Status.OK, dtype=np.int8)
    for index, points in enumerate(settings):
        status[:, index, len(points) :], scores[:, index, len(points) :] = Status.ABSENT, np.nan
    train_size, test_size = metadata.pop("sizes", (120, 30))
    defaults = {
        "task": "classification",
        "split": "kfold",
        "n_inputs": 4,
        "n_outputs": 3,
        "n_folds": folds,
        "source": "made up",
        "credit": "",
        "bayes_error": np.nan,
        "family": datasets,
        "n_rows": train_size + test_size,
    }
    coords = {
        name: ("dataset", _to_coordinate_array(np.broadcast_to(value, len(datasets))))
        for name, value in (defaults | metadata).items()
    }

    def make_setting_coordinate(get_value, fill_value):
        rows = [
            [*map(get_value, points), *[fill_value] * (setting_count - len(points))] for points in settings
        ]
        return ("trainer", "setting"), _to_coordinate_array(np.array(rows))

    for name, values in {name: values for axes in trainers.values() for name, values in axes.items()}.items():
        fill = "" if isinstance(values[0], str) else np.nan
        coords[name] = make_setting_coordinate(
            lambda point, name=name, fill=fill: point.get(name, fill), fill
        )
    coords["setting_label"] = make_setting_coordinate(
        lambda point: ", ".join(f"{name}={value}" for name, value in point.items()), ""
    )
    coords["dataset"] = _to_coordinate_array(np.array(datasets))
    coords["trainer"] = _to_coordinate_array(np.array(list(trainers)))
    coords |= {"setting": np.arange(setting_count), "trial": np.arange(trials), "fold": np.arange(folds)}

    pooled, ones = scores.mean(-1), np.where(status == Status.OK, 1, np.nan)
    error = np.where((coords["task"][1] == "classification")[:, None, None, None], pooled, np.nan)
    variables = {"train_error": error / 2, "test_error": error, "train_mse": pooled / 2, "test_mse": pooled}
    variables |= {"epochs": ones * 100, "fit_seconds": ones * 0.01, "status": status}
    data = {name: (DIMS, values) for name, values in variables.items()}
    data["fold_score"] = ((*DIMS, "fold"), scores)
    for name, size in (("fold_train_size", train_size), ("fold_test_size", test_size)):
        data[name] = (("dataset", "trial", "fold"), np.full((len(datasets), trials, folds), size))
    attrs = {
        "run": "20270101T000000Z",
        "name": "made up",
        "started": "2027-01-01T00:00:00Z",
        "finished": "2027-01-01T00:01:00Z",
        "study": {"trials": trials, "seed": 0, "datasets": {}, "trainers": {name: {} for name in trainers}},
        "axes": {name: list(axes) for name, axes in trainers.items()},
        "dataset_axes": [name for name in metadata if name not in (*defaults, "primary_metric")],
        "metrics": [],
        "fingerprints": {
            "datasets": {name: {"data": "d1", "protocol": "p1", "code": "c1"} for name in datasets},
            "trainers": {name: {"use": name, "code": "c2", "libraries": {}} for name in trainers},
        },
        "libraries": {"numpy": "2.0"},
        "hosts": {"one": "Some CPU"},
        "failures": [],
        "notes": [],
    }
    return xr.Dataset(data, coords, attrs)


def _to_coordinate_array(values):
    return values.astype(np.dtypes.StringDType()) if values.dtype.kind == "U" else values.copy()


def make_single_trainer_snapshot(scores, **metadata):
    """One dataset, and one trainer whose `alpha` is 0, 1, 2...; `scores` is on (setting, trial, fold)."""
    scores = np.asarray(scores)
    return make_snapshot(
        scores[None, None], trainers={"net": {"alpha": list(range(len(scores)))}}, **metadata
    )


def add_metric(ds, name, fold_scores, **attrs):
    """Add an extra metric that is the mean of `fold_scores`, a DataArray like `ds.fold_score`."""
    fold_scores = fold_scores.drop_attrs(deep=False)
    variables = {name: fold_scores.mean("fold"), f"fold_{name}": fold_scores}
    ds = ds.assign({key: variable.assign_attrs(attrs) for key, variable in variables.items()})
    return ds.assign_attrs(metrics=[*ds.attrs["metrics"], name])


def add_baseline(ds, score=0.6):
    """Add a baseline whose error, or MSE, is `score` on every fold."""
    ds = ds.assign(fold_baseline_score=xr.full_like(ds.fold_test_size, score, dtype=float))
    ds["baseline_mse"] = ds.fold_baseline_score.mean("fold")
    ds["baseline_error"] = ds.baseline_mse.where(ds.task == "classification")
    names = {"test_error": "baseline_error", "test_mse": "baseline_mse", "fold_score": "fold_baseline_score"}
    return ds.assign({name: ds[name].assign_attrs(baseline=baseline) for name, baseline in names.items()})


def set_status(ds, status, **indexers):
    """Mark the trials at `indexers` as diverged, failed or pending."""
    ds = ds.copy(deep=True)
    for name, variable in ds.data_vars.items():
        if "setting" in variable.dims and not (status == Status.DIVERGED and name == "epochs"):
            variable[indexers] = status if name == "status" else np.nan
    return ds


def select_trainer_group(ds, trainer):
    """Return a trainer's results on its named axes."""
    group = ds.sel(trainer=trainer).drop_vars("setting_label")
    group = group.isel(setting=(group.status != Status.ABSENT).any(["dataset", "trial"]).to_numpy())
    axes = ds.attrs["axes"][trainer]
    group = group.drop_vars({name for names in ds.attrs["axes"].values() for name in names} - set(axes))
    if len(axes) > 1:
        return group.set_index(setting=axes).unstack("setting")
    return group.swap_dims(setting=axes[0]).drop_vars("setting") if axes else group.isel(setting=0, drop=True)


def add_curves(ds):
    epoch = xr.DataArray([1, 2, 4, 8, 16, 32, 64, 128], dims="epoch")
    curves = {"test_curve": ds.test_mse + 0.5 / epoch, "train_curve": ds.train_mse + 0.5 / epoch}
    return ds.assign(curves).assign_coords(epoch=epoch)


def make_special_character_snapshot():
    """Return results whose every kind of label is one that HTML, matplotlib or a spreadsheet interprets."""
    trainers = {
        "_net": {"$a$": [1, 2, 4], "kind": SPECIAL_CHARACTER_LABELS[1:]},
        "<script>": {"kind": SPECIAL_CHARACTER_LABELS[1:]},
    }
    ds = make_snapshot(datasets=[*SPECIAL_CHARACTER_LABELS, "鳶尾花"], trainers=trainers)
    ds = add_curves(set_status(ds, Status.FAILED, trainer=0, setting=0, trial=0))
    markup = "</pre></title><img src=x.png>" + SPECIAL_CHARACTER_LABELS[0]
    return ds.assign_attrs(name=markup, notes=[markup], failures=[{"message": markup, "count": 5}])
