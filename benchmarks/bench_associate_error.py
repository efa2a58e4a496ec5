"""The error rate of `associate` on real scans, for designs in which no effect is present.

Labels are assigned at random. Where groups must differ in variance or scans must be repeated,
deviations of real scans from their mean are drawn with replacement, scaled and summed.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.harness import Row, get_reference_directory
from neurodr import load_cohort
from neurodr.arrays import Array
from neurodr.association.contrast_model import ContrastModel, Grouping
from neurodr.association.contrasts import parse_contrasts
from neurodr.association.feature_test import FeatureTest
from neurodr.association.formula import ModelFormula
from neurodr.association.inference import ResamplingContext, compute_associations
from neurodr.association.resampling import select_resampler
from neurodr.association.tfce import TFCE
from neurodr.solvers.view import Scans

N_RESAMPLES = 39  # p = 0.05 is attainable exactly
MAX_FEATURES = 2000
_SOURCES: dict[str, tuple[str, str, dict[str, Any]]] = {
    "thickness": ("spreng_thickness/thickness", "participants.tsv", {"target": "age"}),
    "T1": ("oasis_slices/axial", "oasis_cross-sectional.csv", {"target": "MMSE", "voxel_size": 3}),
    "lesions": ("stroke_lesions/images", "participants.tsv", {"target": "nihss", "voxel_size": 8}),
}


@dataclass(frozen=True)
class Source:
    X: Array
    scores: Array
    tfce: TFCE


@dataclass(frozen=True)
class NullCohort:
    source: str
    X: Array
    formula: str
    tests: list[str]
    columns: dict[str, Array] = field(default_factory=dict)  # may include subject and family


@cache
def load_source(name: str) -> Source:
    """Load a real cohort, restricted to a connected patch of `MAX_FEATURES` features."""
    images, table, options = _SOURCES[name]
    directory = get_reference_directory() / images
    cohort = load_cohort(directory, table=directory.parent / table, **options)
    space, tfce = cohort.space, TFCE.from_space(cohort.space)
    points = space.locate_columns(np.arange(space.n_features))[["x", "y", "z"]].to_numpy()
    distances = np.linalg.norm(points - points[len(points) // 3], axis=1)
    is_kept = distances.argsort().argsort() < MAX_FEATURES
    edges = (is_kept.cumsum() - 1)[tfce.edges[is_kept[tfce.edges].all(axis=1)]].astype(np.uint32)
    return Source(
        np.ascontiguousarray(cohort.X[:, is_kept]),
        cohort.targets[options["target"]].to_numpy(float),
        TFCE(edges, tfce.sizes[is_kept], tfce.extent_power),
    )


def _draw_scans(source: str, count: int, rng: np.random.Generator) -> Array:
    X = load_source(source).X
    return X[rng.choice(len(X), count, replace=False)]


def _draw_deviations(source: str, count: int, rng: np.random.Generator) -> Array:
    X = load_source(source).X
    return X[rng.integers(len(X), size=count)] - X.mean(axis=0)


def _simulate_groups(
    source: str, sizes: list[int], scales: list[float], rng: np.random.Generator
) -> NullCohort:
    """Return groups of `sizes` whose standard deviations are in the ratios of `scales`."""
    group = np.repeat(np.arange(len(sizes)), sizes)
    X = _draw_deviations(source, len(group), rng) * np.float32(scales)[group, None]
    return NullCohort(source, X, "C(group)", ["group"], {"group": group})


def _simulate_scores(source: str, n: int, count: int, rng: np.random.Generator) -> NullCohort:
    """Return `count` shuffled copies of the source's real score, each of which is tested."""
    scores = {f"y{index}": rng.choice(load_source(source).scores, n) for index in range(count)}
    return NullCohort(source, _draw_scans(source, n, rng), "+".join(scores), list(scores), scores)


def _simulate_interaction(rng: np.random.Generator) -> NullCohort:
    """Both main effects are present, and the variance grows with age and in the patients."""
    age, dx = rng.normal(size=120), 1 * (np.arange(120) < 40)
    X = _draw_deviations("thickness", 120, rng) * np.exp(0.2 * age + 0.3 * dx)[:, None]
    X -= 0.2 * (age + dx)[:, None]
    return NullCohort("thickness", X, "dx * age", ["dx:age"], {"dx": dx, "age": age})


def _simulate_spline(rng: np.random.Generator) -> NullCohort:
    columns = {"age": rng.uniform(20, 80, 150)}
    return NullCohort(
        "thickness", _draw_scans("thickness", 150, rng), "cr(age, df=4)", ["age"], columns
    )


def _simulate_mean(rng: np.random.Generator) -> NullCohort:
    """The differences between pairs of real scans."""
    first, second = np.split(_draw_scans("T1", 60, rng), 2)
    return NullCohort("T1", first - second, "1", ["Intercept"])


def _simulate_skewed_mean(rng: np.random.Generator) -> NullCohort:
    """Real scans minus their population's mean. Voxels at the edge of the head are very skewed."""
    return NullCohort("T1", _draw_deviations("T1", 30, rng), "1", ["Intercept"])


def _simulate_outlier(rng: np.random.Generator) -> NullCohort:
    """One score is 15 standard deviations from the others."""
    columns = {"score": np.r_[15, rng.normal(size=59)]}
    return NullCohort("T1", _draw_deviations("T1", 60, rng), "score", ["score"], columns)


def _simulate_lesion_volume(rng: np.random.Generator) -> NullCohort:
    """A skewed score whose mean and variance depend on lesion volume alone."""
    X = _draw_scans("lesions", 200, rng)
    volume = X.sum(axis=1) / X.sum(axis=1).mean()
    score = rng.poisson((3 + 3 * volume) * rng.gamma(2, 0.5, 200))
    return NullCohort("lesions", X, "score + volume", ["score"], {"score": score, "volume": volume})


def _simulate_visits(formula: str, test: str, rng: np.random.Generator) -> NullCohort:
    """One to five visits, fewer for patients and for a thin cortex. Slopes vary by subject."""
    levels, slopes = (_draw_deviations("thickness", 80, rng) for _ in range(2))
    dx = 1 * (np.arange(80) < 30)
    is_thin = levels.mean(axis=1) < 0
    subject = np.repeat(np.arange(80), 1 + rng.binomial(4, 0.8 - 0.4 * is_thin - 0.2 * dx))
    time = np.arange(len(subject)) - np.searchsorted(subject, subject)
    X = levels[subject] + 0.1 * (time * (1 + dx[subject] / 2))[:, None] * slopes[subject]
    X += 0.4 * _draw_deviations("thickness", len(subject), rng)
    columns = {"subject": subject, "time": time, "dx": dx[subject]}
    return NullCohort("thickness", X, formula, [test], columns)


def _simulate_families(rng: np.random.Generator) -> NullCohort:
    """Families of one to four, who share half of the variance of the scans and of the score."""
    family = np.repeat(np.arange(60), rng.integers(1, 5, 60))
    X = _draw_deviations("thickness", 60, rng)[family] + _draw_deviations(
        "thickness", len(family), rng
    )
    score = rng.normal(size=60)[family] + rng.normal(size=len(family))
    return NullCohort("thickness", X, "score", ["score"], {"score": score, "family": family})


DESIGNS: dict[str, Callable[[np.random.Generator], NullCohort]] = {
    "30 and 30, T1": partial(_simulate_groups, "T1", [30, 30], [1, 1]),
    "25 and 100, SD ratio 1.5": partial(_simulate_groups, "thickness", [25, 100], [1.5, 1]),
    "25 and 100, SD ratio 1.5, T1": partial(_simulate_groups, "T1", [25, 100], [1.5, 1]),
    "25 and 100, SD ratio 0.67": partial(_simulate_groups, "thickness", [25, 100], [1, 1.5]),
    "F for 20, 40 and 60, unequal SDs": partial(
        _simulate_groups, "thickness", [20, 40, 60], [1.5, 1.2, 1]
    ),
    "skewed score, T1": partial(_simulate_scores, "T1", 150, 1),
    "three tests": partial(_simulate_scores, "thickness", 100, 3),
    "interaction": _simulate_interaction,
    "spline": _simulate_spline,
    "one sample": _simulate_mean,
    "one sample, skewed": _simulate_skewed_mean,
    "outlying score": _simulate_outlier,
    "rare lesions": partial(_simulate_scores, "lesions", 200, 1),
    "rare lesions, adjusted for volume": _simulate_lesion_volume,
    "informative visits, group": partial(_simulate_visits, "dx", "dx"),
    "informative visits, time": partial(_simulate_visits, "time", "time"),
    "informative visits, group by time": partial(_simulate_visits, "dx * time", "dx:time"),
    "families": _simulate_families,
}


def build_contexts(cohort: NullCohort) -> Iterator[ResamplingContext]:
    """Yield the tests of `cohort`, as `associate` builds them."""
    table = pd.DataFrame(cohort.columns, index=range(len(cohort.X)))
    subjects = np.asarray(table.get("subject", table.index))
    grouping = Grouping.from_labels(subjects, np.asarray(table.get("family", subjects)))
    design = ModelFormula.parse(cohort.formula).build_design(table, {})
    volumes = cohort.X.sum(axis=1) if cohort.source == "lesions" else None
    for contrast in parse_contrasts(design, cohort.tests, []):
        hypothesis = contrast.build_hypothesis(np.empty((len(table), 0)), subjects)
        model = ContrastModel.from_hypothesis(hypothesis, grouping)
        test = FeatureTest.from_model(model, Scans(cohort.X.astype(np.float32)))
        yield ResamplingContext(
            test, select_resampler(test, volumes), load_source(cohort.source).tfce
        )


def estimate_error_rates(design: str, cohort_count: int) -> dict[str, float]:
    """Return, by correction, the fraction of null cohorts of `design` with any rejection."""
    rejections = []
    for seed in range(cohort_count):
        contexts = list(build_contexts(DESIGNS[design](np.random.default_rng([seed, 1]))))
        # The ranks of several tests' maxima need more resamples to resolve p = 0.05.
        results = compute_associations(contexts, (N_RESAMPLES + 1) * len(contexts) - 1, seed)
        rejections.append(
            {
                kind: any(result.find_significant(kind).any() for result in results)
                for kind in results[0].corrected
            }
        )
    return {str(kind): rate for kind, rate in pd.DataFrame(rejections).mean().items()}


def run(cohort_count: int = 1000) -> Iterator[Row]:
    for design in DESIGNS:
        for kind, rate in estimate_error_rates(design, cohort_count).items():
            yield Row(
                f"{design}: error rate by {kind}", rate, 0.035 if kind != "fdr" else None, 0.065
            )
