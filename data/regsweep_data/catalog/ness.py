"""Van Ness's two Gaussians (Hamamoto et al. 1997, section 3), with a new sample for every trial.

Class 1 is N(0, I). Class 2 has mean (Δ/2, 0, ..., 0, Δ/2), and variance ½ in the second half of its inputs.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

import numpy as np
from numpy.typing import NDArray

from regsweep_data.dataset import DatasetMetadata, Fold, IndexArray, Preprocessing
from regsweep_data.preprocessing import Scale
from regsweep_data.resampling.folds import FoldSpec, LazyFolds, PreparedFold
from regsweep_data.resampling.seeding import create_generator
from regsweep_data.resampling.structure import RowStructure
from regsweep_data.rows import Rows, compute_label_hash


@dataclass(frozen=True)
class NessDataset:
    """A `Dataset` of the distribution. The training rows precede the test rows, and the classes alternate."""

    metadata: DatasetMetadata
    delta: float
    scale: Scale

    @property
    def content_hash(self) -> str:
        return sha256(f"ness {self.metadata.input_count} {self.delta!r}".encode()).hexdigest()

    @property
    def label_hash(self) -> str:
        return compute_label_hash(self.class_labels)

    @property
    def raw_input_hash(self) -> str:
        return self.content_hash

    @property
    def protocol(self) -> Mapping[str, Any]:
        train_count = self.metadata.train_row_count
        split = {"kind": "fresh", "train": train_count, "test": self.metadata.row_count - train_count}
        return {"split": split, "scale": self.scale}

    @property
    def class_labels(self) -> NDArray[Any]:
        return np.array(self.metadata.classes)

    @property
    def y(self) -> NDArray[Any]:
        return self.class_labels[self._make_labels()]

    @property
    def weights(self) -> None:
        return None

    @property
    def table_index(self) -> IndexArray:
        return np.arange(self.metadata.row_count)

    def get_raw_inputs(self) -> Any:
        """Return the sample of trial 0 for seed 0."""
        return self._draw_rows(0, 0).inputs

    def check_preprocessing(self, preprocessing: Preprocessing) -> None:
        """Every preprocessing applies."""

    def make_folds(self, seed: int, trial: int) -> Sequence[Fold]:
        return LazyFolds(1, lambda _: self._draw_fold(seed, trial, self.metadata.row_count))

    def make_full_fold(self, seed: int) -> Fold:
        """Return the training sample of trial 0, because the distribution has no finite set of rows."""
        return self._draw_fold(seed, 0, self.metadata.train_row_count)

    def _draw_fold(self, seed: int, trial: int, test_stop: int) -> Fold:
        rows, train_count = self._draw_rows(seed, trial), self.metadata.train_row_count
        spec = FoldSpec(rows, RowStructure.from_rows(rows), self.scale, (seed, trial, 0))
        return PreparedFold(spec, np.arange(train_count), np.arange(train_count, test_stop))

    def _make_labels(self) -> IndexArray:
        labels, train_count = np.zeros(self.metadata.row_count, np.int64), self.metadata.train_row_count
        labels[1:train_count:2] = labels[train_count + 1 :: 2] = 1
        return labels

    def _draw_rows(self, seed: int, trial: int) -> Rows:
        """Draw each partition from its own stream, so that a larger sample extends a smaller one."""
        train_count, dimensions = self.metadata.train_row_count, self.metadata.input_count
        inputs = np.empty((self.metadata.row_count, dimensions))
        for sample, purpose in ((inputs[:train_count], "train"), (inputs[train_count:], "test")):
            create_generator(seed, trial, 0, purpose).standard_normal(out=sample)
            second_class = sample[1::2]
            second_class[:, dimensions // 2 :] *= np.sqrt(0.5)
            second_class[:, :: dimensions - 1] += self.delta / 2  # the first input and the last
        return Rows.from_numeric_arrays(inputs, self._make_labels(), classes=self.metadata.classes)


def compute_bayes_error(dimensions: int, delta: float) -> float:
    """Return ½ ∫ min(p₁, p₂), to six decimals.

    Since min(p₁, p₂) = √(p₁ p₂) exp(−|log(p₂ / p₁)| / 2), a Fourier transform turns this into
    (1 / 4π) ∫ M(½ + it) / (¼ + t²) dt, where M(s) = ∫ p₁^(1−s) p₂^s has a closed form for Gaussians.
    """
    step = 0.125  # the trapezoid rule errs by about exp(−π / step); the tail past 1,000 adds under 1e-7
    t = np.arange(0, 1000, step)
    s = 0.5 + 1j * t
    from_means = -((delta / 2) ** 2) * s * (1 - s) * (1 / 2 + 1 / (1 + s))
    from_variances = dimensions / 4 * (s * np.log(2) - np.log(1 + s))
    integrand = np.exp(from_means + from_variances).real / (0.25 + t * t)
    return abs(round(float(np.trapezoid(integrand, dx=step)) / (2 * np.pi), 6))
