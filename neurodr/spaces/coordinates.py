"""The position of each feature of an estimator's `mask`."""

from os import PathLike
from typing import Any

import nibabel as nib
import numpy as np
from scipy import sparse

from neurodr.arrays import Array
from neurodr.solvers.graph import UNIT_LENGTH_MM
from neurodr.spaces.registry import SPACES
from neurodr.spaces.volume import compute_nonzero_mask, read_image_mask


def compute_coordinates(mask: Any) -> Array | None:
    """Return the (p, d) coordinates in mm of the features of `mask`, or None if any lacks them.

    `mask` has any form that `build_neighbour_graph` accepts. The measures of a stacked space are
    laid side by side along x, so that features of different measures are never close.
    """
    mask = nib.load(mask) if isinstance(mask, str | PathLike) else mask
    if mask is None or sparse.issparse(mask):
        return None
    if isinstance(mask, nib.spatialimages.SpatialImage):
        inside = read_image_mask(mask)
        return np.argwhere(inside) * nib.affines.voxel_sizes(mask.affine)
    if type(mask) not in SPACES.values():
        return np.argwhere(compute_nonzero_mask(mask)) * UNIT_LENGTH_MM
    locations = mask.locate_columns(np.arange(mask.n_features)).reindex(columns=["x", "y", "z"])
    coordinates = locations.to_numpy(float, copy=True)
    if np.isnan(coordinates).any():
        return None
    offset = 2 * np.ptp(coordinates)
    for index, block in enumerate(mask.blocks.values()):
        coordinates[block, 0] += index * offset
    return coordinates
