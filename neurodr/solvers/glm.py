"""Small dense linear and logistic regressions, with an offset and a ridge penalty."""

from collections.abc import Callable

import numpy as np
from scipy.special import expit

from neurodr.arrays import Array

# Keeps the coefficients of standardised columns finite under separation; negligible otherwise.
SEPARATION_RIDGE = 1e-3
_MAX_NEWTON_STEPS = 50


def compute_deviance(values: Array, linear: Array, binary: bool) -> Array:
    """Return each observation's squared error or, if `binary`, -2 times its log-likelihood."""
    return 2 * (np.logaddexp(0, linear) - values * linear) if binary else (values - linear) ** 2


def apply_inverse_link(linear: Array, binary: bool | Array) -> Array:
    """Return the expected outcome under `linear`. `binary` may have one value per column."""
    return np.where(binary, expit(linear), linear)


def fit_glm(
    design: Array,
    values: Array,
    binary: bool,
    offset: Array | float = 0.0,
    ridge: Array | float = 0.0,
    weights: Array | None = None,
) -> Array:
    """Return the (q,) coefficients that minimise Σ weight_i deviance_i + Σ ridge_j coefficient_j².

    `design` is (n, q) and may be rank deficient. The model is logistic if `binary`.
    """
    weights = np.ones(len(values)) if weights is None else weights
    scale = np.sqrt(np.einsum("ij,ij->j", design, design) / len(design))
    scale[scale == 0] = 1
    penalty = ridge / scale**2
    if binary:
        penalty = penalty + SEPARATION_RIDGE
        return _fit_logistic(design / scale, values, offset, penalty, weights) / scale
    root = np.sqrt(weights)
    weighted = design * root[:, None]
    normal = weighted.T @ weighted / np.outer(scale, scale) + np.diag(penalty)
    return np.linalg.lstsq(normal, (values - offset) * root @ weighted / scale, 1e-12)[0] / scale


def minimize_loss(
    compute_loss: Callable[[Array], float],
    compute_derivatives: Callable[[Array], tuple[Array, Array]],
    coefficient_count: int,
) -> Array:
    """Minimise a convex loss by Newton's method with step halving, starting from zero.

    `compute_derivatives` returns the score (the negative gradient) and the information matrix.
    """
    coefficients = np.zeros(coefficient_count)
    loss = compute_loss(coefficients)
    for _ in range(_MAX_NEWTON_STEPS):
        score, information = compute_derivatives(coefficients)
        step = np.linalg.solve(information, score)
        if score @ step < 1e-10:
            return coefficients + step
        while (trial_loss := compute_loss(coefficients + step)) > loss:
            step /= 2
        coefficients, loss = coefficients + step, trial_loss
    return coefficients


def _fit_logistic(
    design: Array, values: Array, offset: Array | float, penalty: Array, weights: Array
) -> Array:
    def compute_loss(coefficients: Array) -> float:
        deviances = compute_deviance(values, offset + design @ coefficients, True)
        return weights @ deviances + penalty @ coefficients**2

    def compute_derivatives(coefficients: Array) -> tuple[Array, Array]:
        fitted = expit(offset + design @ coefficients)
        score = design.T @ (weights * (values - fitted)) - penalty * coefficients
        return score, (design.T * (weights * fitted * (1 - fitted))) @ design + np.diag(penalty)

    return minimize_loss(compute_loss, compute_derivatives, design.shape[1])
