"""Measure the error rates of the default statistics: python -m tests.benchmarks.statistics [PART ...]

It prints the tables of docs/statistics.md. Fold scores are cached in the temporary directory.
"""

import argparse
import itertools

import pandas as pd

from regsweep_pipeline.analysis.tables import to_markdown
from tests.benchmarks.statistics.learners import LEARNERS
from tests.benchmarks.statistics.measurements import measure_alarms, measure_comparisons, measure_selection
from tests.benchmarks.statistics.studies import CACHE_DIRECTORY, SPLITS, Scenario

SIGNAL = 0.7
WEAKER_SIGNALS = {50: 0.1, 200: 0.45, 1000: 0.6}  # by number of rows, so that power is neither 0 nor 1
POPULATIONS = {  # by number of rows: the learners, and the rest of the scenario
    50: [
        (LEARNERS, {}),
        (("linear", "1-NN"), {"positive_share": 0.2}),
        (("1-NN",), {"has_shared_input": True, "trial_count": 50}),
        (("linear", "ridge", "1-NN", "tree"), {"task": "regression"}),
    ],
    200: [(("linear", "1-NN", "tree", "stump"), {}), (("ridge",), {"task": "regression"})],
    1000: [(("linear", "1-NN", "tree", "stump"), {"trial_count": 3})],
}
SELECTION_SPLITS = ("fresh", "holdout 30%", "10-fold", "leave-one-out", "forward", "fixed 30%")
EQUAL_SIGNALS = (0.6,) * 22
UNEQUAL_SIGNALS = {
    "one clearly best": (0.85, *(0.6,) * 21),
    "evenly spread": tuple(0.85 - 0.025 * index for index in range(22)),
}


def format_percent(value):
    return f"{value:.1%}"


def format_points(value):
    return f"{100 * value:+.1f}"


def format_point_range(values):
    return f"{format_points(values.min())} to {format_points(values.max())}"


def print_table(frame):
    print(to_markdown(frame.reset_index()), flush=True)


def iter_comparison_scenarios():
    for (row_count, populations), split in itertools.product(POPULATIONS.items(), SPLITS):
        signals = SIGNAL, SIGNAL, WEAKER_SIGNALS[row_count]
        for learner, options in ((learner, options) for names, options in populations for learner in names):
            is_too_small = (split, row_count) == ("fixed 90%", 50)
            is_too_slow = (split, row_count, learner) == ("leave-one-out", 1000, "tree")
            if not (is_too_small or is_too_slow):
                yield Scenario(split, learner, row_count, signals, **options)


def print_comparisons(study_count, seed):
    rates = pd.DataFrame(
        vars(scenario) | row
        for scenario in iter_comparison_scenarios()
        for row in measure_comparisons(scenario, study_count, seed, sorted({1, 3, scenario.trial_count}))
    )
    rates.to_csv(CACHE_DIRECTORY / "comparisons.csv", index=False)
    groups = rates.groupby("split", sort=False)
    columns = {
        "mean false positives": groups["false_positives"].mean(),
        "worst": groups["false_positives"].max(),
        "mean power": groups["power"].mean(),
        "worst coverage": groups["coverage"].min(),
        "corrected_t: worst": groups["corrected_t_false_positives"].max(),
        "corrected_t: power": groups["corrected_t_power"].mean(),
    }
    print_table(pd.concat([groups.size().rename("cases"), pd.DataFrame(columns).map(format_percent)], axis=1))


def print_selection(study_count, seed):
    cases = ((50, "linear"), (50, "1-NN"), (100, "tree"), (300, "1-NN"))
    scenarios = [
        Scenario(split, name, n, EQUAL_SIGNALS, 5) for split in SELECTION_SPLITS for n, name in cases
    ]
    rates = pd.DataFrame(vars(each) | measure_selection(each, study_count, seed) for each in scenarios)
    rates.to_csv(CACHE_DIRECTORY / "selection.csv", index=False)
    groups = rates.groupby("split", sort=False)
    columns = {
        "bias of mean": groups["bias"].agg(format_point_range),
        "bias of corrected_mean": groups["corrected_bias"].agg(format_point_range),
        "its coverage": groups["coverage"].min().map(format_percent),
        "some setting behind": groups["behind"].max().map(format_percent),
        "Friedman": groups["friedman"].max().map(format_percent),
        "Friedman on mean": groups["uncorrected_friedman"].max().map(format_percent),
    }
    print_table(pd.DataFrame(columns))

    rows = []
    for (name, signals), learner in itertools.product(UNEQUAL_SIGNALS.items(), ("linear", "1-NN")):
        row = measure_selection(Scenario("10-fold", learner, 300, signals, 5), study_count, seed)
        biases = map(format_points, (row["bias"], row["corrected_bias"]))
        rows.append([name, learner, *biases, *map(format_percent, (row["behind"], row["friedman"]))])
    headings = ["settings", "learner", "bias of mean", "bias of corrected_mean", "some behind", "Friedman"]
    print_table(pd.DataFrame(rows, columns=headings).set_index("settings"))


def print_alarms(study_count, seed):
    protocols = (("10-fold", 5), ("10-fold", 1), ("holdout 30%", 10), ("leave-one-out", 1))
    rows = [
        {"split": split, "trials": trial_count, "learner": learner}
        | {name: format_percent(rate) for name, rate in measure_alarms(scenario, study_count, seed).items()}
        for (split, trial_count), learner in itertools.product(protocols, ("linear", "1-NN", "tree"))
        for scenario in [Scenario(split, learner, 300, (), trial_count)]
    ]
    print_table(pd.DataFrame(rows).set_index("split"))


PARTS = {"comparisons": print_comparisons, "selection": print_selection, "diff": print_alarms}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=PARTS)
    parser.add_argument("--studies", type=int, default=1000, help="simulated studies per scenario")
    parser.add_argument("--seed", type=int, default=0, help="the methods were chosen with seed 1")
    arguments = parser.parse_args()
    for part in arguments.parts or PARTS:
        PARTS[part](arguments.studies, arguments.seed)
