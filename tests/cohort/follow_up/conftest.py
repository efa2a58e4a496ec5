import nibabel as nib
import numpy as np
import pytest

from neurodr.cohort.load import load_cohort


@pytest.fixture
def load(tmp_path):
    """Load scans, given as names or as names with their brightness, beside tables of text."""

    def load_scans(scans, *tables, **options):
        directory = tmp_path / str(len(list(tmp_path.iterdir())))
        (directory / "images").mkdir(parents=True)
        levels = scans if isinstance(scans, dict) else {x: i for i, x in enumerate(scans.split())}
        for name, level in levels.items():
            volume = np.arange(27, dtype=np.float32).reshape(3, 3, 3) + 100 + level
            nib.save(nib.Nifti1Image(volume, np.eye(4)), directory / "images" / f"{name}.nii")
        paths = [directory / f"table{number}.csv" for number in range(len(tables))]
        for path, text in zip(paths, tables, strict=True):
            path.write_text("\n".join(text.split()) + "\n")
        return load_cohort(directory / "images", table=paths, **options)

    return load_scans
