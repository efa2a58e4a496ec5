"""Folds that keep each group together and never depend on an outcome."""

import numpy as np

from neurodr.arrays import Array


def assign_group_folds(
    groups: Array, n_folds: int, seed: int, strata: Array | None = None
) -> Array:
    """Return each row's fold, from 0. The (n,) `groups` are shuffled, and balanced by `strata`."""
    _, first_rows, codes = np.unique(groups, return_index=True, return_inverse=True)
    order = np.random.default_rng(seed).permutation(len(first_rows))
    if strata is not None:
        order = order[np.argsort(strata[first_rows][order], kind="stable")]
    return (np.argsort(order) % n_folds)[codes]
