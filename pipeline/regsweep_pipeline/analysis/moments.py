"""Streaming descriptive statistics."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray


class Moments:
    """The count, mean, variance and extremes along the last axis of successive arrays, ignoring NaN."""

    def __init__(self) -> None:
        self.n: NDArray[Any] = np.zeros((), dtype=np.int64)
        self.minimum: NDArray[Any] = np.full((), np.nan)
        self.maximum: NDArray[Any] = np.full((), np.nan)
        self._mean: NDArray[Any] = np.zeros(())
        self._sum_of_squares: NDArray[Any] = np.zeros(())

    @np.errstate(all="ignore")
    def add(self, values: NDArray[Any]) -> Self:
        """Merge `values` by the update of Chan, Golub and LeVeque, which avoids cancellation."""
        is_valid = ~np.isnan(values)
        count = is_valid.sum(-1)
        mean = np.where(is_valid, values, 0).sum(-1) / np.maximum(count, 1)
        within = np.square(np.where(is_valid, values - mean[..., None], 0)).sum(-1)
        weight = count / np.maximum(self.n + count, 1)
        between = np.where(self.n * count > 0, np.square(mean - self._mean) * self.n * weight, 0)
        self._sum_of_squares = self._sum_of_squares + within + between
        self._mean = self._mean * (1 - weight) + mean * weight
        self.n = self.n + count
        self.minimum = np.fmin(self.minimum, np.fmin.reduce(values, -1))
        self.maximum = np.fmax(self.maximum, np.fmax.reduce(values, -1))
        return self

    @property
    def mean(self) -> NDArray[Any]:
        return np.where(self.n > 0, self._mean, np.nan)

    @property
    def variance(self) -> NDArray[Any]:
        return np.where(self.n > 1, self._sum_of_squares / np.maximum(self.n - 1, 1), np.nan)

    @property
    def variance_of_mean(self) -> NDArray[Any]:
        """The variance of the mean, if the values are independent."""
        return np.asarray(self.variance / np.maximum(self.n, 1))
