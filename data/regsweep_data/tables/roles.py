"""Assign each column its role, and detect inputs that would distort a result unnoticed."""

import re

import numpy as np

from regsweep_data import limits
from regsweep_data.dataset import DataError, FixableDataError, FloatArray, Task
from regsweep_data.tables.columns import ColumnReader, TypedColumn, find_colliding_spellings
from regsweep_data.tables.dates import contains_compact_dates, contains_dates
from regsweep_data.tables.numbers import MAX_DISCRETE_VALUES
from regsweep_data.tables.options import TableOptions
from regsweep_data.tables.table import Column, Table

MIN_ROWS = 10  # in fewer rows, distinct or consecutive values can be chance
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid)$|^id[\W_])|[a-z]I[Dd]$")
_COUNTER_NAME = re.compile(r"(?i)(^|[\W_])(no|nr|num|number|index|idx|row|record|serial)\.?$")
_CODE_NAME = re.compile(r"(?i)code$|(^|[\W_])(code|icd|dx|diag|diagnosis)([\W_\d]|$)")
_POSTAL_NAME = re.compile(r"(?i)([a-z]+[\W_])?(zip5?|plz|postal|(zip|post|postal|pin)[\W_]?code)")
_SUBJECT_NAME = re.compile(
    r"(?i)(patient|subject|participant|person|individual|speaker|user|customer|student|household|animal"
    r"|mouse|donor)([\W_]?(no|nr|num|number|code|name))?"
)


def select_inputs(table: Table, target_names: list[str], options: TableOptions) -> list[Column]:
    """Return the input columns in table order. Raise DataError if a column has two roles."""
    roles: dict[Column, str] = {}
    single = {role: [getattr(options, role)] for role in ("date", "groups", "sample_weight")}
    lists = {"target": target_names, **single, "features": options.features or (), "ignore": options.ignore}
    for role, names in lists.items():
        for name in filter(None, names):
            earlier = roles.setdefault(table[name], role)
            is_redundant = earlier == role or (earlier in single and role == "ignore")
            if not is_redundant and not (options.window and (earlier, role) == ("target", "features")):
                raise DataError(f'names column "{name}" under both "{earlier}" and "{role}".')
    input_role = None if options.features is None else "features"
    return [column for column in table.columns if roles.get(column) == input_role]


def read_targets(reader: ColumnReader, names: list[str]) -> list[TypedColumn]:
    """Return one column of classes, or columns of numbers: for a multi-label target, of 0 and 1."""
    if is_multilabel(reader.options, len(names)):
        return _read_indicators(reader, names)
    task = reader.options.task or ("regression" if len(names) > 1 else None)
    targets = list(map(reader.read_categories if task == "classification" else reader.read_values, names))
    for target in targets:
        if not len(target.present):
            raise DataError(f'finds no value in the target "{target.name}" of {reader.tables[0].name}.')
        if task == "regression" and target.levels:
            reason = "several targets need" if len(names) > 1 else "regression needs"
            problem = f'"{target.levels[int(target.present[0])]}" is a category, and {reason} numbers.'
            reader.check_rows(target.name, np.isfinite(target.values), problem)
    if (task or _infer_task(targets[0], bool(reader.options.window))) == "classification":
        targets = [targets[0] if targets[0].levels else reader.read_categories(names[0])]
        limits.check_limit(len(targets[0].levels), limits.MAX_CATEGORIES, f'classes in "{names[0]}"')
    return targets


def is_multilabel(options: TableOptions, target_count: int) -> bool:
    return options.task == "multilabel" or (options.task == "classification" and target_count > 1)


def _read_indicators(reader: ColumnReader, names: list[str]) -> list[TypedColumn]:
    if len(names) < 2:
        raise DataError('sets task = "multilabel", which needs a "target" of several columns of 0 and 1.')
    columns = [reader.read_numbers(name, strict=False) or reader.read_categories(name) for name in names]
    problem = (
        "several targets can be classified only if they hold 0 and 1. Otherwise make a dataset for each."
    )
    for column in columns:
        is_invalid = np.isfinite(column.values) & (bool(column.levels) | ~np.isin(column.values, (0, 1)))
        reader.check_rows(column.name, is_invalid, problem)
    return columns


def _infer_task(target: TypedColumn, is_series: bool) -> Task:
    if target.levels or not target.is_integral:
        return "classification" if target.levels else "regression"
    distinct, counts = np.unique(target.present, return_counts=True)
    if len(distinct) <= 2:
        return "classification"
    is_enumeration = distinct[0] in (0, 1) and np.ptp(distinct) == len(distinct) - 1
    is_discrete = len(distinct) <= MAX_DISCRETE_VALUES or is_enumeration
    if is_series or not is_discrete or 2 * len(distinct) > counts.sum():
        return "regression"
    raise FixableDataError(
        f"cannot tell whether the {len(distinct)} integers from {distinct[0]:.0f} to {distinct[-1]:.0f} in "
        f'"{target.name}" are classes or amounts. Set task = "classification" or task = "regression".',
        task="classification" if counts.min() >= MIN_ROWS / 2 else "regression",
    )


def read_input(
    reader: ColumnReader, source: Column, is_trusted: bool, notes: list[str]
) -> TypedColumn | None:
    """Return an input column, or None if it is dropped. A trusted column is not taken for an identifier."""
    name, options = source.name, reader.options
    location, ignore = f'column "{name}" of {reader.tables[0].name}', {"ignore": (*options.ignore, name)}
    is_declared = reader.is_categorical(name)
    is_checked = not (is_trusted or is_declared)
    column = None if not is_declared and contains_dates(source.sample) else reader.read_values(name)
    if column and not len(column.present):
        notes.append(f"The {location} is empty, and is left out.")
        return None
    if not column or (is_checked and column.is_integral and contains_compact_dates(column.present)):
        advice = f'Set date = "{name}" to split forward in time, or list it under "ignore".'
        advice += ' If it holds amounts, name it in "features".' if column else ""
        remedy = ignore if options.date else {"date": name}
        raise FixableDataError(f"finds dates in {location}. {advice}", **remedy)
    if is_checked and not source.is_named:
        if column.is_integral and len(np.unique(column.present)) == len(column.values):
            notes.append(f"The unnamed {location} holds row names, and is left out.")
            return None
        problem = f'finds values but no heading in {location}. Name it, or list it under "ignore".'
        raise FixableDataError(problem, **ignore)
    if not column.levels:
        column = _resolve_codes(reader, column, is_trusted, location, notes)
    if is_checked and (reason := _explain_identifier(column)):
        is_shared = len(column.present) == len(column.values) > len(np.unique(column.present)) > 1
        raise FixableDataError(
            f'takes {location} for an identifier, {reason}. List it under "ignore"; or set groups = "{name}" '
            'if rows that share it belong together; or, if it is an input, name it in "features".',
            **{"groups": name} if is_shared and _ID_NAME.search(name) and not options.groups else ignore,
        )
    if is_checked and not options.groups and is_subject_column(name, column.values):
        notes.append(
            f'The {location} is an input. If rows that share it belong together, set groups = "{name}".'
        )
    return column


def _resolve_codes(
    reader: ColumnReader, column: TypedColumn, is_trusted: bool, location: str, notes: list[str]
) -> TypedColumn:
    """Read numbers as categories if they are clearly codes, and add a note if they could be."""
    words, is_named_code = column.sources[0].sample, bool(_CODE_NAME.search(column.name))
    if _POSTAL_NAME.fullmatch(column.name) and column.is_integral and column.present.max() >= 100:
        evidence, is_clear = "is named like a postal code", True
    elif padded := next((word for word in words if word[0] == "0" and len(word) > 3 and word.isdigit()), ""):
        is_repeated = 2 * len(words) <= min(len(column.present), 1000)
        evidence = f'has a leading zero in "{padded}"'
        is_clear = is_named_code or (len(padded) > 4 and is_repeated)
    elif pair := find_colliding_spellings(words):
        evidence, is_clear = f'has both "{pair[0]}" and "{pair[1]}"', is_named_code
    else:
        return column
    finding = f"The {location} {evidence}"
    if is_clear and not is_trusted:
        notes.append(f'{finding}, so it is "categorical". For amounts, name it in "features".')
        return reader.read_categories(column.name, is_declared=True)
    notes.append(f'{finding}, and is read as numbers. For codes, list it under "categorical".')
    return column


def _explain_identifier(column: TypedColumn) -> str:
    """Return the evidence that a column identifies rows, or "" if there is none."""
    values, count = column.present, len(column.present)
    if column.is_integral and _ID_NAME.search(column.name):
        return "by its name"
    if count < MIN_ROWS or not column.is_integral:
        return ""
    if column.levels:
        is_unique = len(column.levels) > 0.9 * count and not column.is_prose
        return f"with {len(column.levels):,} different values in {count:,} rows" if is_unique else ""
    if (span := np.ptp(values) + 1) < count or not (steps := np.diff(np.sort(values))).all():
        return ""
    # Measurements repeat: this bounds the probability that `count` of them within `span` are all distinct.
    probability = np.exp(np.log1p(-np.arange(count) / span).sum())
    is_sorted = (np.diff(values) > 0).all()
    is_dense = steps.min() == 1 and probability < (1e-3 if is_sorted or span == count else 1e-6)
    is_counter = is_dense or (is_sorted and _COUNTER_NAME.search(column.name))
    return "since it counts the rows" if is_counter else ""


def is_subject_column(name: str, values: FloatArray) -> bool:
    """Return whether a column is named like "patient", is complete, and repeats at least five identifiers."""
    is_named = bool(_SUBJECT_NAME.fullmatch(name))
    return is_named and bool((values % 1 == 0).all()) and 5 <= len(np.unique(values)) < len(values)


def has_total_row(column: TypedColumn) -> bool:
    """Return whether the last row is the sum of the others, which are too many for chance."""
    last, others = column.values[-1], column.present[:-1]
    if column.levels or (others[:100] < 0).any() or not abs(last - (total := others.sum())) <= 1e-6 * total:
        return False
    return bool((others > 0).sum() >= MIN_ROWS and (others >= 0).all())


def is_free_text(column: TypedColumn, is_trusted: bool) -> bool:
    """Return whether a column has too many levels to one-hot encode, or is sentences that rarely repeat."""
    is_unique = len(column.levels) > max(MIN_ROWS - 1, 0.9 * len(column.present))
    is_sentences = is_unique and column.is_prose and not (is_trusted or column.is_categorical)
    return is_sentences or len(column.levels) > limits.MAX_CATEGORIES
