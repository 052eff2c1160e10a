"""The status of a trial, as stored in the journal and in snapshots."""

from enum import IntEnum


class Status(IntEnum):
    PENDING = 0
    OK = 1
    DIVERGED = 2
    FAILED = 3
    ABSENT = 4  # padding: this trainer has fewer settings than another
    DROPPED = 5  # racing stopped this setting at an earlier trial; only in indices and snapshots
