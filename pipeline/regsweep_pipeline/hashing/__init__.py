"""Hashes of source files, live objects and dependencies, from which result keys are built."""
