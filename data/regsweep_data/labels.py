"""Resolution of the `positive_class` option."""

from collections.abc import Sequence
from typing import Any

from regsweep_data.dataset import DataError
from regsweep_data.suggestions import suggest_name


def resolve_positive_class(classes: Sequence[Any], requested: Any) -> Any:
    """Return the member of `classes` that `requested` names. The default is the label 1 or true, if any."""
    if requested is None:
        defaults = [label for label in classes if label == 1 or str(label).casefold() in ("1", "true")]
        return defaults[0] if len(classes) == 2 and len(defaults) == 1 else None
    if len(classes) != 2:
        actual = f"{len(classes):,} classes" if classes else "a numeric target"
        raise DataError(f'sets "positive_class", which applies to two classes, but has {actual}.')
    matches = [label for label in classes if label == requested] or [
        label for label in classes if str(label).casefold() == str(requested).casefold()
    ]
    if len(matches) != 1:
        raise DataError(
            f'sets positive_class = "{requested}", which is not a class.{suggest_name(requested, classes)}'
        )
    return matches[0]
