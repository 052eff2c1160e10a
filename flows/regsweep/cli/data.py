"""The `datasets` and `init` commands."""

import keyword
import os
import shlex
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from regsweep.cli.console import print_table
from regsweep.progress import print_message
from regsweep_pipeline.errors import InputError, prefix_errors
lazy from regsweep_data.catalog.download import get_cache_directory, is_available_locally
lazy from regsweep_data.catalog.entries import CATALOG
lazy from regsweep_data.dataset import DataError
lazy from regsweep_pipeline.study.function_template import EXAMPLE_FUNCTION, draft_function_study
lazy from regsweep_pipeline.study.template import draft_study

_EXISTS_MESSAGE = "{} exists already, and is left as it is. Name another file with --out."
LEGEND = """\
Identity: same = the paper's data; named = the set that it names, excerpt unknown; guess = by the name alone.
More options: scale and train_size; split, samples and sample_seed (not ness); start, rescale and
target_noise (series).
Files that are not local are read from $REGSWEEP_DATA_DIR, or downloaded on first use into
{cache}"""


def datasets() -> None:
    """List the catalog's datasets, with their options and credit."""
    print_table(
        [
            {
                "dataset": name,
                "local": "yes" if all(map(is_available_locally, entry.files)) else "no",
                "identity": entry.identity,
                "options": " ".join(f"{key}={value}" for key, value in entry.defaults.items()),
                "description (credit)": f"{entry.summary} ({entry.credit})",
            }
            for name, entry in CATALOG.items()
        ]
    )
    print("\n" + LEGEND.format(cache=get_cache_directory()))


def _make_option(help_text: str, metavar: str = "COLUMN") -> Any:
    return Option(metavar=metavar, help=help_text)


def init(
    source: Annotated[
        str, Argument(metavar="[TABLE]", help="A table's path or URL, or a dataset's name.")
    ] = "iris",
    target: Annotated[list[str] | None, _make_option("The column to predict. Repeatable.")] = None,
    task: Annotated[str | None, _make_option("classification, regression or multilabel.", "KIND")] = None,
    positive_class: Annotated[str | None, _make_option("The positive one of two classes.", "LABEL")] = None,
    features: Annotated[list[str] | None, _make_option("An input column. Repeatable.")] = None,
    ignore: Annotated[list[str] | None, _make_option("A column to leave out. Repeatable.")] = None,
    categorical: Annotated[list[str] | None, _make_option("A column of categories. Repeatable.")] = None,
    sample_weight: Annotated[str | None, _make_option("The column of row weights.")] = None,
    groups: Annotated[str | None, _make_option("Keep rows that share it on one side.")] = None,
    date: Annotated[str | None, _make_option("Split forward in time by this column.")] = None,
    window: Annotated[int | None, _make_option("Predict a series from its last N rows.", "N")] = None,
    header: Annotated[int | None, _make_option("The header's row number; 0 for none.", "ROW")] = None,
    separator: Annotated[str | None, _make_option(r"' ' is whitespace, '\t' a tab.", "CHAR")] = None,
    missing: Annotated[list[str] | None, _make_option("A missing value. Repeatable.", "TEXT")] = None,
    decimal: Annotated[str | None, _make_option("The decimal mark: '.' or ','.", "CHAR")] = None,
    date_format: Annotated[str | None, _make_option("The dates' strptime format.", "FORMAT")] = None,
    encoding: Annotated[str | None, _make_option("The text encoding.", "NAME")] = None,
    sheet: Annotated[str | None, _make_option("The worksheet.", "NAME")] = None,
    function: Annotated[
        str | None,
        _make_option("Sweep this function instead. A missing file gets an example.", "FILE.py:NAME"),
    ] = None,
    out: Annotated[Path, Option(metavar="FILE", help="The study file to write.")] = Path("study.toml"),
) -> None:
    """Write a commented study that runs as it is. Each option sets the dataset key of the same name."""
    options = {key: value for key, value in locals().items() if value is not None and key != "out"}
    if out.exists():
        raise InputError(_EXISTS_MESSAGE.format(out))
    if not (directory := out.parent.resolve()).is_dir():
        raise InputError(f"There is no directory {out.parent} to write {out.name} in.")
    if function is not None:
        if options != {"source": "iris", "function": function}:
            raise InputError("--function takes no table and no dataset option: a function has no dataset.")
        _init_function_study(function, out, directory)
    else:
        _init_table_study(options, out, directory)
    print_message(f"Next: regsweep run {shlex.quote(str(out))} --out results")


def _init_table_study(options: dict[str, Any], out: Path, directory: Path) -> None:
    source, target = options["source"], options.get("target")
    if Path(source).is_file() and not Path(source).is_absolute() and (target or source not in CATALOG):
        options["source"] = _make_relative_path(source, directory)
    if target and len(target) == 1:
        options["target"] = target[0]
    if options.get("separator") == r"\t":
        options["separator"] = "\t"
    try:
        text, metadata, inferred = draft_study(options, directory)
    except DataError as error:
        hint = "`regsweep init --help` lists the flags that set these keys."
        raise InputError(f"No study was written: its dataset {error}\n{hint}") from error
    _create_file(out, text)
    for note in metadata.notes:
        print_message(note)
    for key, value in inferred.items():
        print_message(f"Set {key} = {value}. Check it: a comment in the study gives the reason.")
    print_message(f"Wrote {out}, for {metadata.task} on {metadata.row_count:,} rows.")


def _init_function_study(function: str, out: Path, directory: Path) -> None:
    file, _, name = function.rpartition(":")
    if file.endswith(".py"):
        if not Path(file).exists() and name.isidentifier() and not keyword.iskeyword(name):
            _create_file(Path(file), EXAMPLE_FUNCTION.format(name=name))
            print_message(f"Wrote {file}, with an example function.")
        function = function if Path(file).is_absolute() else f"{_make_relative_path(file, directory)}:{name}"
    with prefix_errors("No study was written:"):
        text, required = draft_function_study(function, directory)
    _create_file(out, text)
    print_message(
        f"Wrote {out}." + (f" Replace the placeholder values of {', '.join(required)}." * bool(required))
    )


def _make_relative_path(path: str, directory: Path) -> str:
    return Path(os.path.relpath(Path(path).resolve(), directory)).as_posix()


def _create_file(path: Path, text: str) -> None:
    try:
        content = text.encode()
        with path.open("xb") as file:
            file.write(content)
    except FileExistsError:
        raise InputError(_EXISTS_MESSAGE.format(path)) from None
    except (OSError, UnicodeError) as error:
        raise InputError(f"Cannot write {path}: {error}") from error
