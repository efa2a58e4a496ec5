import logging
import weakref
from dataclasses import dataclass

import numpy as np
import pytest

from neurodr.parallel.tasks import Checkpoints, Runner
from neurodr.parallel.threads import limit_threads


@dataclass(frozen=True)
class Draw:
    seed: int

    @property
    def name(self):
        return f"draw-{self.seed}"

    def run(self, calls):
        calls.append(self.seed)
        values = np.random.default_rng(self.seed).standard_normal((3, 4), np.float32).T
        return {"values": values, "words": np.array(["text"]), "seed": self.seed, "no": values[:0]}


def run_draws(seeds, checkpoints=None):
    calls = []
    return list(Runner(checkpoints)(calls, list(map(Draw, seeds)), "Folds")), calls


def describe_results(results):
    return [
        {field: (a.dtype, a.shape, a.flags.c_contiguous, a.tobytes()) for field, a in r.items()}
        for r in results
    ]


@pytest.mark.parametrize("threads", [1, 3])
def test_runner_resumes_only_missing_tasks(tmp_path, caplog, threads):
    caplog.set_level(logging.INFO, "neurodr")
    undisturbed, _ = run_draws(range(6))
    with limit_threads(threads):
        run_draws([0, 1, 4], Checkpoints(tmp_path, "key"))
        resumed, calls = run_draws(range(6), Checkpoints(tmp_path, "key"))
    assert sorted(calls) == [2, 3, 5]
    assert [result["seed"] for result in resumed] == list(range(6))
    assert describe_results(resumed) == describe_results(undisturbed)
    assert "resumed 3 of 6" in caplog.text
    assert "Folds: 6 of 6" in caplog.text


def test_checkpoints_with_other_key_are_deleted(tmp_path):
    (tmp_path / "pack").touch()
    run_draws([0], Checkpoints(tmp_path, "key"))
    assert run_draws([0], Checkpoints(tmp_path, "other"))[1] == [0]
    assert len(list(tmp_path.rglob("draw-*"))) == 1
    assert (tmp_path / "pack").exists()


@pytest.mark.parametrize(
    "corrupt", [lambda b: b"", lambda b: b[:-40], lambda b: b[:180] + bytes(16) + b[196:]]
)
def test_corrupt_checkpoint_is_recomputed(tmp_path, corrupt):
    first, _ = run_draws([0], Checkpoints(tmp_path, "key"))
    (path,) = tmp_path.rglob("draw-*")
    path.write_bytes(corrupt(path.read_bytes()))
    again, calls = run_draws([0], Checkpoints(tmp_path, "key"))
    assert calls == [0]
    assert describe_results(again) == describe_results(first)


def test_tasks_cannot_share_a_name():
    with pytest.raises(ValueError, match="distinct"):
        run_draws([1, 1])


def test_runner_releases_consumed_results():
    seen = []
    with limit_threads(2):
        for result in Runner()([], list(map(Draw, range(100))), "Permutations"):
            seen.append(weakref.ref(result["values"]))
            assert sum(reference() is not None for reference in seen) <= 4


@pytest.mark.parametrize("threads", [1, 3])
def test_local_job_runs_once_and_adds_no_result(threads):
    calls = []
    runner = Runner(local_job=lambda: calls.append("local"))
    with limit_threads(threads):
        results = list(runner(calls, list(map(Draw, range(4))), "Folds"))
    assert [result["seed"] for result in results] == [0, 1, 2, 3]
    assert calls.count("local") == 1
