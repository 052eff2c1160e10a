"""The points of a search space: a grid, a union of grids, or a low-discrepancy sample of either."""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
lazy from scipy.stats import qmc

from regsweep_core.protocol import FloatArray
from regsweep_data.resampling.seeding import create_generator
from regsweep_pipeline.study import axes
from regsweep_pipeline.study.distributions import Distribution

type Point = dict[str, Any]
type Subgrid = Mapping[str, Any]  # by parameter: a tuple of sorted values, or a Distribution

# A discrete space can have fewer distinct points than `sample_count`. Sampling ends once a sequence of at
# least this length has doubled without a new point, or at the maximum length.
_MIN_EXHAUSTED_LENGTH, _MAX_SEQUENCE_LENGTH = 2**14, 2**22


@dataclass(frozen=True)
class SearchSpace:
    subgrids: Sequence[Subgrid] = ({},)
    is_grid: bool = True  # whether the points are the Cartesian product of the only sub-grid
    sample_count: int | None = None
    seed: int = 0

    @functools.cached_property
    def names(self) -> list[str]:
        """The parameters that any point sets."""
        return list(dict.fromkeys(itertools.chain.from_iterable(self.subgrids)))

    @property
    def common_names(self) -> set[str]:
        """The parameters that every point sets."""
        return set(self.names).intersection(*self.subgrids)

    @property
    def max_size(self) -> int:
        """An upper bound on the number of points, which allocates nothing."""
        return self.sample_count or sum(map(axes.count_grid_points, self.subgrids))

    @functools.cached_property
    def points(self) -> list[Point]:
        """The distinct points. Those of a larger `sample_count` start with those of a smaller one."""
        if self.sample_count:
            return self._sample_points(self.sample_count)
        points = itertools.chain.from_iterable(map(axes.iter_grid_points, self.subgrids))
        if len(self.subgrids) == 1:
            return list(points)
        return list({axes.identify_value(point): point for point in points}.values())

    def iter_extreme_indices(self) -> Iterator[int]:
        """Yield the indices of the points that have the least or greatest value of a distribution."""
        for name in self.names:
            if any(isinstance(subgrid.get(name), Distribution) for subgrid in self.subgrids):
                values = (point.get(name) for point in self.points)
                numbers = np.array([value if type(value) in (int, float) else np.nan for value in values])
                if not np.isnan(numbers).all():
                    yield from (int(np.nanargmin(numbers)), int(np.nanargmax(numbers)))

    def _sample_points(self, count: int) -> list[Point]:
        """Take the first distinct points of a scrambled Sobol' sequence."""
        names = sorted(self.names)  # so that the order of the keys in a table does not matter
        sequence = qmc.Sobol(len(names) + 1, rng=create_generator(self.seed, 0, 0, "sample"))
        points: dict[Any, Point] = {}
        while len(points) < count and sequence.num_generated < _MAX_SEQUENCE_LENGTH:
            previous_count, length = len(points), int(sequence.num_generated)
            # SciPy requires powers of two. The offset moves a quantile of 0 into the open interval.
            quantiles = sequence.random(length or 1 << (count - 1).bit_length()) + 0.5**31
            points.update(self._convert_quantiles(quantiles[:, -1], dict(zip(names, quantiles.T))))  # noqa: B905
            if len(points) == previous_count and length >= _MIN_EXHAUSTED_LENGTH:
                break
        return list(itertools.islice(points.values(), count))

    def _convert_quantiles(
        self, subgrid_quantiles: FloatArray, quantiles: Mapping[str, FloatArray]
    ) -> Iterator[tuple[Any, Point]]:
        """Yield a point for each row of quantiles, after a key that is equal for equal points."""
        owners = (subgrid_quantiles * len(self.subgrids)).astype(int)
        keys, points = np.empty((2, len(owners)), object)
        for index, subgrid in enumerate(self.subgrids):
            rows, names = np.flatnonzero(owners == index), tuple(subgrid)
            columns = [_sample_column(subgrid[name], quantiles[name][rows]) for name in names]
            key_rows = zip([names] * len(rows), *(column[0] for column in columns), strict=True)
            value_rows = zip(*(column[1] for column in columns), strict=True) if names else [()] * len(rows)
            keys[rows] = np.fromiter(key_rows, object)
            points[rows] = np.fromiter(map(dict, map(zip, itertools.repeat(names), value_rows)), object)
        return zip(keys.tolist(), points.tolist(), strict=True)


def iter_probe_points(subgrid: Subgrid) -> Iterator[Point]:
    """Yield a point for each value of each axis, with the other parameters at their first value or median."""
    grid = {
        name: values.compute_values(np.array([0.5])) if isinstance(values, Distribution) else values
        for name, values in subgrid.items()
    }
    yield (base := {name: values[0] for name, values in grid.items()})
    yield from (base | {name: value} for name, values in grid.items() for value in values[1:])


def _sample_column(source: Any, quantiles: FloatArray) -> tuple[list[Any], list[Any]]:
    """Return a hashable identity for each sampled value, and the values."""
    if isinstance(source, Distribution):
        values = source.compute_values(quantiles)
        return values, values
    indices = (quantiles * len(source)).astype(int).tolist()
    identities = list(map(axes.identify_value, source))
    return [identities[index] for index in indices], [source[index] for index in indices]
