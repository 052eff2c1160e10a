"""Dispatch a source to the parser for its format."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import pandas as pd

from regsweep_data.dataset import DataError
from regsweep_data.redaction import redact_credentials
from regsweep_data.tables.arff import parse_arff
from regsweep_data.tables.delimited import convert_to_utf8, parse_text
from regsweep_data.tables.frames import convert_arrays, convert_frame, parse_parquet
from regsweep_data.tables.grid import Grid
from regsweep_data.tables.header import extract_table
from regsweep_data.tables.options import TableOptions
from regsweep_data.tables.sources import read_bytes
from regsweep_data.tables.table import Table, normalize_name
lazy from regsweep_data.tables.workbook import parse_workbook

WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # xlsx and ods; xls
ARFF_SIGNATURE = re.compile(rb"(?:\s|%.*)*+@relation\s", re.IGNORECASE)


@dataclass(frozen=True)
class _File:
    name: str
    content: bytes = field(hash=False)  # compared, so the cache cannot go stale, but too slow to hash


def read_table(source: Any, options: TableOptions, base: Path) -> tuple[Table, Sequence[str]]:
    """Return the table and the names of its targets. A file's format is detected from its content."""
    if isinstance(source, tuple) and len(source) == 2:
        if options.target:
            raise DataError('sets "target", but the target of (X, y) is y.')
        return convert_arrays(*source)
    names = [*options.target, *(options.features or ()), options.date, options.groups, options.sample_weight]
    name = type(source).__name__
    if isinstance(source, str | PathLike):
        name, known_name = redact_credentials(fspath(source)), normalize_name(names[0] or "")
        file = _File(name, read_bytes(fspath(source), base))
        source = _parse_file(file, options.sheet, options.encoding, options.separator, known_name)
        if isinstance(source, list):
            return extract_table(source, known_name, options), options.target
    if not isinstance(source, pd.DataFrame | pd.Series):
        raise DataError(
            f"needs a catalog name, a path, a URL, a DataFrame or a pair (X, y), not this {name}."
        )
    return convert_frame(name, pd.DataFrame(source), list(filter(None, names))), options.target


@lru_cache(maxsize=2)  # a table and its test table are parsed once for all the values of an axis
def _parse_file(
    file: _File, sheet: str | None, encoding: str | None, separator: str | None, known_name: str
) -> list[Grid] | pd.DataFrame:
    if file.content.startswith(b"PAR1"):
        return parse_parquet(file.name, file.content)
    if file.content.startswith(WORKBOOK_SIGNATURES):
        return parse_workbook(file.name, file.content, sheet)
    content = convert_to_utf8(file.name, file.content, encoding)
    if ARFF_SIGNATURE.match(content):
        return parse_arff(file.name, content.decode())
    return [parse_text(file.name, content, separator, known_name)]
