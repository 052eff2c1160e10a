"""The values published in the papers, keyed by catalog dataset name."""

from typing import NamedTuple

# Hamamoto et al.
ANTI_DECAY = -0.1  # the only λ that the paper's text states
MIN_SPEED_UP = 10


# Guijarro-Berdiñas et al.
class PublishedRow(NamedTuple):
    """Mean scores at α = 0, and at the optimum α."""

    train: float
    test: float
    best_train: float
    best_test: float
    best_alpha: float


TABLE_3 = {  # MSE
    "lorenz": PublishedRow(7.90e-3, 1.96e-4, 8.20e-3, 3.88e-5, 0.012),
    "leuven": PublishedRow(7.90e-3, 1.45e-4, 8.10e-3, 3.89e-5, 0.010),
    "dow_jones": PublishedRow(7.90e-3, 1.45e-4, 8.20e-3, 3.90e-5, 0.010),
    "waves": PublishedRow(1.23e-2, 0.24e-2, 1.29e-2, 0.20e-2, 0.004),
    "henon": PublishedRow(2.61e-2, 5.50e-3, 2.67e-2, 5.40e-3, 0.030),
    "kobe": PublishedRow(1.22e-2, 1.40e-3, 1.24e-2, 9.26e-4, 0.004),
    "tree_rings": PublishedRow(2.91e-2, 9.40e-3, 3.00e-2, 8.10e-3, 0.030),
    "co2": PublishedRow(1.35e-2, 1.98e-4, 1.35e-2, 1.20e-4, 0.002),
    "oscillation": PublishedRow(1.13e-2, 1.53e-2, 1.21e-2, 1.07e-2, 0.026),
    "mackey_glass": PublishedRow(2.63e-2, 2.40e-3, 2.64e-2, 2.30e-3, 0.020),
    "blowfly": PublishedRow(1.94e-2, 2.00e-3, 1.96e-2, 1.90e-3, 0.007),
}
TABLE_4 = {  # accuracy, in percent
    "iris": PublishedRow(84.90, 82.53, 94.15, 92.67, 0.004),
    "lenses": PublishedRow(91.89, 76.67, 93.73, 79.58, 0.030),
    "forest": PublishedRow(80.06, 72.02, 80.30, 72.99, 0.100),
    "dim": PublishedRow(88.19, 80.00, 89.67, 90.00, 0.010),
    "housing": PublishedRow(89.87, 84.00, 90.15, 89.00, 0.002),
}
DATASETS = ("ness", "8ox", *TABLE_3, *TABLE_4)
STATED_ALPHAS = tuple(step / 1000 for step in range(0, 31, 2))
MAIN_STUDIES = ("hamamoto_ness", "hamamoto_8ox", "guijarro")  # the studies that the papers describe
