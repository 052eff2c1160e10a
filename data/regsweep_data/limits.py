"""Upper bounds on dataset size, validated before allocation."""

import math

from regsweep_data.dataset import DataError

MAX_ROWS = 10_000_000
MAX_INPUTS = 100_000  # after encoding
MAX_VALUES = 100_000_000  # rows × (inputs + outputs): 800 MB for each fold in memory
MAX_CATEGORIES = 1_000  # per column; also the maximum number of classes
MAX_FOLDS = 10_000
MAX_GENERATED_ROWS = 100_000  # bounds `samples` and `start` of a generated series
MAX_FILE_BYTES = 500_000_000  # after decompression
MAX_MAGNITUDE = 1e100  # beyond it, sums of squares overflow


def check_limit(
    count: int, limit: int, unit: str, advice: str = "", error_type: type[Exception] = DataError
) -> None:
    """Raise `error_type` if `count` exceeds `limit`."""
    if count > limit:
        formatted = f"{count:,}" if count < 10**18 else f"about 1e{math.log10(count):.0f}"
        raise error_type(f"has {formatted} {unit}, and the limit is {limit:,}. {advice}".rstrip())


def check_shape_limits(row_count: int, input_count: int, output_count: int) -> None:
    """Raise DataError if a dense table of this shape is too large."""
    column_count = input_count + output_count
    check_limit(row_count, MAX_ROWS, "rows")
    check_limit(input_count, MAX_INPUTS, "inputs")
    check_limit(row_count * column_count, MAX_VALUES, f"values ({row_count:,} rows of {column_count:,})")
