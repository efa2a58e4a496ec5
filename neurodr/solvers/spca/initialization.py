"""The start of signed sparse PCA: principal components, rotated towards localised ones."""

import numpy as np

from neurodr.arrays import Array
from neurodr.solvers.linalg import Gram, compute_leading_eigenpairs, is_above_rounding
from neurodr.solvers.spca.reconstruction import Reconstruction
from neurodr.solvers.view import View

_MAX_VOXELS = 10_000  # an even sample of the mask settles a rotation as well as all of it
_MAX_VARIMAX_STEPS = 50
_THRESHOLD_STEPS = 20
_THRESHOLD = 0.35  # of each map's peak


def compute_principal_start(view: View, gram: Gram, count: int, rotate: bool = True) -> Array:
    """Return (n, r) starting scores from `gram`; r is below `count` if its rank is."""
    values, vectors = compute_leading_eigenpairs(gram, min(count, view.shape[1]))
    is_nonzero = is_above_rounding(values, view.dtype)
    values, vectors = values[is_nonzero] / (values[0] or 1), vectors[:, is_nonzero]
    loadings = view.tdot(vectors)
    varying = np.flatnonzero(loadings.any(axis=0))
    if not len(varying):
        return vectors[:, :0]
    loadings = loadings[:, varying[:: -(-len(varying) // _MAX_VOXELS)]].astype(float)
    loadings /= np.abs(loadings).max()
    rotated = (
        _refine_rotation(loadings, values, compute_varimax_rotation(loadings))
        if rotate
        else np.diag(values)
    )
    # Heavy tails point upwards, which is the side that a non-negative fit keeps.
    maps = rotated.T @ loadings
    return vectors @ rotated * np.where(np.sum(maps * np.abs(maps), axis=1) < 0, -1, 1)


def compute_varimax_rotation(loadings: Array) -> Array:
    """Return the (r, r) rotation R that maximises the variance of `(R.T @ loadings) ** 2`."""
    rotation, best = np.eye(len(loadings)), 0.0
    for _ in range(_MAX_VARIMAX_STEPS):
        rotated = rotation.T @ loadings
        squares = rotated**2
        squares -= squares.mean(axis=1, keepdims=True)
        left, values, right = np.linalg.svd(loadings @ (rotated * squares).T)
        if values.sum() <= best * (1 + 1e-5):
            break
        rotation, best = left @ right, values.sum()
    return rotation


def _refine_rotation(loadings: Array, values: Array, rotation: Array) -> Array:
    """Return (r, r) scores after sparse PCA of `loadings` within the principal subspace.

    Varimax spreads a whole-brain factor over all components; this concentrates it in one.
    """
    loss = Reconstruction(np.diag(values))
    targets = np.sqrt(values)[:, None] * rotation
    for _ in range(_THRESHOLD_STEPS):
        maps = targets.T @ loadings
        threshold = _THRESHOLD * np.abs(maps).max(axis=1, keepdims=True)
        scores = loadings @ (maps - np.clip(maps, -threshold, threshold)).T
        targets, _ = loss.compute_targets(scores)
    return scores
