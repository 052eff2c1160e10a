"""Suggestions for a misspelled name."""

from collections.abc import Iterable
from difflib import get_close_matches

MAX_LISTED_NAMES = 30  # arbitrary: a few lines on a terminal


def format_names(names: Iterable[object]) -> str:
    """Quote names for a message, truncating a long list."""
    quoted = [f'"{name}"' for name in names]
    omitted_count = len(quoted) - MAX_LISTED_NAMES
    return ", ".join(quoted[:MAX_LISTED_NAMES]) + (
        f" and {omitted_count:,} more" if omitted_count > 0 else ""
    )


def suggest_name(name: object, choices: Iterable[object]) -> str:
    """Return a sentence to append to a message: the closest of `choices`, or else all of them."""
    by_casefold = {str(choice).casefold(): choice for choice in choices}
    if matches := get_close_matches(str(name).casefold(), by_casefold, n=1):
        return f' Did you mean "{by_casefold[matches[0]]}"?'
    return f" Choose from {format_names(by_casefold.values())}." if by_casefold else ""
