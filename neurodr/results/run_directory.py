"""Atomic creation and replacement of a run directory.

A run is built in a hidden directory inside its destination, so that renames never cross a file
system. Publishing moves the previous run to a backup, run.json first, and then moves the new run
in, run.json last. That rename commits: the next reader or writer rolls back an uncommitted swap.
"""

import errno
import fcntl
import logging
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from neurodr.errors import InputError
from neurodr.io.run_record import RECORD_FILE, parse_record, write_record
from neurodr.results.migrations import migrate_record

logger = logging.getLogger(__name__)

_MAX_LOCK_ATTEMPTS = 10
_process_locks: dict[str, object] = {}  # the locks of this process

STAGING_DIRECTORY = ".neurodr-unfinished"


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Create and lock `directory`, or raise `BlockingIOError` if another job holds the lock.

    On exit, remove `directory` and the parents created for it, if they are empty.
    """
    path = directory / "lock"
    created_parents = [parent for parent in directory.parents if not os.path.lexists(parent)]
    # A process never conflicts with its own POSIX lock, and drops it by closing any copy.
    lock_key, token = os.path.realpath(path), object()
    if _process_locks.setdefault(lock_key, token) is not token:
        raise BlockingIOError
    try:
        with _open_lock_file(path):
            try:
                yield
            finally:
                path.unlink(missing_ok=True)
    finally:
        del _process_locks[lock_key]
        for candidate in (directory, *created_parents):
            with suppress(OSError):
                candidate.rmdir()


def _open_lock_file(path: Path) -> BinaryIO:
    # A job that is leaving may remove the file, or its empty parents, between any two steps.
    for _ in range(_MAX_LOCK_ATTEMPTS):
        with suppress(FileNotFoundError, FileExistsError), ExitStack() as cleanup:
            path.parent.mkdir(parents=True, exist_ok=True)
            file = cleanup.enter_context(path.open("ab"))
            _lock_file(file)
            if os.path.samestat(os.fstat(file.fileno()), path.stat()):
                cleanup.pop_all()
                return file
    raise OSError(0, "the directory cannot be made", str(path.parent))


def _lock_file(file: BinaryIO) -> None:
    try:
        # Not flock, which on GPFS keeps apart only the jobs of one node.
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError) as error:  # POSIX allows either.
        raise BlockingIOError from error
    except OSError:  # Lustre and NFS can be mounted without locks.
        logger.warning("This file system has no locks: give each job its own output directory.")


class Staging:
    """The staging area of one run in `output_directory`.

    Results are written to `path` until they are published. Checkpoints in `work_directory` are
    kept after a kill or a failure.
    """

    def __init__(self, output_directory: Path) -> None:
        self.output_directory = output_directory
        self.path = output_directory / STAGING_DIRECTORY / "new"
        self.work_directory = output_directory / STAGING_DIRECTORY / "work"
        self._aside = output_directory / STAGING_DIRECTORY / "old"

    def require_no_conflicts(self, names: Iterable[str]) -> None:
        """Raise `InputError` if one of `names` exists and is not a file of the previous run."""
        previous_files = set(self._list_previous_files())
        conflicts = [
            name
            for name in names
            if name not in previous_files and _has_conflict(self.output_directory, name)
        ]
        if conflicts:
            raise InputError(
                *(
                    f"{self.output_directory / name} exists and is not listed in run.json."
                    for name in conflicts
                ),
                "Move it, or choose another output directory with -o.",
            )

    def publish_run(self, record: Mapping[str, Any]) -> None:
        """Write `record` as run.json, and replace any previous run with the staged files."""
        write_record(self.path, record)
        names = _list_recorded_files(self.path)
        self.require_no_conflicts(names)
        _sync_paths([*self.path.rglob("*"), self.path])
        previous_files = self._list_previous_files()
        self._aside.mkdir()
        _move_files(reversed(previous_files), self.output_directory, self._aside)
        _move_files(names, self.path, self.output_directory)
        _sync_paths({(self.output_directory / name).parent for name in names})

    def _list_previous_files(self) -> list[str]:
        if not os.path.lexists(self.output_directory / RECORD_FILE):
            return []
        return _filter_existing_files(
            _list_recorded_files(self.output_directory), self.output_directory
        )

    def _recover_staging(self) -> None:
        """Complete a committed swap or roll back an uncommitted one. This is idempotent."""
        if self._aside.exists():
            if (self.path / RECORD_FILE).exists():
                self._undo_swap()
            else:
                # NFS cannot remove a memory-mapped file.
                shutil.rmtree(self.work_directory, ignore_errors=True)
                _remove_empty_directories(self._aside, self.output_directory)
            shutil.rmtree(self._aside)
        if self.path.exists():
            shutil.rmtree(self.path)

    def _undo_swap(self) -> None:
        moved = [
            name for name in _list_recorded_files(self.path) if not (self.path / name).exists()
        ]
        _move_files(
            _filter_existing_files(moved, self.output_directory), self.output_directory, self.path
        )
        _remove_empty_directories(self.path, self.output_directory)
        if os.path.lexists(self._aside / RECORD_FILE):
            _move_files(
                _filter_existing_files(_list_recorded_files(self._aside), self._aside),
                self._aside,
                self.output_directory,
            )


@contextmanager
def stage_run(
    output_directory: Path, overwrite: bool, kind: str | None = None
) -> Iterator[Staging]:
    """Lock `output_directory` for one run. Its files change only in `Staging.publish_run`.

    If `kind` is given, a run of another kind is never overwritten: it may be this run's input.
    """
    staging = Staging(Path(output_directory).absolute())
    with ExitStack() as stack:
        _prepare_staging(staging, overwrite, kind, stack)
        resumed = any(staging.work_directory.iterdir())
        try:
            yield staging
        except InputError:
            # Keep the checkpoints of a killed run when its rerun fails on bad input.
            if not resumed and not (staging.path / RECORD_FILE).exists():
                shutil.rmtree(staging.work_directory, ignore_errors=True)
            raise
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise OSError(
                error.errno,
                f"Cannot write to {output_directory}: {error.strerror}. "
                "Free disk space, then rerun the same command: it resumes where it stopped.",
            ) from error
        finally:
            staging._recover_staging()
            with suppress(OSError):
                staging.work_directory.rmdir()


def read_record(directory: Path) -> dict[str, Any]:
    """Return the run.json of the finished run in `directory`, in the current format."""
    directory = Path(directory)
    staging = Staging(directory)
    if staging._aside.exists():
        with suppress(OSError), lock_directory(directory / STAGING_DIRECTORY):
            staging._recover_staging()
    if os.path.lexists(directory / RECORD_FILE):
        return migrate_record(parse_record(directory))
    if (directory / STAGING_DIRECTORY).exists():
        raise InputError(
            f"The run in {directory} is unfinished. "
            "Wait for its job or, if that has stopped, rerun its command."
        )
    problem = f"holds no {RECORD_FILE}" if directory.is_dir() else "is not a directory"
    raise InputError(f"{directory} {problem}. Give the output directory of a finished run.")


def _prepare_staging(staging: Staging, overwrite: bool, kind: str | None, stack: ExitStack) -> None:
    output_directory = staging.output_directory
    try:
        stack.enter_context(lock_directory(output_directory / STAGING_DIRECTORY))
        staging._recover_staging()
        if os.path.lexists(output_directory / RECORD_FILE):
            _require_replaceable(output_directory, overwrite, kind)
        staging.path.mkdir()
        staging.work_directory.mkdir(exist_ok=True)
    except BlockingIOError:
        raise InputError(
            f"Another job is writing to {output_directory}. Wait for it, or change -o."
        ) from None
    except OSError as error:
        raise InputError(
            f"Cannot write to {output_directory}: {error.strerror}. Change -o."
        ) from error


def _require_replaceable(output_directory: Path, overwrite: bool, kind: str | None) -> None:
    previous_kind = parse_record(output_directory).get("kind")
    if kind and previous_kind != kind:
        raise InputError(
            f"{output_directory} holds the output of `neurodr {previous_kind}`, which "
            f"`neurodr {kind}` does not replace. Change -o."
        )
    if not overwrite:
        raise InputError(f"{output_directory} already holds a run. Change -o, or add --overwrite.")


def _list_recorded_files(directory: Path) -> list[str]:
    """Return the file names that run.json in `directory` lists, followed by run.json."""
    listed = dict.fromkeys(Path(name).as_posix() for name in parse_record(directory)["files"])
    return [*(name for name in listed if name != RECORD_FILE), RECORD_FILE]


def _filter_existing_files(names: Iterable[str], directory: Path) -> list[str]:
    """Return the `names` that are files inside `directory`. An edited record may list others."""
    return [
        name
        for name in names
        if _is_inside_directory(directory, name)
        and os.path.lexists(directory / name)
        and not (directory / name).is_dir()
    ]


def _is_inside_directory(directory: Path, name: str) -> bool:
    path = Path(name)
    if path.is_absolute() or {"..", STAGING_DIRECTORY} & set(path.parts):
        return False
    parents = (directory / parent for parent in path.parents[:-1])
    return not any(parent.is_symlink() or parent.is_file() for parent in parents)


def _has_conflict(directory: Path, name: str) -> bool:
    return not _is_inside_directory(directory, name) or os.path.lexists(directory / name)


def _move_files(names: Iterable[str], source: Path, destination: Path) -> None:
    for name in names:
        (destination / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).rename(destination / name)


def _remove_empty_directories(run_directory: Path, output_directory: Path) -> None:
    for path in sorted(run_directory.rglob("*"), reverse=True):
        if path.is_dir():
            with suppress(OSError):
                (output_directory / path.relative_to(run_directory)).rmdir()


def _sync_paths(paths: Iterable[Path]) -> None:
    """Flush `paths` to disk. A network file system may report a full disk only here."""
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError as error:  # SMB shares cannot sync a directory.
            if error.errno not in (errno.EINVAL, errno.ENOTSUP):
                raise
        finally:
            os.close(descriptor)
