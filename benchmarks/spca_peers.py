"""The peers of `spca`. Each returns the map that it links to the score, and its predictor."""

from collections.abc import Callable
from warnings import catch_warnings

import nibabel as nib
import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import scale

from benchmarks.harness import run_in_older_python
from neurodr import SmoothSparsePCA
from neurodr.simulate.cohort import Simulation

Data = tuple[np.ndarray, np.ndarray, nib.Nifti1Image]  # scans, scores and mask
Predictor = Callable[[np.ndarray], np.ndarray]
Result = tuple[np.ndarray, Predictor]


def extract_arrays(cohort: Simulation) -> Data:
    return cohort.X, cohort.table["score"].to_numpy(float), cohort.space.build_mask_image()


def fit_spca(X: np.ndarray, y: np.ndarray, mask: nib.Nifti1Image) -> Result:
    model = SmoothSparsePCA(mask=mask).fit(X, y)
    return model.components_[-1], model.predict


def fit_sparse_pca(X: np.ndarray, y: np.ndarray, mask: nib.Nifti1Image, **options: float) -> Result:
    """Ten components; the map is the one whose score follows y best.

    Its default penalty depends on the units, so the scans are scaled to unit variance and cut at
    two standard errors.
    """
    from sklearn.decomposition import SparsePCA

    std = np.sqrt(X.var(axis=0).mean())
    model = SparsePCA(10, alpha=2, method="cd", random_state=0, **options)
    with catch_warnings(action="ignore", category=ConvergenceWarning):  # One for each voxel.
        model.fit(X / std)
    maps = model.components_[model.components_.any(axis=1)]
    scores = X @ maps.T
    best = np.abs(np.corrcoef(y, scores.T)[0, 1:]).argmax()
    return maps[best], _fit_regression(X, y, maps)


def fit_space_net(X: np.ndarray, y: np.ndarray, mask: nib.Nifti1Image, **options: float) -> Result:
    """Graph-net, which tunes its own penalty."""
    from nilearn.decoding import SpaceNetRegressor
    from nilearn.masking import unmask

    model = SpaceNetRegressor(penalty="graph-net", mask=mask, verbose=0, **options)
    weights = np.ravel(model.fit(unmask(X, mask), y).coef_)
    # It standardises each cohort anew; freezing the training scale can only help it.
    raw_weights = _unstandardize_weights(weights, X)
    return weights, lambda new: (new - X.mean(axis=0)) @ raw_weights + y.mean()


def fit_ants_decom(X: np.ndarray, y: np.ndarray, mask: nib.Nifti1Image, smooth: int = 1) -> Result:
    """One component of `sparse_decom2` with 2% of the voxels. It needs standardised columns."""
    mask_values = np.asarray(mask.dataobj, np.float32)
    mask_values = mask_values[:, :, 0] if mask_values.shape[2] == 1 else mask_values
    voxel_sizes = nib.affines.voxel_sizes(mask.affine)[: mask_values.ndim].tolist()
    weights = run_in_older_python(
        "ants", scale(X.astype(float)), scale(y), mask_values, voxel_sizes, smooth
    )
    return weights, _fit_regression(X, y, _unstandardize_weights(weights, X)[None])


def _unstandardize_weights(weights: np.ndarray, X: np.ndarray) -> np.ndarray:
    return weights / np.where(X.std(axis=0) > 0, X.std(axis=0), np.inf)


def _fit_regression(X: np.ndarray, y: np.ndarray, maps: np.ndarray) -> Predictor:
    mean = X.mean(axis=0)
    slopes = np.linalg.lstsq((X - mean) @ maps.T, y - y.mean(), rcond=None)[0]
    return lambda new: (new - mean) @ maps.T @ slopes + y.mean()
