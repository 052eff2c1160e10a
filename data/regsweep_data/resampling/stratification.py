"""Stratified shuffling and fold assignment, for single rows and for groups of rows."""

import numpy as np
from numpy.random import Generator

from regsweep_data.dataset import IndexArray

# A greedy step takes about 15 µs. This many suffice to correct the imbalance of the remaining groups.
_MAX_GREEDY_GROUPS = 256


def shuffle_within_classes(labels: IndexArray, rng: Generator) -> tuple[IndexArray, IndexArray, IndexArray]:
    """Return a random order sorted by class, with each position's rank in its class and its class size."""
    order = rng.permutation(len(labels))
    order = order[labels[order].argsort(kind="stable")]
    sizes = np.bincount(labels)
    return order, np.arange(len(labels)) - (sizes.cumsum() - sizes).repeat(sizes), sizes.repeat(sizes)


def shuffle_stratified(
    count: int, labels: IndexArray | None, rng: Generator, stratify_suffix: bool = False
) -> IndexArray:
    """Return a random order in which every prefix has the classes in proportion.

    The order starts with one member of each class. With `stratify_suffix`, it also ends with one.
    """
    if labels is None:
        return rng.permutation(count)
    order, rank, size = shuffle_within_classes(labels, rng)
    quantile = (rank + 0.5) / size
    if stratify_suffix:
        quantile[rank == size - 1] = 1
    quantile[rank == 0] = 0
    return order[np.lexsort((rng.random(count), quantile))]


def assign_folds(count: int, labels: IndexArray | None, fold_count: int, rng: Generator) -> IndexArray:
    """Return a fold for each of `count` items, assigned round-robin in random order within each class."""
    order = rng.permutation(count) if labels is None else shuffle_within_classes(labels, rng)[0]
    assignment = np.empty(count, np.int64)
    assignment[order] = np.arange(count) % fold_count
    return assignment


def find_rarest_classes(class_counts: IndexArray) -> IndexArray:
    """Given row counts per group and class, return each group's class that occurs in the fewest groups."""
    present = class_counts > 0
    return np.where(present, present.sum(axis=0), len(present) + 1).argmin(axis=1)


def assign_group_folds(class_counts: IndexArray, fold_count: int, rng: Generator) -> IndexArray:
    """Return a fold for each group, given row counts per group and class.

    As in scikit-learn's StratifiedGroupKFold, groups are taken from the largest down, and each joins the fold
    where it least increases the variance of the folds' shares of each class. There are two differences. The
    order is perturbed, because otherwise every trial would have nearly the same folds. And a fold that lacks
    one of the group's classes takes precedence, so the rarest class reaches as many folds as it can.
    """
    shares = class_counts / np.maximum(class_counts.sum(axis=0), 1)
    order = np.argsort(-shares.max(axis=1) * rng.uniform(0.25, 1, len(shares)), kind="stable")
    large, small = order[:_MAX_GREEDY_GROUPS], order[_MAX_GREEDY_GROUPS:]

    assignment = np.empty(len(shares), np.int64)
    assignment[small] = assign_folds(len(small), find_rarest_classes(class_counts)[small], fold_count, rng)
    fold_shares = np.zeros((fold_count, shares.shape[1]))
    np.add.at(fold_shares, assignment[small], shares[small])
    present = class_counts > 0
    rarity = present / np.maximum(present.sum(axis=0), 1)
    for group in large:
        # Sums instead of matrix products, whose rounding would break ties differently on another processor.
        coverage_gain = ((fold_shares == 0) * rarity[group]).sum(axis=1)
        variance_gain = (fold_shares * shares[group]).sum(axis=1)
        fold = np.lexsort((fold_shares.sum(axis=1), variance_gain, -coverage_gain))[0]
        fold_shares[fold] += shares[group]
        assignment[group] = fold
    return rng.permutation(fold_count)[assignment]
