"""Detect and rank dates. Only their order is kept, so the format does not affect results."""

import re
import warnings
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from regsweep_data.dataset import DataError, FloatArray, IndexArray

_DATE = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d|(19|20)\d\d-(0\d|1[012])"
    r"|\d{4}[- ]?Q[1-4]|\d\d?[ -][a-z]{3,9}[ -]\d{2,4}|[a-z]{3,9} \d\d?, \d{4})([ T]\d.*)?",
    re.IGNORECASE,
)
_COMPACT_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[012])(0[1-9]|[12]\d|3[01])(\d{4}|\d{6})?")
_QUARTER = re.compile(r"^(\d{4})[- ]?Q([1-4])$")
MONTH = re.compile(r"\d\d?\.(19|20)\d\d")  # 1.2024, which would otherwise parse as a number
# The formats that pandas does not guess.
FORMATS = ("ISO8601", "%d/%m/%y", "%m/%d/%y", "%d.%m.%y", "%d-%b-%y", "%m.%Y", "%m/%Y")


def contains_dates(words: list[str]) -> bool:
    """Return whether most of the first 100 words are formatted as dates."""
    return 2 * sum(bool(_DATE.fullmatch(word)) for word in words[:100]) > len(words[:100])


def contains_compact_dates(integers: FloatArray) -> bool:
    """Return whether a sample of the integers are all dates such as 20240117."""
    return all(_COMPACT_DATE.fullmatch(f"{value:.0f}") for value in integers[:: len(integers) // 1000 + 1])


def rank_dates(
    texts: list[str], date_format: str | None, fail: Callable[[int, str], DataError]
) -> IndexArray:
    """Return each text's rank among the distinct dates. `fail` creates the error for an index."""
    texts = [_QUARTER.sub(r"\1-0\2", text) for text in texts]  # as months, quarters keep their order
    parsed: dict[str, pd.DatetimeIndex] = {}
    for pattern in [date_format] if date_format else dict.fromkeys(_guess_formats(texts)):
        try:
            parsed[pattern] = pd.to_datetime(texts, format=pattern, errors="coerce", utc=True)
        except (ValueError, re.error) as error:
            raise DataError(f'cannot use date_format = "{pattern}": {error}') from None
    ranks = {pattern: dates.factorize(sort=True)[0] for pattern, dates in parsed.items() if not dates.hasnans}
    if not ranks:
        index = int(min((dates.isna() for dates in parsed.values()), key=np.sum).argmax())
        advice = 'Correct it, or set "date_format", such as "%d/%m/%Y".'
        raise fail(index, f'"{texts[index]:.60}" is not a date in the format of the others. {advice}')
    (first, first_ranks), *others = ranks.items()
    for second, second_ranks in others:
        if (second_ranks != first_ranks).any():
            index = int((parsed[first] != parsed[second]).argmax())
            advice = f'Set date_format = "{first}" or "{second}".'
            raise fail(index, f'"{texts[index]}" could have the day or the month first. {advice}')
    return np.asarray(first_ranks, np.int64)


def _guess_formats(texts: list[str]) -> Iterator[str]:
    yield from FORMATS
    for text in texts[:: len(texts) // 5 + 1]:
        for day_first in (False, True):
            with warnings.catch_warnings(action="ignore"):  # warns if the text allows only the other order
                pattern = guess_datetime_format(text, dayfirst=day_first)
            if pattern and not re.match(r"%Y.?%d", pattern):  # year-day-month is not in use
                yield pattern
