"""What every kind of space promises."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import ConvexHull

from neurodr.spaces.registry import SPACES


@pytest.mark.parametrize("name", ["gifti", "cifti", "features", "stacked"])
def test_space_and_maps_round_trip_through_directory(spaces, name, tmp_path):
    space = spaces[name]
    maps = np.random.default_rng(0).standard_normal((3, space.n_features), np.float32)
    space.save_maps(maps, tmp_path, "several")
    assert sorted(path.name for path in tmp_path.iterdir()) == sorted(
        space.list_map_files("several")
    )
    space.save_maps(maps[1], tmp_path, "one")
    space.write(tmp_path)
    again = SPACES[space.kind].read(tmp_path)
    np.testing.assert_array_equal(list(again.load_maps(tmp_path, "several")), maps)
    np.testing.assert_array_equal(list(again.load_maps(tmp_path, "one")), maps[1:2])
    np.testing.assert_array_equal(again.match_columns(space), np.arange(space.n_features))
    columns = np.array([space.n_features - 1, 0])
    assert again.locate_columns(columns).equals(space.locate_columns(columns))
    assert len(space.locate_columns(columns[:0])) == 0


def test_graph_separates_hemispheres_and_subcortical_structures(spaces):
    space = spaces["cifti"]
    edges, size = space.graph.edges, space.n_features
    assert connected_components(coo_array((np.ones(len(edges)), edges.T), (size, size)))[0] == 4
    locations = space.locate_columns(np.array([0, size - 30, size - 20, size - 1]))
    assert locations["hemisphere"].tolist() == ["left", "right", "left", "right"]
    assert locations["vertex"].isna().tolist() == [False, False, True, True]
    assert space.extents["volume_mm3"].sum() == pytest.approx(8 * space.mask[-24:].sum())


def test_mesh_matches_analytic_area_and_laplacian(meshes):
    mesh = meshes["L"]
    assert mesh.vertex_areas.sum() == pytest.approx(ConvexHull(mesh.points).area, rel=1e-4)
    # In a plane, the Laplacian of the squared distance from a point is 4.
    graph = mesh.graph
    squares = np.square(np.subtract(*mesh.points[graph.edges.T])).sum(axis=1)
    assert 2 * (graph.weights / 2) ** 2 @ squares / len(mesh) == pytest.approx(4, rel=0.01)


def test_match_columns_finds_single_hemisphere(spaces):
    both = spaces["gifti"]
    right = replace(both, meshes={"R": both.meshes["R"]}, mask=both.mask[both.spans["R"]])
    assert both.locate_columns(right.match_columns(both)).equals(
        right.locate_columns(np.arange(right.n_features))
    )
    assert (both.match_columns(right) >= 0).sum() == right.n_features


def test_project_to_vertices_uses_strongest_feature(spaces):
    painted = spaces["features"].cortex.project_to_vertices(np.array([-3.0, 9, 1]))
    assert set(painted[:100]) == {0}
    assert set(painted[100:]) == {-3}
