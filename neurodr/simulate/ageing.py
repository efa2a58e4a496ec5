"""Subjects who decline over repeated visits, with cortical thinning that follows the decline."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit, ndtri

from neurodr.arrays import Array
from neurodr.cohort.cohort import Atlas
from neurodr.simulate.brain import Brain
from neurodr.simulate.regions import make_parcellation
from neurodr.spaces.volume import VolumeSpace

# Each ability depends on the regions that contain these MNI coordinates.
_COORDINATES = {
    "memory": ((-26, -20, -18), (28, -20, -18)),
    "language": ((-56, -8, -18), (-48, 24, 6)),
    "executive": ((36, 34, 32), (42, -54, 46)),
    # No ability depends on these regions. Their thinning predicts the rate of decline.
    "decline": ((-6, -54, 30), (8, -54, 30)),
}
ABILITIES = ["memory", "language", "executive"]
MCI, DEMENTIA = -0.3, 0.8  # the mean loss of ability at which each begins
ABILITY_OF = {
    "mmse": "memory",
    "naming": "language",
    "trails_a": "executive",
    "trails_b": "executive",
}

_ANATOMY_SEED = 0  # every cohort has the same regions, foci and networks
_N_REGIONS = 60
MONTHS = (0, 6, 12, 24, 36, 48, 60)
_LAST_SCAN = 24  # months
_ATTENDANCE, _RESCANNED = 0.9, 0.45  # probabilities of attending a visit, and of a scan at it
_MEAN_RATE, _RATE_SD = 0.16, 0.14  # of the loss of ability, in SDs a year
_DECLINE_REGION_SPEEDUP = 4  # thinning rate of the decline regions, relative to the abilities'
_MMSE_LOG_ODDS, _TEST_NOISE = -2.7, 0.35
_NOISE_MM = 0.15  # loadings are relative to it
_FOCAL_LOADING = 0.35
_AGE_LOADING = 0.3  # for each decade
_SCAN_VARIANCE_FRACTION = 0.3  # of the noise's variance; the rest is the subject's own anatomy


@dataclass(frozen=True, eq=False)
class Ageing:
    visits: pd.DataFrame  # subject, site, visit (from 0), years, age, rate, ..., and four scores
    X: Array  # (scanned visits, p) thickness in mm
    space: VolumeSpace
    atlas: Atlas
    regions: dict[str, list[int]]  # labels, by ability


def simulate_ageing(
    n_scans: int, rng: np.random.Generator, voxel_size: float, n_sites: int, severity: float
) -> Ageing:
    """Simulate visits, `n_scans` of them with a scan, at a mean impairment of `severity` SDs."""
    brain = Brain(voxel_size, np.random.default_rng(_ANATOMY_SEED))
    atlas = make_parcellation(brain, _N_REGIONS)
    regions = {
        ability: _find_labels_at(brain, atlas, coordinates)
        for ability, coordinates in _COORDINATES.items()
    }
    foci = np.array([np.isin(atlas.labels, labels) for labels in regions.values()])
    networks = brain.draw_nuisance_maps()
    brain.rng = rng
    visits = _draw_scores(_draw_visits(n_scans, n_sites, severity, rng), rng)
    X = _draw_thickness(brain, visits[visits["scanned"]], foci, networks)
    return Ageing(visits, X, brain.space, atlas, regions)


def _find_labels_at(
    brain: Brain, atlas: Atlas, coordinates: tuple[tuple[int, int, int], ...]
) -> list[int]:
    """Return the labels of `atlas` at the voxels nearest to the MNI `coordinates`."""
    millimetres = brain.positions + brain.space.affine[:3, 3]
    nearest = (
        np.linalg.norm(millimetres - coordinate, axis=1).argmin() for coordinate in coordinates
    )
    return sorted({int(atlas.labels[voxel]) for voxel in nearest})


def _draw_visits(
    n_scans: int, n_sites: int, severity: float, rng: np.random.Generator
) -> pd.DataFrame:
    rows: list[dict[str, float]] = []
    site_severity = rng.permutation(np.linspace(-0.35, 0.35, n_sites))
    subject = scanned = 0
    while scanned < n_scans:
        site, disease = subject % n_sites, rng.standard_normal()
        disease += severity + site_severity[site]
        start = 0.7 * disease + 0.7 * rng.standard_normal(len(ABILITIES))
        decline = 0.4 * disease + 0.9 * rng.standard_normal()
        rate = max(_MEAN_RATE + _RATE_SD * (0.9 * decline + 0.4 * rng.standard_normal()), 0)
        fixed = {
            "subject": subject,
            "site": site,
            "first_age": round(rng.normal(73 + disease, 6.5), 1),
            "female": rng.random() < 0.5,
            "education": int(np.clip(round(rng.normal(16, 2.7)), 6, 20)),
            "rate": rate,
        }
        for visit, years in _draw_attendance(start.mean(), rate, rng):
            offered = MONTHS[visit] <= _LAST_SCAN and rng.random() < _RESCANNED
            has_scan = scanned < n_scans and (visit == 0 or offered)
            loss = dict(zip(ABILITIES, start + years * rate, strict=True))
            loss["decline"] = decline + _DECLINE_REGION_SPEEDUP * rate * years
            rows.append(fixed | loss | {"visit": visit, "years": years, "scanned": has_scan})
            scanned += has_scan
        subject += 1
    visits = pd.DataFrame(rows)
    return visits.assign(age=visits["first_age"] + visits["years"])


def _draw_attendance(
    loss: float, rate: float, rng: np.random.Generator
) -> Iterator[tuple[int, float]]:
    """Yield (visit index, years) of attended visits. Dropout rises with impairment."""
    yield 0, 0.0
    years = 0.0
    for visit, months in enumerate(MONTHS[1:], 1):
        if rng.random() < expit(-2.6 + 0.7 * (loss + rate * years)):
            return
        if rng.random() < _ATTENDANCE:
            years = round(months / 12 + rng.uniform(-0.12, 0.12), 3)
            yield visit, years


def compute_true_prognosis(visits: pd.DataFrame) -> pd.DataFrame:
    """Return each visit's true rate of decline and time to dementia, without censoring."""
    noise = _TEST_NOISE * ndtri((np.arange(50) + 0.5) / 50)

    def compute_expected_mmse(years: float) -> Array:
        impairment = (
            visits["memory"] + visits["rate"] * years + _compute_demographic_effect(visits, years)
        )
        return 30 * expit(-_MMSE_LOG_ODDS - np.add.outer(impairment.to_numpy(), noise)).mean(axis=1)

    remaining_loss = (DEMENTIA - visits[ABILITIES].mean(axis=1)).clip(lower=0)
    return pd.DataFrame(
        {
            "rate": visits["rate"],
            "mmse_slope": (compute_expected_mmse(4) - compute_expected_mmse(0)) / 4,
            "years_to_dementia": (remaining_loss / visits["rate"]).fillna(0),
            "years_followed": visits.groupby("subject")["years"].transform("max") - visits["years"],
        }
    ).round(4)


def _compute_demographic_effect(visits: pd.DataFrame, years_on: float = 0.0) -> pd.Series:
    return 0.03 * (visits["age"] + years_on - 73) - 0.06 * (visits["education"] - 16)


def _draw_scores(visits: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """Add MMSE and naming scores with a ceiling, and skewed Trails times, to `visits`."""

    def draw_impairment(score: str) -> Array:
        return (
            visits[ABILITY_OF[score]]
            + _compute_demographic_effect(visits)
            + rng.normal(0, _TEST_NOISE, len(visits))
        )

    def draw_score_out_of_30(score: str, log_odds: float) -> Array:
        return 30 - rng.binomial(30, expit(log_odds + draw_impairment(score)))

    return visits.assign(
        mmse=draw_score_out_of_30("mmse", _MMSE_LOG_ODDS),
        naming=draw_score_out_of_30("naming", -2.3),
        trails_a=np.minimum(np.exp(3.65 + 0.35 * draw_impairment("trails_a")), 150)
        .round()
        .astype(int),
        trails_b=np.minimum(np.exp(4.6 + 0.45 * draw_impairment("trails_b")), 300)
        .round()
        .astype(int),
    )


def _draw_thickness(brain: Brain, scans: pd.DataFrame, foci: Array, networks: Array) -> Array:
    rng, subjects, sites = brain.rng, scans["subject"].to_numpy(), scans["site"].to_numpy()
    n_subjects, n_sites = subjects.max() + 1, sites.max() + 1
    anatomy = np.sqrt(1 - _SCAN_VARIANCE_FRACTION) * brain.draw_noise(n_subjects)
    strengths = rng.standard_normal((n_subjects, len(networks)))
    offsets = 0.4 * brain.draw_noise(n_sites) + rng.normal(0, 0.5, (n_sites, 1))
    gains = rng.uniform(0.85, 1.2, n_sites)
    thinning = _FOCAL_LOADING * scans[list(_COORDINATES)].to_numpy()
    ageing = _AGE_LOADING * (scans["age"].to_numpy() - 73) / 10
    X = np.sqrt(_SCAN_VARIANCE_FRACTION, dtype=np.float32) * brain.draw_noise(len(scans))
    for scan, (row, subject, site) in enumerate(zip(X, subjects, sites, strict=True)):
        row += (
            anatomy[subject] + strengths[subject] @ networks - thinning[scan] @ foci - ageing[scan]
        )
        row[:] = 1.4 + 1.6 * brain.mean + _NOISE_MM * (gains[site] * row + offsets[site])
    return X
