"""The sentences that open the report: which configuration leads, and whether its lead is significant."""

import math
from collections import Counter
from collections.abc import Sequence

import pandas as pd

from regsweep_pipeline.analysis.formatting import format_count, format_score, get_metric_title
from regsweep_pipeline.evaluation.function_outputs import NO_DATASET
from regsweep_pipeline.report.leaderboard import Leaderboard


def format_verdict(leaderboards: Sequence[Leaderboard], ranks_trainers: bool) -> str:
    """Summarize `leaderboards`, whose entries are trainers if `ranks_trainers`, and otherwise settings."""
    scored = [leaderboard for leaderboard in leaderboards if leaderboard.leader.n]
    if not scored:
        return "No trial has finished with a score."
    if len(leaderboards) == 1:
        text = _describe_single_dataset(scored[0], ranks_trainers)
    else:
        text = _describe_win_counts(scored, len(leaderboards), ranks_trainers)
    if any(leaderboard.leader.passed_over for leaderboard in leaderboards):
        text += " Better means from fewer finished trials were passed over."
    return text


def format_unranked_verdict(summary: pd.DataFrame) -> str:
    """Describe a function's primary output, whose direction is unknown."""
    metric, means = summary["metric"].iloc[0], summary["mean"].dropna()
    if means.empty:
        return "No trial has finished with a score."
    low, high = format_score(means.min(), metric), format_score(means.max(), metric)
    if len(summary) == 1:
        return f"The mean of {metric} is {low}."
    return (
        f"The settings' means of {metric} range from {low} to {high}. "
        "To rank them, declare greater_is_better for it in `metrics`."
    )


def _describe_win_counts(scored: Sequence[Leaderboard], dataset_count: int, ranks_trainers: bool) -> str:
    trainer = scored[0].leader.trainer
    if not any(leaderboard.competitor_count for leaderboard in scored):
        return f"One setting was run on each of {format_count(dataset_count, 'dataset')}."
    names = (each.leader.trainer if ranks_trainers else each.leader.setting for each in scored)
    (winner, win_count), *others = Counter(names).most_common(4)
    if win_count == dataset_count:
        text = f"{winner} scores best on {'both' if dataset_count == 2 else f'all {dataset_count}'} datasets"
    elif ranks_trainers or win_count > dataset_count / 2:
        text = f"{winner} scores best on {win_count} of {dataset_count} datasets"
        text += "".join(f", {name} on {count}" for name, count in others if ranks_trainers)
    else:
        text = f"The best setting of {trainer} differs between datasets"
    if ranks_trainers and any(entry.is_corrected for each in scored for entry in each.entries):
        text += " (by uncorrected means, which favor trainers with more settings)"
    significant_count = sum(bool(each.competitor_count) and not each.undecided_count for each in scored)
    if not significant_count:
        return f"{text}, but on none is the best clearly ahead of all the rest."
    datasets = "each" if significant_count == dataset_count else f"{significant_count} of the {dataset_count}"
    return f"{text}. On {datasets}, the best is clearly ahead of all the rest."


def _describe_single_dataset(leaderboard: Leaderboard, ranks_trainers: bool) -> str:
    leader, count = leaderboard.leader, leaderboard.competitor_count
    name = f"{leader.trainer} with {leader.setting}" if leader.setting else leader.trainer
    title, score = get_metric_title(leader.metric), format_score(leader.mean, leader.metric)
    location = "" if leader.dataset == NO_DATASET else f"On {leader.dataset}, "
    if not count:
        article = f"{location}the" if location else "The"
        return f"{article} {title} of {name} is {score}."
    if math.isnan(leader.corrected_mean):
        score += ", which is optimistic: these results allow no correction for selecting the best"
    elif (corrected := format_score(leader.corrected_mean, leader.metric)) != score:
        selection = f"selecting the best of {leader.candidates:,} settings"
        score = f"{corrected}, corrected for {selection} ({score} uncorrected)"
    noun = "other trainer" if ranks_trainers else "other setting"
    competitors = f"the {noun}" if count == 1 else f"the {count:,} {noun}s"
    if not leaderboard.undecided_count:
        lead = f"clearly ahead of {competitors}"
    elif leaderboard.undecided_count == count:
        lead = f"not clearly ahead of {'' if count == 1 else 'any of '}{competitors}"
    else:
        lead = f"clearly ahead of {count - leaderboard.undecided_count:,} of {competitors}"
    return f"{location}{name} scores best. Its {title} is {score}. It is {lead}."
