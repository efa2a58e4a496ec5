import io
import shutil
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest

from neurodr import InputError, load_model

FIXTURES = Path(__file__).parents[1] / "fixtures" / "models-1"


@pytest.fixture
def model(tmp_path):
    return Path(shutil.copy(FIXTURES / "spca" / "model.npz", tmp_path))


def update_archive(path, **changes):
    np.savez(path, **dict(np.load(path)) | changes)


@pytest.mark.parametrize("fraction", [0, 0.01, 0.5, 0.99])
def test_load_model_rejects_truncated_file(model, fraction):
    model.write_bytes(model.read_bytes()[: int(fraction * model.stat().st_size)])
    with pytest.raises(InputError, match="truncated"):
        load_model(model)


def test_load_model_rejects_flipped_bit(model):
    content = bytearray(model.read_bytes())
    content[content.index(np.load(model)["model.weights"].tobytes())] ^= 1
    model.write_bytes(content)
    with pytest.raises(InputError, match="CRC"):
        load_model(model)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format_version": 99}, "later neurodr"),
        ({"method": "unheard of"}, "not a neurodr model"),
        ({"offsets": np.zeros((1, 3))}, "not a neurodr model"),
        ({"design": np.array([{"pickled": 1}])}, "not a neurodr model"),
    ],
)
def test_load_model_rejects_invalid_archive(model, changes, message):
    update_archive(model, **changes)
    with pytest.raises(InputError, match=message):
        load_model(model)


def test_load_model_rejects_oversized_header_before_allocating(model):
    header = io.BytesIO()
    layout = {"descr": "<f8", "fortran_order": False, "shape": (10**7, 10**7)}
    np.lib.format.write_array_header_1_0(header, layout)
    with ZipFile(model, "a") as archive:
        archive.writestr("huge.npy", header.getvalue())
    with pytest.raises(InputError, match="more than the file holds"):
        load_model(model)


def test_load_model_requires_matching_training_scans_for_lle(tmp_path):
    shutil.copytree(FIXTURES / "lle", tmp_path, dirs_exist_ok=True)
    update_archive(tmp_path / "training_scans.npz", of=np.zeros(3))
    with pytest.raises(InputError, match="another run"):
        load_model(tmp_path)
    (tmp_path / "training_scans.npz").unlink()
    with pytest.raises(InputError, match="does not exist"):
        load_model(tmp_path)
