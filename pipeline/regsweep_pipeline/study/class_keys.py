"""Parameters that map classes to values. TOML keys are strings, so they are converted to the labels."""

import contextlib
from collections.abc import Mapping
from typing import Any

from regsweep_core.protocol import FitOptions, Params
from regsweep_data.suggestions import suggest_name
from regsweep_pipeline.errors import InputError


def is_keyed_by_class(name: str, value: Any) -> bool:
    return name.endswith(("class_weight", "sampling_strategy")) and isinstance(value, Mapping)


def translate_class_keys(params: Params, options: FitOptions) -> Params:
    """Return `params` with those mappings keyed by the labels that the model is fitted on."""
    if options.class_labels is None:
        return params
    return {
        name: _translate_mapping(name, value, options.class_labels.tolist(), options.encode_labels)
        if is_keyed_by_class(name, value)
        else value
        for name, value in params.items()
    }


def _translate_mapping(
    name: str, mapping: Mapping[Any, Any], labels: list[Any], encode: bool
) -> dict[Any, Any]:
    translated = {}
    for key, value in mapping.items():
        if (index := _find_class_index(key, labels)) is not None:
            translated[index if encode else labels[index]] = value
        elif "__" in name and isinstance(key, int) and 0 <= key < len(labels):
            translated[key] = value  # an ensemble such as VotingClassifier encodes its members' labels
        else:
            suggestion = suggest_name(str(key), list(map(str, labels)))
            raise InputError(f'{name} names "{key}", which is not a class.{suggestion}')
    return translated


def _find_class_index(key: Any, labels: list[Any]) -> int | None:
    spellings = [key, str(key), {"true": True, "false": False}.get(str(key).lower())]
    with contextlib.suppress(ValueError):
        spellings.append(float(str(key)))
    return next((labels.index(spelling) for spelling in spellings if spelling in labels), None)
