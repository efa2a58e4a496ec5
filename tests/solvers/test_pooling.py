"""The smoothed copies that `lle` shares between folds."""

import numpy as np
from numpy.testing import assert_allclose

from neurodr.solvers.lle.pooling import CoarseFeatures
from neurodr.solvers.view import Scans, View
from neurodr.spaces.registry import build_neighbour_graph


def test_coarse_features_equal_smoothed_residuals_in_each_fold():
    rng = np.random.default_rng(0)
    design = np.column_stack([np.ones(30), rng.standard_normal(30)])
    X = design @ rng.normal(5, 1, (2, 64)) + rng.standard_normal((30, 64))
    scans, graph = Scans(X), build_neighbour_graph(np.ones((8, 8), bool), 64)
    for is_training in np.arange(30) % 3 != np.array([[0], [1]]):
        view = View.fit(scans, np.flatnonzero(is_training), design[is_training])
        coarse, features = CoarseFeatures.fit(view, graph, 1.0)
        held_out = view.select_held_out(np.flatnonzero(~is_training), design[~is_training])
        residuals = X - design @ np.linalg.lstsq(design[is_training], X[is_training])[0]
        copies = [coarse.heat.smooth(residuals, width) for width in coarse.widths]
        expected = np.hstack(copies) * coarse.scales.ravel()
        assert_allclose(features, expected[is_training], atol=1e-10)
        assert_allclose(coarse.transform(held_out), expected[~is_training], atol=1e-10)
