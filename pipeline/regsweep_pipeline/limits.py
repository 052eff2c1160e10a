"""Upper bounds on study size, validated before allocation."""

from functools import partial

from regsweep_data import limits as data_limits
from regsweep_pipeline.errors import InputError

MAX_AXIS_VALUES = 10_000
MAX_DATASETS = 2_000
MAX_CONFIGURATIONS = 1_000_000  # datasets × trainers × settings; the plan holds one key for each
MAX_TRIALS = 100_000_000  # configurations × trials; the plan holds one byte for each
MAX_SLAB_VALUES = 30_000_000  # trainers × settings × folds: the smallest unit in which a snapshot is written
MAX_OUTPUTS = 1_000  # keys in a function's return value
MAX_OUTPUT_VALUES = 1_000_000  # numbers in it; fewer where MAX_SLAB_VALUES requires
MAX_LABEL_LENGTH = 200

check_limit = partial(data_limits.check_limit, error_type=InputError)
