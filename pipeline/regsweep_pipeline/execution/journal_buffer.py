"""Buffering of trial records, so that the journal gains about one file per second."""

import time
from collections import defaultdict

import numpy as np

from regsweep_pipeline.planning.plan import Plan
from regsweep_pipeline.storage.journal import RecordBlock
from regsweep_pipeline.storage.records import TrialRecords, concatenate_records

_FLUSH_INTERVAL = 1.0  # seconds
_FLUSH_BYTES = 8_000_000


class JournalBuffer:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        # By task group and column names, which for a function depend on what it returned.
        self._records_by_group: defaultdict[tuple[int, tuple[str, ...]], list[TrialRecords]] = defaultdict(
            list
        )
        self._byte_count = 0
        self._last_flush_time = time.monotonic()

    def add_records(self, group_index: int, records: TrialRecords) -> None:
        self._records_by_group[group_index, tuple(records.columns)].append(records)
        self._byte_count += records.nbytes

    def flush_if_due(self) -> None:
        if time.monotonic() - self._last_flush_time > _FLUSH_INTERVAL or self._byte_count > _FLUSH_BYTES:
            self.flush()

    def flush(self) -> None:
        records_by_group, self._records_by_group = self._records_by_group, defaultdict(list)
        self._byte_count, self._last_flush_time = 0, time.monotonic()
        blocks = []
        for (group_index, _), parts in records_by_group.items():
            records = concatenate_records(parts)
            configurations = self._plan.grid.groups[group_index].configurations
            settings, records.index["cell"] = np.unique(records.index["cell"], return_inverse=True)
            keys = [self._plan.required.configuration_keys[configurations[s]] for s in settings.tolist()]
            blocks.append(RecordBlock(keys, records))
        if blocks:
            self._plan.journal.append_blocks(blocks)
