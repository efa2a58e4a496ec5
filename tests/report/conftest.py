import html
import json
import re
import shutil
from functools import cache
from html.parser import HTMLParser

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from neurodr.report.page import write_report
from neurodr.report.renderers.volume import VolumeRenderer
from neurodr.spaces.csv_files import read_table, write_table
from neurodr.spaces.volume import VolumeSpace

SHAPE = (14, 16, 12)
# Names that need escaping in HTML and in matplotlib.
SCORE = "<script>$x_{$"
REGION = "<script>alert(1)</script> $\\left$"


def build_reoriented_image(volume, axis_codes):
    """Return the RAS `volume` as an image that is stored along `axis_codes`, such as "LAS"."""
    transform = nib.orientations.ornt_transform(
        nib.orientations.axcodes2ornt("RAS"), nib.orientations.axcodes2ornt(axis_codes)
    )
    affine = nib.affines.from_matvec(4 * np.eye(3), [-26, -30, -22])
    return nib.Nifti1Image(volume.astype(np.float32), affine).as_reoriented(transform)


def build_phantom_volumes():
    """Return a box that is brighter on the right, and a left, anterior, superior patch."""
    mean, patch = np.zeros((2, *SHAPE))
    mean[1:-1, 1:-1, 1:-1] = 5
    mean[9:-1, 1:-1, 1:-1] = 10
    patch[2:5, 10:13, 7:10] = 1
    return mean, patch


@pytest.fixture
def phantom():
    """A function from axis codes to the phantom's renderer and its patch as a (p,) map."""

    def build_phantom(axis_codes):
        mean, patch = (build_reoriented_image(v, axis_codes) for v in build_phantom_volumes())
        mask = mean.get_fdata() > 0
        space = VolumeSpace(mask, mean.affine, mask.shape, mean.affine)
        return VolumeRenderer(space, mean.get_fdata(), None, None), patch.get_fdata()[mask]

    return build_phantom


def write_cohort(directory, seed):
    """Write 48 LAS scans whose patch rises with the score; every ID starts with "secret"."""
    rng = np.random.default_rng(seed)
    mean, patch = build_phantom_volumes()
    factor = rng.standard_normal(48)
    table = pd.DataFrame(
        {
            "id": [f"secret{seed}x{number:02d}" for number in range(48)],
            SCORE: 20 + 3 * factor + rng.standard_normal(48),
            "noise": rng.standard_normal(48),
            "group": np.where(factor + 0.3 * rng.standard_normal(48) < 0, "ill", "control"),
            "age": rng.uniform(60, 90, 48),
            "town": ["north", "south"] * 24,
        }
    )
    table["years"], table["died"] = np.exp(2 - factor) + 0.1, np.arange(48) % 4 > 0
    table["isControl"] = table["group"] == "control"
    (directory / "images").mkdir()
    for name, amplitude in zip(table["id"], factor, strict=True):
        scan = mean + 0.5 * amplitude * patch + 0.3 * (mean > 0) * rng.standard_normal(SHAPE)
        nib.save(build_reoriented_image(scan, "LAS"), directory / "images" / f"{name}.nii")
    table.iloc[1:].to_csv(directory / "table.csv", index=False)
    features = {"id": table["id"], REGION: -factor + 0.5 * rng.standard_normal(48)}
    features |= {f"left f{number}": rng.standard_normal(48) for number in range(7)}
    pd.DataFrame(features).to_csv(directory / "features.csv", index=False)
    x, y, z = np.indices(SHAPE)
    labels = 1 + (x > 6) + 2 * (y < 8) + 4 * (z < 6)
    nib.save(build_reoriented_image(labels, "RAS"), directory / "atlas.nii")
    names = {"index": range(1, 9), "name": [REGION, *(f"other {n}" for n in range(2, 9))]}
    pd.DataFrame(names).to_csv(directory / "atlas.csv", index=False)
    return directory


def extract_text(markup):
    return " ".join(html.unescape(re.sub("<[^>]+>", " ", markup)).split())


class Page(HTMLParser):
    """A parsed report."""

    def __init__(self, path):
        super().__init__()
        self.path, self.directory, self.html = path, path.parent, path.read_text(encoding="utf-8")
        self.tags, self.text, self.headlines, self._tag = [], "", [], None
        self.feed(self.html)
        self.summary_html = self.html.split("<section")[1]
        self.summary = extract_text(self.summary_html)
        self.tones = re.findall(r'class="verdict (\w+)"', self.html)
        self.figures = {file.name for file in self.directory.glob("figures/*")}

    @property
    def record(self):
        return json.loads((self.directory / "run.json").read_text())

    def get_table_rows(self, stem):
        """Return the visible rows of the table that saves as `stem`.csv, as dicts by header."""
        [table] = [part for part in self.html.split("<table>")[1:] if f'"{stem}.csv"' in part]
        rows = table.partition("</table>")[0].split("<tr>")[2:]
        cells = (re.findall(r'data-header="(.*?)">(.*?)</td>', row, re.S) for row in rows)
        return [{html.unescape(key): extract_text(cell) for key, cell in row} for row in cells]

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self._tag = tag

    def handle_endtag(self, tag):
        self._tag = None

    def handle_data(self, data):
        if self._tag not in ("script", "style"):
            self.text += data
        if self._tag == "strong":
            self.headlines.append(data)


class Runs:
    """Runs on the phantom cohort, each computed on first use."""

    score, region = SCORE, REGION

    def __init__(self, neurodr, tmp_path_factory):
        self._neurodr, self._tmp_path_factory = neurodr, tmp_path_factory

    @cache  # noqa: B019
    def get_cohort_arguments(self, seed=0):
        directory = write_cohort(self._tmp_path_factory.mktemp("cohort"), seed)
        return directory / "images", "--table", directory / "table.csv"

    @property
    def atlas(self):
        directory = self.get_cohort_arguments()[0].parent
        return "--atlas", directory / "atlas.nii", "--labels", directory / "atlas.csv"

    @cache  # noqa: B019
    def run_command(self, *arguments, filename="report.html"):
        directory = self._tmp_path_factory.mktemp("run") / "run"
        self._neurodr(*arguments, "-o", directory)
        return Page(directory / filename)

    def fit(self, method, *options):
        return self.run_command("fit", method, *self.get_cohort_arguments(), *options)

    @property
    def spca(self):
        targets = "--target", SCORE, "--target", "noise", "--where", "id!=secret0x05"
        options = "--components", 2, "--folds", 3, "--bootstraps", 2
        return self.fit("spca", *targets, *options, *self.atlas)

    @property
    def ridge(self):
        return self.fit("ridge", "--target", SCORE, "--permutations", 9, "--bootstraps", 2)

    @property
    def associated(self):
        options = "--target", SCORE, "--target", "noise", "--permutations", 199, *self.atlas
        return self.run_command("associate", *self.get_cohort_arguments(), *options)

    @property
    def stacked(self):
        images, *table = self.get_cohort_arguments()
        measures = "--measure", f"gm={images}", "--measure", f"roi={images.parent}/features.csv"
        options = "--target", SCORE, "--permutations", 99
        return self.run_command("associate", *measures, *table, *options)

    @property
    def greedy(self):
        return self.fit("greedy", "--target", SCORE, *self.atlas)

    @property
    def applied(self):
        return self.run_command("apply", self.greedy.directory, *self.get_cohort_arguments(1))

    @property
    @cache  # noqa: B019
    def compared(self):
        refit = self._tmp_path_factory.mktemp("refit")
        options = "--target", SCORE, *self.atlas, "--no-report", "-o", refit
        self._neurodr("fit", "greedy", *self.get_cohort_arguments(1), *options)
        return self.run_command("compare", self.greedy.directory, refit, self.applied.directory)

    @property
    def checked(self):
        options = "--target", SCORE, "--target", "group", *self.atlas
        return self.run_command(
            "check", *self.get_cohort_arguments(), *options, filename="check.html"
        )

    def copy_run(self, page, record=(), **table_edits):
        """Copy a run with its first target, updating `record` and applying `table_edits`."""
        directory = shutil.copytree(page.directory, self._tmp_path_factory.mktemp("copy") / "run")
        shutil.rmtree(directory / "figures")
        record = page.record | {"targets": page.record["targets"][:1]} | dict(record)
        (directory / "run.json").write_text(json.dumps(record))
        for name, edit_table in table_edits.items():
            write_table(
                edit_table(read_table(directory / f"{name}.csv")), directory / f"{name}.csv"
            )
        return directory, record

    def render_page(self, page, record=(), **table_edits):
        directory, record = self.copy_run(page, record, **table_edits)
        write_report(directory, record)
        return Page(directory / "report.html")


@pytest.fixture(scope="session")
def runs(neurodr, tmp_path_factory):
    return Runs(neurodr, tmp_path_factory)


@pytest.fixture(scope="session")
def read_svg_texts():
    """A function that lists an SVG's texts, which matplotlib puts in comments."""
    return lambda path: list(
        map(html.unescape, re.findall(r"<!-- (.*?) -->", path.read_text(encoding="utf-8")))
    )
