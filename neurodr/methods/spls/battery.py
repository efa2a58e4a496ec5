"""A battery of scores as one standardised matrix, with missing scores imputed."""

import numpy as np

from neurodr.arrays import Array


def standardize_battery(scores: Array) -> Array:
    """Standardise the (n, t) `scores`, and replace each NaN by its conditional mean.

    The conditional mean is the regression on the subject's other scores. Its correlation matrix
    treats missing scores as average, which keeps it positive semi-definite.
    """
    is_missing = np.isnan(scores)
    masked = np.ma.masked_array(scores, is_missing)
    battery = ((masked - masked.mean(axis=0)) / masked.std(axis=0)).filled(0.0)
    correlation = battery.T @ battery / len(battery)
    np.fill_diagonal(correlation, 1)
    for pattern in np.unique(is_missing[is_missing.any(axis=1)], axis=0):
        rows = (is_missing == pattern).all(axis=1)
        inverse = np.linalg.pinv(correlation[np.ix_(~pattern, ~pattern)], hermitian=True)
        slopes = inverse @ correlation[np.ix_(~pattern, pattern)]
        battery[np.ix_(rows, pattern)] = battery[np.ix_(rows, ~pattern)] @ slopes
    return battery
