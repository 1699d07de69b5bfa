"""Devices, threads, memory and processes."""
