import re

import nibabel as nib
import numpy as np
import pandas as pd

from neurodr.cohort.check import CheckResult
from neurodr.report.check import write_check_files


def test_check_page_draws_columns_scans_mask_and_atlas(runs):
    page = runs.checked
    assert page.headlines == ["A fit would accept this cohort."]
    assert "47 of 48 scans" in page.text
    assert "secret0x00" in page.text  # the scan without a row
    assert page.tags.count("img") == 5
    assert not page.figures


def test_check_page_lists_unmatched_ids_before_routine_reasons(tmp_path):
    lines = [(f"a{n}", f"a{n}.nii", "t.csv", n, False, "no value of X") for n in range(600)]
    lines += [(f"b{n}", "", "t.csv", n, False, "no scan") for n in range(240)]
    lines += [("c", "c.nii", "", None, False, "no row in the table")]
    inclusion = pd.DataFrame(lines, columns=["id", "image", "table", "row", "used", "reason"])
    write_check_files(
        CheckResult(["A problem."], inclusion=inclusion, routine_reasons={"no value of X"}),
        tmp_path / "check.html",
    )
    html = (tmp_path / "check.html").read_text(encoding="utf-8")
    groups = re.findall("<summary>(.*?)</summary>", html)
    assert groups == ["No row in the table (1)", "No scan (240)", "No value of X (600)"]
    assert "b239 (t.csv" in html
    assert "a499.nii and 100 more" in html
    assert "check_cohort.csv" in html


def test_check_page_lists_problems_without_cohort(tmp_path):
    write_check_files(CheckResult(["No scans in <b>.", "No table."]), tmp_path / "check.html")
    html = (tmp_path / "check.html").read_text(encoding="utf-8")
    assert "A fit would be refused: 2 problems." in html
    assert "No scans in &lt;b&gt;." in html


def test_check_page_counts_lesion_overlap(neurodr, tmp_path):
    for subject in range(12):
        lesion = np.zeros((30, 8, 8), np.uint8)
        lesion[2 * subject : 2 * subject + 5, 2:6, 2:6] = 1  # three overlap, at most
        nib.save(nib.Nifti1Image(lesion, np.eye(4)), tmp_path / f"p{subject:02d}.nii")
    neurodr("check", tmp_path, "-o", tmp_path / "out")
    html = (tmp_path / "out/check.html").read_text(encoding="utf-8")
    assert "how many subjects have damage at each voxel, at most 3." in html
