"""Scaling of tables and measures, and harmonisation of sites, learnt from training rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from neurodr.arrays import Array, Arrays
from neurodr.inference.covariates import MIN_GROUP_SIZE, encode_indicators
from neurodr.outcomes.targets import count_subjects_by_level
from neurodr.solvers.view import Correction, Scaling, Scans, split_columns
from neurodr.spaces.base import Space
from neurodr.spaces.stacked import get_measure_spaces

_MAX_COPIED_COLUMNS = 2048  # columns
_TOLERANCE = 1e-6
_MAX_ITERATIONS = 200


def fit_scaling(
    scans: Scans, rows: Array, space: Space | None, clips: bool = True
) -> Scaling | None:
    """Learn the scaling from `rows`; None for the images of one measure, which need none.

    A missing value takes its column's mean, and a table's columns are standardised. Every measure
    then gets the same total variance (block scaling), whatever its unit and number of columns.
    With `clips`, a table's columns are bounded, so that no single value dominates a fit.
    """
    if space is None or space.kind in ("volume", "surface"):
        return None
    bounds = _compute_bounds(scans, rows, space) if clips else None
    means, variances = _compute_moments(scans, rows, bounds)
    scales = np.ones(len(means))
    for name, part in get_measure_spaces(space).items():
        measure_scales, variance = scales[space.blocks[name]], variances[space.blocks[name]]
        if part.kind == "features":
            measure_scales[:] = np.where(variance > 0, variance, np.inf) ** -0.5
        measure_scales /= np.sqrt(measure_scales**2 @ variance) or 1
    scales *= np.sqrt(np.count_nonzero(variances) / len(space.blocks))  # A mean variance of 1.
    return Scaling(means.astype(scans.dtype), scales.astype(scans.dtype), bounds)


def _compute_bounds(scans: Scans, rows: Array, space: Space) -> Array:
    """Return (2, p) bounds: infinite for images, and for a table half a range beyond its values.

    The range omits each column's lowest and highest value in `rows`. So two extreme values are
    never clipped, and a lone one is only if it lies that far from all others.
    """
    bounds = np.full((2, scans.shape[1]), [[-np.inf], [np.inf]], scans.dtype)
    for name, part in get_measure_spaces(space).items():
        if part.kind == "features":
            block = space.blocks[name]
            ordered = np.sort(scans.read_block(rows, block), axis=0)  # NaN sorts last.
            counts = np.count_nonzero(~np.isnan(ordered), axis=0)
            low, high = ordered[1], np.take_along_axis(ordered, counts[None] - 2, axis=0)[0]
            margin = (high - low) / 2
            bounds[:, block] = np.where(high > low, [low - margin, high + margin], bounds[:, block])
    return bounds


def apply_scaling(scans: Scans, scaling: Scaling | None) -> Scans:
    """Return `scans` under `scaling`: lazily for images, and as a faster copy for a table."""
    if not scaling:
        return scans
    lazy = Scans(scans.matrix, scans.rows, scaling=scaling, source=scans)
    return (
        lazy
        if scans.shape[1] > _MAX_COPIED_COLUMNS
        else Scans(lazy.read_block(slice(None), slice(None)))
    )


def _compute_moments(scans: Scans, rows: Array, bounds: Array | None) -> tuple[Array, Array]:
    """Return the (p,) means and variances over `rows`, skipping NaN; 0 for an empty column."""
    means, variances = np.empty((2, scans.shape[1]))
    for columns in split_columns(len(rows), scans.shape[1]):
        block = scans.read_block(rows, columns).astype(float)
        if bounds is not None:
            block.clip(*bounds[:, columns], out=block)
        present = ~np.isnan(block)
        counts = np.maximum(present.sum(axis=0), 1)
        means[columns] = block.sum(axis=0, where=present) / counts
        block -= means[columns]
        variances[columns] = np.square(block, out=block).sum(axis=0, where=present) / counts
    return means, variances


@dataclass(frozen=True)
class ComBat:
    """Each site's offset and scale per voxel, by empirical Bayes (Johnson et al. 2007).

    It also removes the mean and the covariates, as a view would.
    """

    sites: Array  # (s,) text: the sites that were large enough to learn
    offsets: Array  # (q + s, p): the covariates' effects, then each site's
    scales: Array  # (s + 1, p); the last row, of ones, serves every other site

    @classmethod
    def fit(
        cls,
        scans: Scans,
        rows: Array,
        covariates: Array,
        sites: Array,
        groups: Array,
        blocks: Sequence[slice] = (slice(None),),
    ) -> ComBat:
        """Learn from `rows`, without any outcome. The other arrays cover every scan.

        Each of the column `blocks` is one measure, and has its own priors.
        """
        counts = count_subjects_by_level(sites[rows], groups[rows])
        members = encode_indicators(sites[rows], counts.index)
        sizes = members.sum(axis=0)
        means, slopes, squares = _fit_site_regression(scans, rows, members, covariates[rows, 1:])
        grand_mean = sizes @ means / len(rows)
        pooled_std = np.sqrt(squares.sum(axis=0) / len(rows))
        varies = pooled_std > 1e-6 * np.abs(grand_mean)
        corrected_sites = np.flatnonzero(counts >= MIN_GROUP_SIZE)
        shifts = np.zeros((len(corrected_sites), scans.shape[1]), scans.dtype)
        scales = np.ones((len(corrected_sites) + 1, scans.shape[1]), scans.dtype)
        measures = [np.arange(len(varies))[block][varies[block]] for block in blocks]
        for row, site in enumerate(corrected_sites):
            shifts[row] = means[site] - grand_mean  # Kept where a voxel is constant in every site.
            for columns in measures:
                location, variance = shrink_site_effects(
                    (means[site] - grand_mean)[columns] / pooled_std[columns],
                    squares[site, columns] / pooled_std[columns] ** 2 / (sizes[site] - 1),
                    sizes[site],
                )
                shifts[row, columns] = location * pooled_std[columns]
                scales[row, columns] = variance**-0.5
        offsets = np.vstack([grand_mean, slopes, shifts], dtype=scans.dtype)
        return cls(np.array(counts.index[corrected_sites], dtype=str), offsets, scales)

    def correct_scans(self, scans: Scans, covariates: Array, sites: Array) -> Scans:
        """Return `scans`, harmonised lazily. An unknown site gets no correction."""
        members = encode_indicators(sites, self.sites)
        batch = np.column_stack([members, np.full(len(sites), 0.5)]).argmax(axis=1)
        correction = Correction(np.hstack([covariates, members]), self.offsets, batch, self.scales)
        return Scans(scans.matrix, scans.rows, correction, scans.scaling, scans)

    def to_arrays(self) -> Arrays:
        return {"sites": self.sites, "offsets": self.offsets, "scales": self.scales}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> ComBat:
        return cls(arrays["sites"], arrays["offsets"], arrays["scales"])


def _fit_site_regression(
    scans: Scans, rows: Array, members: Array, covariates: Array
) -> tuple[Array, Array, Array]:
    """Return each voxel's site means, covariate slopes and residual squares by site."""
    design = np.hstack([members, covariates])
    inverse = np.linalg.pinv(design, rcond=1e-10)
    n_sites = members.shape[1]
    effects = np.empty((design.shape[1], scans.shape[1]))
    squares = np.empty((n_sites, scans.shape[1]))
    for columns in split_columns(*scans.shape):
        block = scans.read_block(rows, columns).astype(float)
        effects[:, columns] = inverse @ block
        block -= design @ effects[:, columns]
        squares[:, columns] = members.T @ np.square(block, out=block)
    return effects[:n_sites], effects[n_sites:], squares


def shrink_site_effects(location: Array, variance: Array, scan_count: float) -> tuple[Array, Array]:
    """Return one site's posterior `location` and `variance`, with priors fitted by moments."""
    if len(location) < 2 or not variance.var() > 0:
        return location, np.ones_like(variance)
    prior_mean, prior_variance = location.mean(), location.var(ddof=1)
    shape = 2 + variance.mean() ** 2 / variance.var(ddof=1)
    rate = variance.mean() * (shape - 1)
    posterior = np.maximum(variance, _TOLERANCE)
    for _ in range(_MAX_ITERATIONS):
        data_weight = scan_count * prior_variance / (scan_count * prior_variance + posterior)
        shrunk = prior_mean + data_weight * (location - prior_mean)
        squares = (scan_count - 1) * variance + scan_count * (location - shrunk) ** 2
        previous, posterior = posterior, (rate + squares / 2) / (scan_count / 2 + shape - 1)
        if np.abs(posterior / previous - 1).max() < _TOLERANCE:
            break
    return shrunk, posterior
