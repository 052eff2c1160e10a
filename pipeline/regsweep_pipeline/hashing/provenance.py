"""Comparison of a snapshot's stored key components with the current ones, for refitting a stored trial."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from regsweep_core.registry import BUILT_IN_TRAINERS
from regsweep_pipeline.hashing.source import OUR_PACKAGES, CodeDependencies, hash_json
from regsweep_pipeline.hashing.versions import RESULT_VERSIONS

type KeyComponents = Mapping[str, Any]

# In snapshots without result versions, a model's code hash covers these modules as well as the user's.
_UNVERSIONED_MODULE_HASHES = {
    "regsweep_core": "12ae32cb1ec02d01eda3581b127c1fee",
    "regsweep_core.adapter": "759429f10dde21b3c22dde4cb803c7a5",
    "regsweep_core.protocol": "f33067a16b5a3b1e889a1bb6df9bd404",
}


@dataclass(frozen=True)
class ProvenanceChanges:
    """What differs between a stored trial and its refit."""

    dataset: list[str]  # names of changed components, such as "data"; any of them forbids a refit
    trainer: list[str]  # likewise
    software: list[str]  # clauses on changes in regsweep or libraries, which may explain another score


def compare_provenance(
    stored: Mapping[str, Any],
    current: Mapping[str, Any],
    dataset: str,
    trainer: str,
    trainer_code: CodeDependencies,
) -> ProvenanceChanges:
    """Compare two values of the `fingerprints` attribute for the labels `dataset` and `trainer`."""
    old_dataset, new_dataset = stored["datasets"][dataset], current["datasets"].get(dataset)
    old_trainer, new_trainer = stored["trainers"][trainer], current["trainers"][trainer]
    if new_dataset is None:
        return ProvenanceChanges(["axes"], [], [])
    is_versioned = "versions" in old_dataset
    software = [
        *describe_version_changes(old_dataset, new_dataset),
        *describe_library_changes(
            old_dataset["libraries"] | old_trainer["libraries"],
            new_dataset["libraries"] | new_trainer["libraries"],
        ),
    ]
    ignored = {"libraries", "versions"}
    if is_versioned:
        dataset_changes = [
            name for name in old_dataset if name not in ignored and old_dataset[name] != new_dataset.get(name)
        ]
    else:  # "code" was regsweep's own, and the protocol has gained options since
        dataset_changes = [
            name
            for name in ("data", "protocol")
            if not _match_shared_keys(old_dataset[name], new_dataset[name])
        ]

    if old_trainer["use"] == new_trainer["use"] in BUILT_IN_TRAINERS:
        if old_trainer["code"] != new_trainer["code"]:
            software.append(f"regsweep's {new_trainer['use']} trainer changed")
        return ProvenanceChanges(dataset_changes, [], software)
    if not is_versioned:
        new_trainer = _convert_to_unversioned(old_trainer, new_trainer, trainer_code)
    trainer_changes = [
        name for name in old_trainer if name not in ignored and old_trainer[name] != new_trainer.get(name)
    ]
    return ProvenanceChanges(dataset_changes, trainer_changes, software)


def describe_version_changes(old: KeyComponents, new: KeyComponents) -> Iterator[str]:
    """Name each result version that differs between two datasets' key components."""
    old_versions = old.get("versions") or dict.fromkeys(RESULT_VERSIONS, 1)
    for stage, version in new.get("versions", {}).items():
        if old_versions.get(stage, 1) != version:
            yield f"regsweep's {stage} changed from result version {old_versions.get(stage, 1)} to {version}"


def describe_library_changes(old: Mapping[str, str], new: Mapping[str, str]) -> Iterator[str]:
    """Name each library whose version differs."""
    for library in sorted(old.keys() & new.keys()):
        if old[library] != new[library]:
            yield f"the library {library} changed from version {old[library]} to {new[library]}"


def _match_shared_keys(old: Any, new: Any) -> bool:
    if isinstance(old, Mapping) and isinstance(new, Mapping):
        return all(_match_shared_keys(old[key], new[key]) for key in old.keys() & new.keys())
    return bool(old == new)


def _convert_to_unversioned(old: KeyComponents, new: KeyComponents, code: CodeDependencies) -> KeyComponents:
    """Return the components that a snapshot without result versions would hold for the current model.

    Two hashes cannot be recomputed: that of a Python object, which follows its name in "use", and that of a
    model that imports our estimators. For those, only the comparison of scores detects an edit.
    """
    same_name = old["use"].partition(" ")[0] == new["use"].partition(" ")[0]
    imports_our_code = any(module.partition(".")[0] in OUR_PACKAGES for module in code.hashes)
    code_hash = old["code"] if imports_our_code else hash_json(code.hashes | _UNVERSIONED_MODULE_HASHES)
    return {"use": old["use"] if same_name else new["use"], "code": code_hash}
