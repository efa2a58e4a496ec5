"""For each job, the fastest other tool that we know of, on arrays that are already in memory."""

from collections.abc import Callable
from io import BytesIO
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA, MiniBatchSparsePCA
from sklearn.linear_model import LinearRegression, RidgeCV
from sklearn.manifold import LocallyLinearEmbedding
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import SplineTransformer, scale

from benchmarks.bench_regions_speed import select_with_adelie
from neurodr.cohort.cohort import Cohort
from neurodr.solvers.ridge import PENALTIES


def _fit_reduced_regression(reduction: object, X: np.ndarray, y: np.ndarray, _: np.ndarray) -> None:
    make_pipeline(reduction, LinearRegression()).fit(X, y)


def fit_sparse_pca(X: np.ndarray, y: np.ndarray, labels: np.ndarray) -> None:
    model = MiniBatchSparsePCA(10, alpha=2, method="cd", batch_size=256, random_state=0)
    _fit_reduced_regression(model, scale(X), y, labels)


def fit_group_lasso(X: np.ndarray, y: np.ndarray, labels: np.ndarray) -> None:
    """Follow one path to ten regions; `regions_speed` gives adelie all the half-samples."""
    select_with_adelie(X, y, labels, np.ones((1, len(y)), bool), 10)


def fit_pls(X: np.ndarray, y: np.ndarray, labels: np.ndarray) -> None:
    """Fit three dense modes, with no tuning."""
    PLSRegression(3).fit(X, y)


def fit_lle(X: np.ndarray, y: np.ndarray, labels: np.ndarray) -> None:
    model = LocallyLinearEmbedding(n_neighbors=12, n_components=3, random_state=0)
    LinearRegression().fit(model.fit_transform(X), y)


def fit_pca(X: np.ndarray, y: np.ndarray, labels: np.ndarray) -> None:
    _fit_reduced_regression(PCA(10, random_state=0), X, y, labels)


def fit_ridge(X: np.ndarray, y: np.ndarray, labels: np.ndarray) -> None:
    RidgeCV(PENALTIES * X.var(axis=0).sum()).fit(X, y)


FITS: dict[str, tuple[str, Callable[[np.ndarray, np.ndarray, np.ndarray], None]]] = {
    "spca": ("MiniBatchSparsePCA", fit_sparse_pca),
    "spls": ("PLSRegression", fit_pls),
    **dict.fromkeys(("greedy", "group-lars", "group-lasso"), ("adelie, one path", fit_group_lasso)),
    **dict.fromkeys(("lle", "sparse-lle"), ("scikit-learn's LLE", fit_lle)),
    "pca": ("scikit-learn's PCA", fit_pca),
    "ridge": ("RidgeCV", fit_ridge),
}


def compute_spline_z_scores(X: np.ndarray, covariates: pd.DataFrame) -> np.ndarray:
    """Standardise the residuals of one regression, with no folds and no model of the variance."""
    design = SplineTransformer().fit_transform(covariates).astype(X.dtype)
    return scale(X - LinearRegression().fit(design, X).predict(design))


def run_max_t(X: np.ndarray, y: np.ndarray, permutations: int) -> None:
    from nilearn.mass_univariate import permuted_ols

    permuted_ols(y[:, None], X, n_perm=permutations, random_state=0)


def fit_cox(X: np.ndarray, times: np.ndarray, events: np.ndarray) -> None:
    """Fit a Cox model on ten principal components."""
    from statsmodels.duration.hazard_regression import PHReg

    PHReg(times, PCA(10, whiten=True, random_state=0).fit_transform(X), events).fit()


def draw_map(cohort: Cohort, values: np.ndarray) -> None:
    """Draw only the map: three slices, one view of a hemisphere, or the top values as bars."""
    from matplotlib import pyplot
    from nilearn import plotting

    space = cohort.space
    if space.kind == "volume":
        plotting.plot_stat_map(space.image(values))
    elif space.kind == "surface":
        mesh = space.meshes["L"]
        plotting.plot_surf_stat_map((mesh.points, mesh.faces), space.unmask(values)["L"])
    else:
        pyplot.barh(range(20), np.sort(values)[-20:])
    pyplot.savefig(BytesIO(), format="png", dpi=300)
    pyplot.close("all")


def apply_linear_model(cohort: Cohort, weights: np.ndarray, scan: Path) -> None:
    """Apply a linear model to one volume, through nilearn's masker."""
    from nilearn.maskers import NiftiMasker

    NiftiMasker(cohort.space.build_mask_image(), standardize=None).fit_transform(scan) @ weights
