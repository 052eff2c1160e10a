"""A trainer's settings on one dataset: resolved, validated, and ordered so that they can share work."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from regsweep_core.protocol import FitOptions, ParameterError, Params
from regsweep_pipeline.errors import InputError, format_exception
from regsweep_pipeline.evaluation.fitting import Setting
from regsweep_pipeline.study import axes
from regsweep_pipeline.study.class_keys import is_keyed_by_class, translate_class_keys
from regsweep_pipeline.study.datasets import ResolvedDataset
from regsweep_pipeline.study.trainers import ResolvedTrainer, configure_trainer

# Checking or grouping a setting builds its estimator, which takes about 0.1 ms. A larger random search is
# checked on its first points and on each distribution's extremes, and its settings are fitted independently.
MAX_CHECKED_SAMPLES, MAX_GROUPED_SAMPLES = 1_000, 10_000


@dataclass(frozen=True)
class SettingList:
    settings: list[Setting]  # one for each of the trainer's points
    fit_order: Sequence[int]  # a permutation in which sharing groups are consecutive
    notes: list[str]


class SettingResolver:
    """Call its methods inside `trainer.modules`."""

    def __init__(self, trainer: ResolvedTrainer, dataset: ResolvedDataset, options: FitOptions) -> None:
        self._resolved, self._shape, self._options = trainer, dataset.shape, options
        self._trainer, self._parameters = configure_trainer(trainer.trainer, options), trainer.parameters
        self._shared = {n: v for n, v in self._trainer.defaults.items() if is_keyed_by_class(n, v)}
        self._shared |= trainer.select_dataset_params(dataset.params) | dict(self._parameters.fixed)
        probes = (self._shared | probe for probe in self._parameters.iter_probes())
        self._has_class_keys = any(is_keyed_by_class(*item) for probe in probes for item in probe.items())
        self._skipped_errors: list[ValueError] = []

    def resolve_settings(self) -> SettingList:
        points, is_sampled = self._resolved.points, bool(self._parameters.space.sample_count)
        if self._resolved.is_tuned:
            settings = list(map(self.resolve_setting, points))
            return SettingList(settings, range(len(points)), self._describe_skipped_candidates())
        base = self._shared | self._parameters.tuning.points[0]
        candidates = (
            self._resolve_samples(base) if is_sampled else [self._resolve_params(base | p) for p in points]
        )
        checked: Iterable[int] = range(len(points))
        if is_sampled and len(points) > MAX_CHECKED_SAMPLES:
            checked = [*range(MAX_CHECKED_SAMPLES), *self._parameters.space.iter_extreme_indices()]
        for index in checked:
            self._check_params(
                self._resolve_params(base | points[index]) if is_sampled else candidates[index]
            )

        settings = [Setting((params,)) for params in candidates]
        if is_sampled and len(points) > MAX_GROUPED_SAMPLES:
            return SettingList(settings, range(len(points)), [])
        groups = self._trainer.group_params(candidates)
        for group in groups:
            for index in group if len(group) > 1 else ():
                settings[index] = replace(settings[index], sharing_group=group[0])
        return SettingList(settings, [index for group in groups for index in group], [])

    def resolve_setting(self, point: Params) -> Setting:
        """Return one point's setting. Its invalid candidates are None, and at least one must be valid."""
        candidates: list[Params | None] = []
        errors = []
        for candidate in self._parameters.tuning.points:
            try:
                self._check_params(params := self._resolve_params({**self._shared, **point, **candidate}))
                candidates.append(params)
            except (InputError, ParameterError) as error:
                candidates.append(None)
                errors.append(error)
        if len(errors) == len(candidates):
            raise errors[0]
        if len(candidates) == 1:
            return Setting(tuple(candidates))
        self._skipped_errors += errors
        valid = {index: params for index, params in enumerate(candidates) if params is not None}
        indices, groups = list(valid), self._trainer.group_params(list(valid.values()))
        candidate_groups = tuple([indices[position] for position in group] for group in groups)
        return Setting(tuple(candidates), self._parameters.inner_folds, None, candidate_groups)

    def _resolve_samples(self, base: dict[str, Any]) -> list[Params]:
        """A fraction other than a default resolves to itself, so points that differ in those share a call."""
        defaults = {value for value in self._trainer.defaults.values() if type(value) is float}
        templates: dict[tuple[Any, ...], Params] = {}
        candidates: list[Params] = []
        for point in self._resolved.points:
            fractions, identity = {}, [*point]
            for name, value in point.items():
                if type(value) is float and not value.is_integer() and value not in defaults:
                    fractions[name] = value
                else:  # a listed value is one object in all points
                    identity.append(f"{name} {id(value)}")
            if (template := templates.get(key := tuple(identity))) is None:
                template = templates[key] = self._resolve_params(base | point)
            candidates.append({**template, **fractions})
        return candidates

    def _resolve_params(self, params: Params) -> Params:
        if self._has_class_keys:
            params = translate_class_keys(params, self._options)
        return self._trainer.resolve_params(params)

    def _check_params(self, params: Params) -> None:
        try:
            self._trainer.check_params(params, self._shape)
        except InputError, ParameterError:
            raise
        except Exception as error:
            raise InputError(
                f"cannot be set up with ({axes.format_point(params)}): {format_exception(error)}."
            ) from error

    def _describe_skipped_candidates(self) -> list[str]:
        if not (errors := self._skipped_errors):
            return []
        total = len(self._resolved.points) * len(self._parameters.tuning.points)
        counts = f"{len(errors):,} of {total:,} candidates"
        return [f"{self._resolved.label}: skipping {counts} as invalid. The first error: {errors[0]}"]
