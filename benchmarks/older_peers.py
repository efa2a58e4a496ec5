"""The peers that have no build for a Python that neurodr runs on.

`harness.run_in_older_python` runs this with a peer's name and a file of its arguments. The file
then holds the CPU seconds of the call, and its result.
"""

import pickle
import sys
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

import numpy as np


def select_group_lasso(
    columns: np.ndarray, y: np.ndarray, sizes: np.ndarray, subsamples: np.ndarray, count: int
) -> np.ndarray:
    """Follow adelie's path in each of the (B, n) `subsamples`, until `count` groups are active.

    `columns` is (p, n), sorted into groups of `sizes`. Returns the (B,) active group counts.
    """
    import adelie

    active_counts = []
    for rows in subsamples:
        state = adelie.grpnet(
            columns.compress(rows, axis=1).T,
            adelie.glm.gaussian(y[rows].astype(columns.dtype)),
            groups=np.cumsum(sizes) - sizes,
            min_ratio=1e-3,
            lmda_path_size=43,  # neurodr's largest step: each penalty is 0.85 of the last
            newton_tol=1e-5,  # Its default is out of reach in float32, the faster precision.
            exit_cond=lambda state: state.active_set_size >= count,
            progress_bar=False,
        )
        if state.error:
            raise RuntimeError(state.error)
        active_counts.append(state.active_set_size)
    return np.array(active_counts)


def fit_sparse_cca(
    X: np.ndarray, y: np.ndarray, mask: np.ndarray, voxel_sizes: list[float], smooth: int
) -> np.ndarray:
    import ants

    # ANTs orders a mask's voxels with the first axis fastest, so it is given the transpose.
    image = ants.from_numpy(np.ascontiguousarray(mask.T), spacing=voxel_sizes[::-1])
    result = ants.sparse_decom2((X, y[:, None]), (image, None), (-0.02, -1), nvecs=1, smooth=smooth)
    return np.ravel(result["eig1"])


def fit_components(
    X: np.ndarray, mask: np.ndarray, voxel_sizes: list[float], count: int
) -> np.ndarray:
    """Return `count` non-negative components, each with a tenth of the voxels of `mask`."""
    import ants

    image = ants.from_numpy(np.ascontiguousarray(mask.T), spacing=voxel_sizes[::-1])
    result = ants.sparse_decom2((X, X), (image, image), (0.1, 0.1), nvecs=count)
    return np.reshape(result["eig1"], (-1, count)).T


def fit_pmd(fraction: float, X: np.ndarray, Y: np.ndarray) -> tuple[np.ndarray, ...]:
    """Fit two modes of cca-zoo's sparse PLS, with the L1 norm of a flat map over `fraction`."""
    from cca_zoo.sparse import PMDCCA

    model = PMDCCA(2, tau=[np.sqrt(fraction), 1.0], random_state=0).fit([X, Y])
    return tuple(weights.T for weights in model.weights)


def fit_ants_modes(fraction: float, X: np.ndarray, Y: np.ndarray) -> tuple[np.ndarray, ...]:
    """Fit two modes of ANTsPy's sparse CCA, each over `fraction` of the columns of X."""
    import ants

    result = ants.sparse_decom2((X, Y), sparseness=(-fraction, -1), nvecs=2)
    return np.array(result["eig1"]).T, np.array(result["eig2"]).T


def fit_normative_blr(
    covariates: np.ndarray, sites: np.ndarray, Y: np.ndarray, is_test: np.ndarray
) -> np.ndarray:
    """Return the log losses of the rows `is_test` under PCNtoolkit's BLR, with a spline in age."""
    import pcntoolkit as pcn

    pcn.util.output.Output.set_show_messages(False)
    training, test = (
        pcn.NormData.from_ndarrays("data", covariates[rows], Y[rows], sites[rows, None])
        for rows in (~is_test, is_test)
    )
    spline = pcn.BsplineBasisFunction(degree=3, nknots=5)
    regression = pcn.BLR(fixed_effect=True, heteroskedastic=True, basis_function_mean=spline)
    outputs = dict.fromkeys(["savemodel", "evaluate_model", "saveresults", "saveplots"], False)
    model = pcn.NormativeModel(regression, outscaler="none", **outputs)
    model.fit(training)
    return -model.compute_logp(test)["logp"].to_numpy()


PEERS: dict[str, Callable[..., np.ndarray]] = {
    "adelie": select_group_lasso,
    "ants": fit_sparse_cca,
    "ants.modes": fit_ants_modes,
    "cca_zoo.sparse": fit_pmd,
    "ants.components": fit_components,
    "pcntoolkit": fit_normative_blr,
}

if __name__ == "__main__":
    name, file = sys.argv[1], Path(sys.argv[2])
    arguments = pickle.loads(file.read_bytes())
    import_module(name.partition(".")[0])  # Excluded from the timing.
    start = time.process_time()
    result = PEERS[name](*arguments)
    file.write_bytes(pickle.dumps((time.process_time() - start, result)))
