"""Random streams that depend only on the study's seed, the trial, the fold and a purpose string."""

from hashlib import blake2b

import numpy as np


def _derive_entropy(seed: int, trial: int, fold: int, purpose: str, byte_count: int) -> int:
    digest = blake2b(f"{seed} {trial} {fold} {purpose}".encode(), digest_size=byte_count).digest()
    return int.from_bytes(digest)


def derive_seed(seed: int, trial: int, fold: int, purpose: str) -> int:
    """Return a 32-bit seed, suitable for `random_state`."""
    return _derive_entropy(seed, trial, fold, purpose, 4)


def create_generator(seed: int, trial: int, fold: int, purpose: str) -> np.random.Generator:
    """Return a generator at the start of its stream."""
    return np.random.default_rng(_derive_entropy(seed, trial, fold, purpose, 16))
