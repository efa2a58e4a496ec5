"""The map of each outcome of `spca`, and its statistic maps."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np

from neurodr.arrays import Array
from neurodr.methods.model import Outcome
from neurodr.methods.spca.components import SparseComponents, check_subject_count
from neurodr.methods.spca.settings import Settings
from neurodr.parallel.once import cache_across_threads
from neurodr.solvers.smoothing import HeatKernel, build_membership_matrix
from neurodr.solvers.spca.foci import FocusTest, MarginalTest
from neurodr.solvers.spca.lesions import LesionModel, LesionPosterior, Spheres
from neurodr.solvers.spca.outcome_map import OutcomeMap, OutcomeMapper
from neurodr.solvers.spca.pattern import fit_pattern
from neurodr.solvers.spca.subjects import SubjectMeans
from neurodr.solvers.spca.supervoxels import Supervoxels
from neurodr.solvers.spca.tissue import find_isolated_peaks
from neurodr.solvers.view import Scans, View
from neurodr.spaces.coordinates import compute_coordinates
from neurodr.spaces.lesions import detect_lesions

_LESION_SAMPLE_SIZE = 256  # scans
_CACHED_ANALYSIS_COUNT = 2  # lets `infer` reuse the work of `solve`; each refers to (n, m) scans
_CLUSTER_TESTS = {"foci": "the focus test", "pattern": "the maximum correlation"}


@dataclass(frozen=True)
class _ObservedScans:
    """The scans that have an outcome, and the work that outcomes with the same rows share."""

    view: View
    groups: Array  # (n,)
    supervoxels: Supervoxels
    pooled_scans: Array | None  # (n, m), if the cohort is small
    get_spheres: Callable[[], Spheres | None]

    @property
    @cache_across_threads
    def subjects(self) -> SubjectMeans:
        if len(np.unique(self.groups)) == len(self.groups):
            return self.scans
        smoothed = None if self.pooled_scans is None else self.scans.smoothed
        return SubjectMeans(self.view, self.groups, self.supervoxels, self.pooled_scans, smoothed)

    @property
    @cache_across_threads
    def scans(self) -> SubjectMeans:
        """One row for each scan, which keeps the variation within subjects."""
        rows = np.arange(len(self.groups))
        return SubjectMeans(self.view, rows, self.supervoxels, self.pooled_scans)

    @property
    @cache_across_threads
    def lesion_model(self) -> LesionModel | None:
        spheres = self.get_spheres()
        return LesionModel(self.subjects, spheres) if spheres else None


class OutcomeAnalysis:
    """The tests and maps of one outcome. Only the focus test is computed before it is needed."""

    def __init__(self, observed: _ObservedScans, residuals: Array, mapper: OutcomeMapper) -> None:
        self._observed, self._mapper = observed, mapper
        self._values, *self._variants = residuals
        self._test = FocusTest(observed.subjects, self._values, self._variants)

    @cached_property
    def _posterior(self) -> LesionPosterior | None:
        model = self._observed.lesion_model
        return model.sample_posterior(self._values) if model else None

    @cached_property
    def _lesion_map(self) -> OutcomeMap | None:
        if self._mapper.settings.fixed_size or not self._posterior:
            return None
        return _discard_empty(self._mapper.map_lesions(self._posterior))

    @cached_property
    def _threshold(self) -> float | None:
        return self._test.compute_threshold()

    @cached_property
    def foci(self) -> OutcomeMap | None:
        """The map, if it is focal. Prediction, and so a permutation, needs only this."""
        test, mapper = self._test, self._mapper
        if self._threshold is not None:
            return self._lesion_map or _discard_empty(
                mapper.map_tissue(test, test.z_map, self._threshold)
            )
        if not self._observed.get_spheres() and (peaks := find_isolated_peaks(test)):
            return _discard_empty(mapper.map_tissue(test, *peaks))
        return None

    @cached_property
    def outcome_map(self) -> OutcomeMap:
        """The outcome's eigenimage."""
        if outline := self.foci or self._lesion_map:
            return outline
        pattern = fit_pattern(self._observed.scans, self._values)
        return self._mapper.map_pattern(pattern, self._observed.view)

    @property
    def details(self) -> dict[str, Any]:
        """The description of the map and the focus test, for run.json."""
        test, kind = self._test, "foci" if self.foci and self._threshold is not None else "pattern"
        return {
            "kind": kind,
            "outline": self.outcome_map.outline,
            "correction": _CLUSTER_TESTS[kind],
            "pattern_fwhm": self.outcome_map.pattern_fwhm,
            "flipped": self.outcome_map.flipped,
            "peak_z": float(test.z_map.z[test.z_map.statistic.argmax()]),
            "fwhm": 0.0 if test.z_map.scale else self._observed.supervoxels.fwhm,
            "contrasts": None if test.subjects.basis is None else len(test.outcome),
            "variance_ratio": test.whitening.variance_ratio,
        }

    def compute_statistic_maps(self) -> dict[str, Array]:
        """Return the (p,) maps of `Fit.maps` by kind."""
        observed, labels = self._observed, self._observed.supervoxels.labels
        marginal = MarginalTest(observed.scans, self._values, observed.groups, self._variants)
        # A correlation of the opposite sign is no evidence for a cluster of the eigenimage.
        signed_map = self.outcome_map.values * (-1 if self.outcome_map.flipped else 1)
        is_consistent = marginal.z_map.z[labels] * signed_map >= 0
        maps = {
            "z": self._test.z_map.z[labels],
            "logp": np.log10(1 / self._test.compute_p_values())[labels],
            "logp_pattern": np.log10(1 / marginal.compute_p_values())[labels] * is_consistent,
        }
        return maps | ({"inclusion": self._posterior.inclusion[labels]} if self._posterior else {})


def _discard_empty(outcome_map: OutcomeMap) -> OutcomeMap | None:
    return outcome_map if outcome_map.values.any() else None


class OutcomeMapFitter:
    """The outcome-independent work of the maps, cached for each set of observed rows."""

    def __init__(
        self,
        view: View,
        groups: Array,
        heat: HeatKernel,
        supervoxels: Supervoxels,
        pooled_scans: Array | None,
        components: SparseComponents,
        settings: Settings,
        mask: Any,
    ) -> None:
        mapper = OutcomeMapper(
            supervoxels, heat, components.correlation_length, settings.build_map_settings()
        )
        self.details: dict[str, Any] = {
            "fwhm": supervoxels.fwhm,
            "multiscale_offset": supervoxels.multiscale_offset,
            "cells": None if supervoxels.heat is heat else supervoxels.heat.n_nodes,
        }
        source = view.scans.source
        build_spheres = partial(_build_spheres, source, mask, supervoxels)
        get_spheres = partial(source.compute_once, "spheres", supervoxels.heat, build_spheres)

        @lru_cache(maxsize=2)
        def get_observed_scans(key: bytes) -> _ObservedScans:
            rows = np.frombuffer(key, np.intp)
            subject_codes = check_subject_count(groups[rows])
            pooled = pooled_scans
            if pooled is not None and len(rows) < len(pooled):
                pooled = pooled[rows]
            return _ObservedScans(view.take(rows), subject_codes, supervoxels, pooled, get_spheres)

        @lru_cache(maxsize=_CACHED_ANALYSIS_COUNT)
        def get_analysis(rows_key: bytes, values_key: bytes) -> OutcomeAnalysis:
            observed = get_observed_scans(rows_key)
            residuals = np.frombuffer(values_key).reshape(-1, len(observed.groups))
            return OutcomeAnalysis(observed, residuals, mapper)

        self._get_analysis = get_analysis

    def analyze(self, outcome: Outcome) -> OutcomeAnalysis:
        """Run the focus test of `outcome` on its observed rows, or return a recent result."""
        rows = outcome.observed_rows
        residuals = np.array([outcome.residual, *outcome.variants], float)[:, rows]
        return self._get_analysis(rows.tobytes(), residuals.tobytes())


def _build_spheres(scans: Scans, mask: Any, supervoxels: Supervoxels) -> Spheres | None:
    """Return the lesion model's candidates, or None unless `scans` are lesions with coordinates.

    A space records whether it holds lesions. For any other `mask`, the same rule reads `scans`.
    """
    if not supervoxels.fwhm:
        return None
    if (is_focal := getattr(mask, "focal", None)) is None:
        rows = slice(0, None, -(-scans.shape[0] // _LESION_SAMPLE_SIZE))
        is_focal = detect_lesions(scans.read_block(rows, slice(None)))
    if not is_focal or (coordinates := compute_coordinates(mask)) is None:
        return None
    sums = build_membership_matrix(supervoxels.labels) @ coordinates
    centroids = sums / np.bincount(supervoxels.labels)[:, None]
    return Spheres.from_coordinates(centroids, supervoxels.fwhm)
