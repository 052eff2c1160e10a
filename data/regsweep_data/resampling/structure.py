"""The properties of rows that constrain a split: classes, groups and time."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray
lazy from scipy.sparse import coo_array
lazy from scipy.sparse.csgraph import connected_components

from regsweep_data.dataset import IndexArray
from regsweep_data.rows import Rows


@dataclass(frozen=True, eq=False)
class RowStructure:
    """Row-aligned constraints. Random splits assign *units*: groups if there are any, and otherwise rows."""

    row_count: int
    labels: IndexArray | None = None
    groups: IndexArray | None = None  # numbered from 0 without gaps
    times: IndexArray | None = None
    held_out: NDArray[np.bool_] | None = None
    groups_are_duplicates: bool = False  # if true, hold-out sizes count rows instead of groups

    @classmethod
    def from_rows(cls, rows: Rows) -> Self:
        """Extract the structure of `rows`."""
        return cls(len(rows), rows.labels, _renumber_groups(rows.groups), rows.times, rows.held_out)

    @cached_property
    def unit_count(self) -> int:
        """The number of groups, or of rows if there are no groups."""
        return self.row_count if self.groups is None else int(self.groups.max()) + 1

    @property
    def holdout_size(self) -> int:
        """The total that the sizes of a random hold-out refer to."""
        return self.row_count if self.groups_are_duplicates else self.unit_count

    @cached_property
    def class_counts(self) -> IndexArray:
        """The number of rows per group and class."""
        assert self.groups is not None
        assert self.labels is not None
        class_count = int(self.labels.max()) + 1
        counts = np.bincount(self.groups * class_count + self.labels, minlength=self.unit_count * class_count)
        return counts.reshape(-1, class_count)

    @cached_property
    def time_boundaries(self) -> IndexArray:
        """The first row of each timestamp, followed by the row count."""
        assert self.times is not None
        return np.concatenate([[0], np.flatnonzero(np.diff(self.times)) + 1, [self.row_count]])

    @property
    def timestamp_count(self) -> int:
        """The number of distinct timestamps."""
        return len(self.time_boundaries) - 1

    def take_rows(self, index: IndexArray) -> Self:
        """Return the structure of a training partition."""
        labels, groups, times = (
            None if values is None else values[index] for values in (self.labels, self.groups, self.times)
        )
        return type(self)(
            len(index), labels, _renumber_groups(groups), times, None, self.groups_are_duplicates
        )

    def group_duplicates(self, duplicate_ids: IndexArray) -> Self:
        """Put rows with the same id in one group. Existing groups that share an id are merged."""
        if self.groups is None:
            return replace(self, groups=duplicate_ids, groups_are_duplicates=True)
        first_rows = np.unique(duplicate_ids, return_index=True)[1]
        edges = self.groups, self.groups[first_rows][duplicate_ids]
        graph = coo_array((np.ones(self.row_count), edges), shape=(self.unit_count, self.unit_count))
        components = connected_components(graph, directed=False)[1]
        return replace(self, groups=components[self.groups].astype(np.int64))


def _renumber_groups(groups: IndexArray | None) -> IndexArray | None:
    return None if groups is None else np.unique(groups, return_inverse=True)[1]
