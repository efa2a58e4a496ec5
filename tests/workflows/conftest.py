from dataclasses import dataclass
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from scipy.ndimage import gaussian_filter

SHAPE = (10, 9, 6)
AFFINE = np.diag([3.0, 3.0, 3.0, 1.0])


@dataclass
class CohortFiles:
    """A cohort on disk, in which thinning of one corner lowers MMSE."""

    directory: Path
    volumes: np.ndarray
    rows: pd.DataFrame

    def save(self):
        self.images.mkdir(parents=True)
        for name, volume in zip(self.rows["id"], self.volumes, strict=True):
            image = nib.Nifti1Image(volume.astype(np.float32), AFFINE)
            nib.save(image, self.images / f"{name}.nii")
        self.rows.to_csv(self.table, index=False)
        labels = 1 + (np.indices(SHAPE)[0] >= 4) + 2 * (np.indices(SHAPE)[1] >= 4)
        nib.save(nib.Nifti1Image(labels.astype(np.uint8), AFFINE), self.atlas)
        return self

    @property
    def images(self):
        return self.directory / "images"

    @property
    def table(self):
        return self.directory / "table.csv"

    @property
    def atlas(self):
        return self.directory / "atlas.nii"


@pytest.fixture(scope="session")
def draw(tmp_path_factory):
    """Return a function that simulates an unsaved cohort, which a test may modify."""

    def draw_cohort(seed=0, n=80, severity=0.0, prefix=None):
        rng = np.random.default_rng(seed)
        disease = severity + rng.standard_normal(n)
        noise = gaussian_filter(rng.standard_normal((n, *SHAPE)), (0, 0.7, 0.7, 0.7), mode="wrap")
        volumes = 2.5 + 0.1 * noise / noise.std()
        volumes[:, :4, :4] -= 0.08 * disease[:, None, None, None]
        score = 24 - 2 * disease + 0.7 * rng.standard_normal(n)
        rows = pd.DataFrame(
            {
                "id": [f"{prefix or f'c{seed}'}x{number:03d}" for number in range(n)],
                "MMSE": score.clip(0, 30).round(2),
                "dx": np.where(score < 23.5, "AD", "CN"),
                "age": rng.uniform(60, 90, n).round(1),
                "sex": rng.choice(["F", "M"], n),
                "site": rng.choice([f"{seed}a", f"{seed}b", f"{seed}c"], n),
            }
        )
        return CohortFiles(tmp_path_factory.mktemp("cohort"), volumes, rows)

    return draw_cohort


@pytest.fixture(scope="session")
def cohort(draw):
    return draw().save()


@pytest.fixture(scope="session")
def fit(neurodr, tmp_path_factory):
    def run_fit(files, *options, method="spca", target="MMSE"):
        output = tmp_path_factory.mktemp("run") / method
        inputs = files.images, "--table", files.table, "--target", target
        neurodr("fit", method, *inputs, *options, "-o", output, "--no-report")
        return output

    return run_fit


@pytest.fixture(scope="session")
def fitted(fit, cohort):
    return fit(cohort)


@pytest.fixture(scope="session")
def apply(neurodr, tmp_path_factory):
    def run_apply(model, files, *options, status=0):
        output = tmp_path_factory.mktemp("applied") / "run"
        inputs = model, files.images, "--table", files.table
        result = neurodr("apply", *inputs, *options, "-o", output, "--no-report", status=status)
        return output, result.stderr

    return run_apply
