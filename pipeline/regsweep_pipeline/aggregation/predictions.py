"""Opening the stored predictions of one dataset and trainer as an xarray Dataset."""

import json
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray
lazy import dask.array as da

from regsweep_pipeline.aggregation.manifest import Manifest, index_unfinished_run, read_manifest
from regsweep_pipeline.aggregation.prediction_arrays import (
    TARGET_NAMES,
    PredictionLocations,
    PredictionShapes,
    locate_predictions,
    read_block,
    scan_shapes,
)
from regsweep_pipeline.aggregation.results import find_label, resolve_run
from regsweep_pipeline.errors import InputError
from regsweep_pipeline.storage.predictions import PredictionsUnavailableError as PredictionsUnavailableError
from regsweep_pipeline.storage.store import UNFINISHED, DamagedSnapshotError, Store, find_store

BLOCK_BYTES = 64 << 20  # larger predictions are returned as Dask arrays with chunks of about this size
_LONG_NAMES = {
    "y_true": "true target",
    "y_pred": "predicted target",
    "y_proba": "predicted probability of each class",
    "y_score": "decision function",
    "fold": "fold that tested the row, or -1",
    "sample_weight": "weight of the row",
}


def open_predictions(
    out: str | os.PathLike[str] | Store,
    dataset: str | None = None,
    trainer: str | None = None,
    *,
    run: str | None = None,
    setting: int | None = None,
    trials: int | None = None,
) -> xr.Dataset:
    """Open one trainer's predictions for the test rows of one dataset.

    Parameters
    ----------
    out : str or path-like
        A result directory, an fsspec URL of one, or a snapshot in one.
    dataset, trainer : str, optional
        Labels. Each may be omitted if the run has only one.
    run : str, optional
        A run id, or ``"unfinished"``. The default is the newest run.
    setting : int, optional
        Read only the setting with this index on the ``setting`` dimension of the results.
    trials : int, optional
        Read only this many trials, from the first.

    Returns
    -------
    xarray.Dataset
        ``y_pred``, and ``y_proba`` and ``y_score`` if the model has them, on the trainer's axes, ``trial``
        and ``row``, with the original labels. ``y_true`` and ``fold`` are on ``trial`` and ``row``. Where a
        trial did not test a row, ``fold`` is -1 and the rest is NaN. Above 64 MB the arrays are lazy.

    Examples
    --------
    >>> import regsweep
    >>> study = {"trials": 2, "datasets": {"iris": {}}, "trainers": {"sbllm": {"alpha": [0.01, 0.1]}}}
    >>> _ = regsweep.run(study, "results", prefect=False)
    >>> predictions = regsweep.open_predictions("results")
    >>> dict(predictions.y_pred.sizes)
    {'alpha': 2, 'trial': 2, 'row': 150}
    """
    store, run = resolve_run(out, run)
    manifest = _read_manifest(store, run, {} if run == UNFINISHED else store.read_attrs(run))
    return _build_dataset(store, manifest, dataset, trainer, setting, trials)


def read_predictions(
    results: xr.Dataset, dataset: str, trainer: str, setting: int | None = None, trials: int | None = None
) -> xr.Dataset:
    """Like `open_predictions`, for the run that `open_results` returned as `results`."""
    reference = results.encoding.get("store")
    if reference is None or "run" not in results.attrs:
        raise PredictionsUnavailableError("Predictions need results of one run, opened by `open_results`.")
    store, _ = find_store(reference.out)
    if reference.manifest is None:
        reference.manifest = _read_manifest(store, results.attrs["run"], results.attrs)
    return _build_dataset(store, reference.manifest, dataset, trainer, setting, trials)


def _read_manifest(store: Store, run: str, attrs: Mapping[str, Any]) -> Manifest:
    if run == UNFINISHED:
        return Manifest.from_index(run, *index_unfinished_run(store)[1:])
    try:
        manifest = read_manifest(store, attrs)
    except DamagedSnapshotError as error:
        raise PredictionsUnavailableError(str(error)) from None
    if manifest is None:
        raise PredictionsUnavailableError(
            f"Run {run} was written by a version of regsweep that stored no predictions. Run the study again."
        )
    return manifest


def _build_dataset(
    store: Store,
    manifest: Manifest,
    dataset: str | None,
    trainer: str | None,
    setting: int | None,
    trial_count: int | None,
) -> xr.Dataset:
    layout, schema = manifest.layout, manifest.layout.schema
    dataset_index = find_label("dataset", dataset, schema.coordinates["dataset"].items)
    trainer_index = find_label("trainer", trainer, schema.coordinates["trainer"].items)
    metadata = {n: c.items[dataset_index] for n, c in schema.coordinates.items() if c.dims == ("dataset",)}
    group, trainer = schema.groups[trainer_index], schema.coordinates["trainer"].items[trainer_index]
    configurations = layout.configuration_index[dataset_index, trainer_index, : math.prod(group.shape)]
    axes = {name: axis.values for name, axis in group.axes.items()}
    coords: dict[str, Any] = {n: metadata[n] for n in ("dataset", "task", "positive_class") if n in metadata}
    coords |= {"trainer": trainer, **axes}
    along_settings = {name: c.values for name, c in group.others.items() if c.dims == ("setting",)}
    coords |= {name: ("setting", values) for name, values in along_settings.items()}
    if configurations.max() < 0:
        raise PredictionsUnavailableError(f'"{trainer}" does not run on "{metadata["dataset"]}".')
    if metadata["task"] == "function":
        raise PredictionsUnavailableError(f'"{trainer}" is a function: its outputs are in the results.')
    if setting is not None:
        if not 0 <= setting < len(configurations):
            raise InputError(f'"{trainer}" has settings 0 to {len(configurations) - 1}, not {setting}.')
        point = zip(axes.items(), np.unravel_index(setting, group.shape), strict=True)
        coords |= {name: values[index] for (name, values), index in point}
        coords |= {name: values[setting] for name, values in along_settings.items()}
        configurations, axes = configurations[setting : setting + 1], {}
    if trial_count is not None and trial_count < 1:
        raise InputError(f"`trials` must be at least 1, not {trial_count}.")
    trials = layout.required.trials[:trial_count]

    source = locate_predictions(store, manifest, metadata["dataset"], configurations, trials)
    if not source.is_stored.any():
        raise PredictionsUnavailableError(
            f'No predictions are stored for "{trainer}" on "{metadata["dataset"]}" in run {manifest.run}. If '
            "it has trials that succeeded, run the study with `store_predictions = true`."
        )
    shapes = scan_shapes(source)
    if metadata["split"] not in ("fresh", "fixed"):  # include the rows that no trial tested
        all_rows = np.arange(metadata["n_rows"]) if source.table_index is None else source.table_index
        shapes.rows = np.union1d(shapes.rows, all_rows)
    classes = json.loads(metadata["classes"])
    label_table = None if metadata["task"] == "multilabel" else _make_label_table(classes, source, shapes)
    reader = _BlockReader(source, shapes, label_table)

    coords |= {"trial": np.array(trials), "row": shapes.rows}
    if classes:
        coords["class"] = _to_label_array(classes)
    axis_shape = tuple(map(len, axes.values()))
    variables = {}
    for name, array in reader.read_arrays().items():
        outer_dims, outer_shape = ((), ()) if name in TARGET_NAMES else (tuple(axes), axis_shape)
        dims = (*outer_dims, "trial", "repeat", "row", "class" if classes else "output")
        values = array.reshape(*outer_shape, *array.shape[1:])
        variable = xr.Variable(dims[: values.ndim], values, {"long_name": _LONG_NAMES[name]})
        variables[name] = variable.isel({d: 0 for d in ("repeat", "output") if variable.sizes.get(d) == 1})
    is_stored = source.is_stored.reshape(*axis_shape, -1)
    variables["is_stored"] = xr.Variable((*axes, "trial"), is_stored, {"long_name": "trial has predictions"})
    return xr.Dataset(variables, coords, {"run": manifest.run})


def _to_label_array(classes: Sequence[Any]) -> NDArray[Any]:
    return np.array(classes, object if any(isinstance(label, str) for label in classes) else None)


def _make_label_table(
    classes: Sequence[Any], source: PredictionLocations, shapes: PredictionShapes
) -> NDArray[Any] | None:
    """Return the labels by class index, followed by NaN for index -1 if any prediction is missing."""
    if not classes:
        return None
    labels = _to_label_array(classes)
    if source.is_stored.all() and shapes.min_tested_count == shapes.repeat_count * len(shapes.rows):
        return labels
    fits_float = labels.dtype.kind in "if" and labels.astype(float).tolist() == list(classes)
    return np.array([*classes, np.nan], float if fits_float else object)


@dataclass(frozen=True)
class _BlockReader:
    """Reads the arrays at once, or block by block through Dask."""

    source: PredictionLocations
    shapes: PredictionShapes
    label_table: NDArray[Any] | None

    def read_arrays(self) -> dict[str, Any]:
        setting_count, trial_count = self.source.is_stored.shape
        width = sum(math.prod(sample.shape[1:]) for sample in self.shapes.samples.values())
        trials_per_block = max(
            1, BLOCK_BYTES // (8 * width * self.shapes.repeat_count * len(self.shapes.rows))
        )
        if setting_count * trial_count <= trials_per_block:
            return self._read_block(list(self.shapes.samples), slice(None), slice(None))
        chunk_sizes = (min(setting_count, trials_per_block), max(1, trials_per_block // setting_count))
        return {name: self._make_lazy_array(name, chunk_sizes) for name in self.shapes.samples}

    def _make_lazy_array(self, name: str, chunk_sizes: tuple[int, int]) -> Any:
        setting_count, trial_count = self.source.is_stored.shape
        empty = self._read_block([name], slice(0), slice(0))[name]
        shape = (1 if name in TARGET_NAMES else setting_count, trial_count, *empty.shape[2:])
        chunks = da.core.normalize_chunks((*chunk_sizes, *empty.shape[2:]), shape)

        def read_located_block(block_info: Any = None) -> NDArray[Any]:
            settings, trials = (slice(*bounds) for bounds in block_info[None]["array-location"][:2])
            return self._read_block([name], slice(None) if name in TARGET_NAMES else settings, trials)[name]

        return da.map_blocks(read_located_block, chunks=chunks, dtype=empty.dtype, meta=empty)

    def _read_block(self, names: Sequence[str], settings: slice, trials: slice) -> dict[str, NDArray[Any]]:
        label_names = () if self.label_table is None else ("y_true", "y_pred")
        fill_values = {
            name: np.int32(-1)
            if name == "fold" or name in label_names
            else np.promote_types(self.shapes.samples[name].dtype, np.float32).type(np.nan)
            for name in names
        }
        arrays = read_block(self.source, self.shapes, fill_values, settings, trials)
        if self.label_table is not None:
            arrays |= {name: self.label_table[arrays[name]] for name in label_names if name in arrays}
        return arrays
