"""Selecting the record that counts for each trial, and indexing the journal by that selection."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from regsweep_core.protocol import FloatArray
from regsweep_pipeline.evaluation.function_outputs import SIGNATURE_COLUMN
from regsweep_pipeline.status import Status
from regsweep_pipeline.storage.journal import Journal, RecordBlock
from regsweep_pipeline.storage.records import TrialRecords, is_finished
from regsweep_pipeline.storage.signatures import SignatureCounter, reject_other_signatures

PREDICTIONS = "predictions"  # among the required outputs: a record is reusable only with its predictions
# By block id, in journal order: the required configurations that the block has, and its dependencies.
type BlockDependencies = dict[str, tuple[list[int], tuple[str, ...]]]


class Rank(IntEnum):
    """How useful a record is. The first record of the highest rank counts, or else the last failure."""

    INELIGIBLE = -1  # it lacks a required output
    UNFINISHED = 0
    UNSCORED = 1  # it lacks only metrics that can be computed from its stored predictions
    COMPLETE = 2
    WITH_PREDICTIONS = 3


@dataclass(frozen=True)
class RequiredResults:
    """Configurations by their journal keys, each with the outputs that a record needs to be reused."""

    configuration_keys: Sequence[str]
    outputs: Sequence[Set[str]]
    trials: range
    derivable_columns: Set[str] = frozenset()  # the outputs that can be computed from predictions
    excluded_blocks: frozenset[str] = frozenset()  # ids of blocks that are stale, and must be skipped
    trial_limits: Sequence[int] = ()  # under racing, by configuration: its first dropped trial
    group_indices: Sequence[int] = ()  # by configuration: its task group
    signatures: Mapping[int, str] = field(default_factory=dict)  # by task group: what a function must return

    @classmethod
    def from_task_groups(
        cls,
        configuration_keys: Sequence[str],
        groups: Sequence[tuple[int, list[str]]],
        trial_count: int,
        derivable_columns: Set[str] = frozenset(),
    ) -> Self:
        """Build from each task group's configuration count and output names."""
        outputs = [shared for count, names in groups for shared in [set(names)] * count]
        group_indices = [index for index, (count, _) in enumerate(groups) for _ in range(count)]
        return cls(
            configuration_keys, outputs, range(trial_count), derivable_columns, group_indices=group_indices
        )

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.configuration_keys), len(self.trials)

    def take_configurations(self, configurations: Iterable[int], trials: range) -> Self:
        """Return the requirements of some configurations and trials, with no column derivable."""
        indices = list(configurations)
        keys = [self.configuration_keys[index] for index in indices]
        outputs = [self.outputs[index] for index in indices]
        limits = [self.trial_limits[index] for index in indices] if self.trial_limits else ()
        groups = [self.group_indices[index] for index in indices] if self.group_indices else ()
        return type(self)(
            keys, outputs, trials, frozenset(), self.excluded_blocks, limits, groups, self.signatures
        )

    def get_trial_counts(self) -> NDArray[np.intp]:
        """Return, by configuration, how many of `trials` precede its first dropped trial."""
        limits = np.array(self.trial_limits or [self.trials.stop] * len(self.outputs), np.intp)
        return np.clip(limits - self.trials.start, 0, len(self.trials))


@dataclass(frozen=True)
class SelectedRecords:
    """The records of one block that are the best so far for their trials. The arrays are aligned."""

    file_name: str
    records: TrialRecords
    rows: NDArray[np.intp]  # positions in `records`
    configurations: NDArray[np.intp]  # indices into the required configurations
    trials: NDArray[np.intp]  # offsets into the required trials
    ranks: NDArray[np.int8]
    previous_ranks: NDArray[np.int8]  # of the records that these supersede

    @property
    def prediction_files(self) -> set[str]:
        predictions = self.records.predictions
        return {reference.file_name for reference in predictions.references} if predictions else set()

    def filter_rows(self, mask: NDArray[np.bool_]) -> Self:
        arrays = (self.rows, self.configurations, self.trials, self.ranks, self.previous_ranks)
        return type(self)(self.file_name, self.records, *(array[mask] for array in arrays))  # type: ignore[arg-type]


def select_records(
    journal: Journal,
    file_names: Sequence[str],
    required: RequiredResults,
    ranks: NDArray[np.int8],
    dependencies: BlockDependencies | None = None,
) -> Iterator[SelectedRecords]:
    """Read files in order, and yield the records that improve `ranks` (configurations × trials).

    A selection supersedes earlier ones for the same trials. `ranks` and `dependencies` are updated in place.
    """
    indices_by_key = {key: index for index, key in enumerate(required.configuration_keys)}
    trial_counts = required.get_trial_counts()
    for file_name, blocks in journal.read_blocks(file_names):
        for number, block in enumerate(blocks):
            block_id, records = f"{file_name}:{number}", block.records
            key_indices = np.array([indices_by_key.get(key, -1) for key in block.configuration_keys])
            if block_id in required.excluded_blocks or key_indices.max() < 0:
                continue
            if dependencies is not None and records.dependencies:
                dependencies[block_id] = (key_indices[key_indices >= 0].tolist(), records.dependencies)
            if required.signatures and SIGNATURE_COLUMN in records.columns:
                expected = [required.signatures.get(required.group_indices[i]) for i in key_indices.tolist()]
                records = reject_other_signatures(records, expected)
                block = RecordBlock(block.configuration_keys, records)
            configurations = key_indices[records.index["cell"]]
            trials = records.index["trial"].astype(np.intp) - required.trials.start
            rows = np.flatnonzero(
                (configurations >= 0) & (trials >= 0) & (trials < trial_counts[configurations])
            )
            configurations, trials = configurations[rows], trials[rows]
            new = _rank_records(journal, block, key_indices, required)[rows]
            old = ranks[configurations, trials]
            is_better = (new > old) | ((new == Rank.UNFINISHED) & (old == Rank.UNFINISHED))
            if is_better.any():
                candidates = SelectedRecords(file_name, records, rows, configurations, trials, new, old)
                selected = candidates.filter_rows(is_better)
                ranks[selected.configurations, selected.trials] = selected.ranks
                yield selected


def _rank_records(
    journal: Journal, block: RecordBlock, key_indices: NDArray[np.intp], required: RequiredResults
) -> NDArray[np.int8]:
    records, columns = block.records, set(block.records.columns)
    # A key that is not required has index -1. The caller ignores its records.
    outputs = [required.outputs[i] for i in key_indices.tolist()]
    shared = {id(names): names for names in outputs}  # a task group's configurations share one set
    distinct = {identity: names - columns for identity, names in shared.items()}
    derivable = required.derivable_columns | {PREDICTIONS}
    flags = [(not missing, missing <= {PREDICTIONS}, missing <= derivable) for missing in distinct.values()]
    positions = np.array(list(map(list(distinct).index, map(id, outputs))))
    has_outputs, has_columns, is_derivable = np.array(flags)[positions[records.index["cell"]]].T

    status = records.index["status"]
    finished = is_finished(status)
    has_predictions = _find_stored_predictions(journal, records)
    has_predictions |= status == Status.DIVERGED  # such a trial has none, and a refit would not change that
    conditions = {
        Rank.UNFINISHED: ~finished & has_columns,
        Rank.WITH_PREDICTIONS: finished & has_columns & has_predictions,
        Rank.COMPLETE: finished & has_outputs,
        Rank.UNSCORED: finished & is_derivable & has_predictions,
    }
    return np.select(list(conditions.values()), list(conditions), Rank.INELIGIBLE).astype(np.int8)


def _find_stored_predictions(journal: Journal, records: TrialRecords) -> NDArray[np.bool_]:
    """Return which records have a prediction file that exists and is not known to be damaged."""
    if records.predictions is None:
        return np.zeros(len(records.index), bool)
    is_stored = [journal.has_file(reference.file_name) for reference in records.predictions.references]
    return np.array([*is_stored, False])[records.predictions.locations[:, 0]]


class Extent(NamedTuple):
    """Inclusive bounds on the configurations and trials of a file's selected records."""

    first_configuration: int
    last_configuration: int
    first_trial: int
    last_trial: int

    def merge_extent(self, other: Extent) -> Extent:
        return Extent(*(bound(pair) for bound, *pair in zip((min, max, min, max), self, other, strict=True)))


def list_overlapping_files(
    extents: Mapping[str, Extent], configurations: Sequence[int] | NDArray[Any], trials: range
) -> list[str]:
    """Return the files that may hold selected records of some configuration indices and trials."""
    first, last = np.min(configurations), np.max(configurations)
    return [
        name
        for name, extent in extents.items()
        if extent.first_configuration <= last
        and extent.last_configuration >= first
        and extent.first_trial < trials.stop
        and extent.last_trial >= trials.start
    ]


@dataclass
class JournalIndex:
    """The result of one pass over the journal, without the scores. Unscored trials count as finished."""

    status: NDArray[np.int8]  # configurations × trials
    seconds: FloatArray  # per configuration: the mean duration of a trial, or NaN
    extents: dict[str, Extent] = field(default_factory=dict)  # by file with complete records
    failures: dict[tuple[int, int], str] = field(default_factory=dict)  # by configuration and trial
    nan_reasons: dict[tuple[int, str], str] = field(default_factory=dict)  # by configuration and metric key
    hosts: dict[str, str] = field(default_factory=dict)
    last_epoch: float = 1.0
    first_trial_columns: set[str] = field(default_factory=set)  # those with any value in trial 0
    prediction_files: set[str] = field(default_factory=set)  # of the complete records
    dependencies: BlockDependencies = field(default_factory=dict)
    unscored_mask: NDArray[np.bool_] | None = None  # configurations × trials; None if no trial is unscored
    unscored_files: dict[str, set[str]] = field(default_factory=dict)  # with their prediction files
    signatures: dict[int, str] = field(default_factory=dict)  # by task group: what its function returns
    has_mixed_signatures: bool = False  # if so, reading the same records needs `signatures` as a requirement

    @property
    def unscored_count(self) -> int:
        """The number of trials whose missing metrics will be computed from stored predictions."""
        return 0 if self.unscored_mask is None else int(np.count_nonzero(self.unscored_mask))


def build_journal_index(journal: Journal, required: RequiredResults) -> JournalIndex:
    """Index the journal. Prediction files are read and verified only if reuse depends on them."""
    while True:
        index = _scan_journal(journal, required)
        if index.has_mixed_signatures:
            index = _scan_journal(journal, replace(required, signatures=index.signatures))
            index.has_mixed_signatures = True
        needed_files: set[str] = set()
        if index.unscored_count:
            needed_files.update(*index.unscored_files.values())
        if any(PREDICTIONS in outputs for outputs in required.outputs):
            needed_files |= index.prediction_files
        if journal.verify_files(sorted(filter(journal.has_file, needed_files))):
            return index


def _scan_journal(journal: Journal, required: RequiredResults) -> JournalIndex:
    result = JournalIndex(np.zeros(required.shape, np.int8), np.zeros(required.shape[0]))
    ranks = np.zeros(required.shape, np.int8)
    signatures, group_indices = SignatureCounter(), np.array(required.group_indices, np.intp)
    for selected in select_records(
        journal, journal.list_entries("rows"), required, ranks, result.dependencies
    ):
        index = selected.records.index[selected.rows]
        result.status[selected.configurations, selected.trials] = index["status"]
        failed = selected.ranks == Rank.UNFINISHED
        is_first = ~failed & (selected.previous_ranks == Rank.UNFINISHED)
        np.add.at(result.seconds, selected.configurations[is_first], index["seconds"][is_first].astype(float))
        failure_fields = (selected.configurations, selected.trials, index["message"])
        for configuration, trial, message in zip(*(f[failed].tolist() for f in failure_fields), strict=True):
            result.failures[configuration, trial] = selected.records.messages[message]
        if (selected.ranks == Rank.UNSCORED).any():
            result.unscored_files.setdefault(selected.file_name, set()).update(selected.prediction_files)
        if (complete := selected.ranks >= Rank.COMPLETE).any():
            _index_complete_records(result, part := selected.filter_rows(complete))
            if SIGNATURE_COLUMN in part.records.columns and len(group_indices):
                signatures.add_records(
                    part.records, part.rows, group_indices[part.configurations], part.configurations
                )

    result.signatures, result.has_mixed_signatures = signatures.select_signatures()

    if required.trial_limits:
        result.status[np.arange(len(required.trials)) >= required.get_trial_counts()[:, None]] = (
            Status.DROPPED
        )
    result.failures = {
        position: message
        for position, message in result.failures.items()
        if result.status[position] == Status.FAILED
    }
    if result.unscored_files and (unscored_mask := ranks == Rank.UNSCORED).any():
        result.unscored_mask = unscored_mask
    counts = np.count_nonzero(ranks, axis=1)
    result.seconds = np.divide(result.seconds, counts, out=np.full(len(counts), np.nan), where=counts > 0)
    return result


def _index_complete_records(result: JournalIndex, selected: SelectedRecords) -> None:
    records, name = selected.records, selected.file_name
    configurations, trials = selected.configurations, selected.trials
    extent = Extent(
        int(configurations.min()), int(configurations.max()), int(trials.min()), int(trials.max())
    )
    result.extents[name] = extent.merge_extent(result.extents.get(name, extent))
    result.hosts |= records.hosts
    result.prediction_files |= selected.prediction_files
    if len(first_rows := selected.rows[trials == 0]):
        new_columns = records.columns.keys() - result.first_trial_columns
        result.first_trial_columns.update(
            n for n in new_columns if not np.isnan(records.get_column(n)[first_rows]).all()
        )
    if "last_epoch" in records.columns:
        last_epochs = records.get_column("last_epoch")[selected.rows, 0]
        result.last_epoch = np.fmax.reduce(last_epochs, initial=result.last_epoch)
    for key, reason in records.nan_reasons.items():
        # A block has one reason per metric, which applies to the records that have NaN for it.
        names = [column for column in (key, f"fold_{key}") if column in records.columns]
        has_nan = np.isnan(np.hstack([records.get_column(n)[selected.rows] for n in names])).any(axis=1)
        has_nan &= records.index["status"][selected.rows] == Status.OK
        for configuration in np.unique(configurations[has_nan]).tolist():
            result.nan_reasons.setdefault((configuration, key), reason)
