import numpy as np
import pytest
import tfce
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.sparse.csgraph import connected_components

from neurodr.association.neighbors import build_connectivity_graph
from neurodr.association.tfce import TFCE
from neurodr.spaces.volume import VolumeSpace


@pytest.mark.parametrize("decimals", [0, 5])
@pytest.mark.parametrize("connectivity", [6, 18, 26])
def test_tfce_matches_tfce_package_on_masked_volume(decimals, connectivity):
    rng = np.random.default_rng(0)
    mask = rng.random((14, 12, 9)) < 0.85
    volume = (8 * ndimage.gaussian_filter(rng.standard_normal(mask.shape), 0.8)).round(decimals)
    space = VolumeSpace(mask, np.diag([2, 3, 2, 1]), mask.shape, np.eye(4))
    enhance = TFCE.from_space(space, build_connectivity_graph(space, connectivity))
    expected = np.abs(tfce.tfce(volume * mask, connectivity=connectivity)[mask])
    np.testing.assert_allclose(enhance(volume[mask]), expected, rtol=1e-4)


@given(st.integers(0, 10**6), st.sampled_from([0, 0.1, 0.4]))
def test_tfce_matches_definition_on_graph_with_unequal_areas(seed, density):
    rng = np.random.default_rng(seed)
    adjacency = np.triu(rng.random((12, 12)) < density, 1)
    values, areas = rng.integers(-3, 4, 12), rng.uniform(0.5, 2, 12).astype(np.float32)
    expected = np.zeros(12)
    for height in 1, 2, 3:
        signs = np.sign(values) * (np.abs(values) >= height)
        labels = connected_components(adjacency & (np.outer(signs, signs) > 0))[1]
        extents = np.bincount(labels, areas)[labels] * (signs != 0)
        expected += extents * (height**3 - (height - 1) ** 3) / 3
    enhance = TFCE(np.argwhere(adjacency).astype(np.uint32, order="C"), areas, 1.0)
    np.testing.assert_allclose(enhance(values.astype(np.float32)), expected, rtol=1e-5)
