"""The mean scan of each subject, with the outcome-independent work of the mixed-model tests."""

from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np
from scipy.linalg import orth, qr

from neurodr.arrays import Array
from neurodr.parallel.once import cache_across_threads
from neurodr.solvers import linalg
from neurodr.solvers.linalg import residualize_on_basis
from neurodr.solvers.smoothing import build_membership_matrix
from neurodr.solvers.spca.mixed_model import MixedModel, Whitening
from neurodr.solvers.spca.supervoxels import Supervoxels
from neurodr.solvers.view import View

WINSOR_LIMIT = 2.0  # standard deviations
# With n scans, a principal component with a fraction f of the variance is divided by
# 1 + (LEADING_VARIANCE_RATIO * n * f)². A higher or a fitted ratio gives maps that replicate less.
LEADING_VARIANCE_RATIO = 0.016


class SubjectMeans:
    """Standardised scans averaged within `groups`, as k rows of m supervoxels.

    Up to `MAX_DENSE_SIZE` subjects, the k rows are the subjects. Above that they are orthonormal
    contrasts of the subjects that span the smoothed scans. The contrasts do not depend on any
    outcome, so the mixed model holds for them too.

    `pooled` is the result of `supervoxels.read_scans` for a small `view`, and `smoothed` is its
    smoothed copy. Either one, if given, is not computed again.
    """

    def __init__(
        self,
        view: View,
        groups: Array,
        supervoxels: Supervoxels,
        pooled: Array | None = None,
        smoothed: Array | None = None,
    ) -> None:
        self.view, self.supervoxels = view, supervoxels
        codes = np.unique(groups, return_inverse=True)[1]
        self._is_identity = np.array_equal(codes, np.arange(len(codes)))
        members = build_membership_matrix(codes)
        self._averaging = (members / members.sum(axis=1)[:, None]).astype(view.dtype).tocsc()
        self._design = orth(self.average_scans(view.design), rcond=1e-10)
        self.basis = self._build_basis() if len(self._design) > linalg.MAX_DENSE_SIZE else None
        self.design = orth(self.project_onto_basis(self._design).astype(float))  # (k, q)
        self.scans = self._read_scans() if pooled is None else self.average_scans(pooled)
        if smoothed is None or not supervoxels.fwhm:
            self.smoothed = supervoxels.heat.smooth(self.scans, supervoxels.fwhm)
        else:
            self.smoothed = self.average_scans(smoothed)
        self._norms: WeakKeyDictionary[MixedModel, dict[int, Array]] = WeakKeyDictionary()

    def _build_basis(self) -> Array:
        """Return (subjects, k) contrasts; the last ones estimate the noise variance."""
        supervoxels, size = self.supervoxels, linalg.MAX_DENSE_SIZE // 2
        points = supervoxels.sample_evenly(size)
        first, last = np.cumsum([self._design.shape[1], len(points)])
        columns = np.zeros((len(self._design), last + size // 4), self.view.dtype, order="F")
        columns[:, :first] = self._design
        columns[:, first:last] = self.average_scans(
            supervoxels.read_scans(
                self.view, lambda scans: supervoxels.heat.smooth(scans, supervoxels.fwhm)[:, points]
            )
        )
        return qr(columns, mode="economic", overwrite_a=True)[0]

    def _read_scans(self) -> Array:
        """Return the (k, m) scans, reading `MAX_DENSE_SIZE` rows at a time."""
        total, count = 0, self.view.shape[0]
        for rows in np.array_split(np.arange(count), -(-count // linalg.MAX_DENSE_SIZE)):
            weights = self._averaging[:, rows]
            if self.basis is not None:  # A sparse product would copy the whole basis each time.
                weights = self.basis.T.take(weights.indices, axis=1) * weights.data
            total += weights @ self.supervoxels.read_scans(self.view.take(rows))
        return np.asarray(total)

    def average_scans(self, values: Array) -> Array:
        """Average (n, ...) `values` of scans within subjects."""
        return values if self._is_identity else self._averaging @ values

    def project_onto_basis(self, values: Array) -> Array:
        """Convert (subjects, ...) `values` to the (k, ...) rows that are tested."""
        return values if self.basis is None else self.basis.T @ values.astype(self.basis.dtype)

    def expand_to_scans(self, weights: Array) -> Array:
        """Convert (k,) `weights` on the tested rows to equivalent (n,) weights on the scans."""
        return self._averaging.T @ (weights if self.basis is None else self.basis @ weights)

    def residualize_values(self, values: Array) -> Array:
        """Regress the design out of (..., subjects) `values`."""
        return residualize_on_basis(self._design, values.T).T

    def adjust_outcome(self, values: Array) -> Array:
        """Return the (subjects,) means of the (n,) `values`, adjusted for the design."""
        means = self.residualize_values(self.average_scans(values))
        # An outcome that varies only within subjects leaves rounding error.
        return means * (means.std() > 1e-6 * values.std())

    def winsorize_outcome(self, values: Array) -> Array:
        """Apply `adjust_outcome` and winsorise, so that a few extreme subjects make no peak."""
        means = self.adjust_outcome(values)
        limit = WINSOR_LIMIT * means.std()
        return self.residualize_values(np.clip(means, -limit, limit))

    @cached_property
    def scales(self) -> list[tuple[Array, float]]:
        """The smoothed and the unsmoothed (k, m) scans, each with the offset to subtract from |z|.

        Unsmoothed scans hold many more tests, which would otherwise set the threshold for both.
        The offset is the multiscale calibration of Dümbgen and Spokoiny (2001).
        """
        if self.smoothed is self.scans:
            return [(self.scans, 0.0)]
        return [(self.smoothed, 0.0), (self.scans, self.supervoxels.multiscale_offset)]

    @cached_property
    def no_background(self) -> MixedModel:
        """The model without a random effect, under which z measures the plain correlation."""
        return MixedModel(self.scans[:, :0], self.design)

    @property
    @cache_across_threads
    def smooth_background(self) -> MixedModel:
        """The model with independent random weights on the smoothed scans."""
        return MixedModel(self.smoothed, self.design)

    @cached_property
    def leading_background(self) -> MixedModel:
        """The model whose random effect lies mostly in the leading principal components."""
        return self.smooth_background.square_kernel(LEADING_VARIANCE_RATIO)

    @property
    @cache_across_threads
    def backgrounds(self) -> list[MixedModel]:
        """The models with independent weights on smoothed, standardised and raw scans."""
        if not self.supervoxels.fwhm:  # The columns of a table need not share a unit.
            return [self.smooth_background]
        all_weights = None, self.supervoxels.relative_stds
        unsmoothed = [MixedModel(self.scans, self.design, weights) for weights in all_weights]
        return [self.smooth_background, *unsmoothed]

    def get_norms(self, whitening: Whitening, scale: int) -> Array:
        """Return the (m,) sqrt(F' Σ⁻¹ F) of `scales[scale]`, cached for all outcomes.

        It is infinite for a column that the design explains, so that z is 0 there.
        """
        by_scale = self._norms.setdefault(whitening.model, {})
        if scale not in by_scale:
            by_scale[scale] = whitening.model.compute_squared_norms(self.scales[scale][0])
        squares = by_scale[scale][whitening.ratio_index]
        return np.where(squares > 0, np.sqrt(squares), np.inf)
