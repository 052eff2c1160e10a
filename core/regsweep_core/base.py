"""Base class of the built-in trainers: declared parameters, and a memory limit per fit."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from regsweep_core.parameters import Parameter
from regsweep_core.protocol import DataShape, FitResult, ParameterError, Params, TrainingData
from regsweep_core.training import FitProblem
lazy from regsweep_core.inference import predict_outputs
lazy from regsweep_core.simd.compiler import load_kernels

MEMORY_LIMIT = 16e9  # bytes; arbitrary, and about 30 times what SBLLM needs for 100,000 Forest rows

type IntervalCallback = Callable[[Sequence[int]], Collection[int]]


class FitRequest(NamedTuple):
    """The arguments of one call to `fit`."""

    params: Params
    data: TrainingData
    seed: int
    checkpoints: Sequence[int] = ()


class NetworkTrainer(ABC):
    """A `Trainer` of networks with one hidden layer.

    `get_estimator_class` maps a class name to a scikit-learn estimator. It is injected because the
    estimators themselves depend on the trainers.
    """

    estimator_prefix: ClassVar[str]
    summary: ClassVar[str]
    parameters: ClassVar[Sequence[Parameter]]

    def __init__(self, get_estimator_class: Callable[[str], type]) -> None:
        self._get_estimator_class = get_estimator_class

    @property
    def defaults(self) -> Params:
        return {parameter.name: parameter.default for parameter in self.parameters}

    @property
    def help(self) -> Mapping[str, str]:
        return {parameter.name: parameter.help for parameter in self.parameters}

    @property
    def modules(self) -> Sequence[str]:
        return (type(self).__module__,)

    def resolve_params(self, params: Params) -> dict[str, Any]:
        known = self.defaults
        for name in params:
            if name not in known:
                raise ParameterError(f'there is no parameter "{name}". Choose from {", ".join(known)}.')
        return {p.name: p.validate_value(params.get(p.name, p.default)) for p in self.parameters}

    def check_params(self, params: Params, shape: DataShape) -> None:
        byte_count = 8 * self.estimate_element_count(params, shape)
        if byte_count > MEMORY_LIMIT:
            raise ParameterError(
                f"a fit with hidden_units = {params['hidden_units']:,} on {shape.row_count:,} rows "
                f"of {shape.input_count:,} inputs needs about {byte_count / 1e9:,.1f} GB of memory; "
                f"the limit is {MEMORY_LIMIT / 1e9:.0f} GB. Use fewer hidden units, rows or inputs."
            )

    @abstractmethod
    def estimate_element_count(self, params: Params, shape: DataShape) -> int:
        """Return the approximate peak number of float64 elements that one fit allocates."""

    @abstractmethod
    def train_network(self, problem: FitProblem) -> FitResult:
        """Run one fit to its end."""

    @abstractmethod
    def get_kernels(self, params: Params) -> list[Any]:
        """Return the training `Kernel`s that a fit with `params` may need."""

    def can_use_lanes(self, params: Params) -> bool:
        """Return whether, on small data, such fits take less time through `fit_many` than one by one."""
        return False

    def group_params(self, candidates: Sequence[Params]) -> list[list[int]]:
        return [[index] for index in range(len(candidates))]

    def warm_up(self, params: Params, shape: DataShape, on_compile: Callable[[], None]) -> None:
        load_kernels([*self.get_kernels(params), predict_outputs], on_compile)

    def fit(
        self, params: Params, data: TrainingData, seed: int, checkpoints: Sequence[int] = ()
    ) -> FitResult:
        return self.train_network(self._create_problem(params, data, seed, checkpoints))

    def fit_many(
        self, requests: Iterable[FitRequest], on_interval: IntervalCallback = lambda _: ()
    ) -> Iterator[tuple[int, FitResult]]:
        """Yield each request's index and result as it finishes. Results are bit-identical to `fit`'s.

        `requests` is read as lanes become free. Before each interval of training, `on_interval` gets the
        indices of the fits that will advance, and returns those to cancel, which yield no result.
        """
        return self.train_networks((self._create_problem(*request) for request in requests), on_interval)

    def train_networks(
        self, problems: Iterable[FitProblem], on_interval: IntervalCallback
    ) -> Iterator[tuple[int, FitResult]]:
        for index, problem in enumerate(problems):
            if not on_interval([index]):
                yield index, self.train_network(problem)

    def _create_problem(
        self, params: Params, data: TrainingData, seed: int, checkpoints: Sequence[int]
    ) -> FitProblem:
        inputs = np.ascontiguousarray(data.inputs, np.float64)
        targets = np.ascontiguousarray(data.targets, np.float64)
        if inputs.ndim != 2 or targets.ndim != 2 or len(inputs) != len(targets) or not targets.size:
            raise ParameterError(f"cannot train on inputs {inputs.shape} and targets {targets.shape}.")
        shape = DataShape(len(inputs), inputs.shape[1], targets.shape[1], data.labels is not None)
        self.check_params(params, shape)
        return FitProblem(params, inputs, targets, shape, seed, checkpoints, self._create_estimator)

    def _create_estimator(self, params: Params, is_classification: bool, seed: int) -> Any:
        name = self.estimator_prefix + ("Classifier" if is_classification else "Regressor")
        return self._get_estimator_class(name)(**params, random_state=seed)
