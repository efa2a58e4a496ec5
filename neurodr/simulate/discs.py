"""The five-disc simulation of de Pierrefeu et al. (2018): three weak, smooth components."""

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter

from neurodr.simulate.cohort import Simulation, make_participant_ids
from neurodr.spaces.volume import VolumeSpace

_SIDE = 100
_RADIUS = 7
_CENTRES = ([(25, 25), (25, 75)], [(75, 25), (75, 75)], [(50, 50)])
_FACTOR_SDS = (0.1, 0.08, 0.05)


def simulate_discs(n_scans: int = 250, seed: int = 0) -> Simulation:
    """Simulate two pairs of discs and a central one; the first factor is the score."""
    rng = np.random.default_rng(seed)
    x, y = np.indices((_SIDE, _SIDE))
    truth = np.array(
        [sum(np.hypot(x - i, y - j) <= _RADIUS for i, j in centres) for centres in _CENTRES], float
    )
    factors = rng.standard_normal((n_scans, len(truth)))
    images = np.tensordot(factors * _FACTOR_SDS, truth, 1)
    images += rng.standard_normal(images.shape)
    X = gaussian_filter(images, (0, 1, 1)).reshape(n_scans, -1)
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    mask = np.ones((_SIDE, _SIDE, 1), bool)
    table = pd.DataFrame(
        {"id": make_participant_ids(n_scans, seed), "score": factors[:, 0].round(4)}
    )
    return Simulation(
        X.astype(np.float32),
        VolumeSpace(mask, np.eye(4), mask.shape, np.eye(4)),
        table,
        truth.reshape(len(truth), -1),
        {"factor_sds": list(_FACTOR_SDS)},
    )
