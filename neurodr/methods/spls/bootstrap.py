"""Bootstrap standard errors of the modes' loadings."""

from collections.abc import Sequence

import numpy as np

from neurodr.arrays import Array
from neurodr.methods.spls.tuning import ModeSetting, StandardizedScans
from neurodr.parallel.threads import map_in_threads
from neurodr.solvers.sparse_pls import deflate_cross_covariance, solve_lasso_mode

RESAMPLE_COUNT = 100
_BATCH_SIZE = 10


def estimate_loading_errors(
    scans: StandardizedScans,
    battery: Array,
    groups: Array,
    settings: Sequence[ModeSetting],
    loadings: Array,
    seed: int,
) -> Array:
    """Return the root mean square change of the (k, t) `loadings` over resamples of `groups`.

    Each resample selects its voxels again, at the FWHM and sparsity in `settings`. It starts from
    `loadings`, which fixes the modes' order and sign, and omits the smoothing penalty.
    """
    group_codes = np.unique(groups, return_inverse=True)[1]
    group_count = group_codes.max() + 1
    probabilities = np.full(group_count, 1 / group_count)
    counts = np.random.default_rng(seed).multinomial(group_count, probabilities, RESAMPLE_COUNT)

    def refit_batch(batch_counts: Array) -> Array:
        products = scans.compute_products(battery, batch_counts[:, group_codes])
        smoothed = {
            fwhm: np.split(scans.heat.smooth(products, fwhm), len(batch_counts))
            for fwhm in {setting.fwhm for setting in settings}
        }
        refitted = np.empty((len(batch_counts), *loadings.shape))
        for index, mode in np.ndindex(refitted.shape[:2]):
            setting = settings[mode]
            deflated = deflate_cross_covariance(
                smoothed[setting.fwhm][index], refitted[index, :mode]
            )
            refitted[index, mode] = solve_lasso_mode(
                deflated, setting.sparsity, loadings[mode]
            ).loadings
        return refitted

    batches = np.split(counts, RESAMPLE_COUNT // _BATCH_SIZE)
    resampled = np.concatenate(list(map_in_threads(refit_batch, batches)))
    return np.sqrt(np.mean((resampled - loadings) ** 2, axis=0))
