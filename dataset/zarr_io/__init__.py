"""Zarr v3 input and output.

zarr-python writes and validates the metadata, and reads any array that another program has re-encoded.
Arrays in longflow's own encoding take a faster path; benchmarks/zarr_speed.py compares the two. zarr-python
is imported late, so that a program that only reads that encoding does not pay for the import.
"""
