"""Site-specific slopes on covariates, for the covariates whose effect may differ by site.

If a slope differs by site in both the scans and the outcome, the scans seem to predict the outcome.
Random slopes would leave part of that bias, so the slopes are fixed effects. In small sites they
cost many degrees of freedom, so an F test selects the covariates that get them.
"""

import numpy as np
import pandas as pd
from scipy.special import betainc

from neurodr.arrays import Array
from neurodr.inference.significance import (
    HeldOutTest,
    compute_column_basis,
    compute_group_means,
    normalize_columns,
    select_held_out_test,
)
from neurodr.solvers.linalg import residualize, residualize_on_basis

# Far above 0.05, because omitting a confounder causes bias and a needless term only costs power.
SELECTION_ALPHA = 0.2


def select_site_slopes(
    columns: Array, sites: Array, response: Array, nuisance: Array, groups: Array
) -> Array:
    """Return (n, k) orthonormal products of the (n,) `sites` with some of the (n, c) `columns`.

    Columns are selected in order, if their products improve the fit of the (n,) `response`. The
    result is orthogonal to the (n, q) `nuisance`. The F test has the units of the held-out test.
    Its level falls with the cost of the products, to 0 at half of the residual degrees of freedom.
    """
    is_between_groups = select_held_out_test(response, groups) is HeldOutTest
    units = groups if is_between_groups else np.arange(len(groups))
    indicators = pd.get_dummies(sites).to_numpy(float)
    basis = compute_column_basis(normalize_columns(compute_group_means(nuisance, units)))
    residuals = residualize_on_basis(basis, compute_group_means(response[:, None], units)[:, 0])
    selected, total_df = [], len(basis) - basis.shape[1]
    for column in columns.T:
        products = indicators * column[:, None]
        means = normalize_columns(compute_group_means(products, units))
        added = compute_column_basis(residualize_on_basis(basis, means))
        remaining = residualize_on_basis(added, residuals)
        added_df, residual_df = added.shape[1], len(basis) - basis.shape[1] - added.shape[1]
        if not added_df or residual_df < 1 or not residuals.any():
            continue
        unexplained = remaining @ remaining / (residuals @ residuals)
        p_value = betainc(residual_df / 2, added_df / 2, min(unexplained, 1))  # of the F statistic
        if p_value < SELECTION_ALPHA * (2 * residual_df / total_df - 1):
            selected.append(products)
            basis, residuals = np.hstack([basis, added]), remaining
    if not selected:
        return columns[:, :0]
    return compute_column_basis(residualize(normalize_columns(np.hstack(selected)), nuisance))
