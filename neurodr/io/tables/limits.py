"""Size limits of a table."""

from pathlib import Path

from neurodr.errors import InputError

LIMITS = {"bytes": 2 * 2**30, "rows": 2_000_000, "columns": 50_000, "cells": 60_000_000}
HEAD_ROW_COUNT = 60  # rows that are searched for the delimiter and the header


def require_within_limit(path: Path, size: int, unit: str) -> None:
    """Raise InputError if the table `path` has a `size` above the limit for `unit`."""
    if size > LIMITS[unit]:
        raise InputError(f"{path} has more than {LIMITS[unit]:,} {unit}. Export a subset of it.")
