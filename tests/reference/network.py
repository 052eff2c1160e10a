"""A two-layer network in plain NumPy. Each layer's weights have the bias in row 0."""

import numpy as np
from scipy.special import expit


def add_bias_column(rows):
    return np.column_stack([np.ones(len(rows)), rows])


def compute_outputs(w1, w2, inputs, logistic_output):
    nets = add_bias_column(expit(add_bias_column(inputs) @ w1)) @ w2
    return expit(nets) if logistic_output else nets


def standardize_targets(targets, skip_well_scaled=False):
    """The standardized targets, and a function that returns an output layer to their own units."""
    mean, std = targets.mean(axis=0), np.where(np.ptp(targets, axis=0) > 0, targets.std(axis=0), 1)
    if skip_well_scaled:
        is_well_scaled = (abs(mean) <= 5 * std) & (std >= 1e-3) & (std <= 1e9)
        mean, std = np.where(is_well_scaled, 0, mean), np.where(is_well_scaled, 1, std)
    return (targets - mean) / std, lambda w2: np.vstack([w2[0] * std + mean, w2[1:] * std])
