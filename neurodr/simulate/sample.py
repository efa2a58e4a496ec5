"""The brain design as a small clinical study, for the manual's examples."""

from dataclasses import replace

import numpy as np
import pandas as pd

from neurodr.simulate.brain import Brain, simulate_brain
from neurodr.simulate.cohort import Simulation, classify_diagnosis
from neurodr.simulate.regions import make_parcellation

_REGIONS = 40


def simulate_sample(n_scans: int = 180, seed: int = 0, voxel_size: float = 6.0) -> Simulation:
    """Simulate two clinics in which age lowers both grey matter and MMSE."""
    cohort = simulate_brain(n_scans, seed, voxel_size, loading=0.8)
    rng = np.random.default_rng([seed, 1])
    age = rng.uniform(60, 90, n_scans).round()
    mmse = (cohort.table["score"] - (age - 75) / 10).round().clip(0, 30).astype(int)
    table = pd.DataFrame(
        {
            "id": cohort.table["id"],
            "clinic": np.where(np.arange(n_scans) < 2 * n_scans // 3, "A", "B"),
            "age": age.astype(int),
            "MMSE": mmse,
            "diagnosis": classify_diagnosis(mmse.to_numpy()),
        }
    )
    aged = cohort.X - (age[:, None] - 75) / 1000
    return replace(
        cohort,
        X=(np.round(aged * 256) / 256).astype(np.float32),  # Few digits, so that files are small.
        table=table,
        parameters={"loading": cohort.parameters["loading"]},
        atlas=make_parcellation(Brain(voxel_size, rng), _REGIONS),
    )
