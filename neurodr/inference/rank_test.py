"""The held-out test that scans and a battery of scores share at least k dimensions."""

from collections.abc import Sequence

import numpy as np

from neurodr.arrays import Array
from neurodr.inference.significance import compute_p_value
from neurodr.solvers.cox import standardize_columns

# One fold's held-out subjects: their (n, k) scores on the scans' side and on the battery's.
type ScorePair = tuple[Array, Array]


def compute_rank_p_values(folds: Sequence[ScorePair]) -> Array:
    """Return (k,) one-sided p-values that each mode adds a dimension to the earlier ones.

    The modes are tested in order, and a p-value is never below an earlier one, which controls the
    family-wise error. With several `folds` the variance is doubled, because two subjects in
    different folds each train the model that scores the other.
    """
    variance_factor = 1 if len(folds) == 1 else 2
    p_values = []
    for rank in range(1, folds[0][0].shape[1] + 1):
        terms = np.concatenate(
            [_compute_rank_terms(brain[:, :rank], battery[:, :rank]) for brain, battery in folds]
        )
        variance = variance_factor * np.sum(terms**2)
        p_values.append(compute_p_value(terms.sum() / np.sqrt(variance) if variance else 0.0))
    return np.maximum.accumulate(p_values)


def _compute_rank_terms(brain_scores: Array, battery_scores: Array) -> Array:
    """Return (n,) terms whose mean is the determinant of the scores' cross-covariance matrix.

    If scans and battery share fewer than k dimensions, the determinant has expectation 0 for any k
    pairs of scores that other subjects chose. A partial correlation given the earlier modes has
    not: those measure their factors with error, and the last pair picks up what they miss. The
    terms are each subject's influence on the determinant, which is the product of the last pair's
    residuals from instrumental-variable regressions on the earlier pairs.
    """
    brain, battery = (standardize_columns(x)[0] for x in (brain_scores, battery_scores))
    covariance = brain.T @ battery / len(brain)
    inverse = np.linalg.pinv(covariance[:-1, :-1])
    brain_residuals = brain[:, -1] - brain[:, :-1] @ (covariance[-1, :-1] @ inverse)
    battery_residuals = battery[:, -1] - battery[:, :-1] @ (inverse @ covariance[:-1, -1])
    return np.linalg.det(covariance[:-1, :-1]) * brain_residuals * battery_residuals
