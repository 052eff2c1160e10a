"""The trainers' random draws, so that an oracle or a peer can use the same initial state."""

import numpy as np

HIDDEN_WEIGHTS, OUTPUT_WEIGHTS, ROW_ORDER, NOISE = range(4)


def compute_splitmix(state, count):
    bits = state + np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> shift)) * np.uint64(factor)
    return bits ^ (bits >> 31)


def draw_uniform(seed, stream, *shape):
    state = compute_splitmix(np.uint64(seed), stream + 1)[-1]
    return (compute_splitmix(state, np.prod(shape)) >> 11).reshape(shape) * 2.0**-53


def initialize_backprop(seed, rows, inputs, hidden_units, outputs):
    """Both layers' weights, each with its bias in row 0, and the order of the rows."""
    hidden = draw_uniform(seed, HIDDEN_WEIGHTS, 1 + inputs, hidden_units) - 0.5
    output = draw_uniform(seed, OUTPUT_WEIGHTS, outputs, 1 + hidden_units).T - 0.5
    order = list(range(rows))
    for row, draw in enumerate(draw_uniform(seed, ROW_ORDER, rows).tolist()):
        other = int(draw * (row + 1))
        order[row], order[other] = order[other], row
    return hidden, output.copy(), np.array(order)


def initialize_sbllm(seed, rows, inputs, hidden_units):
    """The first layer's weights, and noise in ±1 for each row and hidden unit."""
    weights = 2 * draw_uniform(seed, HIDDEN_WEIGHTS, 1 + inputs, hidden_units) - 1
    return weights, 2 * draw_uniform(seed, NOISE, hidden_units, rows).T - 1
