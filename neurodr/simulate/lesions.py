"""Binary lesion maps, in which damage to one region and lesion volume drive the score."""

from dataclasses import replace

import numpy as np
import pandas as pd

from neurodr.simulate.brain import Brain
from neurodr.simulate.cohort import (
    RELIABILITY,
    Simulation,
    add_measurement_noise,
    make_participant_ids,
)
from neurodr.simulate.regions import make_parcellation

_TERRITORY, _SCATTER = np.array([42.0, -12.0, 12.0]), 14.0  # mm, around either insula
_CRITICAL, _CRITICAL_RADIUS = np.array([-48.0, 10.0, 14.0]), 14.0  # the left frontal operculum
_MEDIAN_RADIUS = 20.0


def simulate_lesions(n_scans: int = 300, seed: int = 0, voxel_size: float = 4.0) -> Simulation:
    """Simulate spherical lesions in the territory of either middle cerebral artery."""
    rng = np.random.default_rng(seed)
    anatomy = Brain(voxel_size, rng)
    coordinates = anatomy.space.locate_columns(np.arange(anatomy.space.n_features)).to_numpy()
    centres = rng.normal(_TERRITORY, _SCATTER, (n_scans, 3))
    centres[:, 0] *= rng.choice([-1, 1], n_scans)
    radii = rng.lognormal(np.log(_MEDIAN_RADIUS), 0.3, n_scans)
    spheres = zip(centres, radii, strict=True)
    X = np.array(
        [np.linalg.norm(coordinates - centre, axis=1) < radius for centre, radius in spheres],
        np.float32,
    )
    critical = np.linalg.norm(coordinates - _CRITICAL, axis=1) < _CRITICAL_RADIUS
    deficit = X[:, critical].mean(axis=1) + 2 * X.mean(axis=1)
    score = 50 - 10 * add_measurement_noise(deficit / (deficit.std() or 1), rng)
    table = pd.DataFrame({"id": make_participant_ids(n_scans, seed), "score": score.round(1)})
    parameters = {"r2_limit": round(RELIABILITY**2, 2)}
    return Simulation(
        X,
        replace(anatomy.space, focal=True),
        table,
        critical * 1.0,
        parameters,
        make_parcellation(anatomy, 100),
    )
