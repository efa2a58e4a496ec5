"""File names of a run directory."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from neurodr.errors import InputError
from neurodr.spaces.csv_files import write_table

# The stems of maps that belong to no one target. A space adds its format's ending.
ATLAS, AXES, EIGENIMAGES, MEAN = "atlas", "axes", "eigenimages", "mean"
OVERLAP, STABILITY, STABILITY_SIGN = "overlap", "stability", "stability_sign"
SHIFT = "shift"

_MAX_NAME_LENGTH = 80


def make_safe_filename(text: str, sibling_names: Sequence[str] = ()) -> str:
    """Convert `text` to a file name, unique among `sibling_names` even if case is ignored."""
    name = _sanitize_name(text)
    if sum(_sanitize_name(other).lower() == name.lower() for other in {text, *sibling_names}) == 1:
        return name
    return f"{name}-{hashlib.sha256(text.encode()).hexdigest()[:6]}"


def _sanitize_name(text: str) -> str:
    return re.sub(r"[^\w-]+", "_", text, flags=re.ASCII)[:_MAX_NAME_LENGTH]


def check_overwrite(path: Path, overwrite: bool) -> None:
    """Raise `InputError` if the output file `path` exists and `overwrite` is not set."""
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists. Add --overwrite to replace it.")


def write_tables(directory: Path, tables: Mapping[str, pd.DataFrame]) -> None:
    """Write each of `tables` to `directory` under its key, a CSV file name."""
    for name, table in tables.items():
        write_table(table, directory / name)


def make_target_stem(kind: str, target: str, targets: Sequence[str]) -> str:
    """Return the file stem of the map of `kind`, such as weights, for one of `targets`."""
    return f"{kind}_{make_safe_filename(target, targets)}"
