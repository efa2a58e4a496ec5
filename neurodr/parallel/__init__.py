"""Threads, tasks, Dask and memory: how work is spread, paced and resumed."""
