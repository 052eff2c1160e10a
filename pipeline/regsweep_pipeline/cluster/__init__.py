"""Connecting to an existing Dask cluster, or starting one."""
