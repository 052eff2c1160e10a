"""The study schema, its axes, and the resolution of datasets, trainers and metrics."""
