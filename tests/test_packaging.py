import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_pyproject_lists_every_subpackage():
    """One that is missing still imports from a checkout."""
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    directories = {path.parent.relative_to(ROOT) for path in (ROOT / "neurodr").rglob("*.py")}
    assert set(listed) == {".".join(directory.parts) for directory in directories} | {"neurodr_cli"}
