"""A study on disk whose scans carry their number in their voxels, so that a join can be checked."""

import nibabel as nib
import numpy as np
import pytest

from neurodr.cohort.load import load_cohort
from neurodr.errors import InputError


class StudyFiles:
    def __init__(self, directory):
        self.directory, self.images = directory, directory / "images"
        self.names, self.tables = [], []

    @staticmethod
    def make_volume(number):
        return np.arange(27, dtype=np.float32).reshape(3, 3, 3) + 1000 + number

    def write_scans(self, *names):
        for name in names:
            path = self.images / (name if "." in name[-8:] else f"{name}.nii")
            path.parent.mkdir(parents=True, exist_ok=True)
            nib.save(nib.Nifti1Image(self.make_volume(len(self.names)), np.eye(4)), path)
            self.names.append(name)
        return self

    def write_table(self, *lines, name=None):
        self.tables.append(self.directory / (name or f"table{len(self.tables) + 1}.csv"))
        self.tables[-1].write_bytes("\n".join(lines).encode() + b"\n")
        return self

    def write_column(self, name, *cells):
        """One scan and one row for each cell."""
        ids = [f"s{number:02d}" for number in range(len(cells))]
        rows = (f'{id_},"{cell}"' for id_, cell in zip(ids, cells, strict=True))
        return self.write_scans(*ids).write_table(f"id,{name}", *rows)

    def load(self, images=None, **options):
        return load_cohort(images or self.images, **{"table": self.tables} | options)

    def get_scan_numbers(self, cohort):
        return (cohort.X[:, -1] - self.make_volume(0).max()).astype(int).tolist()

    def load_targets(self, images=None, target="y", **options):
        """Return each scan's outcome in order of writing, or None if it is excluded."""
        cohort = self.load(images, target=target, **options)
        values = dict(zip(self.get_scan_numbers(cohort), cohort.targets.iloc[:, 0], strict=True))
        return [values.get(number) for number in range(len(self.names))]

    def get_error_message(self, images=None, **options):
        with pytest.raises(InputError) as error:
            self.load(images, **options)
        return str(error.value)


@pytest.fixture
def study(tmp_path):
    return StudyFiles(tmp_path)
