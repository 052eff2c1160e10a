"""The grouping of datasets and trainers into Prefect task runs."""

from itertools import product
from types import SimpleNamespace

import pytest

from regsweep.tasks import GROUPED_TASK_COUNT, list_training_units


def make_plan(dataset_count, trainer_count):
    groups = [
        SimpleNamespace(dataset=SimpleNamespace(label=f"d{d}"), trainer=SimpleNamespace(label=f"t{t}"))
        for d, t in product(range(dataset_count), range(trainer_count))
    ]
    return SimpleNamespace(grid=SimpleNamespace(groups=groups))


def test_each_pair_has_a_task_with_both_labels():
    units = list_training_units(make_plan(100, 2))
    expected = {f"train t{t} on d{d}": (2 * d + t,) for d, t in product(range(100), range(2))}
    assert {unit.name: unit.group_indices for unit in units} == expected


@pytest.mark.parametrize(
    ("dataset_count", "trainer_count", "first_name"),
    [(500, 2, "train t0 on 50 datasets (d0 to d49)"), (3, 100, "train 15 trainers (t0 to t14) on d0")],
)
def test_many_pairs_share_a_few_tasks(dataset_count, trainer_count, first_name):
    units = list_training_units(make_plan(dataset_count, trainer_count))
    assert units[0].name == first_name
    assert len(units) <= GROUPED_TASK_COUNT + min(dataset_count, trainer_count)
    indices = sorted(index for unit in units for index in unit.group_indices)
    assert indices == list(range(dataset_count * trainer_count))
