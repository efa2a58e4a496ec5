import numpy as np
import pytest
from scipy.linalg import expm
from scipy.ndimage import gaussian_filter
from scipy.sparse.csgraph import laplacian

from neurodr.solvers.graph import Graph
from neurodr.solvers.smoothing import HeatKernel

SIGMAS = np.sqrt(8 * np.log(2))  # in a full width at half maximum


def build_heat_kernel(mask, sides):
    return HeatKernel(Graph.from_grid(mask, sides), int(mask.sum()))


def test_smooth_matches_matrix_exponential_on_irregular_mask():
    rng = np.random.default_rng(0)
    heat = build_heat_kernel(rng.random((6, 5, 4)) < 0.7, [1, 2, 3])
    maps = rng.standard_normal((40, heat.n_nodes))
    exact = maps @ expm(-((7 / SIGMAS) ** 2) / 2 * laplacian(heat.adjacency.toarray()))
    np.testing.assert_allclose(heat.smooth(maps, 7), exact, atol=1e-3)
    np.testing.assert_allclose(heat.smooth(np.ones(heat.n_nodes), 7), 1)


def test_smooth_matches_gaussian_in_mm_on_anisotropic_voxels():
    image = np.random.default_rng(1).standard_normal((60, 30))
    smoothed = build_heat_kernel(np.ones(image.shape, bool), [1, 2]).smooth(image.ravel(), 16)
    expected = gaussian_filter(image, 16 / SIGMAS / np.array([1, 2])).ravel()
    np.testing.assert_allclose(smoothed, expected, atol=0.05 * expected.std())


@pytest.mark.parametrize("shape", [(120, 120), (31, 31, 31)])
def test_coarsen_preserves_smoothing_width(shape):
    offsets = np.indices(shape).T - np.array(shape) // 2
    mask = (np.linalg.norm(offsets, axis=-1) < shape[0] / 2).T
    fine = build_heat_kernel(mask, [2] * len(shape))
    labels, coarse = fine.coarsen(fine.n_nodes // 6)
    assert fine.n_nodes / 20 < coarse.n_nodes <= fine.n_nodes / 6
    squares = np.sum((2 * offsets.T[:, mask]) ** 2, axis=0)
    point = np.eye(1, coarse.n_nodes, labels[squares.argmin()])[0]
    bump = coarse.smooth(point, 20)[labels]
    width = SIGMAS * np.sqrt(bump @ squares / bump.sum() / len(shape))
    assert width == pytest.approx(20, rel=0.15)


def test_smooth_leaves_isolated_columns_unchanged():
    heat, values = HeatKernel(Graph.create_empty(), 50), np.arange(50.0)
    np.testing.assert_array_equal(heat.smooth(values, 12), values)
    np.testing.assert_array_equal(heat.coarsen(10)[0], values)
