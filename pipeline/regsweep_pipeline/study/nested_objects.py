"""Objects that a study file names as parameter values: `estimator = { use = "sklearn.svm:SVC", C = 10 }`."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

lazy from sklearn.base import clone

from regsweep_pipeline.errors import InputError, format_exception
from regsweep_pipeline.hashing.objects import DescribedObject
from regsweep_pipeline.hashing.source import CodeDependencies
from regsweep_pipeline.hashing.user_code import CodeReference, resolve_reference
from regsweep_pipeline.study import axes
lazy from regsweep_core.sklearn_adapter.lists import restore_lists


@dataclass(frozen=True, repr=False)
class ObjectSpec(DescribedObject):
    """A constructor call. It stays unevaluated until a fit, where the user's modules can be imported."""

    target: str  # "module:name"
    arguments: Mapping[str, Any]

    def __repr__(self) -> str:
        return f"{self.target.rpartition(':')[2]}({axes.format_point(self.arguments)})"

    def __sklearn_clone__(self) -> Any:
        """Build the object. A function that needs arguments, such as `f_classif`, is itself the value."""
        factory = CodeReference(self.target, self.target, CodeDependencies()).load_object()
        if not (self.arguments or inspect.isclass(factory) or _is_callable_without_arguments(factory)):
            return factory
        restore_lists(built := factory(**clone(dict(self.arguments), safe=False)))
        return built

    def describe_content(self) -> Any:
        return self.target, tuple(self.arguments.items())


class ObjectResolver:
    """Replaces tables that have `use` by ObjectSpecs, and collects the code that those need."""

    def __init__(self, directory: Path) -> None:
        self.code = CodeDependencies()
        self._directory = directory
        self._specs: list[ObjectSpec] = []

    def resolve_entry(self, entry: Any) -> Any:
        if type(entry) in (list, tuple):
            return type(entry)(map(self.resolve_entry, entry))
        if not isinstance(entry, dict) or (entry.keys() == {"value"} and isinstance(entry["value"], Mapping)):
            return entry
        table = {key: self.resolve_entry(value) for key, value in entry.items()}
        if not (isinstance(use := table.get("use"), str) and set(use) & set(".:")):
            return table
        reference = resolve_reference(table.pop("use"), self._directory)
        self.code |= reference.code
        self._specs.append(ObjectSpec(reference.target, axes.canonicalize_value(dict(sorted(table.items())))))
        return self._specs[-1]

    def check_objects(self) -> None:
        """Build each object once. Call this inside `LocalModuleImporter(self.code.local)`."""
        for spec in self._specs:
            try:
                clone(spec)
            except InputError:
                raise
            except Exception as error:
                raise InputError(f"cannot build {spec!r}: {format_exception(error)}.") from error


def is_list_of_named_estimators(entry: Any) -> bool:
    """Return whether `entry` is one value such as a pipeline's `steps`, although it is a list."""
    return (
        isinstance(entry, list)
        and all(
            isinstance(item, list | tuple) and len(item) > 1 and isinstance(item[0], str) for item in entry
        )
        and any(hasattr(item[1], "fit") or isinstance(item[1], ObjectSpec) for item in entry)
    )


def _is_callable_without_arguments(candidate: Any) -> bool:
    try:
        inspect.signature(candidate).bind()
    except TypeError, ValueError:
        return False
    return True
