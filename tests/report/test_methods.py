"""The methods text states what ran, and nothing else."""

import ast
import re
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from neurodr.report import steps
from neurodr.report.bibliography import REFERENCES, list_references
from neurodr.report.sections.methods import render_methods
from neurodr.results.run import Run

CITATION = re.compile(r"[A-Z][^\W\d]+(?: et al\.| and [A-Z][^\W\d]+)?, (?:19|20)\d\d\b")


@pytest.fixture
def fit_methods(neurodr, tmp_path):
    """A function that fits PCA with the given arguments, and returns both methods paragraphs."""

    def render_fit(*arguments):
        options = "--components", 1, "--no-report", "--overwrite", "-o", tmp_path / "run"
        neurodr("fit", "pca", *arguments, *options)
        return " ".join(render_methods(Run.read(tmp_path / "run")))

    return render_fit


def test_bibliography_equals_works_that_step_renderers_cite():
    sources = [ast.parse(path.read_text("utf-8")) for path in Path(steps.__path__[0]).glob("*.py")]
    constants = (node for tree in sources for node in ast.walk(tree))
    text = "\n".join(str(node.value) for node in constants if isinstance(node, ast.Constant))
    for citation in CITATION.findall(text):
        assert any(key.endswith(citation) for key in REFERENCES), citation
    assert [key for key in REFERENCES if key not in text] == []


def test_methods_name_each_requested_step_and_no_other(runs, fit_methods):
    expected_phrases = {
        ("--fwhm", 5): "5 mm FWHM",
        ("--min-mean", 1): "a mean of at least 1",
        ("--covariate", "age"): "adjusted for age",
        ("--site", "town"): "ComBat (Johnson et al., 2007)",
        ("--transform", f"{runs.score}=log"): "logarithm",
        ("--folds", 4): "4-fold",
        runs.atlas: "atlas.nii (8 regions)",
    }
    options = "--target", runs.score, *sum(expected_phrases, ())
    text = fit_methods(*runs.get_cohort_arguments(), *options)
    plain_text = " ".join(render_methods(Run.read(runs.ridge.directory)))
    for phrase in expected_phrases.values():
        assert phrase in text
        assert phrase not in plain_text
    for phrase in "9 permutations", "2 resamples":
        assert phrase in plain_text
        assert phrase not in text


def test_main_paragraph_is_short_and_has_references(runs):
    for page in runs.spca, runs.greedy, runs.associated, runs.applied:
        summary, details = render_methods(Run.read(page.directory))
        assert len(summary.split()) <= 260
        assert summary in page.text
        assert all(reference in page.text for reference in list_references(summary + details))


def test_methods_count_exclusions_by_reason_not_by_column_name(runs, fit_methods, tmp_path):
    images, _, table_path = runs.get_cohort_arguments()
    table = pd.read_csv(table_path)
    table.assign(corrupt=1 * (table.index < 7)).to_csv(tmp_path / "table.csv", index=False)
    text = fit_methods(images, "--table", tmp_path / "table.csv", "--where", "corrupt=0")
    assert "We analysed 40 scans" in text
    assert "We excluded 8 other scans" in text
    assert "inclusion criteria not met: 7" in text
    assert "quality control" not in text


@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize("has_mask", [False, True])
def test_methods_state_volume_mask_rule(neurodr, runs, fit_methods, tmp_path, has_mask, is_packed):
    arguments = [runs.get_cohort_arguments()[0], "--fwhm", 6]
    arguments += ["--mask", runs.atlas[1]] if has_mask else []
    if is_packed:
        neurodr("pack", *arguments, "-o", tmp_path / "scans.pack")
        arguments = [tmp_path / "scans.pack"]
    text = fit_methods(*arguments)
    assert "Gaussian of 6 mm FWHM" in text
    assert ("a given mask" in text) == has_mask
    assert ("at least 25% as many scans" in text) != has_mask


def test_methods_state_surface_mask_rule(fit_methods, tmp_path):
    values = np.random.default_rng(0).uniform(2, 3, (20, 10_242)).astype(np.float32)
    values[:1, :100] = values[:3, 100:200] = 0  # 95% and 85% coverage
    for index, row in enumerate(values):
        image = nib.MGHImage(row[:, None, None], np.eye(4))
        nib.save(image, tmp_path / f"sub-{index:02d}_lh.thickness.fsaverage5.mgh")
    text = fit_methods(tmp_path / "*.mgh")
    assert "at 10,142 vertices" in text
    assert "at least 90% as many scans" in text
    assert "voxel" not in text


def test_methods_state_lesion_mask_rule(fit_methods, tmp_path):
    rng = np.random.default_rng(0)
    lesions = np.zeros((30, 16, 16, 8), np.uint8)
    for index, (x, y) in enumerate(rng.integers(12, size=(30, 2))):
        lesions[index, x : x + 4, y : y + 4, 2:6] = 1
        nib.save(nib.Nifti1Image(lesions[index], np.eye(4)), tmp_path / f"s{index:02d}.nii")
    text = fit_methods(tmp_path / "*.nii", "--min-overlap", 3)
    assert f"at {np.sum(lesions.sum(axis=0) >= 3):,} voxels" in text
    assert "at least 3 scans" in text
    assert "as many scans" not in text


def test_methods_state_no_mask_or_atlas_for_table(runs, fit_methods):
    text = fit_methods("--features", runs.get_cohort_arguments()[0].parent / "features.csv")
    assert "48 scans" in text
    assert "at 8 features" in text
    assert not re.search("mask|voxel|atlas|smoothed", text)
