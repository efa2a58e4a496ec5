"""CPU seconds of `spca` and its peers on the simulated brain."""

from collections.abc import Iterator
from functools import partial
from importlib import import_module

import numpy as np

from benchmarks import spca_peers as peers
from benchmarks.harness import Row, measure_cpu_seconds, measure_cpu_seconds_within
from benchmarks.spca_peers import Data, extract_arrays
from neurodr import SmoothSparsePCA
from neurodr.methods.model import Outcome
from neurodr.simulate.brain import simulate_brain
from neurodr.solvers.view import View

SEEDS = 3
PERMUTATIONS = 40


def run(n_scans: int = 400, voxel_size: float = 4.0, timeout_seconds: float = 45) -> Iterator[Row]:
    """spca's time is the mean over the seeds; the peers get `timeout_seconds` on the last."""
    fixed_seconds, default_seconds = [], []
    import_module("nilearn.decoding")  # Not on the peer's clock.
    for seed in range(SEEDS):
        data = X, y, mask = extract_arrays(simulate_brain(n_scans, seed, voxel_size))
        peers.fit_spca(X[:20], y[:20], mask)  # Loads the compiled kernels.
        fixed = SmoothSparsePCA(mask=mask, sparsity=0.3, smoothness=0.15)
        fixed_seconds.append(measure_cpu_seconds(lambda fixed=fixed, X=X: fixed.fit(X))[0])
        default_seconds.append(measure_cpu_seconds(lambda data=data: peers.fit_spca(*data))[0])
    yield Row("spca, 10 components, penalties given (s)", np.mean(fixed_seconds))
    yield Row("spca with a score, by default (s)", np.mean(default_seconds))
    supervised = measure_cpu_seconds(lambda: fixed.fit(X, y))[0]
    yield Row("spca with a score, penalties given (s)", supervised)
    yield Row(
        "a permutation over a separate fit",
        _time_permutation(data) / default_seconds[-1],
        max_value=0.25,
    )
    for name, peer, spca_seconds, bound in [
        (
            "SparsePCA, stopped at 100 iterations",
            partial(peers.fit_sparse_pca, max_iter=100),
            np.mean(fixed_seconds),
            50,
        ),
        ("ANTsPy sparse_decom2, one component", peers.fit_ants_decom, supervised, 25),
        ("SpaceNet graph-net", peers.fit_space_net, np.mean(default_seconds), 20),
    ]:
        seconds = min(
            measure_cpu_seconds_within(timeout_seconds, partial(peer, *data)), timeout_seconds
        )
        name += ", unfinished" * (seconds == timeout_seconds)
        yield Row(f"{name} (s)", seconds)
        yield Row(f"speed-up over {name}", seconds / spca_seconds, min_value=bound)


def _time_permutation(data: Data) -> float:
    """The cost of each permutation, once the work that needs no outcome is done."""
    X, y, mask = data
    method, view, rng = SmoothSparsePCA(mask=mask), View.fit(X), np.random.default_rng(0)
    prepared = method.prepare(view, np.arange(len(X)))
    shuffles = [[Outcome.from_values("y", rng.permutation(y), False)] for _ in range(PERMUTATIONS)]
    return (
        measure_cpu_seconds(lambda: method.predict_held_out(prepared, shuffles, view))[0]
        / PERMUTATIONS
    )
