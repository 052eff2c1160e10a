"""The `backprop` trainer: its parameters and their automatic values."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

from regsweep_core.base import IntervalCallback, NetworkTrainer
from regsweep_core.parameters import (
    COUNT,
    FINITE,
    FLAG,
    NON_NEGATIVE,
    POSITIVE,
    Parameter,
    define_choice_type,
)
from regsweep_core.protocol import DataShape, FitResult, FloatArray, Params
from regsweep_core.simd.arrays import BufferLayout, round_up_to_lanes
from regsweep_core.training import FitProblem, TrainingLoop
from regsweep_core.weights import Weights
lazy from regsweep_core.backprop import batch, lanes, online
lazy from regsweep_core.backprop.common import KernelConfig, get_sample_shapes
lazy from regsweep_core.backprop.lane_group import LaneFit, LaneGroup
lazy from regsweep_core.simd.cpu import LANES


class BackpropTrainer(NetworkTrainer):
    estimator_prefix = "Backprop"
    summary = "Back-propagation with weight decay or anti-regularization (Hamamoto et al., 1997)"
    parameters = (
        Parameter("hidden_units", 16, COUNT, "logistic units in the hidden layer"),
        Parameter("weight_decay", 0.0, FINITE, "λ: below 0 anti-regularization, above 0 weight decay"),
        Parameter(
            "learning_rate", "auto", POSITIVE.allow_auto(), "multiplies the gradient of the summed cost"
        ),
        Parameter(
            "update",
            "online",
            define_choice_type("online", "batch"),
            'a step per row, or per epoch ("batch")',
        ),
        Parameter("shuffle", True, FLAG, "visit the rows in one seeded order, not the file's"),
        Parameter(
            "max_epochs", "auto", COUNT.allow_auto(), "maximum number of passes over the training rows"
        ),
        Parameter("mse_goal", 1e-4, NON_NEGATIVE, "stop when an epoch's MSE is below this"),
        Parameter("min_change", 1e-9, NON_NEGATIVE, "stop when the MSE changes by less than this"),
    )

    def estimate_element_count(self, params: Params, shape: DataShape) -> int:
        per_unit = 3 * (shape.input_count + shape.output_count) + 100
        per_row = (
            shape.input_count * (3 if shape.row_count < 2 * shape.input_count else 2)
            + shape.output_count
            + 34
        )
        return int(params["hidden_units"] * per_unit + shape.row_count * per_row)

    def get_kernels(self, params: Params) -> list[Any]:
        lane_kernels = [lanes.run_epochs, lanes.start_fit, lanes.export_fit]
        kernel = _get_kernel_module(params["update"]).run_epochs
        return [kernel, *lane_kernels] if self.can_use_lanes(params) else [kernel]

    def can_use_lanes(self, params: Params) -> bool:
        return self._uses_lanes(params, DataShape(1, 1, 1, True))

    def _uses_lanes(self, params: Params, shape: DataShape) -> bool:
        """The kernels round differently, so the choice must ignore the other fits, and `max_epochs`.

        A fit alone takes as long as LANES fits. Within these limits, measured on AVX2, that is at most 3
        times as long as in the general kernels, which fill their vectors with units or with rows.
        """
        units = params["hidden_units"]
        if params["update"] == "online":
            max_units, max_rows = 2 * LANES, 10_000 if units <= LANES else 1000
        else:
            max_units, max_rows = LANES, 8 * LANES
        weight_count = units * (shape.input_count + shape.output_count)
        return bool(units <= max_units and shape.row_count <= max_rows and weight_count <= 24 * max_units)

    def train_network(self, problem: FitProblem) -> FitResult:
        if self._uses_lanes(problem.params, problem.shape):
            return next(self.train_networks([problem], lambda _: ()))[1]
        return BackpropLoop(problem).train_network()

    def train_networks(
        self, problems: Iterable[FitProblem], on_interval: IntervalCallback
    ) -> Iterator[tuple[int, FitResult]]:
        groups: dict[tuple[DataShape, int, bool], LaneGroup] = {}
        for index, problem in enumerate(problems):
            params, shape = problem.params, problem.shape
            if self._uses_lanes(params, shape):
                units = params["hidden_units"]
                if (key := (shape, units, params["update"] == "online")) not in groups:
                    groups[key] = LaneGroup(*key, _count_epoch_operations(units, shape))
                groups[key].add_fit(index, LaneFit(problem, _create_config(problem)))
                yield from groups[key].run_fits(on_interval, until_empty=False)
            elif not on_interval([index]):
                yield index, self.train_network(problem)
        for group in groups.values():
            yield from group.run_fits(on_interval, until_empty=True)


def _count_epoch_operations(units: int, shape: DataShape) -> int:
    per_unit = 3 * shape.input_count + 3 * shape.output_count + 20
    return shape.row_count * (round_up_to_lanes(units) * per_unit + 1000)


def choose_learning_rate(params: Params, shape: DataShape) -> float:
    """Return a stable rate for standardized inputs. The constants were tuned against scikit-learn's MLP.

    A linear output's curvature is about 0.3 for each hidden unit and each row in a step, and the rate must
    stay below 2 over that. A logistic output's is at least 16 times less. Small samples get a lower rate.
    """
    units: int = params["hidden_units"]
    if params["update"] == "batch":
        return (min(3, 400 / (units + 16)) if shape.is_classification else 5 / (units + 16)) / shape.row_count
    if shape.is_classification:
        return min(0.1, 25.6 / units)
    return min(0.6, max(0.16, shape.row_count / 4000)) / (units + 16)


def choose_max_epochs(params: Params, shape: DataShape) -> int:
    """A batch epoch is a single step however many rows there are, and more rows support a closer fit."""
    return 200 if params["update"] == "online" else min(10_000, max(2000, 2 * shape.row_count))


def _get_kernel_module(update: str) -> Any:
    return online if update == "online" else batch


@lru_cache(maxsize=64)
def _build_layout(update: str, rows: int, inputs: int, units: int, outputs: int) -> BufferLayout:
    x, t, *workspace = _get_kernel_module(update).get_shapes(rows, inputs, units, outputs)
    samples = x, t, *get_sample_shapes(rows, inputs, outputs)
    return BufferLayout(*samples, *Weights.get_shapes(inputs, units, outputs), *workspace)


def _create_config(problem: FitProblem) -> KernelConfig:
    params, shape = problem.params, problem.shape
    rate, epochs = params["learning_rate"], params["max_epochs"]
    return KernelConfig(
        params["hidden_units"],
        params["weight_decay"],
        choose_learning_rate(params, shape) if rate == "auto" else rate,
        params["shuffle"] and params["update"] == "online",
        choose_max_epochs(params, shape) if epochs == "auto" else epochs,
        params["mse_goal"],
        params["min_change"],
        shape.is_classification,
        problem.seed,
    )


class BackpropLoop(TrainingLoop):
    def __init__(self, problem: FitProblem) -> None:
        params, inputs, targets, shape = problem[:4]
        units, update = params["hidden_units"], params["update"]
        self.config, self.kernel_module = _create_config(problem), _get_kernel_module(update)
        super().__init__(
            problem, shape.is_classification, self.config.max_epochs, _count_epoch_operations(units, shape)
        )
        arrays = _build_layout(
            update, shape.row_count, shape.input_count, units, shape.output_count
        ).acquire_buffers()
        self.arrays = (inputs, targets, (*arrays[:4], arrays[4:6]), arrays[6:9], arrays[9:])

    def run_epochs(self, curve: FloatArray, weights: Weights) -> float:
        return float(self.kernel_module.run_epochs(self.config, *self.arrays, self.state, curve, weights))

    def get_fitted_attributes(self) -> dict[str, Any]:
        return {"learning_rate_": self.config.learning_rate}
