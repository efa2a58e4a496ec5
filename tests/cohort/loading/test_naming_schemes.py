"""Over random naming schemes and tables, a scan gets its own row or raises an error."""

import random
from pathlib import Path

import pytest

from neurodr.cohort.matching.join import join_tables
from neurodr.cohort.matching.requested_columns import RequestedColumns, read_clinical_tables
from neurodr.errors import ErrorCollector, InputError
from neurodr.io.discovery import ScanList
from neurodr.options import CohortOptions

IDS = (
    *("{n}", "{n:02d}", "{n:04d}", "P{n:02d}", "p{n}", "c{n:02d}", "ctrl{n}", "s{n:03d}", "r{n}"),
    *("M{n:03d}", "V{n}", "T{n}", "HD_{centre}_{m:02d}", "{centre}{m}", "site{site}_m{n:03d}"),
    *("{site:03d}_S_{n:04d}", "{site}001_S_{m:04d}", "{site}_S_{m:04d}", "{site}-{m}"),
)
NAMES = (
    *("{id}{visit}", "{id}{visit}_T1_2mm", "{id}{visit}_run1", "{id}/{id}{visit}_gm"),
    *("mwp1{id}{visit}", "swc1{id}{visit}", "wp1{id}{visit}", "smwrc1{id}{visit}", "sw{id}{visit}"),
    *("s8_mwp1{id}{visit}", "mri/mwp1r{id}{visit}", "c1{id}{visit}", "s6w{id}{visit}"),
    *("{id}{visit}CorticalThickness", "{id}{visit}SubjectToTemplateLogJacobian"),
    *(
        "{id}{visit}/surf/lh.thickness.fwhm10.fsaverage5",
        "batch{batch}/{id}{visit}_2011-03-{day:02d}",
    ),
    *("scan{serial}_{id}{visit}", "{id}{visit}_{serial}"),
    "sub-{label}/sub-{label}{visit}_hemi-L_den-32k_desc-v2_run-{batch}_thickness",
    "sub-STUDY{label}{visit}_gm",
    "mwp1PPMI_{id}_MR_3D_T1_br_raw_2011032{batch}_{day}_S{serial}_I9{serial:04d}",
)
VISITS = (
    {"": ""},
    {"_ses-01": "1", "_ses-02": "2"},
    {"_bl": "bl", "_m12": "m12"},
    {"_v1": "1", "_v2": "2"},
)


def draw_cohort(rng):
    """Each scan's name, subject and visit; and the table's rows. Not everyone has both."""
    style, scheme = rng.choice(IDS), rng.choice(NAMES)
    visits = rng.choice(VISITS) if "{visit}" in scheme else VISITS[0]
    ids = [
        style.format(n=n, m=n // 3, site=n % 3 + 1, centre=("BL", "SC", "NY")[n % 3])
        for n in range(1, rng.choice([20, 160]))
    ]
    scanned = rng.sample(ids[: rng.choice([20, 160])], 14)
    listed = [subject for subject in ids if subject in scanned[:3] or rng.random() < 0.7]
    scans = []
    for subject in scanned:
        for ending, visit in visits.items():
            extras = {
                "batch": rng.randint(1, 3),
                "day": rng.randint(1, 28),
                "serial": len(scans) + 1,
            }
            label = subject.replace("_", "").replace("-", "x")
            scans.append(
                (scheme.format(id=subject, label=label, visit=ending, **extras), subject, visit)
            )
    return scans, [(subject, visit) for subject in listed for visit in visits.values()]


def run_join(seed, directory):
    scans, rows = draw_cohort(random.Random(seed))
    values = {row: number + 0.5 for number, row in enumerate(rows)}
    table = directory / "table.csv"
    table.write_text("id,visit,y\n" + "".join(f"{a},{b},{y}\n" for (a, b), y in values.items()))
    errors, paths = ErrorCollector(), [Path("/data", f"{name}.nii") for name, _, _ in scans]
    try:
        options = CohortOptions([table], ["y"])
        requested = RequestedColumns(read_clinical_tables(options), options, False, errors)
        joined = join_tables(ScanList(paths), requested, errors)
        errors.raise_if_any()
    except InputError as error:
        return f"stopped: {error}"
    assert joined.variables[0].values == [values.get(scan[1:]) for scan in scans], scans[0]
    owners = {}
    for (name, subject, _), record in zip(scans, joined.records, strict=True):
        aliases = () if record.exclusion else record.aliases
        assert all(owners.setdefault(alias, subject) == subject for alias in aliases), name
    return "joined"


@pytest.mark.parametrize("n_cohorts", [120, pytest.param(3000, marks=pytest.mark.slow)])
def test_join_tables_matches_correct_row_or_raises(tmp_path, n_cohorts):
    outcomes = [run_join(seed, tmp_path) for seed in range(n_cohorts)]
    assert outcomes.count("joined") > 0.85 * n_cohorts
