"""Finds the journal blocks whose observed dependencies have changed."""

import asyncio
import functools
from collections.abc import Callable, Mapping, Sequence

lazy from distributed import Client

from regsweep_pipeline.errors import RunError, format_exception
from regsweep_pipeline.hashing.dependencies import Dependency, find_changes, remove_outputs
from regsweep_pipeline.hashing.source import CodeDependencies
from regsweep_pipeline.storage.index import BlockDependencies

type Changes = dict[Dependency, str]  # with the description of each change


class RecordedDependencies:
    """The distinct dependencies of some blocks, without the paths that any of their trials wrote."""

    def __init__(self, blocks: BlockDependencies) -> None:
        parse = functools.cache(Dependency.from_json)
        self._blocks = {block: list(map(parse, texts)) for block, (_, texts) in blocks.items()}
        recorded = dict.fromkeys(item for items in self._blocks.values() for item in items)
        inputs = remove_outputs(recorded)
        self.inputs = [item for item in recorded if item in inputs]  # in order of first appearance

    def get_salt(self) -> str | None:
        """Return the salt in use. Keeping it makes digests comparable, and costs one scrypt per variable."""
        return next((item.context[0] for item in self.inputs if item.kind == "variable"), None)

    def find_stale_blocks(self, changes: Mapping[Dependency, str]) -> dict[str, list[str]]:
        """Return the blocks that have any of `changes`, with their descriptions."""
        descriptions = {
            block: sorted({changes[item] for item in items if item in changes})
            for block, items in (self._blocks.items() if changes else ())
        }
        return {block: texts for block, texts in descriptions.items() if texts}

    def find_conflicts(self) -> Changes:
        """Return the dependencies whose state was superseded by another."""
        latest = {item.identity: item.digest for item in self.inputs}
        return {item: item.format_name() for item in self.inputs if item.digest != latest[item.identity]}


def check_dependencies(
    dependencies: Sequence[Dependency],
    study_directory: str,
    required_code: CodeDependencies,
    connect: Callable[[], Client] | None,
) -> Changes:
    """Check `dependencies` where trials would run: on the workers of `connect()`, or else in this process.

    Libraries that are unchanged here need no worker, so most repeated runs never wait for a cluster.
    """
    if connect is None or all(item.kind == "library" for item in dependencies):
        changes = find_changes(dependencies, study_directory)
        if connect is None or not changes:
            return changes
    client = connect()
    client.submit(int, pure=False).result()  # waits for a worker, and makes an adaptive cluster start one
    replies = client.run(_check_on_worker, dependencies, study_directory, required_code, on_error="return")
    results = [reply for reply in replies.values() if isinstance(reply, dict)]
    if not results:
        reply = next(iter(replies.values()), "no worker is connected")
        cause = format_exception(reply) if isinstance(reply, BaseException) else reply
        raise RunError(f"Cannot check on any worker whether the stored results are up to date: {cause}.")
    return {item: f"{change} on a worker" for result in results for item, change in result.items()}


async def _check_on_worker(
    dependencies: Sequence[Dependency], study_directory: str, required_code: CodeDependencies
) -> Changes | str:
    """Return the changes, or the reason why this worker would be refused."""
    if differences := await asyncio.to_thread(required_code.find_local_differences):
        return f"its code differs from the driver's: {'; '.join(differences[:4])}"
    return await asyncio.to_thread(find_changes, dependencies, study_directory)
