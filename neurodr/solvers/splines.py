"""Natural cubic splines with knots at quantiles."""

import numpy as np
import scipy
from scipy.linalg import null_space

from neurodr.arrays import Array

_SUBJECTS_PER_CURVE_TERM = 10


def choose_curve_count(subject_count: int, variable_count: int = 1) -> int:
    """Return the number of non-linear terms for each of `variable_count` numeric variables.

    It grows with `subject_count`, because a larger cohort can detect a smaller bias.
    """
    max_count = subject_count // (_SUBJECTS_PER_CURVE_TERM * max(variable_count, 1))
    return int(min(round(subject_count**0.25) - 1, max_count))


def choose_knots(values: Array, curve_count: int) -> Array:
    """Return at most `curve_count` + 2 distinct quantiles of `values`, with both extremes."""
    knots = np.unique(np.quantile(values, np.linspace(0, 1, curve_count + 2), method="nearest"))
    if curve_count and len(knots) == 2 < len(distinct := np.unique(values)):  # A dominant mode.
        return distinct[[0, len(distinct) // 2, -1]]
    return knots


def fit_curve_terms(values: Array, knots: Array) -> Array:
    """Return the (k - 2, k) values at k `knots` of the non-linear terms of a natural spline.

    Over `values` the terms are orthonormal and orthogonal to any line, so that the coefficient of
    the linear term remains the average slope.
    """
    if len(knots) < 3:
        return np.empty((0, len(knots)))
    cardinal = scipy.interpolate.CubicSpline(knots, np.eye(len(knots)), bc_type="natural")(values)
    curved = null_space(np.vander(values, 2).T @ cardinal)
    _, singular_values, axes = np.linalg.svd(cardinal @ curved, full_matrices=False)
    return axes @ curved.T * np.sqrt(len(values)) / singular_values[:, None]


def fit_spline_basis(values: Array, curve_count: int) -> scipy.interpolate.CubicSpline:
    """Return the line and at most `curve_count` curve terms, without the intercept.

    The result is called as `basis(x, derivative_order)`, and adds a last axis to `x`.
    """
    knots = choose_knots(values, curve_count) if len(values) else np.zeros(1)
    if len(knots) < 2:
        knots = knots[0] + np.arange(2.0)
    return scipy.interpolate.CubicSpline(knots, np.eye(len(knots))[:, 1:], bc_type="natural")
