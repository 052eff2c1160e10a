"""Evaluation of one trial: fitting each fold, inner tuning and scoring."""
