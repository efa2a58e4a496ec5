"""The last step of every run: the report, run.json and publication."""

import logging
import platform
import shutil
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from typing import Any

from neurodr.messages import is_info
from neurodr.progress import track_step
from neurodr.results.run_directory import Staging

logger = logging.getLogger(__name__)

_LIBRARIES = ("neurodr", "nibabel", "nilearn", "numba", "numpy", "pandas", "scikit-learn", "scipy")


def log_warnings(notes: Iterable[str]) -> list[str]:
    """Log the `notes` of level warning, and return all distinct notes for run.json."""
    notes = list(dict.fromkeys(notes))
    for note in notes:
        if not is_info(note):
            logger.warning("%s", note)
    return notes


def finalize_run(
    staging: Staging, record: dict[str, Any], report: bool, command: Sequence[str] | None
) -> None:
    """Write the report if `report` is set, and publish the staged run with `record`.

    If the report raises an exception, the other results are still published.
    """
    info_notes = [note for note in record.get("notes", ()) if is_info(note)]
    record = record | {
        "routine_notes": info_notes,
        "command": command,
        "versions": _get_library_versions(),
    }
    if report:
        try:
            _write_report(staging, record)
        except OSError:  # A full disk: the run stays unfinished, and can be resumed.
            raise
        except Exception as error:
            shutil.rmtree(staging.path / "figures", ignore_errors=True)
            note = f"The report could not be drawn ({error!r}). The other results are complete."
            staging.publish_run(record | {"notes": [*record["notes"], *log_warnings([note])]})
            raise
    staging.publish_run(record)


def _write_report(staging: Staging, record: dict[str, Any]) -> None:
    from neurodr.report.explanation import write_explanation_pages
    from neurodr.report.page import write_report

    write_pages = write_explanation_pages if record["kind"] == "explain" else write_report
    with track_step("Report"):
        write_pages(staging.path, record)


def _get_library_versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES}
