"""Generate a commented study file for a plain function, and an example of such a function."""

import math
from pathlib import Path
from typing import Any

from regsweep_pipeline.hashing.user_code import LocalModuleImporter, resolve_reference
from regsweep_pipeline.study.functions import FunctionTrainer
from regsweep_pipeline.study.template import format_toml, format_toml_key
from regsweep_pipeline.study.trainers import TRAINER_KEYS

EXAMPLE_FUNCTION = '''\
import numpy as np


def {name}(seed, step_size=0.1, noise=1.0):
    """Minimize x² by noisy gradient descent. Return a dict of numbers or arrays."""
    generator = np.random.default_rng(seed)
    x, curve = 5.0, []
    for _ in range(50):
        x -= step_size * (2 * x + noise * generator.normal())
        curve.append(x**2)
    return {{"loss": curve[-1], "curve": curve}}
'''
TEMPLATE = """\
# Run this with `regsweep run FILE --out results`. Edit it and run it again: only what is new is computed.

# Each trial calls the function once for each setting. All settings of a trial get the same `seed`.
trials = 10
seed = 0

# Settings are ranked by the first output whose name ends in a word such as loss, error or accuracy.
# To rank them by another output, declare it:
# metrics = [{{ name = "reward", greater_is_better = true }}]

[trainers.{label}]
function = {function}
# A list is an axis: each of its values is tried. For a random search, set sample_count = 50 and write
# values such as {{ distribution = "loguniform", low = 0.001, high = 1 }}.
{parameters}
"""


def draft_function_study(function: str, directory: Path) -> tuple[str, list[str]]:
    """Return the text of a study, and the required parameters, for which it has placeholder values."""
    reference = resolve_reference(function, directory)
    with LocalModuleImporter(reference.code.local):
        trainer = FunctionTrainer(reference.load_object())
    defaults, required = trainer.defaults, trainer.required_names
    swept = next(
        (name for name, value in defaults.items() if type(value) is float and 0 < value < math.inf), None
    )
    lines = []
    for name, value in defaults.items():
        key = f"params.{name}" if name in TRAINER_KEYS else format_toml_key(name)
        if name in required:
            lines.append(f"{key} = [1, 2]  # a placeholder: the function has no default")
        elif name == swept and not required:
            lines.append(f"{key} = {format_toml([value / 2, value, value * 2])}")
        elif _is_toml_scalar(value):
            lines.append(f"{key} = {format_toml(value)}")
    label = format_toml_key(reference.name.rpartition(":")[2])
    return TEMPLATE.format(label=label, function=format_toml(function), parameters="\n".join(lines)), required


def _is_toml_scalar(value: Any) -> bool:
    return isinstance(value, bool | str) or (isinstance(value, int | float) and math.isfinite(value))
