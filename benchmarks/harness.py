"""Timing and tables for the benchmarks. Each has `run()`, which yields rows as it measures."""

import os
import pickle
import signal
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from operator import ge, le
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from neurodr.association.contrast_model import ContrastModel, Grouping
from neurodr.association.feature_test import FeatureTest
from neurodr.association.hypothesis import build_target_hypotheses
from neurodr.association.inference import Association, ResamplingContext, compute_associations
from neurodr.association.resampling import select_resampler
from neurodr.association.tfce import TFCE
from neurodr.inference.dataset import Dataset
from neurodr.methods.estimator_base import Estimator
from neurodr.methods.registry import METHODS
from neurodr.outcomes.targets import Target
from neurodr.parallel.threads import limit_threads
from neurodr.solvers.view import Scans
from neurodr.spaces.base import Space


@dataclass(frozen=True)
class Row:
    """One measurement, and any bounds outside which it is a regression."""

    label: str
    value: float
    min_value: float | None = None
    max_value: float | None = None

    def __str__(self) -> str:
        bounds = [
            (f"{symbol} {bound:.3g}", compare(self.value, bound))
            for symbol, compare, bound in (("≥", ge, self.min_value), ("≤", le, self.max_value))
            if bound is not None
        ]
        verdicts = (f"{text}: {'met' if is_met else 'MISSED'}" for text, is_met in bounds)
        return f"| {self.label} | {self.value:.4g} | {'; '.join(verdicts)} |"


def format_table_row(*cells: object) -> str:
    """Return `cells` as a row of a Markdown table, with floats to three significant figures."""
    texts = (f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells)
    return f"| {' | '.join(texts)} |"


def format_table_header(*names: str) -> str:
    return f"{format_table_row(*names)}\n{'|---' * len(names)}|"


_ONE_THREAD = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS")
_subprocess_seconds = 0.0  # CPU seconds of the peers in other processes, less ours in calling them


def run_in_older_python(peer: str, *arguments: Any, venv: str = ".venv-peers") -> Any:
    """Return the result of `peer` in `older_peers`; `measure_cpu_seconds` counts only its call."""
    global _subprocess_seconds
    start = time.process_time()
    with TemporaryDirectory() as scratch:
        file = Path(scratch, "call")
        file.write_bytes(pickle.dumps(arguments, protocol=4))  # NumPy 1 cannot read 5.
        python = Path(__file__).parents[1] / venv / "bin/python"
        command = [python, Path(__file__).with_name("older_peers.py"), peer, file]
        subprocess.run(command, env=os.environ | dict.fromkeys(_ONE_THREAD, "1"), check=True)
        seconds, result = pickle.loads(file.read_bytes())
    _subprocess_seconds += seconds - (time.process_time() - start)
    return result


def measure_cpu_seconds(work: Callable[[], Any]) -> tuple[float, Any]:
    """Return the CPU time of `work` on one thread, and its result."""
    with limit_threads(1):
        start = time.process_time() + _subprocess_seconds
        result = work()
        return time.process_time() + _subprocess_seconds - start, result


def measure_best_cpu_seconds(work: Callable[[], Any]) -> tuple[float, Any]:
    """Return the lower CPU time of two calls, since the first may compile, and the result."""
    first_seconds = measure_cpu_seconds(work)[0]
    seconds, result = measure_cpu_seconds(work)
    return min(first_seconds, seconds), result


class _Timeout(BaseException):
    """Not an Exception, which a peer might catch."""


def measure_cpu_seconds_within(timeout_seconds: float, work: Callable[[], Any]) -> float:
    """Return the CPU time of `work`, or infinity if it exceeds `timeout_seconds`."""
    start = time.process_time()

    def check_timeout(*_: object) -> None:
        if time.process_time() - start > timeout_seconds:
            raise _Timeout

    # A timer on CPU time itself would coarsen the CPU clock to the kernel's ticks.
    signal.signal(signal.SIGALRM, check_timeout)
    signal.setitimer(signal.ITIMER_REAL, 0.25, 0.25)
    try:
        return measure_cpu_seconds(work)[0]
    except _Timeout:
        return np.inf
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def make_estimator(method: str, **parameters: Any) -> Estimator:
    """Return the default estimator of `method`, with those of `parameters` that it takes."""
    model = METHODS[method].load_estimator_class()()
    return model.set_params(
        **{key: parameters[key] for key in parameters.keys() & model.get_params()}
    )


def make_resampling_context(
    X: np.ndarray, scores: np.ndarray, subjects: np.ndarray | None = None
) -> ResamplingContext:
    """Build the test of `associate --target` on arrays; a mostly zero `X` counts as lesions."""
    n = len(scores)
    subjects = np.arange(n) if subjects is None else subjects
    dataset = Dataset(
        Scans(X), subjects, [Target("y", "y")], 1.0 * scores[:, None], np.ones((n, 1))
    )
    [hypothesis] = build_target_hypotheses(dataset)
    model = ContrastModel.from_hypothesis(hypothesis, Grouping.from_labels(subjects, subjects))
    volumes = X.sum(axis=1) if np.count_nonzero(X) < X.size / 2 else None
    test = FeatureTest.from_model(model, dataset.scans)
    return ResamplingContext(test, select_resampler(test, volumes))


def run_association(
    X: np.ndarray, scores: np.ndarray, permutations: int, space: Space
) -> Association:
    """Run all three tests of `associate`, on arrays."""
    context = replace(make_resampling_context(X, scores), tfce=TFCE.from_space(space))
    return compute_associations([context], permutations, 0)[0]


def compute_dice(first: np.ndarray, second: np.ndarray) -> float:
    """Return the overlap of two maps' non-zero voxels; 0 when both are empty."""
    first, second = first != 0, second != 0
    return 2 * (first & second).sum() / max(first.sum() + second.sum(), 1)


def get_reference_directory() -> Path:
    """Return the directory of the real cohorts."""
    return Path(os.environ["NEURODR_TEST_DATA"])
