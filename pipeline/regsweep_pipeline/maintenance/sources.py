"""The journals that a merge reads, seen as one set of files."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from regsweep_pipeline.storage.generations import read_generations
from regsweep_pipeline.storage.journal import FileKind, Journal, RecordBlock


@dataclass(frozen=True)
class SourceBlock:
    """A block of records, with the journals that hold its file."""

    file_name: str
    owners: frozenset[int]  # indices into the journals
    block: RecordBlock
    current_keys: dict[
        int, tuple[str, str]
    ]  # by position in the block: key and generation, unless superseded


class MergeSources:
    def __init__(self, journals: Sequence[Journal]) -> None:
        self.journals = journals
        self.generations = [read_generations(journal)[0] for journal in journals]
        self._owners: defaultdict[str, list[int]] = defaultdict(list)
        for index, journal in enumerate(journals):
            for name in journal.list_entries():
                self._owners[name].append(index)

    def list_files(self, *kinds: FileKind) -> list[str]:
        return sorted({name for journal in self.journals for name in journal.list_entries(*kinds)})

    def read_file(self, name: str) -> bytes | None:
        """Return the first intact copy of a file."""
        copies = (self.journals[index].read_files([name]) for index in self._owners[name])
        return next((content for _, content in itertools.chain.from_iterable(copies)), None)

    def get_merged_generation(self, key: str) -> str:
        """Return the newest of a key's current generations. Their ids sort by time."""
        return max(generations[key] for generations in self.generations)

    def iter_blocks(self, file_names: Sequence[str]) -> Iterator[SourceBlock]:
        for name in file_names:
            owners = self._owners[name]
            copies = itertools.chain.from_iterable(self.journals[i].read_blocks([name]) for i in owners)
            for block in next((blocks for _, blocks in copies), []):
                # A record that `--fresh` superseded in one directory stays superseded.
                current_keys = {
                    position: (key, generation)
                    for position, name_in_journal in enumerate(block.configuration_keys)
                    for key, _, generation in [name_in_journal.partition("@")]
                    if all(self.generations[index][key] == generation for index in owners)
                }
                yield SourceBlock(name, frozenset(owners), block, current_keys)
