"""Family-wise tests of each supervoxel, with or without a brain-wide random background.

    z = F' Σ⁻¹ y / sqrt(F' Σ⁻¹ F)

F is the standardised scans at one supervoxel. With a background this is the score test of EMMAX
(Kang et al. 2010), and its null distribution comes from resampling Σ^(-1/2) y (Abney 2015).
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import bdtr, bdtrc

from neurodr.arrays import Array
from neurodr.parallel.threads import map_in_threads
from neurodr.solvers.spca.mixed_model import MixedModel, Whitening
from neurodr.solvers.spca.subjects import SubjectMeans

ALPHA = 0.05
# Most outcomes without a focus are decided by the first, small batches.
_BATCH_SIZES = (15, 32, 96, *[107] * 8)
DRAW_COUNT = sum(_BATCH_SIZES)  # permutations, and as many sign flips
_MAX_EXCEEDANCES = round(ALPHA * (DRAW_COUNT + 1))  # With so many, p is above ALPHA.
_EARLY_STOP_RISK = 1e-3  # of a decision that differs from that of the exact p-value
_TIE_TOLERANCE = 1e-4
_BLOCK_COLUMNS = 2048  # keeps a batch of z maps in the CPU cache


@dataclass(frozen=True)
class ZMap:
    """The z statistics of m supervoxels at one smoothing width."""

    z: Array  # (m,)
    statistic: Array  # (m,) |z| minus the offset of the scale
    scale: int  # index in `SubjectMeans.scales`

    def threshold_signs(self, threshold: float) -> Array:
        """Return the (m,) signs of z where `statistic` exceeds `threshold`, and 0 elsewhere."""
        return np.sign(self.z) * (self.statistic > threshold)


class MaxStatisticTest:
    """A max-statistic test of one outcome, by both permutations and sign flips.

    Permutations are valid under skewness, and sign flips under unequal variances or dependent
    rows. The p-value is the larger of the two.

    Parameters
    ----------
    subjects : SubjectMeans
        The scans.
    values : ndarray of shape (n,)
        The outcome of each scan.
    backgrounds : sequence of MixedModel
        Candidate null models, of which the one with the highest likelihood is used.
    scales : sequence of int
        Indices of the `subjects.scales` to search.
    flip_groups : ndarray of shape (subjects,), default=None
        Codes from 0 of the rows that change sign together. By default each row is independent.
    variants : sequence of ndarray of shape (n,)
        Other plausible versions of `values`. Each z is the one nearest 0 over all the versions.
    """

    def __init__(
        self,
        subjects: SubjectMeans,
        values: Array,
        backgrounds: Sequence[MixedModel],
        scales: Sequence[int],
        flip_groups: Array | None = None,
        variants: Sequence[Array] = (),
    ) -> None:
        self.subjects, self._scales = subjects, scales
        self._means = subjects.winsorize_outcome(values)
        self._flip_groups = np.arange(len(self._means)) if flip_groups is None else flip_groups
        self.outcome = subjects.project_onto_basis(self._means).astype(float)
        self._variants = [
            subjects.project_onto_basis(subjects.winsorize_outcome(x)).astype(float)
            for x in variants
        ]
        outcome = self.outcome.astype(subjects.scans.dtype)
        self._covariances = {scale: outcome @ subjects.scales[scale][0] for scale in scales}
        fits = {model: model.maximize_likelihood(self.outcome) for model in backgrounds}
        background = max(fits, key=fits.__getitem__)
        self.whitening = background.whiten_outcome(self.outcome, fits[background][1])
        self.z_map = self.select_z_map(self.whitening)
        self._batches: dict[bool, dict[int, Array]] = {False: {}, True: {}}  # of null maxima

    def select_z_map(self, whitening: Whitening) -> ZMap:
        """Return the z map under `whitening` at the scale that has the highest statistic."""
        z_maps = [self.compute_z_map(whitening, scale) for scale in self._scales]
        return max(z_maps, key=lambda z_map: z_map.statistic.max())

    def compute_z_map(self, whitening: Whitening, scale: int) -> ZMap:
        """Compute z under `whitening`; the statistic is 0 where z opposes the plain correlation.

        Such a supervoxel is a suppressor: it only cancels noise in others.
        """
        scans, offset = self.subjects.scales[scale]
        others = (
            whitening.model.whiten_outcome(x, whitening.variance_ratio) for x in self._variants
        )
        scores = np.array([x.weights for x in (whitening, *others)], scans.dtype) @ scans
        z = np.clip(0, scores.min(axis=0), scores.max(axis=0))
        z /= self.subjects.get_norms(whitening, scale)
        return ZMap(
            z, np.maximum(np.abs(z) - offset, 0) * (z * self._covariances[scale] > 0), scale
        )

    @cached_property
    def _residuals(self) -> Array:
        """(subjects,) whitened residuals, of unit variance inside and outside the basis."""
        basis = self.subjects.basis
        if basis is None:
            return self.whitening.residuals
        outside = self._means - basis @ self.outcome.astype(basis.dtype)
        outside *= np.sqrt(len(basis) - basis.shape[1]) / (np.linalg.norm(outside) or np.inf)
        return outside + basis @ self.whitening.residuals.astype(basis.dtype)

    def _draw_weights(self, batch_index: int, flips_signs: bool) -> Array:
        """Return Σ⁻¹ y for one batch of resampled outcomes, as (draws, k)."""
        subjects, rng = self.subjects, np.random.default_rng([flips_signs, batch_index])
        draws = np.tile(self._residuals, (_BATCH_SIZES[batch_index], 1))
        if flips_signs:
            draws *= rng.choice([-1, 1], draws.shape)[:, self._flip_groups]
        else:
            draws = rng.permuted(draws, axis=1)
        draws = subjects.residualize_values(draws)
        norms = np.maximum(np.linalg.norm(draws, axis=1, keepdims=True), 1e-12)
        draws = subjects.project_onto_basis((draws * np.linalg.norm(self._residuals) / norms).T).T
        return self.whitening.transform(draws).astype(subjects.scans.dtype)

    def _compute_maxima(self, weights: Array, scale: int) -> Array:
        """Return the maximum statistic at `scale` of each row of the (draws, k) `weights`."""
        scans, offset = self.subjects.scales[scale]
        inverse_norms = 1 / self.subjects.get_norms(self.whitening, scale)

        def compute_block(start: int) -> Array:
            columns = slice(start, start + _BLOCK_COLUMNS)
            z = weights @ scans[:, columns]
            z *= inverse_norms[columns]
            return np.abs(z, out=z).max(axis=1)

        starts = range(0, scans.shape[1], _BLOCK_COLUMNS)
        return np.max(list(map_in_threads(compute_block, starts)), axis=0) - offset

    def _iterate_null_maxima(self, flips_signs: bool) -> Iterator[Array]:
        """Yield the sorted maxima of all draws so far, after each batch."""
        batches = self._batches[flips_signs]
        for batch_index in range(len(_BATCH_SIZES)):
            if batch_index not in batches:
                weights = self._draw_weights(batch_index, flips_signs)
                by_scale = [self._compute_maxima(weights, scale) for scale in self._scales]
                batches[batch_index] = np.max(by_scale, axis=0) + _TIE_TOLERANCE
            yield np.sort(np.concatenate([batches[index] for index in range(batch_index + 1)]))

    def compute_threshold(self) -> float | None:
        """Return the statistic above which p ≤ `ALPHA`, or None if no supervoxel exceeds it."""
        if (flipped := self._search_threshold(True)) is None:
            return None
        permuted = self._search_threshold(False)
        return None if permuted is None else max(flipped, permuted)

    def _search_threshold(self, flips_signs: bool) -> float | None:
        """Resample until a binomial test decides on which side of the threshold the peak lies."""
        peak = self.z_map.statistic.max()
        for maxima in self._iterate_null_maxima(flips_signs):
            exceedances, count = np.sum(maxima >= peak), len(maxima)
            is_too_frequent = bdtrc(exceedances - 1, count, ALPHA) < _EARLY_STOP_RISK
            if is_too_frequent or exceedances >= _MAX_EXCEEDANCES:
                return None
            if bdtr(exceedances, count, ALPHA) < _EARLY_STOP_RISK:
                break
        return float(maxima[-round(ALPHA * (count + 1))])

    def compute_p_values(self) -> Array:
        """Return the (m,) family-wise p-values.

        Resampling stops once even the peak is exceeded too often to be significant. The p-values
        remain valid, with a relative error below 15% (Besag and Clifford 1991).
        """
        statistic, p_values = self.z_map.statistic, []
        for flips_signs in False, True:
            for maxima in self._iterate_null_maxima(flips_signs):
                if np.sum(maxima >= statistic.max()) >= _MAX_EXCEEDANCES:
                    break
            p_values.append(
                (len(maxima) + 1 - np.searchsorted(maxima, statistic)) / (len(maxima) + 1)
            )
        return np.max(p_values, axis=0)


class FocusTest(MaxStatisticTest):
    """Tests whether a supervoxel predicts the (n,) `values` beyond a brain-wide background."""

    def __init__(
        self, subjects: SubjectMeans, values: Array, variants: Sequence[Array] = ()
    ) -> None:
        scales = range(len(subjects.scales))
        super().__init__(subjects, values, subjects.backgrounds, scales, None, variants)


class MarginalTest(MaxStatisticTest):
    """Tests whether a supervoxel of the smoothed scans is associated with the (n,) `values`.

    `scans` has one row for each scan, so effects within the (n,) `groups` count too. If any group
    repeats, those rows must be in the order of `groups`.
    """

    def __init__(
        self, scans: SubjectMeans, values: Array, groups: Array, variants: Sequence[Array] = ()
    ) -> None:
        flip_groups = np.unique(groups, return_inverse=True)[1]
        super().__init__(scans, values, [scans.no_background], [0], flip_groups, variants)
