"""Execution of per-clip jobs on local threads, local processes or a Dask cluster."""
