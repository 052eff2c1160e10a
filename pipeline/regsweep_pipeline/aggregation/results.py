"""Opening results. A snapshot is only data: nothing in it is unpickled, and nothing it names is imported."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import xarray as xr
from zarr.buffer import default_buffer_prototype
from zarr.storage import MemoryStore

import regsweep_pipeline.analysis.accessor  # noqa: F401  (registers ds.sweep)
from regsweep_data.suggestions import suggest_name
from regsweep_pipeline.aggregation.json_attrs import wrap_nested_attrs
from regsweep_pipeline.aggregation.snapshot_reader import SnapshotReader
from regsweep_pipeline.errors import InputError, RunError
from regsweep_pipeline.status import Status
from regsweep_pipeline.storage.store import (
    UNFINISHED,
    DamagedSnapshotError,
    Store,
    find_store,
    locate_run,
)
lazy from regsweep_pipeline.aggregation.function_schema import add_output_variables
lazy from regsweep_pipeline.aggregation.manifest import index_unfinished_run
lazy from regsweep_pipeline.aggregation.writer import write_snapshot

_EAGER_BYTES = 32 << 20  # a larger snapshot is read lazily
_MAX_PREVIOUS_RUNS = 20  # arbitrary
_MISSING_VALUES = {"status": Status.ABSENT, "failure": -1}


class StoreReference:
    """The origin of opened results, kept in their `encoding`. It is pickled without credentials."""

    def __init__(self, out: Store | str) -> None:
        self.out = out
        self.manifest: Any = None  # cached by `read_predictions`

    def __deepcopy__(self, memo: object) -> StoreReference:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return StoreReference, (self.out.name if isinstance(self.out, Store) else self.out,)


def open_results(
    out: str | os.PathLike[str] | Store, run: str | Sequence[str] | None = None, trainer: str | None = None
) -> xr.Dataset:
    """Open the results of a run.

    Parameters
    ----------
    out : str or path-like
        A result directory, an fsspec URL of one, or a snapshot in one.
    run : str or list of str, optional
        A run id. The default is the newest run. A list of ids, or ``"all"``, is stacked along a dimension
        ``run``. ``"unfinished"`` reads the last run that started straight from the journal, even if it is in
        progress or was killed, and is the default in a directory without a snapshot.
    trainer : str, optional
        Return only this trainer, with its named axes in place of ``trainer`` and ``setting``.

    Returns
    -------
    xarray.Dataset
        Scores on ``(dataset, trainer, setting, trial)``, with the ``sweep`` accessor.

    Examples
    --------
    >>> import regsweep
    >>> study = {"trials": 2, "datasets": {"iris": {}}, "trainers": {"sbllm": {"alpha": [0.01, 0.1]}}}
    >>> _ = regsweep.run(study, "results", prefect=False)
    >>> regsweep.open_results("results", trainer="sbllm").test_error.dims
    ('dataset', 'alpha', 'trial')
    """
    if run is None or (isinstance(run, str) and run != "all"):
        store, run = resolve_run(out, run)
        return _open_unfinished(store, trainer) if run == UNFINISHED else _open_snapshot(store, run, trainer)
    store, _ = locate_run(out, None)
    runs = store.list_runs() if run == "all" else [locate_run(store, item)[1] for item in run]
    return _stack_runs([_open_snapshot(store, item, trainer) for item in runs], runs)


def resolve_run(out: str | os.PathLike[str] | Store, run: str | None) -> tuple[Store, str]:
    """Like `locate_run`, but accept UNFINISHED, and default to it where there is no snapshot."""
    store, snapshot_run = find_store(out)
    run = run or snapshot_run or (store.list_runs() or [UNFINISHED])[-1]
    return (store, run) if run == UNFINISHED else locate_run(store, run)


def open_previous_results(store: Store, run: str) -> xr.Dataset | None:
    """Open the newest intact run before `run`. Prefer a complete one: pending trials could hide a shift."""
    newest_incomplete = None
    for earlier in [item for item in reversed(store.list_runs()) if item < run][:_MAX_PREVIOUS_RUNS]:
        with suppress(DamagedSnapshotError):
            results = _open_snapshot(store, earlier, None)
            if not results.attrs["counts"]["pending"]:
                return results
            newest_incomplete = results if newest_incomplete is None else newest_incomplete
    return newest_incomplete


def _open_snapshot(store: Store, run: str, trainer: str | None) -> xr.Dataset:
    group = _get_group_name(store.read_verified_attrs(run).get("groups", {}), trainer)
    try:
        return _read_group(store, SnapshotReader(store, run), group)
    except InputError, RunError, MemoryError:
        raise
    except Exception as error:
        if "metadata_checksum" in store.read_attrs(run):
            raise
        raise DamagedSnapshotError(store.get_snapshot_url(run)) from error  # format 1 has no such checksum


def _open_unfinished(store: Store, trainer: str | None) -> xr.Dataset:
    """Aggregate in memory, since a reader must not write."""
    journal, layout, index = index_unfinished_run(store)
    layout = add_output_variables(layout, index)
    group = _get_group_name(layout.schema.attrs["groups"], trainer)
    files: dict[str, bytes] = {}
    write_snapshot(files.__setitem__, journal, layout, index, {"run": UNFINISHED, "content": ""})
    to_buffer = default_buffer_prototype().buffer.from_bytes
    return _read_group(store, MemoryStore({name: to_buffer(data) for name, data in files.items()}), group)


def find_label(kind: str, label: str | None, labels: Sequence[str]) -> int:
    """Return the index of a dataset's or trainer's label. None stands for the only one."""
    if label is None and len(labels) == 1:
        return 0
    if label is None or label not in labels:
        problem = f"Specify a {kind}." if label is None else f'These results have no {kind} "{label}".'
        raise InputError(problem + suggest_name(label or "", labels))
    return labels.index(label)


def _get_group_name(groups: Mapping[str, str], trainer: str | None) -> str | None:
    return None if trainer is None else list(groups.values())[find_label("trainer", trainer, list(groups))]


def _read_group(store: Store, source: Any, group: str | None) -> xr.Dataset:
    results: xr.Dataset = xr.open_zarr(source, group=group, chunks=None, consolidated=True, zarr_format=3)
    # pandas and xarray handle object arrays better than NumPy's StringDType.
    text_coordinates = {
        name: (c.dims, c.values.astype(object)) for name, c in results.coords.items() if c.dtype.kind == "T"
    }
    results = results.assign_coords(text_coordinates)
    results.attrs = wrap_nested_attrs(results.attrs)
    results.encoding["store"] = StoreReference(store)
    if results.nbytes <= _EAGER_BYTES:
        results.load().close()  # drops the reference to the store, which may hold credentials
    return results


def _stack_runs(results: Sequence[xr.Dataset], runs: Sequence[str]) -> xr.Dataset:
    """Align runs by labels and values, since a setting's index changes when an axis gains a value."""
    if "trainer" in results[0].dims:
        results = _renumber_settings(results)
    elif any("setting" in each.dims for each in results):
        if not all("setting" in each.dims for each in results):
            raise InputError(
                "This trainer's settings are a grid in only some runs. Stack without `trainer=`."
            )
        indices: dict[Any, int] = {}
        results = [each.assign_coords(setting=_assign_setting_indices(each, indices)) for each in results]
    stacked = xr.concat(
        results,
        xr.DataArray(list(runs), dims="run"),
        data_vars="all",
        coords="different",
        compat="equals",
        join="outer",
        fill_value=_MISSING_VALUES,
        combine_attrs="drop_conflicts",
    )
    return stacked.assign_coords(run=list(runs))


def _assign_setting_indices(results: xr.Dataset, indices: dict[Any, int]) -> list[int]:
    """Look up one trainer's settings by their values, adding the new ones to `indices`."""
    points = (frozenset(re.split(r", (?=\w+=)", label)) for label in results.setting_label.values.flat)
    return [indices.setdefault(point, len(indices)) for point in points]


def _renumber_settings(results: Sequence[xr.Dataset]) -> list[xr.Dataset]:
    """Give each trainer's settings the same indices in every run."""
    indices_by_trainer: dict[str, dict[Any, int]] = {}
    renumbered = []
    for run_results in results:
        parts = []
        for trainer in run_results.trainer.values.tolist():
            part = run_results.sel(trainer=[trainer])
            is_present = (part.status != Status.ABSENT).any(["dataset", "trainer", "trial"]).values
            part = part.isel(setting=is_present)
            indices = _assign_setting_indices(part, indices_by_trainer.setdefault(trainer, {}))
            parts.append(part.assign_coords(setting=indices))
        renumbered.append(
            xr.concat(
                parts,
                "trainer",
                data_vars="minimal",
                coords="minimal",
                compat="override",
                join="outer",
                fill_value=_MISSING_VALUES | {"setting_label": ""},
            )
        )
    return renumbered
