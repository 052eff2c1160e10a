"""Events of a run. The stages never print: they pass these to a listener."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    """Sent when training starts, and then several times a second."""

    completed_count: int  # trials computed by this run, failed ones included
    total_count: int  # trials that were pending at the start
    failed_count: int
    core_count: int  # 0 while waiting for workers
    remaining_core_seconds: float | None  # None until a trial has been timed


@dataclass(frozen=True)
class Notice:
    """A message for the user that is not an error."""

    text: str


Event = Progress | Notice
Listener = Callable[[Event], None]
