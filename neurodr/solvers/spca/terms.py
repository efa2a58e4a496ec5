"""Additive nonlinear terms: each feature x enters as x, tanh(x) and |tanh(x)|.

The expansion lets an effect saturate or be one-sided, as those of lesions and atrophy are.
"""

from dataclasses import dataclass

import numpy as np

from neurodr.arrays import Array
from neurodr.solvers.spca.features import Features
from neurodr.solvers.view import View

_ROW_BATCH_SIZE = 128


def expand_terms(values: Array) -> Array:
    """Expand (n, m) feature `values` to their (n, 3, m) terms."""
    terms = np.empty((len(values), 3, values.shape[1]), values.dtype)
    terms[:, 0] = values
    np.abs(np.tanh(values, out=terms[:, 1]), out=terms[:, 2])
    return terms


@dataclass(frozen=True)
class NonlinearTerm[F: Features]:
    """The part of t predictions that is nonlinear in `features`. Its mean slope is zero."""

    features: F
    coefficients: Array  # (t, 3, m)

    def predict(self, view: View) -> Array:
        """Return the (n, t) values of this term for the rows of `view`."""
        coefficients = self.coefficients.reshape(len(self.coefficients), -1)
        predicted, rows = np.zeros((view.shape[0], len(coefficients))), np.arange(view.shape[0])
        for start in rows[::_ROW_BATCH_SIZE] if coefficients.any() else ():
            batch = rows[start : start + _ROW_BATCH_SIZE]
            terms = expand_terms(self.features.transform(view.take(batch)).astype(float))
            predicted[batch] = terms.reshape(len(batch), -1) @ coefficients.T
        return predicted

    def compute_secant_weights(self, view: View, reference: View, target_index: int) -> Array:
        """Return (n, p) voxel weights that give this term's change from `reference` to `view`.

        They are the mean gradient on the straight line between each pair of rows.
        """
        start, end = (self.features.transform(rows).astype(float) for rows in (reference, view))
        changes = expand_terms(end) - expand_terms(start)
        rises = np.einsum("nkm,km->nm", changes, self.coefficients[target_index])
        slopes = np.divide(rises, end - start, out=np.zeros_like(rises), where=end != start)
        return self.features.to_voxels(slopes)


class TrainingTerms[F: Features]:
    """The terms of the training scans, with each of the three kinds at the same total variance."""

    def __init__(self, features: F, values: Array, design: Array, nonlinear: bool) -> None:
        """Expand the (n, m) `values` of `features`, and adjust the terms for the (n, q) `design`.

        If `nonlinear` is False, the tanh terms are zero.
        """
        self._features = features
        terms = expand_terms(values)
        derivatives = 1 - terms[:, 1] ** 2
        self._mean_derivatives = np.array(
            [np.ones(values.shape[1]), derivatives.mean(0), (np.sign(values) * derivatives).mean(0)]
        )
        variances = np.array([terms[:, kind].var(axis=0).sum(dtype=float) for kind in range(3)])
        # |tanh| can be constant to within rounding, as when there are two scans.
        is_used = (variances > 1e-8 * variances[0]) & [True, nonlinear, nonlinear]
        self._scales = 1 / np.sqrt(np.where(is_used, variances, np.inf))[:, None]
        terms *= self._scales.astype(terms.dtype)
        self.view = View.fit(terms.reshape(len(terms), -1), design=design)

    def split_predictor(self, duals: Array) -> tuple[Array, NonlinearTerm[F], Array]:
        """Split the predictors with (n, t) dual coefficients `duals` at their mean slopes.

        Returns the (t, p) mean slopes on the voxels, the nonlinear remainder, and the (n, t)
        values of that remainder for the training scans.
        """
        coefficients = self.view.tdot(duals).reshape(duals.shape[1], 3, -1) * self._scales
        slopes = np.sum(coefficients * self._mean_derivatives, axis=1)
        coefficients[:, 0] -= slopes
        scaled = coefficients / np.where(self._scales > 0, self._scales, np.inf)
        fitted = self.view.scans.dot(scaled.reshape(len(scaled), -1).astype(self.view.dtype))
        weights = self._features.to_voxels(slopes.astype(self.view.dtype))
        return weights, NonlinearTerm(self._features, coefficients), fitted
