import errno
import itertools
import json
import multiprocessing
import os
import signal
import sys
from pathlib import Path

import numpy as np
import pytest

from neurodr.errors import InputError
from neurodr.results.run_directory import STAGING_DIRECTORY, read_record, stage_run

PREVIOUS_FILES = {
    "scores.csv": "old",
    "only_old.csv": "old",
    "old_maps/a.nii": "old",
    "maps/a.nii": "old",
}
NEW_FILES = {
    "scores.csv": "new",
    "only_new.csv": "new",
    "new_maps/a.nii": "new",
    "maps/a.nii": "new",
}
USER_FILES = {"notes.txt": "mine", "maps/figure.png": "mine"}
FILE_EVENTS = {"open", "os.mkdir", "os.rename", "os.remove", "os.rmdir"}
fork = multiprocessing.get_context("fork")


def write_files(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


def write_run(output, files, overwrite=False):
    with stage_run(output, overwrite) as staging:
        write_files(staging.work_directory, {"checkpoint": "done"})
        write_files(staging.path, files)
        staging.publish_run({"kind": "fit"})


def read_visible_files(directory):
    """Return the text of each visible file in `directory`, except run.json."""
    names = (path.relative_to(directory) for path in directory.rglob("*") if path.is_file())
    return {
        str(name): (directory / name).read_text()
        for name in names
        if name.parts[0] not in (STAGING_DIRECTORY, "run.json")
    }


def run_interrupted(action, step, interruption):
    """Run `action` in a child, interrupting its file operation `step`; False if it has fewer."""
    reached = fork.RawValue("b", False)

    def run_child():
        steps = itertools.count()

        def count_event(event, _):
            if event in FILE_EVENTS and next(steps) == step:
                reached.value = True
                interruption()

        sys.addaudithook(count_event)
        try:
            action()
        finally:
            os._exit(0)

    process = fork.Process(target=run_child)
    process.start()
    process.join()
    return reached.value


def kill_process():
    os.kill(os.getpid(), signal.SIGKILL)


def raise_disk_full():
    raise OSError(errno.ENOSPC, "No space left on device")


def test_stage_run_hides_files_until_published(tmp_path):
    output = tmp_path / "missing" / "parents" / "run"
    with stage_run(output, False) as staging:
        write_files(staging.path, NEW_FILES)
        assert read_visible_files(output) == {}
        with pytest.raises(InputError, match="unfinished"):
            read_record(output)
        staging.publish_run({"kind": "fit"})
    assert read_visible_files(output) == NEW_FILES
    assert read_record(output) == {"format": 1, "kind": "fit", "files": sorted(NEW_FILES)}
    assert not (output / STAGING_DIRECTORY).exists()


def test_publish_writes_strict_json(tmp_path):
    values = [np.float32(0.5), np.int64(3), np.bool_(True), np.nan, -np.inf, Path("a/b")]
    with stage_run(tmp_path, False) as staging:
        staging.publish_run({"values": values, "nested": {np.int64(1): np.array([[1.0, np.nan]])}})
    record = json.loads((tmp_path / "run.json").read_text(), parse_constant=pytest.fail)
    assert record["values"] == [0.5, 3, True, None, None, "a/b"]
    assert record["nested"] == {"1": [[1.0, None]]}


def test_publish_preserves_working_directory_and_symlink(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_run(Path(), PREVIOUS_FILES)
    assert read_visible_files(Path()) == PREVIOUS_FILES
    Path("real").mkdir()
    Path("link").symlink_to("real")
    write_run(Path("link"), NEW_FILES)
    assert Path("link").is_symlink()
    assert read_visible_files(Path("real")) == NEW_FILES


def test_stage_run_rejects_previous_run_without_overwrite(tmp_path):
    write_run(tmp_path, PREVIOUS_FILES)
    with pytest.raises(InputError, match="--overwrite"), stage_run(tmp_path, False):
        pytest.fail("refused too late")
    assert read_visible_files(tmp_path) == PREVIOUS_FILES
    assert not (tmp_path / STAGING_DIRECTORY).exists()


def test_stage_run_rejects_previous_run_of_other_kind(tmp_path):
    write_run(tmp_path, PREVIOUS_FILES)
    with pytest.raises(InputError, match="`neurodr fit`"), stage_run(tmp_path, True, "compare"):
        pytest.fail("refused too late")
    with stage_run(tmp_path, True, "fit"):
        assert read_visible_files(tmp_path) == PREVIOUS_FILES


def test_overwrite_removes_only_recorded_files(tmp_path):
    write_run(tmp_path, PREVIOUS_FILES)
    write_files(tmp_path, USER_FILES)
    write_run(tmp_path, NEW_FILES, overwrite=True)
    assert read_visible_files(tmp_path) == NEW_FILES | USER_FILES
    assert not (tmp_path / "old_maps").exists()


def test_overwrite_ignores_recorded_paths_outside_directory(tmp_path):
    output = tmp_path / "run"
    write_files(tmp_path, {"outside/data.csv": "mine", "run/folder/kept.txt": "mine"})
    (output / "link").symlink_to(tmp_path / "outside")
    listed = ["../outside/data.csv", str(tmp_path / "outside/data.csv"), "link/data.csv"]
    listed += ["folder", "", ".", f"{STAGING_DIRECTORY}/new/scores.csv", "gone.csv"]
    (output / "run.json").write_text(json.dumps({"format": 1, "files": listed}))
    write_run(output, NEW_FILES, overwrite=True)
    assert (output / "link" / "data.csv").read_text() == "mine"
    assert read_visible_files(output) == NEW_FILES | {"folder/kept.txt": "mine"}


@pytest.mark.parametrize("name", ["only_new.csv", "new_maps"])
def test_publish_keeps_user_file_and_checkpoints_on_conflict(tmp_path, name):
    write_run(tmp_path, PREVIOUS_FILES)
    write_files(tmp_path, {name: "mine"})
    with pytest.raises(InputError, match=f"{name}.* is not listed in run"):
        write_run(tmp_path, NEW_FILES, overwrite=True)
    assert read_visible_files(tmp_path) == PREVIOUS_FILES | {name: "mine"}
    with stage_run(tmp_path, True) as staging:
        assert (staging.work_directory / "checkpoint").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "damaged"),
        ('{"format": 1, "fil', "damaged"),
        ("[1]", "did not write"),
        ('{"format": 1, "files": [3]}', "did not write"),
        ('{"name": "another tool"}', "did not write"),
        ('{"format": 2}', "Upgrade"),
    ],
)
def test_read_and_overwrite_reject_invalid_or_newer_record(tmp_path, text, message):
    (tmp_path / "run.json").write_text(text)
    with pytest.raises(InputError, match=message):
        read_record(tmp_path)
    with pytest.raises(InputError, match=message):
        write_run(tmp_path, NEW_FILES, overwrite=True)
    assert [path.read_text() for path in tmp_path.iterdir()] == [text]


def test_read_record_raises_input_error_without_run(tmp_path):
    with pytest.raises(InputError, match=r"holds no run\.json"):
        read_record(tmp_path)
    with pytest.raises(InputError, match="not a directory"):
        read_record(tmp_path / "missing")


@pytest.mark.parametrize("output", ["file", "file/run", "dangling", "x" * 300])
def test_stage_run_rejects_unwritable_path(tmp_path, output):
    (tmp_path / "file").touch()
    (tmp_path / "dangling").symlink_to("nowhere")
    with pytest.raises(InputError, match="Cannot write"), stage_run(tmp_path / output, True):
        pytest.fail("refused too late")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["dangling", "file"]


def raise_in_staging(output, error):
    with pytest.raises(type(error)), stage_run(output, False) as staging:
        write_files(staging.path, NEW_FILES)
        write_files(staging.work_directory, {"checkpoint": "done"})
        raise error
    return staging


def test_stage_run_removes_directories_on_input_error(tmp_path):
    raise_in_staging(tmp_path / "runs" / "run", InputError("no such column"))
    assert list(tmp_path.iterdir()) == []


def test_stage_run_keeps_checkpoints_after_failed_rerun(tmp_path):
    raise_in_staging(tmp_path, KeyboardInterrupt())
    staging = raise_in_staging(tmp_path, InputError("no such column"))
    assert (staging.work_directory / "checkpoint").exists()
    assert not staging.path.exists()


def test_stage_run_rejects_second_job_until_first_is_killed(tmp_path):
    holding = fork.Event()

    def hold_lock():
        with stage_run(tmp_path, False) as staging:
            write_files(staging.path, PREVIOUS_FILES)
            holding.set()
            signal.pause()

    first = fork.Process(target=hold_lock)
    first.start()
    try:
        assert holding.wait(60)
        with pytest.raises(InputError, match="Another job"):
            write_run(tmp_path, NEW_FILES, overwrite=True)
        assert read_visible_files(tmp_path / STAGING_DIRECTORY / "new") == PREVIOUS_FILES
    finally:
        first.kill()
        first.join()
    write_run(tmp_path, NEW_FILES)
    assert read_visible_files(tmp_path) == NEW_FILES


def test_publish_never_mixes_files_of_concurrent_jobs(tmp_path):
    output = tmp_path / "runs" / "run"

    def publish_repeatedly(number):
        for _ in range(40):
            try:
                with stage_run(output, True) as staging:
                    assert len(set(read_visible_files(output).values())) <= 1
                    write_files(staging.path, dict.fromkeys(NEW_FILES, str(number)))
                    staging.publish_run({"job": number})
            except InputError as error:
                assert "Another job" in str(error)

    jobs = [fork.Process(target=publish_repeatedly, args=(number,)) for number in range(4)]
    for job in jobs:
        job.start()
    for job in jobs:
        job.join()
    assert [job.exitcode for job in jobs] == [0] * 4
    assert read_visible_files(output) == dict.fromkeys(NEW_FILES, str(read_record(output)["job"]))


def test_stage_run_logs_warning_without_lock_support(tmp_path, monkeypatch, caplog):
    def raise_unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr("fcntl.lockf", raise_unsupported)
    write_run(tmp_path, NEW_FILES)
    assert read_visible_files(tmp_path) == NEW_FILES
    assert "no locks" in caplog.text


def assert_complete_run(output, *runs):
    """Assert that `output` holds exactly one of `runs`, and return its index."""
    if (output / "run.json").exists():  # What looks finished is, before any recovery.
        assert read_visible_files(output) in [run | USER_FILES for run in runs]
    files = read_record(output)["files"]
    (run,) = (run for run in runs if sorted(run) == files)
    assert read_visible_files(output) == run | USER_FILES
    return runs.index(run)


@pytest.mark.parametrize(
    "interruption", [kill_process, pytest.param(raise_disk_full, marks=pytest.mark.slow)]
)
def test_publish_leaves_complete_run_when_interrupted(tmp_path, interruption):
    outcomes = set()
    for step in itertools.count():
        output = tmp_path / str(step)
        write_run(output, PREVIOUS_FILES)
        write_files(output, USER_FILES)
        if not run_interrupted(lambda o=output: write_run(o, NEW_FILES, True), step, interruption):
            break
        outcomes.add(assert_complete_run(output, PREVIOUS_FILES, NEW_FILES))
        write_run(output, NEW_FILES, overwrite=True)
        assert read_visible_files(output) == NEW_FILES | USER_FILES
        assert not (output / STAGING_DIRECTORY).exists()
    assert outcomes == {0, 1}


def kill_before_commit(output):
    def run_child():
        def watch_rename(event, arguments):
            if event == "os.rename" and Path(arguments[1]) == output / "run.json":
                kill_process()

        sys.addaudithook(watch_rename)
        write_run(output, NEW_FILES, overwrite=True)

    process = fork.Process(target=run_child)
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL


def test_recovery_restores_previous_run_when_interrupted(tmp_path):
    for step in itertools.count():
        output = tmp_path / str(step)
        write_run(output, PREVIOUS_FILES)
        write_files(output, USER_FILES)
        kill_before_commit(output)
        reached = run_interrupted(lambda o=output: read_record(o), step, kill_process)
        assert_complete_run(output, PREVIOUS_FILES)
        if not reached:
            break
    assert step > len(PREVIOUS_FILES) + len(NEW_FILES)


def test_stage_run_needs_no_overwrite_after_uncommitted_run(tmp_path):
    kill_before_commit(tmp_path)
    write_run(tmp_path, PREVIOUS_FILES)
    assert read_visible_files(tmp_path) == PREVIOUS_FILES


@pytest.mark.parametrize("code", [errno.EINVAL, errno.ENOSPC])
def test_publish_ignores_unsupported_fsync_and_reports_full_disk(tmp_path, monkeypatch, code):
    def raise_os_error(_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, "fsync", raise_os_error)
    if code == errno.EINVAL:
        write_run(tmp_path, NEW_FILES)
        assert read_visible_files(tmp_path) == NEW_FILES
    else:
        with pytest.raises(OSError, match=f"{tmp_path}: No space.*resumes"):
            write_run(tmp_path, NEW_FILES)
