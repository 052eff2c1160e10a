"""Running planned trials on Dask: batching, the executor, the worker task and runner processes."""
