"""Guijarro-Berdiñas et al. (2008), as an unoptimized NumPy transcription of the paper."""

from types import SimpleNamespace

import numpy as np
from scipy.special import expit, logit

from regsweep_core.protocol import StopReason
from tests.reference.network import add_bias_column, compute_outputs, standardize_targets
from tests.reference.sampling import initialize_sbllm


def compute_slope(net):
    return expit(net) * (1 - expit(net))


def compute_curvature(net):
    return compute_slope(net) * (1 - 2 * expit(net))


def solve_layer(inputs, nets, scales, alpha):
    """Step 1: a weighted ridge regression for each unit, as least squares rather than normal equations."""
    x = add_bias_column(inputs)
    penalty = np.sqrt(alpha) * np.eye(x.shape[1])
    weights = []
    for net, scale in zip(nets.T, scales.T, strict=True):
        rows, expected = np.vstack([x * scale[:, None], penalty]), np.r_[net * scale, np.zeros(len(penalty))]
        weights.append(np.linalg.lstsq(rows, expected)[0])
    return np.column_stack(weights)


class Problem:
    def __init__(self, x, d, alpha, scaled_loss, logistic_output):
        self.x, self.d, self.alpha, self.scaled = x, d, alpha, scaled_loss
        self.d_bar = logit(d) if logistic_output else d
        self.f_prime = compute_slope(self.d_bar) if logistic_output and scaled_loss else np.ones_like(d)

    def compute_g_prime(self, z):
        return compute_slope(logit(z)) if self.scaled else np.ones_like(z)

    def solve_layer_1(self, z):
        return solve_layer(self.x, logit(z), self.compute_g_prime(z), self.alpha)

    def solve_layer_2(self, z):
        return solve_layer(z, self.d_bar, self.f_prime, self.alpha)

    def compute_cost(self, z, w1, w2):
        """Equations (1) to (3)."""
        loss_1 = np.sum((self.compute_g_prime(z) * (add_bias_column(self.x) @ w1 - logit(z))) ** 2)
        loss_2 = np.sum((self.f_prime * (add_bias_column(z) @ w2 - self.d_bar)) ** 2)
        return loss_1 + loss_2 + self.alpha * (np.sum(w1**2) + np.sum(w2**2))

    def compute_sensitivities(self, z, w1, w2):
        """Step 4."""
        error = add_bias_column(self.x) @ w1 - logit(z)
        g_prime, g_second = self.compute_g_prime(z), compute_curvature(logit(z)) * self.scaled
        first = -2 * (g_prime / (z * (1 - z)) * error) * (g_prime - g_second * error)
        return first + 2 * (self.f_prime**2 * (add_bias_column(z) @ w2 - self.d_bar)) @ w2[1:].T


def fit(params, data, seed):
    p = SimpleNamespace(**params)
    x, d, classification, restore_units = data.inputs, data.targets, data.labels is not None, lambda w2: w2
    logistic_output = classification if p.output == "auto" else p.output == "logistic"
    if classification:
        d = np.where(d == 1, 0.95, 0.05)
    elif not logistic_output:
        d, restore_units = standardize_targets(d, skip_well_scaled=True)
    problem = Problem(x, d, p.alpha, p.scaled_loss, logistic_output)

    w1, noise = initialize_sbllm(seed, *x.shape, p.hidden_units)
    z = np.clip(expit(add_bias_column(x) @ w1) + p.noise * noise, 0.001, 0.999)  # step 0
    accepted = SimpleNamespace(cost=np.inf, mse=np.inf)
    step, curve, stop, rejected = p.step, [], StopReason.MAX_EPOCHS, 0
    for _ in range(p.max_epochs):
        w1, w2 = problem.solve_layer_1(z), problem.solve_layer_2(z)  # step 1
        cost, mse = (
            problem.compute_cost(z, w1, w2),
            np.mean((compute_outputs(w1, w2, x, logistic_output) - d) ** 2),
        )  # step 2
        flat = (
            abs(cost - accepted.cost) < p.min_cost_change or abs(mse - accepted.mse) < p.min_change
        )  # step 3
        if cost > accepted.cost:  # step 4
            step, rejected = step / 2, rejected + 1
        else:
            gradient = problem.compute_sensitivities(z, w1, w2)
            accepted = SimpleNamespace(z=z, w1=w1, w2=w2, cost=cost, mse=mse, gradient=gradient)
        curve.append(accepted.mse)
        if flat:
            stop = StopReason.FLAT
            break
        move = -step * accepted.cost / np.sum(accepted.gradient**2) * accepted.gradient  # step 5
        z = np.clip(accepted.z + move, 0.001, 0.999)

    w2 = problem.solve_layer_2(expit(add_bias_column(x) @ accepted.w1)) if p.refit_output else accepted.w2
    norm = np.sqrt(np.sum(accepted.w1**2) + np.sum(w2**2))
    result = {
        "w2": restore_units(w2),
        "curve": curve,
        "stop": stop,
        "weight_norm": norm,
        "rejected": rejected,
    }
    return SimpleNamespace(**vars(accepted) | result)
