"""Generations, which let `--fresh` supersede records without deleting them.

A record is stored under "<key>@<generation>", and only a key's current generation is reused. That is ""
until a "fresh" entry opens another. It stays open, so that an interrupted `--fresh` run can resume, until a
"done" entry closes it. Losing either entry would make superseded records reusable, so each is followed by a
redundant "generation" entry with the same information.
"""

import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from regsweep_pipeline.storage.journal import Journal, get_file_kind


def write_plan_entry(journal: Journal, generation: str | None, groups: Sequence[dict[str, Any]]) -> None:
    """Record a plan's task groups, each with its "keys". A `generation` is opened for those keys."""
    name = journal.write_entry("fresh" if generation else "plan", {"generation": generation, "lanes": groups})
    if generation:
        keys_only = [{"keys": group["keys"]} for group in groups]
        journal.write_entry("generation", {"generation": generation, "lanes": keys_only, "copy_of": name})


def close_generation(journal: Journal) -> None:
    name = journal.write_entry("done", {})
    journal.write_entry("generation", {"generation": None, "lanes": [], "copy_of": name})


def assign_generation(journal: Journal, generation: str, keys: Sequence[str]) -> None:
    """Make `generation` current for `keys` without opening it, as a merge does."""
    entry = {"generation": generation, "lanes": [{"keys": keys}], "copy_of": None, "is_open": False}
    journal.write_entry("generation", entry | {"copy_of": journal.write_entry("generation", entry)})


def read_generations(journal: Journal) -> tuple[defaultdict[str, str], str | None]:
    """Return each key's current generation, and the generation that is open, if any."""
    entries = {name: journal.read_entry(name) for name in journal.list_entries("generation")}
    copied_names = {entry["copy_of"] for entry in entries.values() if entry}
    generations: defaultdict[str, str] = defaultdict(str)
    open_generation = None
    for name in journal.list_entries("fresh", "done", "generation"):
        kind = get_file_kind(name)
        if name in copied_names:
            continue
        if kind == "done":
            open_generation = None
        elif entry := entries[name] if kind == "generation" else journal.read_entry(name):
            open_generation = entry["generation"] if entry.get("is_open", True) else None
            generations |= {key: entry["generation"] for group in entry["lanes"] for key in group["keys"]}
        elif kind == "fresh":  # corrupt and without a copy, so it may have superseded any earlier record
            generations, open_generation = defaultdict(functools.partial(str, name)), None
    return generations, open_generation
