"""The Python side of `lanes.py`: it assigns fits to lanes, and frees a lane when its fit stops."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from regsweep_core.backprop import lanes
from regsweep_core.backprop.common import KernelConfig, Samples, get_sample_shapes
from regsweep_core.backprop.rotation import Rotation
from regsweep_core.base import IntervalCallback
from regsweep_core.protocol import DataShape, FitResult, FloatArray, StopReason
from regsweep_core.simd.arrays import BufferLayout
from regsweep_core.simd.cpu import LANES
from regsweep_core.training import FitProblem, FitProgress, count_epochs_per_call, create_state
from regsweep_core.weights import Weights

_STOPPED_STATE = create_state(StopReason.MAX_EPOCHS)  # marks an idle lane


@lru_cache(maxsize=64)
def _build_layouts(shape: DataShape, units: int) -> tuple[BufferLayout, BufferLayout]:
    """Return the layouts of one fit's `Samples` and of a group's arrays."""
    rows, inputs, outputs = shape.row_count, shape.input_count, shape.output_count
    samples = BufferLayout((rows, 1 + inputs), (rows, outputs), *get_sample_shapes(rows, inputs, outputs))
    return samples, BufferLayout(*lanes.get_shapes(rows, inputs, units, outputs))


class LaneFit(FitProgress):
    """A fit with its initial weights, ready to enter a lane."""

    def __init__(self, problem: FitProblem, config: KernelConfig) -> None:
        super().__init__(problem, config.classification, config.max_epochs)
        self.config, self.initial_weights = config, self.create_weights()
        arrays = _build_layouts(problem.shape, config.hidden_units)[0].allocate_buffers()
        self.samples = Samples._make([*arrays[:4], Rotation(*arrays[4:])])
        lanes.start_fit(config, problem.inputs, problem.targets, self.samples, self.initial_weights)

    def get_fitted_attributes(self) -> dict[str, Any]:
        return {"learning_rate_": self.config.learning_rate}


class LaneGroup:
    """Up to LANES fits of one shape and update mode, which advance together."""

    def __init__(self, shape: DataShape, units: int, online: bool, operations: int) -> None:
        arrays = _build_layouts(shape, units)[1].allocate_buffers()
        self._workspace = lanes.Workspace(*arrays[:-6])
        self._weights, self._batch_steps = lanes.LaneWeights(*arrays[-6:-3]), lanes.LaneWeights(*arrays[-3:])
        self._online = online
        self._epochs_per_call = count_epochs_per_call(LANES * operations)
        self._fits: dict[int, tuple[int, LaneFit]] = {}  # by lane, with the index of its request

    def add_fit(self, index: int, fit: LaneFit) -> None:
        lane = next(lane for lane in range(LANES) if lane not in self._fits)
        self._fits[lane] = index, fit
        x, t, rate, decay = self._workspace[:4]
        x[..., lane], t[..., lane] = fit.samples[:2]
        rate[lane] = fit.config.learning_rate
        decay[lane] = 1 - rate[lane] * fit.config.weight_decay / (len(x) if self._online else 1)
        for lane_layer, layer in self._pair_layers(lane, fit.initial_weights):
            lane_layer[:] = layer

    def run_fits(self, on_interval: IntervalCallback, until_empty: bool) -> Iterator[tuple[int, FitResult]]:
        """Train until one lane is free, or all are. Yield the finished fits, with their indices."""
        while len(self._fits) >= (1 if until_empty else LANES):
            if canceled := on_interval([index for index, _ in self._fits.values()]):
                for lane in [lane for lane, (index, _) in self._fits.items() if index in canceled]:
                    self._free_lane(lane)
            else:
                yield from self._run_interval()

    def _run_interval(self) -> list[tuple[int, FitResult]]:
        """Train until a fit stops or reaches a checkpoint."""
        fits = {lane: fit for lane, (_, fit) in self._fits.items()}
        epochs = min(self._epochs_per_call, *(fit.count_epochs_to_export() for fit in fits.values()))
        curves, idle = np.empty((epochs, LANES)), (next(iter(fits.values())).config, _STOPPED_STATE)
        states = tuple((fit.config, fit.state) if (fit := fits.get(lane)) else idle for lane in range(LANES))
        epochs = lanes.run_epochs(
            states, self._online, self._workspace, self._weights, self._batch_steps, curves
        )
        finished = []
        for lane, fit in fits.items():
            if fit.record_epochs(curves[:epochs, lane].copy()):
                weights = fit.create_weights()
                for lane_layer, layer in self._pair_layers(lane, weights):
                    layer[:] = lane_layer
                if result := fit.record_weights(weights, lanes.export_fit(fit.state, fit.samples, weights)):
                    finished.append((self._fits[lane][0], result))
                    self._free_lane(lane)
        return finished

    def _pair_layers(self, lane: int, weights: Weights) -> list[tuple[FloatArray, FloatArray]]:
        """Return views of each layer in `lane` and in `weights`, without the latter's padding."""
        pairs = zip(self._weights, weights, strict=True)
        return [(layers[..., lane], layer[..., : layers.shape[-2]]) for layers, layer in pairs]

    def _free_lane(self, lane: int) -> None:
        """Zero the rate and the weights: left to decay, they would become slow denormals."""
        del self._fits.pop(lane)[1].samples  # the networks refer to the fit, and need no rows
        for array in (self._workspace.rate, *self._weights):
            array[..., lane] = 0
