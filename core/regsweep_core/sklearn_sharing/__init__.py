"""Strategies that share work between the settings of a scikit-learn estimator on one training set.

Every strategy gives predictions that are bit-identical to those of an independent fit, so no result depends
on which settings were fitted together. To add one, write a `Strategy` and list it in `registry.py`.
"""
