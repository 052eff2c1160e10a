"""From the parameters in a trainer's table to its fixed values and its search spaces."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from typing import Any

from regsweep_core.protocol import ParameterError, Params, Trainer
from regsweep_data.suggestions import suggest_name
from regsweep_pipeline import limits
from regsweep_pipeline.errors import InputError, prefix_errors
from regsweep_pipeline.study import axes, distributions
from regsweep_pipeline.study.axes import Axis, Choice
from regsweep_pipeline.study.distributions import Distribution
from regsweep_pipeline.study.nested_objects import is_list_of_named_estimators
from regsweep_pipeline.study.search_space import SearchSpace, Subgrid, iter_probe_points

SEARCH_KEYS = ("settings", "sample_count", "nested")


@dataclass(frozen=True)
class Parameters:
    """A trainer's parameters. Values are canonical, and axes are sorted."""

    fixed: Params
    space: SearchSpace  # each point is a setting
    tuning: SearchSpace  # each point is a candidate of inner cross-validation
    inner_folds: int

    @property
    def names(self) -> list[str]:
        return [*self.fixed, *self.space.names, *self.tuning.names]

    def iter_probes(self) -> Iterable[dict[str, Any]]:
        """Yield a few complete sets of parameters, in which every listed value occurs."""
        for outer in self.space.subgrids:
            for inner in self.tuning.subgrids:
                yield from iter_probe_points(
                    {name: (value,) for name, value in self.fixed.items()} | {**outer, **inner}
                )


def parse_parameters(
    table: Mapping[str, Any], options: Mapping[str, Any], trainer: Trainer, seed: int, keys: Collection[str]
) -> Parameters:
    """`table` has parameters and `params`, `options` has SEARCH_KEYS, and `keys` are suggested for a typo."""
    sample_count, nested_folds = _parse_sample_count(options), _parse_nested(options.get("nested", False))
    subtables = options.get("settings", [{}])
    if not (
        subtables and isinstance(subtables, list | tuple) and all(isinstance(t, Mapping) for t in subtables)
    ):
        raise InputError(
            'settings must be a list of tables, such as [{ kernel = "linear" }, { gamma = [0.1, 1] }].'
        )
    limits.check_limit(len(subtables), limits.MAX_AXIS_VALUES, "tables in `settings`")
    shared = _parse_table(table, trainer, bool(sample_count))
    with prefix_errors("settings:"):
        overrides = [_parse_table(subtable, trainer, bool(sample_count)) for subtable in subtables]

    value_counts = (len(v.values) for v in shared.values() if isinstance(v, Axis))
    limits.check_limit(len(overrides) * max(value_counts, default=1), limits.MAX_CONFIGURATIONS, "settings")

    choices = {name: value for name, value in shared.items() if isinstance(value, Choice)}
    for override in overrides:
        if any(name in choices or isinstance(value, Choice) for name, value in override.items()):
            raise InputError("uses `choose` for a parameter of `settings`. To tune those, set nested = true.")
    fold_counts = {choice.folds for choice in choices.values()} | ({nested_folds} - {0})
    if len(fold_counts) > 1:
        raise InputError("chooses its values together, so `nested` and each `choose` need the same `folds`.")

    swept = [name for name, value in shared.items() if isinstance(value, Axis | Distribution)]
    swept = list(dict.fromkeys([*(name for override in overrides for name in override), *swept]))
    fixed = {name: value for name, value in shared.items() if name not in (*swept, *choices)}
    if sample_count and not swept:
        raise InputError("sets sample_count, but has no distribution or list to sample from.")
    if nested_folds and not (swept or choices):
        raise InputError("sets nested, but has no list, distribution or `settings` to tune.")
    outer_names, inner_names = ([], sorted([*swept, *choices])) if nested_folds else (swept, sorted(choices))

    def make_space(names: list[str], is_searched: bool, is_tuned: bool) -> SearchSpace:
        subgrids = [
            _make_subgrid(shared | each, names, trainer, is_tuned)
            for each in (overrides if is_searched else [{}])
        ]
        is_grid = not is_searched or options.keys().isdisjoint(("settings", "sample_count"))
        return SearchSpace(subgrids, is_grid, sample_count if is_searched else None, seed)

    space, tuning = (
        make_space(outer_names, not nested_folds, False),
        make_space(inner_names, bool(nested_folds), True),
    )
    limits.check_limit(tuning.max_size, limits.MAX_AXIS_VALUES, "candidates to choose from")
    parameters = Parameters(fixed, space, tuning, sum(fold_counts))
    _check_names([name for each in (table, *subtables) for name in each], parameters, trainer, keys)
    return parameters


def _parse_sample_count(options: Mapping[str, Any]) -> int | None:
    if "sample_count" not in options:
        return None
    if type(count := axes.canonicalize_value(options["sample_count"])) is not int or count < 1:
        raise InputError(f"sample_count must be one positive integer, not {axes.format_value(count)}.")
    limits.check_limit(count, limits.MAX_CONFIGURATIONS, "settings in `sample_count`")
    return count


def _parse_nested(entry: Any) -> int:
    """Return the number of inner folds, or 0 without nested tuning."""
    if isinstance(entry, bool):
        return axes.INNER_FOLDS * entry
    folds = entry["folds"] if isinstance(entry, Mapping) and entry.keys() == {"folds"} else None
    if not isinstance(folds, int) or folds < 2:
        raise InputError(
            "nested must be true, false, or a table such as { folds = 3 } with at least 2 folds."
        )
    return folds


def _parse_table(table: Mapping[str, Any], trainer: Trainer, is_sampled: bool) -> dict[str, Any]:
    entries = dict(table)
    if not isinstance(unchecked := entries.pop("params", {}), Mapping):
        raise InputError("params must be a table, such as { verbose = -1 }.")
    for name in entries.keys() & unchecked.keys():
        raise InputError(f'sets "{name}" twice: directly and in `params`.')
    values = {}
    for name, entry in {**entries, **unchecked}.items():
        with prefix_errors(name):
            values[name] = value = _parse_entry(entry, is_sampled)
        takes_tuple = isinstance(value, Axis | Choice) and isinstance(trainer.defaults.get(name), tuple)
        if takes_tuple and any(map(axes.is_number, value.values)):
            raise InputError(
                f"{name} takes a tuple, so a flat list is ambiguous. Write {{ value = [100, 50] }} for one "
                "value, or [[100], [50]] for an axis."
            )
    return values


def _parse_entry(entry: Any, is_sampled: bool) -> Any:
    if distributions.is_distribution_table(entry):
        if not is_sampled:
            raise InputError("is a distribution, so the trainer needs a sample_count, such as 50.")
        return distributions.parse_distribution(entry)
    if is_list_of_named_estimators(entry):
        return axes.canonicalize_value(entry)
    return (is_sampled and distributions.convert_scipy_distribution(entry)) or axes.parse_value(entry)


def _make_subgrid(
    values: Mapping[str, Any], names: Iterable[str], trainer: Trainer, is_tuned: bool
) -> Subgrid:
    subgrid: dict[str, Any] = {}
    for name in filter(values.__contains__, names):
        if isinstance(value := values[name], Distribution):
            subgrid[name] = value
            continue
        canonical = list(value.values if isinstance(value, Axis | Choice) else (value,))
        default = trainer.defaults.get(name)  # `resolve_params` omits a value that equals it
        for index, item in enumerate(canonical):
            with (
                suppress(ParameterError) if is_tuned else nullcontext()
            ):  # an invalid candidate is skipped later
                canonical[index] = trainer.resolve_params({name: item}).get(name, default)
        with prefix_errors(name):
            subgrid[name] = axes.sort_axis_values(canonical)
    return subgrid


def _check_names(
    names: Iterable[str], parameters: Parameters, trainer: Trainer, keys: Collection[str]
) -> None:
    """Accept the model's own parameters, and those of the estimators that the table nests in it."""
    known = set(trainer.defaults)
    unknown = [name for name in names if name not in known and name != "params"]
    if unknown and hasattr(trainer, "list_parameter_names"):
        for params in parameters.iter_probes():
            with suppress(Exception):  # reported when the settings are validated
                known.update(trainer.list_parameter_names(params))
            if known.issuperset(unknown):
                return
    for name in unknown:
        if name not in known:
            raise InputError(f'has no parameter "{name}".{suggest_name(name, [*sorted(known), *keys])}')
