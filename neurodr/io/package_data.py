"""Files that are installed with other packages, found without the slow import of those packages."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any


def get_nilearn_data_path(name: str) -> Path:
    """Return the path of the template or surface `name` that is installed with nilearn."""
    return _get_package_directory("nilearn") / "datasets" / "data" / name


def get_font_path(name: str) -> Path:
    """Return the path of the TrueType font `name` that is installed with matplotlib."""
    return _get_package_directory("matplotlib") / "mpl-data" / "fonts" / "ttf" / f"{name}.ttf"


def _get_package_directory(package: str) -> Path:
    spec: Any = find_spec(package)
    return Path(spec.origin).parent
