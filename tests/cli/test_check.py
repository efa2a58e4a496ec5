import shutil

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

N_SCANS = 30


def save_volume(path, volume):
    nib.save(nib.Nifti1Image(volume.astype(np.float32), np.eye(4)), path)


@pytest.fixture
def study(tmp_path):
    """The arguments that load a small study."""
    rng = np.random.default_rng(0)
    (tmp_path / "images").mkdir()
    anatomy = rng.uniform(1, 3, (6, 6, 6))
    for scan in range(N_SCANS):
        save_volume(
            tmp_path / f"images/p{scan:02d}_MR1.nii", anatomy + rng.normal(0, 0.1, anatomy.shape)
        )
    table = {
        "id": [f"p{scan:02d}_MR1" for scan in range(N_SCANS)] + ["p02_MR2"],
        "MMSE": [-1, *rng.integers(20, 31, N_SCANS)],
        "recall": [*rng.integers(0, 15, N_SCANS - 1), 999, 3],
        "age": ["89+", "89+", *rng.integers(60, 89, N_SCANS - 1)],
        "clinic": "A",
    }
    pd.DataFrame(table).to_csv(tmp_path / "clinical.csv", index=False)
    return [tmp_path / "images", "--table", tmp_path / "clinical.csv"]


def test_check_prints_included_and_excluded_scans(neurodr, study, tmp_path):
    images = study[0]
    shutil.copy(images / "p03_MR1.nii", images / "stranger.nii")
    save_volume(images / "p02_MR2.nii", nib.load(images / "p02_MR1.nii").get_fdata() + 0.01)
    save_volume(images / "p04_MR1.nii", nib.load(images / "p04_MR1.nii").get_fdata() * 1000)
    save_volume(tmp_path / "atlas.nii", np.indices((6, 6, 6))[0] // 2)
    options = ["--target", "MMSE", "--covariate", "age", "--atlas", tmp_path / "atlas.nii"]
    output = neurodr("check", *study, *options, "--keep-outliers").stdout
    for expected in (
        "32 scans found; 30 used, from 29 subjects.",
        "MMSE (target): 30 values, 0 missing; median",
        "-1 in 1 row",
        "89+ in 2 rows",
        "no value of MMSE (1): p00_MR1.nii",
        "no row in the table (1): stranger.nii",
        "p04_MR1.nii: its values are",
        "p02_MR1, p02_MR2",
        "The atlas covers 67%",
        "GB of memory",
        "fit would accept",
    ):
        assert expected in output


def test_check_reports_all_problems_together(neurodr, study):
    save_volume(study[0] / "p07_MR1.nii", np.ones((5, 6, 6)))
    (study[0] / "p08_MR1.nii").write_bytes(b"")
    options = ["--target", "MSME", "--target", "recall", "--target", "clinic", "--where", "age"]
    result = neurodr("check", *study, *options, status=2)
    for expected in ("p07_MR1", "p08_MR1", "Did you mean 'MMSE'", "recall=999", "not a condition"):
        assert expected in result.stderr
    assert "fit would refuse" in result.stdout


@pytest.mark.parametrize(
    "options",
    [
        "--target MMSE",
        "--target clinic",
        "--target recall",
        "--target recall --missing recall=999",
        "--target MMSE --folds site",
        "--target MMSE --folds 40",
        "--target MMSE --where age>85",
        "--target MMSE --transform age=log",
    ],
)
def test_check_rejects_same_inputs_as_fit(neurodr, study, tmp_path, options):
    status = 0 if options in ("--target MMSE", "--target recall --missing recall=999") else 2
    arguments = [*study, *options.split(), "--quiet"]
    checked = neurodr("check", *arguments, status=status)
    fitted = neurodr("fit", "pca", *arguments, "--no-report", "-o", tmp_path / "run", status=status)
    if status:
        assert checked.stderr.splitlines()[-1] == fitted.stderr.splitlines()[-1]


def test_check_rejects_job_above_memory_limit(neurodr, study, monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "1")
    assert "Slurm" in neurodr("check", *study, status=2).stderr


def test_check_writes_page_despite_problems(neurodr, study, tmp_path):
    page = tmp_path / "out" / "check.html"
    neurodr("check", *study, "--target", "MMSE", "--target", "recall", "-o", page, status=2)
    assert "recall=999" in page.read_text() and "MMSE" in page.read_text()
    assert len(pd.read_csv(tmp_path / "out" / "check_cohort.csv")) == N_SCANS + 1
    assert "--overwrite" in neurodr("check", *study, "-o", page.parent, status=2).stderr
