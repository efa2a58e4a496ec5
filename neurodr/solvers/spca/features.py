"""Linear summaries of the scans on which the outcome model is built: local means and scores.

Features are computed from centred scans that keep the covariates' effects, because a nonlinear
function of covariate-adjusted scans would depend on the covariates themselves.
"""

from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np

from neurodr.arrays import Array
from neurodr.solvers.smoothing import STD_FLOOR
from neurodr.solvers.spca.supervoxels import Supervoxels
from neurodr.solvers.view import Scans, View

_MAX_LOCAL_MEANS, _MAX_VALUES = 2**13, 2**24
_CACHE_NAME = "local means"


class Features(Protocol):
    """m standardised affine functions of a scan."""

    def transform(self, view: View) -> Array:
        """Return the (n, m) features of the rows of `view`."""

    def to_voxels(self, slopes: Array) -> Array:
        """Return the (k, p) voxel weights that are equivalent to (k, m) `slopes` on features."""


@dataclass(frozen=True, eq=False)
class LocalAverager:
    """Gaussian-weighted means around a sample of the supervoxels, at each of w widths."""

    supervoxels: Supervoxels
    widths: Array  # (w,) FWHM in mm
    points: Array  # (m / w,) supervoxel indices

    def compute_means(self, view: View) -> Array:
        """Return the (n, m) local means of the centred rows of `view`."""
        cached = view.scans.get_cached(_CACHE_NAME, self)
        if cached is None:
            return self._smooth_rows(view)
        mean_scan = View.from_offsets(view.offsets[:1].astype(view.dtype))
        return cached[view.rows] - self._smooth_rows(mean_scan)

    def cache_means(self, scans: Scans) -> None:
        """Smooth all `scans` once. Each row is smoothed on its own, so folds share no values."""
        scans.compute_once(_CACHE_NAME, self, lambda: self._smooth_rows(View.from_offsets(scans)))

    def _smooth_rows(self, view: View) -> Array:
        smooth = self.supervoxels.heat.smooth
        return self.supervoxels.read_scans(
            view, lambda rows: np.hstack([smooth(rows, w)[:, self.points] for w in self.widths])
        )


@dataclass(frozen=True)
class LocalMeans:
    """Local means, standardised on the training scans."""

    averager: LocalAverager
    centers: Array  # (m,)
    scales: Array  # (m,)

    @classmethod
    def fit_transform(cls, view: View, supervoxels: Supervoxels) -> tuple[Self, Array]:
        """Fit to `view`, at the FWHM of `supervoxels` and half of it; return the (n, m) values."""

        def build_averager() -> LocalAverager:
            widths = np.unique([supervoxels.fwhm / 2, supervoxels.fwhm])
            max_count = min(_MAX_LOCAL_MEANS, _MAX_VALUES // view.scans.shape[0]) // len(widths)
            unscaled = replace(supervoxels, scales=np.ones(view.shape[1]))
            return LocalAverager(unscaled, widths, supervoxels.sample_evenly(max_count))

        averager = view.scans.source.compute_once(
            "local averager", supervoxels.heat, build_averager
        )
        averager.cache_means(view.scans)
        means = averager.compute_means(view)
        centers, stds = means.mean(axis=0, dtype=float), means.std(axis=0, dtype=float)
        # Columns of one connected component and one width share a unit, and so a floor.
        structures = supervoxels.heat.structure_labels[averager.points]
        blocks = np.add.outer(np.arange(len(averager.widths)) * (structures.max() + 1), structures)
        blocks = np.unique(blocks.ravel(), return_inverse=True)[1]
        scales = stds + STD_FLOOR * (np.bincount(blocks, stds) / np.bincount(blocks))[blocks]
        fitted = cls(averager, centers, _replace_zero_scales(scales, centers))
        return fitted, fitted._standardize(means)

    def transform(self, view: View) -> Array:
        """Return the (n, m) standardised local means, in the precision of the scans."""
        return self._standardize(self.averager.compute_means(view))

    def _standardize(self, means: Array) -> Array:
        return ((means - self.centers) / self.scales).astype(means.dtype, copy=False)

    def to_voxels(self, slopes: Array) -> Array:
        """Return the (k, p) voxel weights that are equivalent to (k, m) `slopes` on the means."""
        supervoxels, widths = self.averager.supervoxels, self.averager.widths
        total, impulses = np.zeros((2, len(slopes), supervoxels.heat.n_nodes), slopes.dtype)
        for width, part in zip(widths, np.hsplit(slopes / self.scales, len(widths)), strict=True):
            impulses[:, self.averager.points] = part
            total += supervoxels.heat.smooth(impulses, width)
        return total[:, supervoxels.labels] * supervoxels.weights.astype(slopes.dtype)


@dataclass(frozen=True)
class ComponentScores:
    """Scores of the shared eigenimages, standardised on the training scans."""

    eigenimages: Array  # (r, p)
    centers: Array  # (r,)
    scales: Array  # (r,)

    @classmethod
    def fit_transform(cls, view: View, eigenimages: Array, scores: Array) -> tuple[Self, Array]:
        """Fit to the (n, r) covariate-adjusted `scores` of `view`; return the (n, r) values."""
        values = scores + view.design[:, 1:] @ (view.offsets[1:] @ eigenimages.T)
        centers = values.mean(axis=0)
        fitted = cls(eigenimages, centers, _replace_zero_scales(values.std(axis=0), centers))
        return fitted, (values - centers) / fitted.scales

    def transform(self, view: View) -> Array:
        """Return the (n, r) standardised scores, in float64."""
        centered = View(view.scans, view.rows, view.design[:, :1], view.offsets[:1])
        return (centered.project(self.eigenimages) - self.centers) / self.scales

    def to_voxels(self, slopes: Array) -> Array:
        """Return the (k, p) voxel weights that are equivalent to (k, r) `slopes` on the scores."""
        return (slopes / self.scales).astype(slopes.dtype) @ self.eigenimages


def _replace_zero_scales(scales: Array, centers: Array) -> Array:
    """Return `scales`, with 1 for each feature that is constant to within rounding."""
    return np.where(scales > 1e-10 * np.abs(centers), scales, 1.0)
