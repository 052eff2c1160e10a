"""Deciding which keys and shapes a function's trials must return.

No runner sees all trials, and the first to finish depends on timing. So the rule is applied when the journal
is read: a task group's most frequent signature is expected, and a record with another counts as a failure.
"""

import dataclasses
import functools
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from regsweep_pipeline.evaluation.function_outputs import describe_mismatch, parse_signature
from regsweep_pipeline.status import Status
from regsweep_pipeline.storage.records import TrialRecords


class SignatureCounter:
    def __init__(self) -> None:
        self._counts: defaultdict[int, Counter[str]] = defaultdict(Counter)  # by task group
        self._first_trials: dict[tuple[int, str], tuple[int, int]] = {}  # as (trial, configuration)

    def add_records(
        self,
        records: TrialRecords,
        rows: NDArray[np.intp],
        groups: NDArray[np.intp],
        configurations: NDArray[np.intp],
    ) -> None:
        """Count the successful `rows` of `records`. The three arrays are aligned."""
        trials, messages = records.index["trial"][rows], records.index["message"][rows]
        order = np.lexsort((configurations, trials))
        codes = (groups * len(records.messages) + messages)[order]
        _, first_positions, counts = np.unique(codes, return_index=True, return_counts=True)
        for first, count in zip(order[first_positions].tolist(), counts.tolist(), strict=True):
            group, signature = int(groups[first]), records.messages[messages[first]]
            self._counts[group][signature] += count
            position = int(trials[first]), int(configurations[first])
            self._first_trials[group, signature] = min(
                position, self._first_trials.get((group, signature), position)
            )

    def select_signatures(self) -> tuple[dict[int, str], bool]:
        """Return each group's expected signature, and whether any record differs. A tie goes to the first."""
        expected, is_mixed = {}, False
        for group, counts in sorted(self._counts.items()):
            totals: Counter[str] = Counter()
            spellings: dict[object, str] = {}  # the order of the keys does not matter
            for signature in sorted(counts, key=lambda text: self._first_trials[group, text]):
                first = spellings.setdefault(frozenset(parse_signature(signature).items()), signature)
                totals[first] += counts[signature]
            expected[group], is_mixed = totals.most_common(1)[0][0], is_mixed or len(totals) > 1
        return expected, is_mixed


def reject_other_signatures(records: TrialRecords, expected: Sequence[str | None]) -> TrialRecords:
    """Return a copy in which a record failed unless it has the signature that `expected` gives its `cell`."""
    index, values, messages = records.index.copy(), records.values.copy(), list(records.messages)

    @functools.cache
    def add_failure_message(actual: str, required: str | None) -> int | None:
        if required is None or parse_signature(actual) == parse_signature(required):
            return None
        messages.append(describe_mismatch(parse_signature(actual), parse_signature(required)))
        return len(messages) - 1

    for row, (cell, status, message) in enumerate(index[["cell", "status", "message"]].tolist()):
        if status == Status.OK and (failure := add_failure_message(messages[message], expected[cell])):
            index["status"][row], index["message"][row], values[row] = Status.FAILED, failure, np.nan
    return dataclasses.replace(records, index=index, values=values, messages=messages)
