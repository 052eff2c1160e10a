"""The entry point of the data package: from a dataset's options to a `Dataset`."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from regsweep_data.catalog import readers
from regsweep_data.catalog.download import fetch_file
from regsweep_data.catalog.entries import CATALOG, CatalogEntry
from regsweep_data.catalog.ness import NessDataset, compute_bayes_error
from regsweep_data.dataset import DataError, Dataset, DatasetMetadata
from regsweep_data.labels import resolve_positive_class
from regsweep_data.options import NessOptions, Options, SeriesOptions, parse_options
from regsweep_data.resampling.assembly import PROTOCOL_OPTIONS, apply_protocol, assemble_dataset
from regsweep_data.resampling.resampled import ResampledDataset
from regsweep_data.rows import Rows
from regsweep_data.suggestions import suggest_name
from regsweep_data.tables.options import TableOptions
lazy from regsweep_data.tables.build import load_table

# Keys whose list is one value, not an axis.
LIST_OPTIONS = frozenset({"target", "features", "ignore", "categorical", "missing", "rescale", "test"})


def check_dataset_options(options: Mapping[str, Any]) -> None:
    """Raise DataError for any invalid option that can be detected without the data."""
    _parse_source_options(options)


def load_dataset(options: Mapping[str, Any], base: Path, cache: dict[Any, Any] | None = None) -> Dataset:
    """Return the dataset that `options` describe. Paths are relative to `base`.

    Datasets that are loaded with the same `cache`, and differ only in protocol, share one copy of their rows.
    """
    source, parsed = options["source"], _parse_source_options(options)
    if isinstance(parsed, NessOptions):
        return _create_ness_dataset(CATALOG[source], parsed)
    if not isinstance(parsed, TableOptions):
        # The papers split identical rows freely.
        defaults = {"duplicates": "keep", "window": CATALOG[source].window}
        unset = {key: value for key, value in defaults.items() if options.get(key) is None}
        parsed = SeriesOptions.model_validate(dict(parsed) | unset)

    cache = {} if cache is None else cache
    row_options = {key: value for key, value in parsed if key not in PROTOCOL_OPTIONS} | {"source": source}
    cache_key = base, *((key, _identify_value(value)) for key, value in row_options.items())
    if cache_key in cache:
        return apply_protocol(cache[cache_key][0], parsed)
    if isinstance(parsed, TableOptions):
        dataset = load_table(source, parsed, base)
    else:
        entry = CATALOG[source]
        rows = _load_catalog_rows(entry, parsed)
        dataset = assemble_dataset(rows, parsed, source, entry.identity, entry.credit)
    assert isinstance(dataset, ResampledDataset)
    cache[cache_key] = dataset.selection, row_options  # the options keep the identified objects alive
    return dataset


def _identify_value(value: object) -> object:
    """Return a hashable stand-in for an option's value. A DataFrame or an array is identified by its id."""
    if isinstance(value, tuple):
        return tuple(map(_identify_value, value))
    return value if isinstance(value, str | int | float | PathLike) else (object, id(value))


def _parse_source_options(options: Mapping[str, Any]) -> Options:
    source = options["source"]
    if isinstance(source, str):
        if source in CATALOG:
            return parse_options(CATALOG[source].options, options)
        if not set(source) & set("./\\") and "target" not in options:
            raise DataError(
                f'names "{source}", which is not in the catalog.{suggest_name(source, CATALOG)} '
                'For a table of your own, set "source" to its path and "target" to a column.'
            )
    return parse_options(TableOptions, options)


def _create_ness_dataset(entry: CatalogEntry, options: NessOptions) -> NessDataset:
    metadata = DatasetMetadata(
        source="ness",
        task="classification",
        split="fresh",
        row_count=options.train_row_count + 2 * options.test_per_class,
        train_row_count=options.train_row_count,
        input_count=options.dimensions,
        output_count=2,
        fold_count=1,
        classes=(1, 2),
        identity=entry.identity,
        credit=entry.credit,
        bayes_error=compute_bayes_error(options.dimensions, options.delta),
        positive_class=resolve_positive_class((1, 2), options.positive_class),
        test_row_count=2 * options.test_per_class,
    )
    return NessDataset(metadata, options.delta, options.scale)


def _load_catalog_rows(entry: CatalogEntry, options: SeriesOptions) -> Rows:
    if entry.read:
        return _read_cached(entry.read, *map(fetch_file, entry.files))
    assert entry.generate
    length = options.start + (options.window or 0) + (options.samples or 0)
    return readers.make_series_rows(
        np.fromiter(islice(entry.generate(), entry.transient, entry.transient + length), float)
    )


@lru_cache(maxsize=len(CATALOG))
def _read_cached(read: Callable[..., Rows], *contents: bytes) -> Rows:
    """Parse once for all the values of an axis. The cache key is the content, so it cannot be stale."""
    return read(*contents)
