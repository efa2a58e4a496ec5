"""Conversion of foci, lesion posteriors and patterns to an outcome's sparse eigenimage."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from neurodr.arrays import Array
from neurodr.solvers.linalg import invert_positive, normalize_rows
from neurodr.solvers.order_statistics import estimate_robust_std
from neurodr.solvers.prox import Prox
from neurodr.solvers.smoothing import HeatKernel
from neurodr.solvers.spca.foci import FocusTest, ZMap
from neurodr.solvers.spca.lesions import LesionPosterior, maximize_expected_dice
from neurodr.solvers.spca.pattern import Pattern, remove_suppressors
from neurodr.solvers.spca.penalties import RelativePenalty
from neurodr.solvers.spca.supervoxels import Supervoxels
from neurodr.solvers.spca.tissue import compute_outline, refit_background
from neurodr.solvers.view import View

PATTERN_SPARSITY = 1 / 3  # of the peak; keeps a compact pattern from filling `max_fraction`
_PROX_TOLERANCE, _MAX_PROX_ROUNDS = 1e-4, 8


@dataclass(frozen=True)
class MapSettings:
    """The user's constraints on an outcome's eigenimage. None selects the default rule."""

    sparsity: float | None
    smoothness: float | None
    quadratic: bool
    nonnegative: bool
    max_fraction: float
    fixed_size: bool  # whether the eigenimage fills `max_fraction`, even if it shows foci

    @property
    def has_explicit_size(self) -> bool:
        return self.fixed_size or bool(self.sparsity)


@dataclass(frozen=True)
class OutcomeMap:
    """An outcome's eigenimage."""

    values: Array  # (p,) of unit norm, or all zero
    flipped: bool  # whether the sign was reversed to satisfy `nonnegative`
    outline: str | None  # "tissue" or "lesions"; None for a pattern
    pattern_fwhm: float | None = None  # mm


@dataclass(frozen=True)
class OutcomeMapper:
    """Builds eigenimages at the resolution of the scans, under `settings`."""

    supervoxels: Supervoxels
    heat: HeatKernel  # on the voxels
    correlation_length: float
    settings: MapSettings

    def map_tissue(self, test: FocusTest, z_map: ZMap, threshold: float) -> OutcomeMap:
        """Outline the foci of `test` whose statistic in `z_map` exceeds `threshold`."""
        whitening, peaks, seeds = refit_background(test, z_map, threshold)
        subjects, labels = test.subjects, self.supervoxels.labels
        scan_weights = subjects.expand_to_scans(whitening.weights)
        slopes = subjects.view.tdot(scan_weights[:, None])[0] * self._inverse_units
        noise_std = estimate_robust_std(slopes[self.supervoxels.scales > 0])
        values = self._denoise_map(slopes, noise_std * self.correlation_length)
        if not self.settings.has_explicit_size:
            values = values * compute_outline(values, peaks[labels], seeds[labels], self.heat)
        return OutcomeMap(*self._apply_constraints(values), "tissue")

    def map_lesions(self, posterior: LesionPosterior) -> OutcomeMap:
        """Restrict the signed inclusion probabilities to the outline of highest expected Dice."""
        inclusion = posterior.inclusion[self.supervoxels.labels]
        values = posterior.sign * self._denoise_map(inclusion) * maximize_expected_dice(inclusion)
        return OutcomeMap(*self._apply_constraints(values), "lesions")

    def map_pattern(self, pattern: Pattern, view: View) -> OutcomeMap:
        """Threshold `pattern`, which was fitted to the scans of `view`."""
        values, fwhm = pattern.values[self.supervoxels.labels], pattern.fwhm
        if self.settings.smoothness == 0:
            scales = np.sqrt(self.supervoxels.scales * self._inverse_units)
            unsmoothed = view.tdot(pattern.scan_weights) * scales
            values, fwhm = remove_suppressors(*unsmoothed), 0.0
        elif self.supervoxels.heat is not self.heat:  # Interpolate between the supervoxels.
            values = self.heat.smooth(values, self.supervoxels.fwhm / 2)
        sparsity = 0.0 if self.settings.has_explicit_size else PATTERN_SPARSITY
        return OutcomeMap(*self._apply_constraints(self._denoise_map(values), sparsity), None, fwhm)

    @cached_property
    def _inverse_units(self) -> Array:
        """(p,) the reciprocal of the mean standard deviation of each connected structure.

        An effect is more uniform in the scans' own units than in z, which also follows the noise.
        """
        stds = invert_positive(self.supervoxels.scales)
        return invert_positive(self.heat.compute_structure_means(stds))

    def _denoise_map(self, values: Array, default_smoothness: float = 0.0) -> Array:
        """Apply the user's smoothing penalty, or `default_smoothness` in the units of `values`."""
        values, peak = values.astype(float), float(np.abs(values).max())
        smoothness = self.settings.smoothness
        if smoothness is None:
            smoothness = default_smoothness / (peak or 1.0)
        if not smoothness:
            return values
        relative = RelativePenalty(0.0, smoothness, self.settings.quadratic)
        prox = Prox(self.heat.graph, relative.scale_to_peak(peak, None), len(values), values.dtype)
        return prox.solve(values, _PROX_TOLERANCE, _MAX_PROX_ROUNDS).values

    def _apply_constraints(self, values: Array, default_sparsity: float = 0) -> tuple[Array, bool]:
        """Apply the sign, sparsity and size limits; return the unit map and whether it flipped."""
        settings, values = self.settings, values * (self.supervoxels.scales > 0)
        flipped = settings.nonnegative and values @ np.abs(values) < 0
        if settings.nonnegative:
            values = np.maximum(-values if flipped else values, 0)
        magnitudes = np.abs(values)
        values[magnitudes < (settings.sparsity or default_sparsity) * magnitudes.max()] = 0
        max_count = max(1, int(settings.max_fraction * len(values)))
        values[np.argsort(-magnitudes, kind="stable")[max_count:]] = 0
        return normalize_rows(values[None])[0], bool(flipped)
