"""The sentence, table and figure of each finding agree with one another and with the raw data."""

import html
import re
from dataclasses import dataclass
from itertools import product

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy import ndimage

from neurodr.report.maps import select_leading_indices
from neurodr.report.renderers.brain import BrainRenderer
from neurodr.report.renderers.features import FeatureRenderer
from neurodr.report.renderers.overlays import build_overlay
from neurodr.report.sections.anatomy import TargetAnatomy
from neurodr.results.run import Run
from neurodr.spaces.csv_files import read_table

N_SUBJECTS, SHAPE = 80, (8, 8, 6)
COMMANDS = ["associate", "fit spca", "fit greedy", "fit group-lasso", "fit ridge"]
SPACES = ["table", "volume", "lesions"]
# "widespread" has a suppressor: a region whose weight and correlation have opposite signs.
EFFECTS = ["both_signs", "widespread", "null"]
OUTCOMES = ["score", "diagnosis"]
ALL_CASES = list(product(COMMANDS, SPACES, EFFECTS, OUTCOMES))
QUICK_CASES = [
    ("associate", "table", "widespread", "score"),
    ("associate", "volume", "both_signs", "diagnosis"),
    ("fit greedy", "table", "widespread", "score"),
    ("fit spca", "lesions", "both_signs", "score"),
]


@dataclass
class Cohort:
    arguments: tuple
    data: np.ndarray  # (n, 32) for a table, or (n, *SHAPE)
    outcome: np.ndarray


def write_generated_cohort(directory, space, effect, outcome_kind, seed):
    """Write a cohort with 32 regions, whose outcome has a random sign."""
    rng = np.random.default_rng(seed)
    factor, nuisance = rng.standard_normal((2, N_SUBJECTS))
    loadings, shared = np.zeros(32), np.zeros(32)
    if effect == "both_signs":
        loadings[[0, 1]], loadings[[30, 31]] = -1.5, 1.2
    elif effect == "widespread":
        loadings[:], shared[:] = -rng.uniform(0.9, 1.4, 32), 0.6
        loadings[5], shared[5], loadings[[30, 31]], shared[[30, 31]] = -0.5, 1.5, 0.7, 0
    regional = np.outer(factor, loadings) + np.outer(nuisance, shared)
    regional += 0.5 * rng.standard_normal(regional.shape)
    outcome = rng.choice([-1, 1]) * factor + 0.5 * rng.standard_normal(N_SUBJECTS)
    outcome = outcome if outcome_kind == "score" else (outcome > 0).astype(int)
    ids = [f"s{index:03d}" for index in range(N_SUBJECTS)]
    pd.DataFrame({"id": ids, "y": outcome}).to_csv(directory / "table.csv", index=False)
    table = "--table", directory / "table.csv", "--target", "y"
    if space == "table":
        features = pd.DataFrame(20 + regional, pd.Index(ids, name="id")).add_prefix("region_")
        features.to_csv(directory / "features.csv")
        return Cohort(("--features", directory / "features.csv", *table), regional, outcome)
    x, y, z = np.indices(SHAPE)
    labels = 8 * (x // 2) + 2 * (y // 2) + z // 3
    noise = ndimage.gaussian_filter(rng.standard_normal((N_SUBJECTS, *SHAPE)), (0, 0.7, 0.7, 0.7))
    scans = regional[:, labels] + 2 * noise
    scans = 1.0 * (scans > np.quantile(scans, 0.85, axis=0)) if space == "lesions" else 20 + scans
    affine = nib.affines.from_matvec(4 * np.eye(3), [-14, -14, -10])
    (directory / "images").mkdir()
    for name, scan in zip(ids, scans, strict=True):
        nib.save(nib.Nifti1Image(scan.astype(np.float32), affine), directory / f"images/{name}.nii")
    nib.save(nib.Nifti1Image((labels + 1).astype(np.int16), affine), directory / "atlas.nii")
    arguments = directory / "images", "--atlas", directory / "atlas.nii", *table
    return Cohort(arguments, scans, outcome)


def parse_direction(text):
    """Return 1 or -1 if higher values go with a higher or lower outcome, and 0 if unstated."""
    match = re.search(r"\b(higher|lower)\b", text)
    return {"higher": 1, "lower": -1}[match[1]] if match else 0


def parse_listed_findings(page):
    """Return the direction of the sentence above each bullet of the summary, by location."""
    listed = {}
    for sentence, items in re.findall(r"<p>([^<]*:)</p>\s*<ul>(.*?)</ul>", page.summary_html, re.S):
        for item in re.findall("<li>(.*?)</li>", items):
            location = html.unescape(item).rpartition(": ")[0]
            listed.setdefault(location, set()).add(parse_direction(sentence))
    return listed


def check_figure(run, brain_map, finding_set, signs):
    """Check the drawn colour and emphasis of each finding, given its sign in the table."""
    [(renderer, part)] = BrainRenderer.from_run(run).split_map(brain_map)
    if isinstance(renderer, FeatureRenderer):
        axes = Figure().subplots()
        renderer.build_chart(part, 18).draw(axes)
        bars = dict(zip((text.get_text() for text in axes.texts), axes.containers[0], strict=True))
        drawn = [finding for finding in signs if finding.location in bars]
        assert {signs[f] for f in drawn if f.is_supported} == {
            signs[f] for f in finding_set.supported if f in signs
        }
        colours = {finding: np.array([bars[finding.location].get_facecolor()]) for finding in drawn}
    else:
        overlay = build_overlay(part)
        colours = {finding: overlay.get_colours(finding.columns) / 255 for finding in signs}
    for finding, rgba in colours.items():
        if finding.direction != "none":
            expected = signs[finding] or np.sign(finding.effect)
            assert (np.sign(rgba[:, 0] - rgba[:, 2]) == expected).all()
            if finding_set.criterion:
                assert ((rgba[:, 3] > 0.5) == finding.is_supported).all()
    assert finding_set.criterion in " ".join(brain_map.notes)
    assert [parse_direction(label) for label in brain_map.direction_labels] == [-1, 1]


def check_agreement(runs, directory, case, seed):
    command, space, effect, outcome_kind = case
    cohort = write_generated_cohort(directory, space, effect, outcome_kind, seed)
    options = ("--permutations", 199) if command == "associate" else ("--folds", 3)
    page = runs.run_command(*command.split(), *cohort.arguments, *options, "--seed", seed)
    run = Run.read(page.directory)
    anatomy = TargetAnatomy.load(run, run.targets[0])
    data = cohort.data if space == "table" else cohort.data[:, run.space.mask]
    listed = parse_listed_findings(page)
    for finding_set in filter(lambda entry: entry.findings, anatomy.findings.sets):
        leading = finding_set.select_leading(15)
        rows = page.get_table_rows(f"{finding_set.source}_y")
        signs = {}
        for finding, row in zip(leading, rows, strict=True):
            location, direction, effect_text = list(row.values())[:3]
            assert location == " ".join(finding.location.split())
            signs[finding] = parse_direction(direction)
            if finding.is_supported and signs[finding]:
                correlation = np.corrcoef(data[:, finding.columns].mean(axis=1), cohort.outcome)
                assert signs[finding] == np.sign(correlation[0, 1])
                assert signs[finding] == (-1 if effect_text.startswith("−") else 1)
            if "p ≤" in finding_set.criterion:
                is_significant = float(row["Corrected p"].lstrip("< ")) <= 0.05
                assert (row["Meets the criterion"] == "yes") == is_significant
                assert bool(signs[finding]) == is_significant
        if finding_set is anatomy.listed_set and anatomy.is_reported:
            supported = [finding for finding in signs if finding.is_supported]
            assert set().union(*listed.values()) == {signs[finding] for finding in supported}
            for location, directions in listed.items():
                assert directions <= {signs[f] for f in supported if f.location == location}
        if not (brain_map := anatomy.maps[finding_set.map_name]).is_empty:
            check_figure(run, brain_map, finding_set, signs)
    assert bool(listed) == bool(anatomy.listed_set and anatomy.is_reported)
    assert listed or effect == "null"
    if command == "associate" and space == "table":
        assert "TFCE" not in page.summary
        assert "cluster" not in page.summary
        clusters = read_table(page.directory / "clusters.csv")
        for direction, count in clusters["direction"].value_counts().items():
            word = "higher" if direction == "positive" else "lower"
            assert re.search(rf"\b{word}\b[^:]* in {count} regions? \(", page.summary)


@pytest.mark.parametrize("case", QUICK_CASES, ids="-".join)
def test_findings_agree_in_sentence_table_and_figure(runs, tmp_path, case):
    check_agreement(runs, tmp_path, case, seed=0)


@pytest.mark.slow
@pytest.mark.parametrize("case", ALL_CASES, ids="-".join)
def test_findings_agree_for_every_kind_of_run(runs, tmp_path, case):
    check_agreement(runs, tmp_path, case, seed=1 + ALL_CASES.index(case))


@given(st.lists(st.tuples(st.booleans(), st.booleans()), min_size=1), st.integers(2, 20))
def test_select_leading_indices_keeps_every_supported_direction(items, count):
    signs, supported = np.array(items).T
    indices = select_leading_indices(signs, supported, count)
    assert len(indices) == min(count, len(items))
    assert supported[indices].sum() == min(count, supported.sum())
    assert set(signs[indices][supported[indices]]) == set(signs[supported])
