"""Runs a study's first trial in this process, without a cluster or a store, and sample tables."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.model_selection import cross_val_score

from regsweep_pipeline.evaluation.splits import prepare_splits
from regsweep_pipeline.evaluation.trial import TrialRunner
from regsweep_pipeline.planning.task_grid import build_task_grid
from regsweep_pipeline.study.schema import coerce_study

KFOLD = {"kind": "kfold", "folds": 3}


@dataclass
class Evaluation:
    """One trial. Indexing gives a column, with a metric's name in place of its key."""

    grid: object
    result: object
    folds: list  # (training indices, test indices), as cross_validate takes them

    def __getitem__(self, name):
        group, start = self.grid.groups[0], 0
        for column, width in group.columns.items():
            for metric in group.metrics:
                column = column.replace(metric.key, metric.name)
            if column == name:
                values = np.array(self.result.row[start : start + width])
                return values if name.startswith("fold_") or width > 1 else values.item()
            start += width
        raise KeyError(name)

    @property
    def nan_reasons(self):
        reasons = self.result.nan_reasons
        return {m.name: reasons[m.key] for m in self.grid.groups[0].metrics if m.key in reasons}


def plan_study(dataset, trainer, **options):
    """`dataset` is a table of options or a DataFrame with the target `y`; `trainer` is a table or a model."""
    dataset = dataset if isinstance(dataset, dict) else {"source": dataset}
    if isinstance(dataset["source"], pd.DataFrame):
        dataset = {"target": "y"} | dataset
    trainer = trainer if isinstance(trainer, dict) else {"use": trainer}
    tables = {"datasets": {"data": {"split": KFOLD} | dataset}, "trainers": {"model": trainer}}
    return build_task_grid(coerce_study({"trials": 1, **tables, **options}))


def evaluate_study(dataset, trainer, **options):
    grid = plan_study(dataset, trainer, **options)
    group, data = grid.groups[0], grid.datasets[0].data
    splits = prepare_splits(data, 0, 0, group.preprocessing)
    with group.trainer.modules:
        scorers = {metric.key: metric.load_scorer() for metric in group.metrics}
        runner = TrialRunner(group.fit_spec.make_fitter(group.trainer.trainer, data), group.outputs, scorers)
        result = runner.run_trial(group.settings[0], splits)
    folds = [(data.table_index[fold.train_index], data.table_index[fold.test_index]) for fold in splits.folds]
    return Evaluation(grid, result, folds)


def assert_matches_cross_validate(model, inputs, y, actual, **options):
    expected = cross_val_score(model, inputs, y, cv=actual.folds, error_score="raise", **options)
    np.testing.assert_allclose(1 - actual["fold_score"], expected)


def make_table(labels=("ill", "well"), row_count=120, frequencies=None, missing=False, seed=0):
    """Return mixed columns and a target `y` that depends on them. With `labels=None`, it is positive."""
    generator = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "ward": generator.choice(["east", "north", "west"], row_count),
            "dose": generator.lognormal(size=row_count),
            "level": generator.normal(size=row_count),
        }
    )
    signal = table.level + (table.ward == "east") + generator.normal(size=row_count)
    if missing:
        table.loc[generator.random(row_count) < 0.15, "dose"] = np.nan
    if labels is None:
        return table.assign(y=signal + 20)
    bounds = np.cumsum(frequencies or [1 / len(labels)] * len(labels))[:-1]
    return table.assign(y=np.array(labels)[np.searchsorted(np.quantile(signal, bounds), signal)])
