"""Two simulated cohorts with the file names, tables and missing codes of ADNI and of NACC."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from neurodr.simulate.ageing import (
    ABILITIES,
    ABILITY_OF,
    DEMENTIA,
    MCI,
    MONTHS,
    Ageing,
    compute_true_prognosis,
    simulate_ageing,
)
from neurodr.simulate.cohort import Simulation

_ANTS = "CorticalThicknessNormalizedToTemplate"
_MISSING_FRACTION = 0.03  # of the tests, which have a missing-value code instead of a score

_ADNI_SCORES = {
    "mmse": "MMSE",
    "naming": "BNTTOTAL",
    "trails_a": "TRAASCOR",
    "trails_b": "TRABSCOR",
}
_ADNI_SITES = np.array([2, 11, 23, 41, 123, 137])
_VISCODE2 = np.array([f"m{months:02d}" if months else "bl" for months in MONTHS])
_ADNI2_VISCODE = dict(
    zip(["sc", *_VISCODE2], ["v01", "v03", "v05", "v11", "v21", "v31", "v41", "v51"], strict=True)
)

_NACC_SCORES = {"mmse": "NACCMMSE", "naming": "BOSTON", "trails_a": "TRAILA", "trails_b": "TRAILB"}
_NACC_CODES = {
    "mmse": (-4, 88, 95, 96, 97, 98),
    "naming": (-4, 95, 96, 97, 98),
    "trails_a": (-4, 995, 996, 997, 998),
    "trails_b": (-4, 995, 996, 997, 998),
}
_NACC_CENTRES = np.array([289, 1416, 4347, 6499])


@dataclass(frozen=True, eq=False)
class Download(Simulation):
    """A cohort as it is distributed. `table` holds what joining its `tables` should give."""

    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    prognosis: pd.DataFrame = field(default_factory=pd.DataFrame)  # the truth from each scan on

    def write(self, directory: Path) -> None:
        """Write images/, tables/, truth.csv, prognosis.csv and the atlas to `directory`."""
        super().write(directory)
        (directory / "clinical.csv").rename(directory / "truth.csv")
        self.prognosis.to_csv(directory / "prognosis.csv", index=False)
        (directory / "tables").mkdir()
        for name, table in self.tables.items():
            table.to_csv(directory / "tables" / f"{name}.csv", index=False)


def simulate_adni(n_scans: int = 200, seed: int = 0, voxel_size: float = 4.0) -> Download:
    """Simulate thickness maps at six sites, with ADNIMERGE, NEUROBAT and MMSE tables."""
    rng = np.random.default_rng([seed, 1])
    cohort = simulate_ageing(n_scans, rng, voxel_size, len(_ADNI_SITES), severity=0.0)
    visits = _drop_random_scores(cohort.visits, rng)
    rids = np.sort(rng.choice(np.arange(2, 10_000 + 2 * n_scans), n_scans, replace=False))
    rid, site = rids[visits["subject"]], _ADNI_SITES[visits["site"]]
    visits = visits.assign(
        RID=rid,
        SITE=site,
        PTID=[
            f"{site_code:03d}_S_{number:04d}" for site_code, number in zip(site, rid, strict=True)
        ],
        VISCODE2=_VISCODE2[visits["visit"]],
        Phase=np.where(rid < 2000, "ADNI1", "ADNI2"),
        EXAMDATE=_draw_visit_dates(visits, np.where(rid < 2000, 2006, 2012), rng).dt.strftime(
            "%Y-%m-%d"
        ),
    )
    screened = visits.assign(VISCODE2=visits["VISCODE2"].replace("bl", "sc"))
    # NEUROBAT also has a screening row, for tests other than these.
    unscored = screened[visits["visit"] == 0].assign(
        naming=np.nan, trails_a=np.nan, trails_b=np.nan
    )
    battery = {name: _ADNI_SCORES[name] for name in ("naming", "trails_a", "trails_b")}
    tables = {
        "ADNIMERGE": _build_adnimerge(visits),
        "NEUROBAT": _build_adni_form(pd.concat([unscored, visits]), battery, rng),
        "MMSE": _build_adni_form(screened, {"mmse": "MMSCORE"}, rng),
    }
    names = visits["PTID"] + "_" + visits["VISCODE2"]
    return _build_download(cohort, visits, names, _ADNI_SCORES, tables)


def simulate_nacc(n_scans: int = 200, seed: int = 0, voxel_size: float = 4.0) -> Download:
    """Simulate a more impaired cohort with the same anatomy, four sites and one UDS table."""
    rng = np.random.default_rng([seed, 2])
    cohort = simulate_ageing(n_scans, rng, voxel_size, len(_NACC_CENTRES), severity=1.0)
    visits = _drop_random_scores(cohort.visits, rng)
    numbers = rng.choice(1_000_000, n_scans, replace=False)[visits["subject"]]
    dates = _draw_visit_dates(visits, np.full(len(visits), 2009), rng)
    uds = pd.DataFrame(
        {
            "NACCID": [f"NACC{number:06d}" for number in numbers],
            "NACCADC": _NACC_CENTRES[visits["site"]],
            "PACKET": np.where(visits["visit"] == 0, "I", "F"),
            "FORMVER": 2,
            "VISITMO": dates.dt.month,
            "VISITDAY": dates.dt.day,
            "VISITYR": dates.dt.year,
            "NACCVNUM": visits["visit"] + 1,
            "NACCAGE": visits["age"].astype(int),
            "SEX": visits["female"] + 1,
            "EDUC": visits["education"],
            "NACCUDSD": np.array([1, 3, 4])[_compute_disease_stage(visits)],
        }
        | {
            name: _encode_missing(visits[s], _NACC_CODES[s], rng)
            for s, name in _NACC_SCORES.items()
        }
    )
    names = uds["NACCID"] + "_v" + uds["NACCVNUM"].astype(str)
    return _build_download(cohort, visits, names, _NACC_SCORES, {"investigator_nacc": uds})


def _drop_random_scores(visits: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    scores = {
        name: visits[name].mask(rng.random(len(visits)) < _MISSING_FRACTION) for name in ABILITY_OF
    }
    return visits.assign(**scores)


def _encode_missing(
    scores: pd.Series, codes: Sequence[int], rng: np.random.Generator
) -> np.ndarray:
    """Replace each NaN in `scores` by one of the missing-value `codes`."""
    return np.where(scores.isna(), rng.choice(codes, len(scores)), scores).astype(int)


def _draw_visit_dates(
    visits: pd.DataFrame, first_year: np.ndarray, rng: np.random.Generator
) -> pd.Series:
    enrolled = rng.integers(0, 700, len(visits))[visits["subject"]]
    days = ((first_year - 1970 + visits["years"]) * 365.25 + enrolled).round()
    return pd.to_datetime(days, unit="D")


def _compute_disease_stage(visits: pd.DataFrame) -> np.ndarray:
    """Return 0 for normal, 1 for mild impairment and 2 for dementia, for each visit."""
    return np.digitize(visits[ABILITIES].mean(axis=1), [MCI, DEMENTIA])


def _build_adnimerge(visits: pd.DataFrame) -> pd.DataFrame:
    """Build the summary table, which has blanks for codes, baseline age and no VISCODE2."""
    return pd.DataFrame(
        {
            "RID": visits["RID"],
            "COLPROT": visits["Phase"],
            "PTID": visits["PTID"],
            "SITE": visits["SITE"],
            "VISCODE": visits["VISCODE2"],
            "EXAMDATE": visits["EXAMDATE"],
            "AGE": visits["first_age"],
            "PTGENDER": np.where(visits["female"], "Female", "Male"),
            "PTEDUCAT": visits["education"],
            "MMSE": visits["mmse"].astype("Int64"),
            "TRABSCOR": visits["trails_b"].astype("Int64"),
            "DX": np.array(["CN", "MCI", "Dementia"])[_compute_disease_stage(visits)],
            "Years_bl": visits["years"],
        }
    )


def _build_adni_form(
    visits: pd.DataFrame, scores: dict[str, str], rng: np.random.Generator
) -> pd.DataFrame:
    """Build a case report form, where `ID` counts records and VISCODE varies by phase."""
    visits = visits.sort_values("EXAMDATE", kind="stable").reset_index(drop=True)
    later = visits["VISCODE2"].map(_ADNI2_VISCODE)
    return pd.DataFrame(
        {
            "Phase": visits["Phase"],
            "ID": visits.index + 1,
            "RID": visits["RID"],
            "SITEID": visits["site"] + 1,
            "VISCODE": visits["VISCODE2"].where(visits["Phase"] == "ADNI1", later),
            "VISCODE2": visits["VISCODE2"],
            "EXAMDATE": visits["EXAMDATE"],
        }
        | {name: _encode_missing(visits[score], (-1, -4), rng) for score, name in scores.items()}
    )


def _build_download(
    cohort: Ageing,
    visits: pd.DataFrame,
    names: pd.Series,
    scores: dict[str, str],
    tables: dict[str, pd.DataFrame],
) -> Download:
    joined = visits[list(scores)].rename(columns=scores)
    joined.insert(0, "id", names + f"_{_ANTS}")
    regions = {name: cohort.regions[ABILITY_OF[score]] for score, name in scores.items()}
    regions["decline"] = cohort.regions["decline"]
    prognosis = (
        joined[["id"]]
        .join(compute_true_prognosis(visits))[visits["scanned"]]
        .reset_index(drop=True)
    )
    truth = np.array([np.isin(cohort.atlas.labels, labels) for labels in regions.values()], float)
    table = joined[visits["scanned"]].reset_index(drop=True)
    parameters = {"volumes": list(regions), "regions": regions}
    return Download(
        cohort.X, cohort.space, table, truth, parameters, cohort.atlas, tables, prognosis
    )
