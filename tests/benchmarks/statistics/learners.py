"""Learners on two inputs, and their metrics, compiled so that millions of fits take minutes.

A learner writes one output for each test row: the prediction, or for classes the positive class's score.
"""

import numpy as np
from numba import njit

LEARNERS = ("linear", "ridge", "1-NN", "5-NN", "tree", "stump", "random tree")
METRICS = {
    "classification": ("test_error", "f1", "balanced_accuracy", "roc_auc"),
    "regression": ("test_mse", "r2", "neg_mean_absolute_error"),
}


@njit(cache=True)
def predict_linear(x, y, is_train, test_rows, outputs, shrinkage):
    """Fit least squares with an intercept, and multiply the slopes by `shrinkage`."""
    count = sum_a = sum_b = sum_y = aa = ab = bb = ay = by = 0.0
    for row in range(len(y)):
        if is_train[row]:
            a, b, target = x[0, row], x[1, row], y[row]
            count, sum_a, sum_b, sum_y = count + 1, sum_a + a, sum_b + b, sum_y + target
            aa, ab, bb, ay, by = aa + a * a, ab + a * b, bb + b * b, ay + a * target, by + b * target
    mean_a, mean_b, mean_y = sum_a / count, sum_b / count, sum_y / count
    aa, ab, bb = aa - sum_a * mean_a, ab - sum_a * mean_b, bb - sum_b * mean_b
    ay, by = ay - sum_a * mean_y, by - sum_b * mean_y
    slope_a, slope_b = (bb * ay - ab * by) / (aa * bb - ab**2), (aa * by - ab * ay) / (aa * bb - ab**2)
    for row in test_rows:
        outputs[row] = mean_y + shrinkage * (slope_a * (x[0, row] - mean_a) + slope_b * (x[1, row] - mean_b))


@njit(cache=True)
def predict_neighbors(x, y, is_train, test_rows, outputs, order, neighbor_count):
    """Average the nearest training rows, searching outward along the first input, which `order` sorts."""
    distances, values = np.empty(neighbor_count), np.zeros(neighbor_count)
    for row in test_rows:
        distances[:] = np.inf
        if is_train[row]:
            distances[0], values[0] = 0.0, y[row]
        for step in (-1, 1):
            position = order[2, row] + step
            while 0 <= position < len(y):
                other = order[0, position]
                position += step
                distance = (x[0, other] - x[0, row]) ** 2
                if distance >= distances[-1]:
                    break
                distance += (x[1, other] - x[1, row]) ** 2
                if distance < distances[-1] and is_train[other]:
                    slot = neighbor_count - 1
                    while slot and distances[slot - 1] > distance:
                        distances[slot], values[slot] = distances[slot - 1], values[slot - 1]
                        slot -= 1
                    distances[slot], values[slot] = distance, y[other]
        outputs[row] = values.sum() / neighbor_count


@njit(cache=True)
def partition_rows(rows, start, stop, values, threshold, workspace):
    """Stably move the rows with a value up to `threshold` to the front, and return where they end."""
    left, right = start, 0
    for position in range(start, stop):
        row = rows[position]
        rows[left] = workspace[right] = row
        is_left = values[row] <= threshold
        left, right = left + is_left, right + 1 - is_left
    for position in range(right):
        rows[left + position] = workspace[position]
    return left


@njit(cache=True, error_model="numpy")
def predict_tree(x, y, is_train, test_rows, outputs, order, max_depth, is_random, rng):
    """Grow CART's tree, but only the nodes that test rows reach. A random tree draws its splits uniformly."""
    rows, workspace, count = np.empty((2, len(y)), np.int64), np.empty(len(y), np.int64), 0
    for column in range(2):
        count = 0
        for row in order[column]:
            if is_train[row]:
                rows[column, count] = row
                count += 1
    nodes = [(0, count, 0, len(test_rows), 0)]
    while nodes:
        start, stop, test_start, test_stop, depth = nodes.pop()
        if test_start == test_stop:
            continue
        total, is_pure, size = 0.0, True, stop - start
        for position in range(start, stop):
            total += y[rows[0, position]]
            is_pure &= y[rows[0, position]] == y[rows[0, start]]
        if is_pure or depth == max_depth:
            for position in range(test_start, test_stop):
                outputs[test_rows[position]] = total / size
            continue
        best_gain, best_column, best_count = -1.0, 0, 1
        if is_random:
            best_column, best_count = int(rng.random() * 2), 1 + int(rng.random() * (size - 1))
        for column in range(0 if is_random else 2):
            left_sum = 0.0
            for left_count in range(1, size):
                left_sum += y[rows[column, start + left_count - 1]]
                gain = (left_sum * size - total * left_count) ** 2 / (left_count * (size - left_count))
                if gain > best_gain:
                    best_gain, best_column, best_count = gain, column, left_count
        values, middle = x[best_column], start + best_count
        threshold = (values[rows[best_column, middle - 1]] + values[rows[best_column, middle]]) / 2
        partition_rows(rows[1 - best_column], start, stop, values, threshold, workspace)
        test_middle = partition_rows(test_rows, test_start, test_stop, values, threshold, workspace)
        nodes.append((start, middle, test_start, test_middle, depth + 1))
        nodes.append((middle, stop, test_middle, test_stop, depth + 1))


@njit(cache=True)
def predict_folds(learner, inputs, order, targets, folds, fold_count, in_order, rng):
    """Return the outputs on (study, setting, trial, row), given each row's test fold or -1 in `folds`.

    With a `fold_count` of 0, the rows of fold 0 are predicted by a fit on all rows.
    """
    study_count, trial_count, row_count = folds.shape
    outputs = np.zeros((study_count, inputs.shape[1], trial_count, row_count))
    is_train, buffer = np.empty(row_count, np.bool_), np.empty(row_count, np.int64)
    for study, trial, fold in np.ndindex(study_count, trial_count, max(fold_count, 1)):
        test_count = 0
        for row in range(row_count):
            row_fold = folds[study, trial, row]
            is_train[row] = row_fold < fold if in_order else row_fold != fold or not fold_count
            if row_fold == fold:
                buffer[test_count] = row
                test_count += 1
        for setting in range(inputs.shape[1]):
            x, y, out = inputs[study, setting], targets[study], outputs[study, setting, trial]
            test_rows, row_order = buffer[:test_count], order[study, setting]
            if learner <= 1:
                predict_linear(x, y, is_train, test_rows, out, 0.5 if learner else 1.0)
            elif learner <= 3:
                predict_neighbors(x, y, is_train, test_rows, out, row_order, 1 if learner == 2 else 5)
            else:
                predict_tree(
                    x, y, is_train, test_rows, out, row_order, 1 if learner == 5 else -1, learner == 6, rng
                )
    return outputs


@njit(cache=True, error_model="numpy")
def score_groups(outputs, order, targets, groups, group_count, is_classification, omit):
    """Return METRICS on (study, setting, trial, group, metric), with scikit-learn's conventions.

    A group's score is that of the rows that `groups` assigns to it, or with `omit` that of the other tested
    rows. `order` sorts the outputs.
    """
    study_count, setting_count, trial_count, row_count = outputs.shape
    scores = np.full((study_count, setting_count, trial_count, group_count, 4), np.nan)
    sums, ties = np.empty((group_count, 6)), np.empty((group_count, 3))
    for study, setting, trial in np.ndindex(study_count, setting_count, trial_count):
        sums[:], ties[:] = 0.0, 0.0
        for position in range(row_count):
            row = order[study, setting, trial, position]
            own, target, output = (
                groups[study, trial, row],
                targets[study, row],
                outputs[study, setting, trial, row],
            )
            if own < 0:
                continue
            for group in range(0 if omit else own, group_count if omit else own + 1):
                if omit and group == own:
                    continue
                sums[group, 0] += 1
                sums[group, 1] += target
                if not is_classification:
                    sums[group, 2] += target**2
                    sums[group, 3] += (target - output) ** 2
                    sums[group, 4] += abs(target - output)
                    continue
                sums[group, 2] += output > 0.5
                sums[group, 3] += target * (output > 0.5)
                if output != ties[group, 0]:  # the output, and its negative and positive rows so far
                    ties[group, 0], ties[group, 1], ties[group, 2] = output, 0.0, 0.0
                negatives = sums[group, 0] - sums[group, 1]
                sums[group, 4] += negatives - ties[group, 1] / 2 if target else ties[group, 2] / 2
                ties[group, 2 if target else 1] += 1
        for group in range(group_count):
            out, count, positives = scores[study, setting, trial, group], sums[group, 0], sums[group, 1]
            if is_classification:
                predicted, true_positives, negatives = sums[group, 2], sums[group, 3], count - positives
                out[0] = (predicted + positives - 2 * true_positives) / count
                out[1] = 2 * true_positives / max(predicted + positives, 1)
                recalls = true_positives / positives + 1 - (predicted - true_positives) / negatives
                out[2] = recalls / 2 if positives and negatives else 1 - out[0]
                out[3] = sums[group, 4] / (positives * negatives)
            else:
                out[0], out[2] = sums[group, 3] / count, -sums[group, 4] / count
                if count > 1:
                    out[1] = 1 - sums[group, 3] / (sums[group, 2] - positives**2 / count)
    return scores
