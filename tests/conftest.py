import os
import sys
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def reference_data():
    """The directory of real cohorts and published results, which are not redistributable."""
    directory = os.environ.get("NEURODR_TEST_DATA")
    if not directory:
        pytest.skip("NEURODR_TEST_DATA does not name the directory of reference data")
    return Path(directory).resolve()


@pytest.fixture(scope="session")
def neurodr():
    """Run the command in this process, and check its exit status."""
    from click.testing import CliRunner

    from neurodr_cli.main import main

    def run(*arguments, status=0):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """An empty working directory with the sample data, in which the manual's examples run."""
    (tmp_path / "sample_data").symlink_to(Path(__file__).parents[1] / "sample_data")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
