"""Which features are adjacent in clusters and in TFCE."""

from itertools import product

import numpy as np

from neurodr.arrays import Array
from neurodr.errors import InputError
from neurodr.solvers.graph import Graph
from neurodr.spaces.base import Space, join_graphs
from neurodr.spaces.stacked import get_measure_spaces
from neurodr.spaces.volume import VolumeSpace

FACE_CONNECTIVITY = 6
_MAX_DIFFERING_AXES = {18: 2, 26: 3}


def build_connectivity_graph(space: Space, connectivity: int = FACE_CONNECTIVITY) -> Graph:
    """Join voxels that share a face (`connectivity` 6), an edge (18) or a corner (26)."""
    if connectivity == FACE_CONNECTIVITY:
        return space.graph
    parts = get_measure_spaces(space).values()
    if not any(isinstance(part, VolumeSpace) for part in parts):
        raise InputError(f"--connectivity and --skeleton need volumes, got {space.nouns[1]}.")
    return join_graphs(
        (_join_voxels(part.mask, connectivity), part.n_features)
        if isinstance(part, VolumeSpace)
        else (part.graph, part.n_features)
        for part in parts
    )


def _join_voxels(mask: Array, connectivity: int) -> Graph:
    """Return the graph of the voxels in the 3-D `mask`, with unit weights."""
    indices = np.full(mask.shape, -1, np.int32)
    indices[mask] = np.arange(mask.sum())
    padded, coordinates, parts = np.pad(indices, 1, constant_values=-1), np.argwhere(mask) + 1, []
    for offset in product((-1, 0, 1), repeat=3):
        if offset > (0, 0, 0) and np.count_nonzero(offset) <= _MAX_DIFFERING_AXES[connectivity]:
            neighbors = padded[tuple((coordinates + offset).T)]
            pairs = np.column_stack([np.flatnonzero(neighbors >= 0), neighbors[neighbors >= 0]])
            parts.append(pairs.astype(np.uint32))
    edges = np.vstack(parts)
    return Graph(edges, np.ones(len(edges), np.float32))
