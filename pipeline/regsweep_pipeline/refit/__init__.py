"""Fitting models again from stored results: one fold of a trial, or the best setting on all rows."""
