"""run.json, which marks a finished run and lists the files that belong to it."""

import json
import math
from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from neurodr.errors import InputError

RECORD_FILE = "run.json"
RECORD_FORMAT = 1


def write_record(directory: Path, record: Mapping[str, Any]) -> None:
    """Write `record` to `directory` as strict JSON, with a list of the directory's files."""
    files = sorted(p.relative_to(directory).as_posix() for p in directory.rglob("*") if p.is_file())
    complete = _convert_to_json({"format": RECORD_FORMAT, **record, "files": files})
    (directory / RECORD_FILE).write_text(json.dumps(complete, indent=2, allow_nan=False) + "\n")


def parse_record(directory: Path) -> dict[str, Any]:
    """Return run.json in `directory`; raise `InputError` if it is invalid or of a later format."""
    path = directory / RECORD_FILE
    invalid_record_error = InputError(
        f"{path} is damaged, or neurodr did not write it. Name another directory."
    )
    try:
        record = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise invalid_record_error from error
    if not isinstance(record, dict) or not isinstance(record.get("format"), int):
        raise invalid_record_error
    if record["format"] > RECORD_FORMAT:
        raise InputError(
            f"{path} has format {record['format']}, and this neurodr reads up to {RECORD_FORMAT}. "
            "Upgrade neurodr."
        )
    files = record.get("files")
    if not isinstance(files, list) or not all(isinstance(name, str) for name in files):
        raise invalid_record_error
    return record


def _convert_to_json(value: Any) -> Any:
    """Convert arrays, tuples and paths in `value` to JSON types, and non-finite floats to None."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {_convert_to_json(key): _convert_to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_convert_to_json(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, PurePath) else value
