"""The pattern of a diffuse effect, from a mixed model with a fixed, weak random effect.

A plain correlation map is dominated by the scans' leading principal components, whatever the
outcome. The model's z map damps them, so it follows the outcome, but it is noisy and needs wide
smoothing. A z map also ranks a negligible change in a uniform region as high as a large change at
a tissue boundary, so it is weighted by the square root of each standard deviation.
"""

from dataclasses import dataclass

import numpy as np

from neurodr.arrays import Array
from neurodr.solvers.linalg import invert_positive
from neurodr.solvers.spca.subjects import LEADING_VARIANCE_RATIO, SubjectMeans
from neurodr.solvers.spca.supervoxels import Supervoxels

# Times `Supervoxels.fwhm`: 27 mm. A data-driven width is no more accurate, and less stable.
WIDTH_FACTOR = 2.25


@dataclass(frozen=True)
class Pattern:
    """A dense map of m supervoxels, and how it was computed."""

    values: Array  # (m,)
    fwhm: float  # mm, of the z map
    scan_weights: Array  # (n, 2) Σ⁻¹ y and y, for each scan


def fit_pattern(scans: SubjectMeans, values: Array) -> Pattern:
    """Compute the pattern of the (n,) outcome `values`."""
    supervoxels, fwhm = scans.supervoxels, scans.supervoxels.fwhm
    outcome = scans.project_onto_basis(scans.winsorize_outcome(values)).astype(float)
    outcome /= np.linalg.norm(outcome) or 1
    whitening = scans.leading_background.whiten_outcome(outcome, LEADING_VARIANCE_RATIO)
    weights = np.vstack([whitening.weights, outcome])
    whitened, covariances = weights.astype(scans.smoothed.dtype) @ scans.smoothed
    norms = scans.get_norms(whitening, 0)
    z = supervoxels.heat.smooth(whitened / norms, fwhm * np.sqrt(WIDTH_FACTOR**2 - 1))
    relative_stds = _compute_relative_stds(norms, supervoxels)
    weighted = remove_suppressors(z, covariances) * np.sqrt(relative_stds)
    scan_weights = np.column_stack([scans.expand_to_scans(row) for row in weights])
    return Pattern(weighted, WIDTH_FACTOR * fwhm, scan_weights)


def remove_suppressors(values: Array, covariances: Array) -> Array:
    """Set `values` to 0 where the plain `covariances` with the outcome have the opposite sign."""
    return values * (np.sign(values) == np.sign(covariances))


def _compute_relative_stds(norms: Array, supervoxels: Supervoxels) -> Array:
    """Convert (m,) `norms` of standardised scans to their own units, over each structure's mean.

    Structures need not share a unit. Each column of a table is a structure, and so gets 1.
    """
    stds = np.where(np.isfinite(norms), norms, 0) * supervoxels.relative_stds
    return stds * invert_positive(supervoxels.heat.compute_structure_means(stds))
