"""Cohorts that mislead a naive analysis. Every test in `null_tests.py` must withstand each of them.

A scenario receives scans of smooth noise and a standard normal `signal`, and builds an outcome from
that signal. Under the null, the scans are independent of the signal. For power, one patch shows it.
A new scenario is one row of `SCENARIOS`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import nibabel as nib
import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter
from scipy.signal import lfilter
from scipy.special import expit

from neurodr.cohort.cohort import Cohort
from neurodr.cohort.follow_up.record import FollowUp
from neurodr.cohort.follow_up.specs import OutcomeSpec
from neurodr.inference.study import run_study
from neurodr.methods.registry import METHODS
from neurodr.options import StudyOptions
from neurodr.outcomes.change import ChangeOutcome, compute_slope_weights, stack_visits
from neurodr.outcomes.survival import ConversionOutcome, SurvivalOutcome
from neurodr.spaces.atlas import Atlas
from neurodr.spaces.volume import VolumeSpace

SIDE = 12
SIGNAL_PIXELS, _CONFOUNDER_PIXELS = slice(24, 48), slice(36, 72)  # They overlap by half.
_MAX_VISITS = 7


def draw_smooth_noise(rng, scan_count):
    images = rng.standard_normal((scan_count, SIDE, SIDE))
    images = gaussian_filter(images, (0, 0.8, 0.8), mode="wrap")
    return (images / images.std()).reshape(scan_count, -1)


# The effects of age and of scanners, which every cohort of a scenario shares.
_PATTERNS = draw_smooth_noise(np.random.default_rng(0), 6)


def build_cohort(X, targets, covariates=None, sites=None, people=None, prefix="p", **fields):
    """Return a cohort of the small 2-D scans `X`, with an atlas of six bands."""
    people = np.arange(len(X)) if people is None else people
    shape = SIDE, SIDE, 1
    return Cohort(
        matrix=X.astype(np.float32),
        rows=np.arange(len(X)),
        space=VolumeSpace(np.ones(shape, bool), np.eye(4), shape, np.eye(4)),
        mean_image=nib.Nifti1Image(np.ones(shape, np.float32), np.eye(4)),
        ids=np.array([f"{prefix}{subject}" for subject in people], object),
        visits=None,
        people=people,
        targets=pd.DataFrame(targets, index=range(len(X))),
        covariates=pd.DataFrame(covariates or {}, index=range(len(X))),
        sites=None if sites is None else np.array([f"s{site}" for site in sites], object),
        atlas=Atlas(np.arange(SIDE**2) // 24 + 1, {k: f"band {k}" for k in range(1, 7)}),
        inclusion=pd.DataFrame(),
        digests={},
        **fields,
    )


def _add_confounder(X, confounder):
    X[:, _CONFOUNDER_PIXELS] += ((confounder - confounder.mean()) / confounder.std())[:, None]
    return X


def _build_derived_cohort(X, option, outcome):
    follow_up = FollowUp({"y": OutcomeSpec(option, "score")}, {"y": outcome})
    return build_cohort(X, {"y": outcome.values}, follow_up=follow_up)


def simulate_score(rng, X, signal, transform=np.positive):
    return build_cohort(X, {"y": 1.0 * transform(signal)})


def simulate_lesions(rng, X, signal):
    lesions = X + 0.5 * rng.standard_normal((len(X), 1)) > 1.8
    return build_cohort(lesions, {"y": np.maximum(np.round(4 * signal), 0)})


def simulate_noisy_subjects(rng, X, signal):
    std = np.where(np.arange(len(X)) % 4, 1, 2.5)
    return build_cohort(X * std[:, None], {"y": signal * std})


def simulate_groups(rng, X, signal, size, scan_noise, score_noise):
    groups = np.repeat(np.arange(len(X)), size)
    X = X[groups] + scan_noise * draw_smooth_noise(rng, len(groups))
    y = signal[groups] + score_noise * rng.standard_normal(len(groups))
    return build_cohort(X, {"y": y}, people=groups)


def simulate_repeated_task(rng, X, signal):
    """Each subject has six scans and scores, which share a random trend that differs by subject."""
    groups, trend = np.arange(len(X)) // 6, np.arange(len(X)) % 6 / 2.5 - 1
    X = X + 2 * draw_smooth_noise(rng, len(X))[groups]
    X += trend[:, None] * draw_smooth_noise(rng, len(X))[groups]
    return build_cohort(
        X, {"y": signal + trend * rng.standard_normal(len(X))[groups]}, people=groups
    )


def simulate_age(rng, X, signal):
    age = rng.uniform(55, 90, len(X))
    X = X + np.outer(age / 10, _PATTERNS[0])
    return build_cohort(X, {"y": signal - age / 7}, {"age": age})


def simulate_curved_age(rng, X, signal, age_range=(20, 90)):
    age = rng.uniform(*age_range, len(X))
    decline = np.maximum(age - 55, 0) ** 2 / 35**2
    X = X - 4 * np.outer(decline, _PATTERNS[0])
    return build_cohort(X, {"y": signal - 5 * decline}, {"age": age})


def simulate_age_by_sex(rng, X, signal):
    age, is_male = rng.uniform(20, 85, len(X)), rng.random(len(X)) < 0.5
    decline = (age - 52) / 19 * np.where(is_male, 1.5, 0.5)
    covariates = {"age": age, "sex": np.where(is_male, "M", "F")}
    return build_cohort(X - decline[:, None], {"y": signal - decline}, covariates)


def simulate_age_by_site(rng, X, signal):
    age, sites = rng.uniform(20, 85, len(X)), np.arange(len(X)) % 2
    decline = (age - 52) / 19 * (0.5 + sites)
    return build_cohort(X - decline[:, None], {"y": signal - decline}, {"age": age}, sites)


def simulate_opposite_age_effects(rng, X, signal):
    """Age has no effect on average, and education has the same effect at both sites."""
    (age, education), sites = rng.standard_normal((2, len(X))), np.arange(len(X)) % 2
    decline, covariates = age * (sites - 0.5), {"age": age, "education": education}
    return build_cohort(
        X - decline[:, None], {"y": signal - decline + education}, covariates, sites
    )


def simulate_age_by_small_site(rng, X, signal):
    """Each site has 15 subjects and its own age slope. Education has the same effect at all."""
    (age, education), sites = rng.standard_normal((2, len(X))), np.arange(len(X)) // 15
    decline = age * rng.uniform(0.5, 1.5, len(X))[sites]
    targets, covariates = {"y": signal - decline + education}, {"age": age, "education": education}
    return build_cohort(X - decline[:, None], targets, covariates, sites)


def simulate_sites(rng, X, signal):
    sites = np.arange(len(X)) % 6
    X = X * np.array([1.0, 0.7, 1.4, 0.85, 1.25, 1.1])[sites, None] + 1.5 * _PATTERNS[sites]
    return build_cohort(X, {"y": signal + np.linspace(-1.8, 1.8, 6)[sites]}, sites=sites)


def simulate_small_sites(rng, X, signal):
    sites = np.arange(len(X)) // 5
    X = X + draw_smooth_noise(rng, len(X))[sites]
    return build_cohort(X, {"y": signal + 1.5 * rng.standard_normal(len(X))[sites]}, sites=sites)


def simulate_diagnosis_in_small_sites(rng, X, signal):
    sites = np.arange(len(X)) // 6
    X = X + draw_smooth_noise(rng, len(X))[sites]
    is_case = signal + 0.5 * rng.standard_normal(len(X))[sites] > 0.5
    return build_cohort(X, {"y": 1.0 * is_case}, sites=sites)


def simulate_diagnosis_by_site(rng, X, signal, noise=(1, 1, 1, 1)):
    sites = np.arange(len(X)) % 4
    X = X * np.array(noise)[sites, None] + _PATTERNS[sites]
    is_case = signal > np.array([-0.9, 0.9, -0.6, 0.6])[sites]
    return build_cohort(X, {"y": 1.0 * is_case}, sites=sites)


def simulate_scan_change(rng, X, signal):
    """Cases drop out earlier, so that their maps of change are noisier."""
    is_case = signal > 0
    visit_counts = np.clip(np.round(3.5 - is_case + rng.standard_normal(len(X))), 2, 4)
    variances = 12 / (visit_counts**3 - visit_counts)
    follow_up = FollowUp(scan_change=True, rate_variances=variances)
    return build_cohort(X * np.sqrt(variances)[:, None], {"y": 1.0 * is_case}, follow_up=follow_up)


def simulate_change(
    rng,
    X,
    signal,
    option="slope",
    visits=4,
    compute_rate=lambda level: 0.1 * level,
    error_std=0.5,
    correlation=0.0,
    acceleration=0.0,
    ceiling=None,
):
    """The scans show the rate that the true level implies or, with `acceleration`, the follow-up.

    If `visits` is None, their number varies: with the level, unless there is `acceleration`.
    """
    level, years = rng.standard_normal(len(X)), np.arange(float(_MAX_VISITS))
    retention = rng.standard_normal(len(X)) + (0 if acceleration else level)
    counts = np.full(len(X), visits) if visits else np.clip(np.round(4 + 1.5 * retention), 2, 7)
    innovations = rng.standard_normal((len(X), _MAX_VISITS))
    innovations[:, 1:] *= np.sqrt(1 - correlation**2)
    rates = compute_rate(level) + 0.3 * signal
    scores = level[:, None] + np.outer(rates, years) + acceleration * years**2
    scores += error_std * lfilter([1], [1, -correlation], innovations)
    if ceiling is not None:
        scores = np.minimum(np.round(2.5 * scores) / 2.5, ceiling)
    times = [years[: int(count)] for count in counts]
    contrasts = [compute_slope_weights(t) if option == "slope" else 1.0 * (t == 1) for t in times]
    series = [row[: len(t)] for row, t in zip(scores, times, strict=True)]
    X = _add_confounder(X, counts if acceleration else compute_rate(level))
    return _build_derived_cohort(X, option, ChangeOutcome.from_visits(times, series, contrasts))


def simulate_bounded_slope(rng, X, signal):
    """A test of 30 items, like the MMSE: skewed, and with larger errors at low scores."""
    level, years = rng.standard_normal(len(X)), np.arange(5.0)
    log_odds = 2.3 + level[:, None] + np.outer(0.1 * level + 0.2 * signal - 0.2, years)
    scores, contrast = 1.0 * rng.binomial(30, expit(log_odds)), compute_slope_weights(years)
    outcome = ChangeOutcome.from_visits([years] * len(X), list(scores), [contrast] * len(X))
    return _build_derived_cohort(_add_confounder(X, level), "slope", outcome)


def simulate_conversion(rng, X, signal, shows_frequency):
    """The scans show how often, or else how long, a subject is assessed."""
    intervals = rng.choice([0.5, 2.0], len(X)) if shows_frequency else np.ones(len(X))
    onsets, ends = rng.exponential(np.exp(-0.7 * signal) / 0.3), rng.uniform(2, 8, len(X))
    last_visits = np.minimum(np.ceil(onsets / intervals), ends // intervals)
    times = [step * np.arange(last + 1) for step, last in zip(intervals, last_visits, strict=True)]
    values = last_visits * intervals
    outcome = ConversionOutcome(values, 1.0 * (onsets <= values), 0 * values, stack_visits(times))
    X = _add_confounder(X, intervals if shows_frequency else ends)
    return _build_derived_cohort(X, "conversion", outcome)


def simulate_competing_death(rng, X, signal):
    """The scans show a frailty that causes death, but not the event."""
    frailty = rng.standard_normal(len(X))
    onsets, deaths = rng.exponential(np.exp(-0.7 * np.array([signal, frailty])) / 0.1)
    times = np.minimum(np.minimum(onsets, deaths), 8)
    outcome = SurvivalOutcome(times, 1.0 * (times == onsets), 1.0 * (times == deaths))
    return _build_derived_cohort(_add_confounder(X, frailty), "survival", outcome)


def simulate_survival_in_small_sites(rng, X, signal):
    sites = np.arange(len(X)) // 8
    X = X + draw_smooth_noise(rng, len(X))[sites]
    onsets = rng.exponential(np.exp(-0.7 * (signal + rng.standard_normal(len(X))[sites])) / 0.1)
    outcome = SurvivalOutcome(np.minimum(onsets, 8), 1.0 * (onsets < 8), np.zeros(len(X)))
    cohort = _build_derived_cohort(X, "survival", outcome)
    return replace(cohort, sites=np.array([f"s{site}" for site in sites], object))


@dataclass(frozen=True)
class Scenario:
    simulate: Callable[..., Cohort]
    subject_count: int = 60
    effect: float = 0.4  # of the signal on its pixels, when power is measured
    combat: bool = False
    folds: int = 5
    simulate_second: Callable[..., Cohort] | None = None  # if a second cohort differs

    def draw_cohort(
        self, seed, effect=0.0, subject_count=None, is_rescan=False, pixels=SIGNAL_PIXELS
    ):
        """With `is_rescan`, the same subjects have the same outcomes, but other noise."""
        rng, count = np.random.default_rng(seed), subject_count or self.subject_count
        X, signal = draw_smooth_noise(rng, count), rng.standard_normal(count)
        if is_rescan:
            X = draw_smooth_noise(rng.spawn(1)[0], count)
        X[:, pixels] += effect * signal[:, None]
        return self.simulate(rng, X, signal)


def _make_score_scenario(transform, effect=0.4):
    return Scenario(partial(simulate_score, transform=transform), effect=effect)


def _make_change_scenario(**parameters):
    return Scenario(partial(simulate_change, **parameters), 300, 0.3)


SCENARIOS = {
    "normal": Scenario(simulate_score),
    "skewed": _make_score_scenario(np.exp),
    "ceiling": _make_score_scenario(lambda y: np.minimum(np.round(29.5 + 3 * y), 30)),
    "diagnosis": _make_score_scenario(lambda y: y > np.quantile(y, 0.7)),
    "rare diagnosis": _make_score_scenario(lambda y: y > np.quantile(y, 0.88), effect=0.8),
    "lesions": Scenario(simulate_lesions, effect=0.8),
    "noisy subjects": Scenario(simulate_noisy_subjects),
    "visits": Scenario(partial(simulate_groups, size=3, scan_noise=0.3, score_noise=0.2)),
    "twins": Scenario(partial(simulate_groups, size=2, scan_noise=0.5, score_noise=0.65)),
    "unreliable trait": Scenario(partial(simulate_groups, size=5, scan_noise=0.3, score_noise=1.7)),
    "repeated task": Scenario(simulate_repeated_task, 180),
    "age": Scenario(simulate_age),
    "curved age": Scenario(simulate_curved_age),
    "wider second cohort": Scenario(
        partial(simulate_curved_age, age_range=(45, 70)), simulate_second=simulate_curved_age
    ),
    "age by sex": Scenario(simulate_age_by_sex, 200, 0.2),
    "age by site": Scenario(simulate_age_by_site, 120, 0.3),
    "age by site, education": Scenario(simulate_opposite_age_effects, 160, 0.3),
    "age by small site": Scenario(simulate_age_by_small_site, 300, 0.2),
    "sites": Scenario(simulate_sites, combat=True),
    "small sites": Scenario(simulate_small_sites),
    "diagnosis, small sites": Scenario(simulate_diagnosis_in_small_sites, 120),
    "diagnosis by site": Scenario(simulate_diagnosis_by_site),
    "diagnosis by site, ComBat": Scenario(simulate_diagnosis_by_site, combat=True),
    "noisier scanners": Scenario(partial(simulate_diagnosis_by_site, noise=(2, 1, 2, 1)), 120),
    "scan change, dropout": Scenario(simulate_scan_change, 120, 0.3),
    "slope, dropout": _make_change_scenario(visits=None),
    "slope, reliability 0.5": _make_change_scenario(error_std=1.0),
    "slope, non-linear": _make_change_scenario(compute_rate=lambda x: 0.6 * np.minimum(x, 0)),
    "slope, acceleration": _make_change_scenario(visits=None, acceleration=-0.1),
    "slope, serial errors": _make_change_scenario(correlation=0.4),
    "slope, serial errors, 3 visits": _make_change_scenario(correlation=0.4, visits=3),
    "slope, ceiling": _make_change_scenario(ceiling=0.8, compute_rate=lambda x: 0.1 * x - 0.2),
    "slope, bounded score": Scenario(simulate_bounded_slope, 300, 0.3),
    "later score": _make_change_scenario(option="later"),
    "later score, 2 visits": _make_change_scenario(
        option="later", visits=2, error_std=0.3, compute_rate=lambda x: 0.4 * x
    ),
    "conversion, follow-up": Scenario(
        partial(simulate_conversion, shows_frequency=False), 300, 0.3
    ),
    "conversion, frequency": Scenario(partial(simulate_conversion, shows_frequency=True), 300, 0.3),
    "survival, small sites": Scenario(simulate_survival_in_small_sites, 200),
    "competing death": Scenario(simulate_competing_death, 300, 0.3),
}


def run_method(cohort, method="ridge", parameters=None, **options):
    estimator = METHODS[method].load_estimator_class()(**(parameters or {}))
    return run_study(cohort, method, estimator, StudyOptions(**options))
