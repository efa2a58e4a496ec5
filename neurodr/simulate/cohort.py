"""A simulated cohort in memory, and on disk as a user would have it."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd

from neurodr.arrays import Array
from neurodr.cohort.cohort import Atlas
from neurodr.parallel.threads import map_in_threads
from neurodr.spaces.volume import VolumeSpace

# A score's correlation with its cause, whose square is the most that R² can be.
RELIABILITY, HIGH_RELIABILITY = 0.8, 0.9


@dataclass(frozen=True, eq=False)
class Simulation:
    X: Array  # (n, p) float32
    space: VolumeSpace
    table: pd.DataFrame  # `id`, `score`, and whatever else the design has
    truth: Array  # (p,) or (k, p): non-zero where the effect lies
    parameters: dict[str, Any] = field(default_factory=dict)  # truth.json
    atlas: Atlas | None = None

    def write(self, directory: Path) -> None:
        """Write images/, clinical.csv, mask.nii.gz, truth.nii.gz, truth.json and any atlas."""
        (directory / "images").mkdir(parents=True)

        def save_scan(row: int) -> None:
            name = f"{self.table['id'].iloc[row]}.nii.gz"
            nib.save(self.space.image(self.X[row]), directory / "images" / name)

        list(map_in_threads(save_scan, range(len(self.X))))
        self.table.to_csv(directory / "clinical.csv", index=False)
        nib.save(self.space.build_mask_image(), directory / "mask.nii.gz")
        nib.save(self.space.image(self.truth), directory / "truth.nii.gz")
        (directory / "truth.json").write_text(json.dumps(self.parameters, indent=2) + "\n")
        if self.atlas:
            nib.save(self.space.image(self.atlas.labels), directory / "atlas.nii.gz")
            names = pd.Series(self.atlas.names, name="name").rename_axis("index")
            names.to_csv(directory / "atlas.tsv", sep="\t")


def make_participant_ids(n_scans: int, seed: int) -> list[str]:
    """Return `n_scans` IDs that differ between seeds, as those of two cohorts would."""
    return [f"sub-{seed}{number:05d}" for number in range(1, n_scans + 1)]


def add_measurement_noise(
    cause: Array, rng: np.random.Generator, reliability: float = RELIABILITY
) -> Array:
    """Return a unit-variance measurement whose correlation with `cause` is `reliability`."""
    return reliability * cause + np.sqrt(1 - reliability**2) * rng.standard_normal(len(cause))


def classify_diagnosis(score: Array) -> Array:
    """Label each `score` by the conventional MMSE cut-off of 24."""
    return np.where(score < 24, "patient", "control")


def make_clinical_table(impairment: Array, seed: int, **truths: Array) -> pd.DataFrame:
    """Build a table whose score falls with the unit-variance `impairment`."""
    score = 25 - 3 * impairment
    ids = make_participant_ids(len(score), seed)
    columns = {"id": ids, "score": score.round(3), "diagnosis": classify_diagnosis(score)}
    return pd.DataFrame(columns | {name: values.round(4) for name, values in truths.items()})
