"""The kinds of space by name, and an estimator's `mask=` as a graph."""

from os import PathLike
from typing import Any

import nibabel as nib
import numpy as np
from scipy import sparse

from neurodr.errors import InputError
from neurodr.solvers.graph import Graph
from neurodr.spaces.base import Space
from neurodr.spaces.stacked import MEASURE_SPACES, StackedSpace
from neurodr.spaces.volume import compute_nonzero_mask, read_image_mask

SPACES: dict[str, type[Space]] = {**MEASURE_SPACES, "stacked": StackedSpace}


def build_neighbour_graph(mask: Any, n_features: int) -> Graph:
    """Build the graph of `n_features` features from `mask`.

    `mask` is a space, a sparse adjacency matrix, a boolean array, an image or its path. If it is
    None, no feature has a neighbour.
    """
    if mask is None:
        return Graph.create_empty()
    size, graph = _build_sized_graph(nib.load(mask) if isinstance(mask, str | PathLike) else mask)
    if size != n_features:
        raise InputError(
            f"The mask has {size} voxels, but X has {n_features} features. "
            "Pass the mask that X was extracted with."
        )
    return graph


def _build_sized_graph(mask: Any) -> tuple[int, Graph]:
    """Return the number of features in `mask`, and their graph."""
    if type(mask) in SPACES.values():
        return mask.n_features, mask.graph
    if sparse.issparse(mask):
        if mask.shape[0] != mask.shape[1]:
            raise InputError(f"An adjacency matrix must be square, not {mask.shape}.")
        edges = np.column_stack(sparse.triu(abs(mask) + abs(mask.T), 1).nonzero())
        return mask.shape[0], Graph(edges.astype(np.uint32), np.ones(len(edges), np.float32))
    if isinstance(mask, nib.spatialimages.SpatialImage):
        inside = read_image_mask(mask)
        return inside.sum(), Graph.from_grid(inside, nib.affines.voxel_sizes(mask.affine).tolist())
    inside = compute_nonzero_mask(mask)
    return inside.sum(), Graph.from_grid(inside)
