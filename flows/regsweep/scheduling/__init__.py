"""`regsweep schedule`: serving a Prefect deployment that re-runs a study."""
