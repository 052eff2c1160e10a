"""Generate a commented study file for a table."""

import json
import re
import textwrap
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from regsweep_data.dataset import DataError, Dataset, DatasetMetadata, FixableDataError
from regsweep_data.loading import load_dataset
from regsweep_data.redaction import redact_credentials
from regsweep_data.resampling.resampled import ResampledDataset
from regsweep_data.tables.roles import is_subject_column

OPTION_COMMENTS = {
    "source": "a table's path (relative to this file) or URL, or a name from `regsweep datasets`",
    "sheet": "the worksheet that holds the table",
    "encoding": "the file's text encoding",
    "separator": 'the character between fields; " " is any whitespace',
    "decimal": "the decimal mark",
    "header": "the row that names the columns; with 0 they are 1, 2, 3, ...",
    "missing": "the values that mean missing, in place of the default ones",
    "target": "the column to predict",
    "task": '"classification", "regression" or "multilabel": check that this is the one you mean',
    "positive_class": "the class that precision, recall, f1 and average_precision refer to",
    "features": "the input columns",
    "ignore": "columns that are not inputs, such as identifiers",
    "categorical": "columns whose values are categories, as they are written",
    "sample_weight": "the column that weights each row, in fitting and in metrics",
    "groups": "rows that share this column's value stay on one side of a k-fold or hold-out split",
    "date": "orders the rows, so that the past predicts the future",
    "date_format": "the format of the dates, as for strptime",
    "window": "the number of past rows that predict the next",
    "split": 'kinds: "kfold", "loo", "holdout", "forward"',
}
BASELINES = {
    "classification": 'use = "sklearn.linear_model:LogisticRegression"\nmax_iter = 1000',
    "multilabel": 'use = "sklearn.linear_model:RidgeClassifier"',
    "regression": 'use = "sklearn.linear_model:Ridge"',
}
NETWORK_TABLES = """\
# A list is an axis: each of its values is tried. `regsweep trainers` lists the parameters.
[trainers.backprop]
weight_decay = [0.0, 0.01, 0.1]

# To select a value on the training rows alone, write alpha = { choose = [0.001, 0.01, 0.1] }.
[trainers.sbllm]
alpha = [0.001, 0.01, 0.1]

"""
TEMPLATE = """\
# Run this with `regsweep run FILE --out results`. Edit it and run it again: only what is new is computed.

# Each trial is one pass of the split below. Every trainer and setting sees the same splits.
trials = 3
seed = 0

# {metadata.task}, {metadata.row_count:,} rows, inputs: {metadata.input_count:,}
[datasets.{label}]
{options}
# For error against training size, add a line like this one:
# train_size = {train_sizes}

{networks}# `use` takes any scikit-learn estimator, or "my_file.py:MyModel".
[trainers.linear]
{baseline}
alpha = [0.1, 1.0, 10.0]
"""


@dataclass(frozen=True)
class DatasetDraft:
    """A dataset's options, and the reasons for those that were inferred."""

    options: Mapping[str, Any]
    reasons: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    def add_option(self, key: str, value: Any, reason: str) -> DatasetDraft:
        """Return a copy with one more option. A tuple of column names extends the current list."""
        if isinstance(value, tuple):
            value = list(dict.fromkeys([*self.options.get(key, ()), *value]))
        reasons = (*self.reasons.get(key, ()), reason)
        return DatasetDraft({**self.options, key: value}, {**self.reasons, key: reasons})


def draft_study(options: Mapping[str, Any], base: Path) -> tuple[str, DatasetMetadata, dict[str, str]]:
    """Return the text of a study that runs, its dataset's metadata, and the inferred options as TOML."""
    draft, dataset = _load_with_remedies(DatasetDraft(options), base)
    if name := _find_subject_column(draft, dataset):
        reason = f'Column "{name}" repeats and is named like a subject, which a model could memorize.'
        with suppress(DataError):  # if the groups cannot be split, the dataset's note still names them
            draft, dataset = _load_with_remedies(draft.add_option("groups", name, reason), base)
    metadata = dataset.metadata
    if len(metadata.classes) == 2 and isinstance(dataset, ResampledDataset):
        draft = _add_positive_class(draft, dataset)

    written = dict(draft.options)
    if metadata.split in ("kfold", "forward"):
        written["split"] = {"kind": metadata.split, "folds": metadata.fold_count}
    lines: list[str] = []
    for key in filter(written.__contains__, OPTION_COMMENTS):
        lines += map(_format_comment, (OPTION_COMMENTS[key], *draft.reasons.get(key, ())))
        lines.append(f"{key} = {format_toml(written[key])}")
    stem = PurePosixPath(redact_credentials(options["source"])).name.partition(".")[0]
    largest = metadata.train_row_count // (metadata.fold_count + 1 if metadata.split == "forward" else 2)
    text = TEMPLATE.format(
        metadata=metadata,
        label=re.sub(r"[^A-Za-z0-9]+", "_", stem).strip("_")[:50] or "data",
        options="\n".join(lines),
        train_sizes=sorted({max(largest // divisor, len(metadata.classes), 2) for divisor in (4, 2, 1)}),
        networks="" if metadata.task == "multilabel" else NETWORK_TABLES,
        baseline=BASELINES[metadata.task],
    )
    return text, metadata, {key: format_toml(written[key]) for key in draft.reasons}


def _load_with_remedies(draft: DatasetDraft, base: Path) -> tuple[DatasetDraft, Dataset]:
    """Apply the remedy of each fixable error until the dataset loads."""
    while True:
        try:
            dataset = load_dataset(draft.options, base)
            dataset.check_preprocessing("standard")
            return draft, dataset
        except FixableDataError as error:
            previous = draft.options
            cause = re.split(r"(?<=\.) (?=Set|List|Name|Correct|For a)", str(error))[0]
            for key, value in error.remedy.items():
                draft = draft.add_option(key, value, f"Without it, the dataset {cause}")
            if draft.options == previous or {"features", "ignore"} <= draft.options.keys():
                raise


def _find_subject_column(draft: DatasetDraft, dataset: Dataset) -> str | None:
    if not isinstance(dataset, ResampledDataset) or {"groups", "features"} & draft.options.keys():
        return None
    columns = zip(dataset.rows.names, dataset.rows.inputs.T, strict=True)
    candidates = (name for name, values in columns if is_subject_column(name, values))
    return next((name for name in candidates if name not in draft.options.get("categorical", ())), None)


def _add_positive_class(draft: DatasetDraft, dataset: ResampledDataset) -> DatasetDraft:
    """Make the positive class explicit: the default label, an affirmative word, or else the rarer class."""
    if "positive_class" in draft.options:
        return draft
    classes, label = dataset.metadata.classes, dataset.metadata.positive_class
    reason = "The label 1 or true is the default."
    if label is None:
        counts = np.bincount(dataset.rows.targets[:, 0].astype(np.int64))
        affirmative = [each for each in classes if str(each).lower() in ("yes", "y", "positive", "pos")]
        label = affirmative[0] if affirmative else classes[counts.argmin()]
        reason = f"It has {counts[classes.index(label)]:,} of {counts.sum():,} rows."
    other = classes[1 - classes.index(label)]
    return draft.add_option("positive_class", label, f"{reason} The other class is {format_toml(other)}.")


def _format_comment(text: str) -> str:
    """Return TOML comment lines. Control characters are replaced, so a column name cannot end the comment."""
    printable = "".join(character if character.isprintable() else " " for character in text)
    return textwrap.fill(
        printable, 110, initial_indent="# ", subsequent_indent="#   ", break_on_hyphens=False
    )


def format_toml(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{ " + ", ".join(f"{key} = {format_toml(each)}" for key, each in value.items()) + " }"
    # JSON strings, numbers and lists are valid TOML, except that TOML forbids an unescaped DEL.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")


def format_toml_key(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else format_toml(key)
