"""The arrays of an SBLLM fit, named as in the paper.

The paper's x_is and z_ks have the sample s last, and so do these: vectors run along the samples. Samples
come in equal blocks that fit the cache, so z[b, k, s] is sample s of block b. The last block is padded with
samples whose inputs, bias included, and whose loss weights are 0, so that they add nothing to any sum.
"""

from functools import lru_cache
from typing import Any, NamedTuple

from regsweep_core.linalg.cholesky import ROWS, UNITS, SystemWorkspace
from regsweep_core.simd.arrays import (
    Blocks,
    BufferLayout,
    Matrix,
    Vector,
    round_up_to_lanes,
    split_equal_blocks,
)

UNITS_PER_GROUP = 7 * UNITS  # hidden units whose systems are held at once
PAIR_BUFFER_ROWS = 24  # products of inputs made at once, when there are too many to keep
MAX_CACHED_PAIR_ELEMENTS = 2**16  # half of a level-2 cache


class KernelConfig(NamedTuple):
    alpha: float
    scaled_loss: bool
    step: float
    noise: float
    max_epochs: int
    min_cost_change: float
    min_change: float
    logistic_output: bool
    refit_output: bool
    classification: bool
    seed: int


class Columns(NamedTuple):
    """The inputs' order in `Samples.x`: dense ones, then those that nearly always have their modal value."""

    source: Vector  # each input's row in the model's weights
    modal_value: Vector  # of the sparse ones
    non_modal: Blocks  # for each sample, its sparse inputs that differ from their modal value, then a 0
    dense: Vector  # one element: the number of dense inputs, including the bias


class Samples(NamedTuple):
    x: Blocks  # the first input is 1
    d: Blocks  # desired outputs
    d_bar: Blocks  # f⁻¹(d)
    f2: Blocks  # f′(d̄)², the weight of each error in equation (3)
    target_scaling: Matrix  # outputs × 2: the mean and standard deviation used to standardize each
    columns: Columns


class Point(NamedTuple):
    """A value of z, with its gradient and weights."""

    z: Blocks  # the first unit is 1
    gradient: Blocks  # ∂Q/∂z, without that unit
    w1: Matrix  # (1 + inputs) × hidden units
    w2: Matrix  # outputs × (1 + hidden units)


class Layer1Workspace(NamedTuple):
    z_bar: Blocks  # g⁻¹(z)
    g2: Matrix  # g′(z̄)², the weight of each error in equation (2), for a group of units in a block
    g2_z_bar: Matrix
    pairs: Blocks  # x_p x_i: all of them, kept from the first step, or a few of one block
    systems: Matrix  # a column for each unit of the group
    factor: Matrix
    sample_g2: Vector  # a column of g2


class Workspace(NamedTuple):
    layer1: Layer1Workspace
    unit: SystemWorkspace  # for one hidden unit's weights
    layer2: SystemWorkspace
    h: Matrix  # the network's own hidden outputs for a block, after a first row of ones
    y: Matrix  # an output layer's net inputs for a block


@lru_cache(maxsize=64)
def _build_layout(rows: int, inputs: int, units: int, outputs: int) -> BufferLayout:
    blocks, width = split_equal_blocks(rows)
    n, m = 1 + inputs, 1 + units
    pairs, lanes = n * (n + 1) // 2, -(-units // UNITS) * UNITS
    group = min(lanes, UNITS_PER_GROUP)
    samples = [(blocks, n, width), *[(blocks, outputs, width)] * 3, (outputs, 2)]
    columns = [(n,), (n,), (blocks, width, n), (1,)]
    point = [(blocks, m, width), (blocks, units, width), (n, lanes), (outputs, round_up_to_lanes(m))]
    can_cache_pairs = blocks * pairs * width <= MAX_CACHED_PAIR_ELEMENTS
    products = (blocks, pairs, width) if can_cache_pairs else (1, min(pairs, PAIR_BUFFER_ROWS), width)
    layer1 = [(blocks, units, width), *[(min(units, group), width)] * 2, products]
    layer1 += [(pairs + n, group), (n + ROWS, n * UNITS), (group,)]
    systems = [*SystemWorkspace.get_shapes(n, 1, width), *SystemWorkspace.get_shapes(m, outputs, width)]
    return BufferLayout(*samples, *columns, *point, *point, *layer1, *systems, (m, width), (outputs, width))


def acquire_buffers(rows: int, inputs: int, units: int, outputs: int) -> tuple[Any, ...]:
    """Return `Samples`, two `Point`s and `Workspace`, as the plain tuples that a kernel takes for them."""
    a = _build_layout(rows, inputs, units, outputs).acquire_buffers()
    return (*a[:5], a[5:9]), (a[9:13], a[13:17]), (a[17:24], a[24:28], a[28:32], *a[32:])
