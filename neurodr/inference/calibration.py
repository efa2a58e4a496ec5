"""Prediction intervals, calibrated probabilities and absolute risks, from held-out predictions."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import expit, exprel, logit, ndtri

from neurodr.arrays import Array, Arrays
from neurodr.inference.dataset import Dataset
from neurodr.outcomes.survival import SurvivalOutcome
from neurodr.solvers.glm import fit_glm

COVERAGE = 0.95
MIN_CONFORMAL_SUBJECTS = 19  # with fewer, the 95% conformal quantile is infinite
_GRID_SIZE = 101
_RANK_BANDWIDTH = 0.15
_SLOPE_PRIOR_STD = 0.5  # of the calibration slope, around 1
_MIN_AT_RISK = 10
_HORIZON_COUNT = 3
_IMPUTATION_COUNT = 8  # times between two visits, over which an event is spread
_make_empty = partial(np.empty, 0)


@dataclass(frozen=True)
class Calibration:
    """What the held-out predictions of one target imply for a new scan.

    The default changes no prediction and adds no column.
    """

    intercept: float = 0.0  # added to the linear predictor
    slope: float = 1.0  # multiplies the images' part of the linear predictor
    lower: float = -np.inf  # with `upper`, the range of a known instrument
    upper: float = np.inf
    percentiles: Array = field(default_factory=_make_empty)  # (101,) of the held-out predictions
    knots: Array = field(default_factory=_make_empty)  # (g,) increasing predictions
    half_widths: Array = field(default_factory=_make_empty)  # (g,) of the interval, at the knots
    horizons: Array = field(default_factory=_make_empty)  # (h,) times after the scan
    risks: Array = field(default_factory=_make_empty)  # (h, g) cumulative incidence, at the knots
    # The regression of a score's image term on its residual from the covariates' prediction.
    image_line: Array = field(default_factory=_make_empty)  # (2,) intercept and slope
    image_std: float = 0.0  # around that line

    @classmethod
    def fit(
        cls, dataset: Dataset, target_index: int, predicted: Array, without_images: Array
    ) -> Calibration:
        """Fit to the (n,) held-out `predicted` of a target, and those `without_images`."""
        rows = dataset.find_observed_rows(target_index)
        observed, predicted = dataset.values[rows, target_index], predicted[rows]
        groups = np.unique(dataset.groups[rows], return_inverse=True)[1]
        weights = 1 / np.bincount(groups)[groups]  # Each subject or family counts once.
        calibration = cls()
        if isinstance(outcome := dataset.get_outcome(target_index, rows), SurvivalOutcome):
            calibration = _fit_risks(outcome, predicted)
        elif outcome.is_binary:
            offset = _compute_log_odds(without_images[rows])
            from_images = _compute_log_odds(predicted) - offset
            calibration = _fit_logistic_calibration(observed, offset, from_images, weights)
            linear = calibration.intercept + offset + calibration.slope * from_images
            predicted = expit(linear)
        else:
            if groups.max() + 1 >= MIN_CONFORMAL_SUBJECTS:
                calibration = fit_conformal_interval(observed, predicted, weights)
            residuals, from_images = (x - without_images[rows] for x in (observed, predicted))
            design = np.column_stack([np.ones(len(rows)), residuals])
            line = np.linalg.lstsq(design, from_images)[0]
            std = float(np.std(from_images - design @ line))
            calibration = replace(calibration, image_line=line, image_std=std)
        return replace(
            calibration, percentiles=np.quantile(predicted, np.linspace(0, 1, _GRID_SIZE))
        )

    def build_columns(
        self, predicted: Array, control_counts: Array | float = np.inf
    ) -> dict[str, Array]:
        """Return the limits of the interval, or the risks, for the (n,) `predicted`.

        An interval includes the error of a site offset that `control_counts` controls estimated.
        """
        if len(self.half_widths):
            offset_errors = ndtri((1 + COVERAGE) / 2) * self.image_std / np.sqrt(control_counts)
            half_widths = np.hypot(
                np.interp(predicted, self.knots, self.half_widths), offset_errors
            )
            return {
                "predicted_low": np.clip(predicted - half_widths, self.lower, self.upper),
                "predicted_high": np.clip(predicted + half_widths, self.lower, self.upper),
            }
        return {
            f"risk_at_{horizon:g}": np.interp(predicted, self.knots, risks)
            for horizon, risks in zip(self.horizons, self.risks, strict=True)
        }

    def compute_percentiles(self, predicted: Array) -> Array:
        """Return the percentile of each of `predicted` in the training cohort; NaN if unknown."""
        if not len(self.percentiles):
            return np.full(len(predicted), np.nan)
        return 100 * _compute_mid_ranks(self.percentiles, predicted)

    def to_arrays(self) -> Arrays:
        return {name: np.asarray(value) for name, value in vars(self).items()}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Calibration:
        values: dict[str, Any] = {name: array[()] for name, array in arrays.items()}
        return cls(**values)


def fit_conformal_interval(observed: Array, predicted: Array, weights: Array) -> Calibration:
    """Fit locally weighted conformal intervals (Lei et al. 2018) to (n,) held-out predictions.

    Each absolute residual is divided by the mean of the others at predictions of similar rank.
    `weights` sum to 1 within each subject, so that coverage holds for a scan of a new subject.
    """
    errors, ordered = np.abs(observed - predicted), np.sort(predicted)
    knots = np.unique(np.quantile(predicted, np.linspace(0, 1, _GRID_SIZE)))
    distances = _compute_mid_ranks(ordered, knots)[:, None] - _compute_mid_ranks(ordered, predicted)
    kernel = weights * np.exp(-0.5 * (distances / _RANK_BANDWIDTH) ** 2)
    sums, counts = kernel @ errors, kernel.sum(axis=1)
    scales = (np.interp(predicted, knots, sums) - weights * errors) / (
        np.interp(predicted, knots, counts) - weights
    )
    scores = errors / np.maximum(scales, np.finfo(float).tiny ** 0.5)
    level = min(COVERAGE * (1 + 1 / weights.sum()) - 1e-9, 1)
    quantile = np.quantile(scores, level, method="inverted_cdf", weights=weights)
    return Calibration(knots=knots, half_widths=quantile * sums / counts)


def _compute_mid_ranks(ordered: Array, values: Array) -> Array:
    """Return the fraction of the sorted array `ordered` below each of `values`; ties count half."""
    positions = (np.searchsorted(ordered, values, side) for side in ("left", "right"))
    return np.add(*positions) / (2 * len(ordered))


def _compute_log_odds(probabilities: Array) -> Array:
    return logit(probabilities.clip(1e-12, 1 - 1e-12))


def _fit_logistic_calibration(
    observed: Array, offset: Array, from_images: Array, weights: Array
) -> Calibration:
    """Fit an intercept, and a slope on the (n,) log odds `from_images` that is shrunk towards 1."""
    design = np.column_stack([np.ones(len(observed)), from_images])
    ridge = np.array([0, _SLOPE_PRIOR_STD**-2])
    intercept, change = fit_glm(design, observed, True, offset + from_images, ridge, weights)
    return Calibration(intercept, max(1 + change, 0.0))


def _fit_risks(survival: SurvivalOutcome, log_hazards: Array) -> Calibration:
    """Tabulate the cumulative incidence from cause-specific Cox models on the (n,) `log_hazards`.

    The horizons are the latest round times at which enough subjects are still at risk.
    """
    # An event that was first seen at a visit is spread evenly over the interval before it.
    fractions = (np.arange(_IMPUTATION_COUNT) + 0.5) / _IMPUTATION_COUNT
    starts = survival.last_event_free
    imputed = (starts + np.outer(fractions, survival.values - starts)).round(10)
    durations = ((starts + survival.values) / 2).round(10)
    last_time = np.sort(durations)[-_MIN_AT_RISK:][0]
    horizons = np.outer(10.0 ** np.arange(-2, 6), [1, 2, 5]).ravel()
    horizons = horizons[horizons <= last_time][-_HORIZON_COUNT:]
    margin = np.ptp(log_hazards) or 1
    knots = np.linspace(log_hazards.min() - margin, log_hazards.max() + margin, 3 * _GRID_SIZE)
    times, time_index = np.unique(imputed.ravel(), return_inverse=True)
    design = np.column_stack([np.ones(len(log_hazards)), log_hazards])

    def compute_hazards(events: Array, min_slope: float) -> Array:
        """Return Breslow's (g, times) hazard increments of the (n,) `events`, at the knots."""
        if not events.any():
            return np.zeros((len(knots), len(times)))
        outcome = SurvivalOutcome(durations, events, np.zeros(len(events)))
        slope = max(outcome.fit_null_model(design)[1], min_slope)
        exits, event_counts = (
            np.bincount(time_index, np.tile(values, _IMPUTATION_COUNT))
            for values in (np.exp(slope * log_hazards), events)
        )
        return np.outer(np.exp(slope * knots), event_counts / exits[::-1].cumsum()[::-1])

    hazards = compute_hazards(survival.event, 0)
    totals = hazards + compute_hazards(survival.competing, -np.inf)
    event_free = np.exp(totals - totals.cumsum(axis=1))
    increments = event_free * exprel(-totals) * hazards
    return Calibration(
        knots=knots, horizons=horizons, risks=(times <= horizons[:, None]) @ increments.T
    )
