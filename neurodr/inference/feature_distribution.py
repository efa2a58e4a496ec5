"""The training distribution of the adjusted features, and a new cohort's shift from it."""

from dataclasses import dataclass

import numpy as np

from neurodr.arrays import Array, Arrays
from neurodr.inference.dataset import Dataset
from neurodr.inference.harmonise import shrink_site_effects
from neurodr.solvers.view import View

_MIN_OUTLIER_RATIO = 1.5  # of the median distance; less is not far, however narrow the range
_MIN_VARIANCE_RATIO = 0.25  # limits the extrapolation of the linear model of a variance
_SCALE_PRIOR_COUNT = 3  # subjects' worth of evidence that a site's overall scale is unchanged


@dataclass(frozen=True)
class FeatureDistribution:
    """The mean and variance of each covariate-adjusted feature, as linear functions of outcomes.

    Conditioning on the outcomes keeps a younger or sicker cohort from passing for another scanner.
    """

    outcome_effects: Array  # (q, t) of the covariates on the outcomes
    mean_slopes: Array  # (t, p) on the outcomes' residuals
    variances: Array  # (p,) around that mean
    variance_slopes: Array  # (t, p)
    distance_quartiles: Array  # (3,) of `compute_distances` in training

    @classmethod
    def fit(cls, dataset: Dataset, view: View) -> FeatureDistribution:
        """Fit in one pass over `view`, the adjusted training scans of `dataset`."""
        outcomes, covariates = _get_uncensored_outcomes(dataset), dataset.covariates
        effects = np.zeros((covariates.shape[1], outcomes.shape[1]))
        for index, values in enumerate(outcomes.T):
            if (rows := ~np.isnan(values)).any():
                effects[:, index] = np.linalg.lstsq(covariates[rows], values[rows])[0]
        residuals = np.nan_to_num(outcomes - covariates @ effects)
        inverse = np.linalg.pinv(residuals, rcond=1e-8).astype(view.dtype)
        mean_slopes, variance_slopes = np.empty((2, len(inverse), view.shape[1]), view.dtype)
        variances, squares = np.empty(view.shape[1], view.dtype), np.zeros(view.shape[0])
        for columns, block in view.iterate_blocks():
            squares += np.einsum("ij,ij->i", block, block)
            mean_slopes[:, columns] = inverse @ block
            block -= np.dot(residuals.astype(view.dtype), mean_slopes[:, columns])
            np.square(block, out=block)
            variances[columns], variance_slopes[:, columns] = block.mean(axis=0), inverse @ block
        quartiles = np.quantile(np.sqrt(squares / view.shape[1]), [0.25, 0.5, 0.75])
        return cls(effects, mean_slopes, variances, variance_slopes, quartiles)

    def compute_distances(self, view: View) -> Array:
        """Return each scan's root mean square adjusted value, over the median in training."""
        squares = sum(np.einsum("ij,ij->i", block, block) for _, block in view.iterate_blocks())
        return np.sqrt(squares / view.shape[1]) / self.distance_quartiles[1]

    @property
    def max_distance(self) -> float:
        """Tukey's outer fence for `compute_distances`, on a logarithmic scale."""
        lower, median, upper = self.distance_quartiles
        return max(upper / median * (upper / lower) ** 3, _MIN_OUTLIER_RATIO)

    def compute_moments(self, dataset: Dataset, view: View, rows: Array) -> SiteMoments:
        """Compare `rows` of the adjusted scans `view` with those expected for their outcomes.

        A missing outcome counts as the one that the covariates predict.
        """
        outcomes = _get_uncensored_outcomes(dataset)[rows]
        residuals = np.nan_to_num(outcomes - dataset.covariates[rows] @ self.outcome_effects)
        mean_residuals = residuals.mean(axis=0)
        expected_variances = np.maximum(
            self.variances + mean_residuals @ self.variance_slopes,
            _MIN_VARIANCE_RATIO * self.variances,
        )
        means, variances = np.empty((2, view.shape[1]))
        for columns, block in view.take(rows).iterate_blocks():
            deviations = block - residuals @ self.mean_slopes[:, columns]
            means[columns], variances[columns] = deviations.mean(axis=0), deviations.var(axis=0)
        # A constant feature has a variance of the order of the rounding error.
        stds = np.sqrt(expected_variances) * (self.variances > 1e-10 * np.median(self.variances))
        divisors = np.where(stds > 0, stds, np.inf)
        subject_count = len(np.unique(dataset.groups[rows]))
        ratios = variances / divisors**2 * subject_count / max(subject_count - 1, 1)
        expected_means = mean_residuals @ self.mean_slopes
        return SiteMoments(means / divisors, ratios, expected_means, stds, subject_count)

    def to_arrays(self) -> Arrays:
        return dict(vars(self))


@dataclass(frozen=True)
class SiteMoments:
    """The p features of a group of new scans, relative to the training distribution."""

    shifts: Array  # (p,) mean deviations, in training standard deviations
    variance_ratios: Array  # (p,)
    expected_means: Array  # (p,)
    expected_stds: Array  # (p,) 0 for a feature that was constant in training
    subject_count: int

    def summarize_shift(self) -> dict[str, float]:
        """Return the mean shift, and its root mean square without the part due to sampling."""
        shifts, ratios = (x[self.expected_stds > 0] for x in (self.shifts, self.variance_ratios))
        mean_square = np.mean(shifts**2 - ratios / self.subject_count)
        return {"mean_shift": shifts.mean(), "rms_shift": np.sqrt(max(mean_square, 0))}

    def fit_correction(self, blocks: list[slice]) -> tuple[Array, Array]:
        """Return (p,) offsets and scales such that `(x - offsets) * scales` matches training.

        This is ComBat with the training cohort as its reference batch. Each of `blocks` is one
        measure, with its own priors.
        """
        offsets, scales = np.zeros(len(self.shifts)), np.ones(len(self.shifts))
        weight = self.subject_count / (self.subject_count + _SCALE_PRIOR_COUNT)
        for block in blocks:
            columns = np.arange(len(offsets))[block][self.expected_stds[block] > 0]
            shifts, ratios = shrink_site_effects(
                self.shifts[columns], self.variance_ratios[columns], self.subject_count
            )
            offsets[columns] = shifts * self.expected_stds[columns]
            scales[columns] = ratios ** (-weight / 2)
        return offsets + self.expected_means * (1 - 1 / scales), scales


def _get_uncensored_outcomes(dataset: Dataset) -> Array:
    """Return the (n, t) outcomes of `dataset`, with NaN for censored times."""
    return np.where([target.survival for target in dataset.targets], np.nan, dataset.values)
