"""Trial counts by status, and the messages that explain missing scores.

A configuration with two labels is computed once and counted twice.
"""

from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from regsweep_pipeline.aggregation.layout import Layout
from regsweep_pipeline.status import Status
from regsweep_pipeline.storage.index import JournalIndex

_MAX_MESSAGE_COUNT = 1000
_OTHER_MESSAGES = "Other messages, which the journal holds"


def count_trials_by_status(layout: Layout, index: JournalIndex) -> dict[str, int]:
    label_counts = _count_labels(layout)
    statuses: tuple[Status, ...] = (Status.OK, Status.DIVERGED, Status.FAILED, Status.PENDING)
    statuses += (Status.DROPPED,) if layout.trial_limits else ()
    return {s.name.lower(): int(label_counts @ (index.status == s).sum(axis=1)) for s in statuses}


def count_failure_messages(
    layout: Layout, index: JournalIndex
) -> tuple[list[dict[str, Any]], dict[str, int]]:
    """Return the messages with their counts, most frequent first, and each message's index in that list."""
    label_counts, counts = _count_labels(layout).tolist(), Counter[str]()
    for (configuration, _), message in index.failures.items():
        counts[message] += label_counts[configuration]
    ranked = sorted(counts.items(), key=lambda item: (-item[1], item[0]))
    indices = {message: min(rank, _MAX_MESSAGE_COUNT) for rank, (message, _) in enumerate(ranked)}
    if remainder := ranked[_MAX_MESSAGE_COUNT:]:
        ranked[_MAX_MESSAGE_COUNT:] = [(_OTHER_MESSAGES, sum(count for _, count in remainder))]
    return [{"message": message, "count": count} for message, count in ranked], indices


def list_nan_reasons(layout: Layout, index: JournalIndex) -> list[dict[str, str]]:
    """Return one reason for each metric, dataset and trainer that has NaN in a trial with status OK."""
    if not index.nan_reasons:
        return []
    schema, reasons = layout.schema, []
    for metric in schema.attrs["metrics"]:
        for dataset_index, dataset in enumerate(schema.coordinates["dataset"].items):
            column = schema.variables[metric].get_column(dataset_index) or ""
            configurations = layout.configuration_table[dataset_index]
            for trainer, row in zip(schema.coordinates["trainer"].items, configurations, strict=True):
                if reason := next(filter(None, (index.nan_reasons.get((c, column)) for c in row)), None):
                    reasons.append(
                        {"metric": metric, "dataset": dataset, "trainer": trainer, "reason": reason}
                    )
    return reasons


def _count_labels(layout: Layout) -> NDArray[np.intp]:
    """Return how many times each configuration appears in the snapshot."""
    return np.bincount(layout.configuration_index[layout.configuration_index >= 0])
