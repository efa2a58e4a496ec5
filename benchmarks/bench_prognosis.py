"""Prognosis in the simulated ADNI: accuracy relative to the true regions', and CPU time."""

import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import Row, measure_cpu_seconds
from benchmarks.null_scenarios import run_method
from neurodr import CohortOptions, RunOptions, fit_run, load_cohort
from neurodr.outcomes.metrics import Predictions
from neurodr.outcomes.survival import SurvivalOutcome
from neurodr.parallel.threads import limit_threads
from neurodr.simulate.adni import simulate_adni
from neurodr.solvers.glm import fit_glm

COVARIATES = ["AGE", "PTGENDER", "PTEDUCAT"]


def predict_from_true_regions(study, region_means):
    """Return held-out predictions from the (n, k) `region_means`, in two ways.

    As covariates they may also sharpen the score at the scan. As scans they may not.
    """
    context, dataset = study.cross_validation, study.cross_validation.dataset
    site_means = pd.DataFrame(region_means).groupby(dataset.sites).transform("mean").to_numpy()
    oracle = replace(dataset, covariates=np.hstack([dataset.covariates, region_means - site_means]))
    as_covariates, as_scans = np.empty((2, *dataset.values.shape))
    for train, test in map(context.split, range(context.n_folds)):
        as_covariates[test] = oracle.predict_without_images(train, test)
        as_scans[test] = dataset.predict_without_images(train, test)
        for index, outcome in enumerate(dataset.build_outcomes(train)):
            rows = outcome.observed_rows
            effects = fit_glm(oracle.covariates[train][rows], outcome.residual[rows], False)
            as_scans[test, index] += oracle.covariates[test] @ effects
    return {"true regions as scans": as_scans, "true regions as covariates": as_covariates}


def compute_true_concordance(years, risk, folds):
    """Return the concordance of `risk` with the uncensored `years` to the event."""
    rows = np.flatnonzero(years > 0)
    outcome = SurvivalOutcome(years.clip(max=99), np.isfinite(years) * 1.0, np.zeros(len(years)))
    predictions = Predictions.from_values(risk[rows], risk[rows], rows, folds[rows])
    return outcome.take(rows).build_metrics(predictions)["c_index"](np.ones((1, len(rows)))).item()


def measure_recovery(repeats=3):
    """Yield the correlation with the true slope, and the concordance with the true onset."""
    rows = []
    for seed in range(repeats):
        with tempfile.TemporaryDirectory() as name:
            directory, simulation = Path(name), simulate_adni(1200, seed, voxel_size=8)
            simulation.write(directory)
            cohort = load_cohort(
                directory / "images",
                table=directory / "tables/ADNIMERGE.csv",
                mask=directory / "mask.nii.gz",
                visit="bl",
                covariate=COVARIATES,
                slope="MMSE",
                conversion="DX=Dementia",
            )
        truth = simulation.prognosis[simulation.prognosis["id"].str.contains("_bl_")]
        truth = truth.set_index(truth["id"].str.partition("_bl_")[0]).loc[cohort.ids]
        study = run_method(cohort, "spca", combat=False)
        regions = np.vstack([simulation.truth, np.ones(cohort.X.shape[1])])
        models = predict_from_true_regions(study, cohort.X @ regions.T / regions.sum(axis=1))
        years, folds = truth["years_to_dementia"].to_numpy(), study.cross_validation.folds
        for model, predicted in ({"spca": study.validation.predicted["spca"]} | models).items():
            r = np.corrcoef(predicted[:, 0], truth["mmse_slope"])[0, 1]
            concordance = compute_true_concordance(years, predicted[:, 1], folds)
            rows.append({"model": model, "slope r": r, "dementia C": concordance})
        yield Row(f"Held-out z of the slope, cohort {seed}", study.validation.z["spca"][0])
    for metric, values in pd.DataFrame(rows).groupby("model").mean().items():
        yield Row(f"{metric}, spca", values["spca"])
        for model, value in values.drop("spca").items():
            yield Row(f"{metric}, over that of the {model}", values["spca"] / value, min_value=0.9)


def measure_cost(repeats=2):
    """Yield the CPU seconds of a whole run without its report: the minimum of the `repeats`."""
    first = {"visit": ["bl"]}
    runs = {
        "plain, first scans": first | {"target": ["MMSE"]},
        "--slope": first | {"slope": ["MMSE"]},
        "--later": first | {"later": ["MMSE=m12"]},
        "--conversion": first | {"conversion": ["DX=Dementia"]},
        "--reference": first | {"target": ["MMSE"], "reference": ["DX=CN,MCI"]},
        "plain, all scans": {"target": ["MMSE"]},
        "--scan-change --slope": {"scan_change": True, "slope": ["MMSE"]},
    }
    seconds = dict.fromkeys(runs, np.inf)
    with tempfile.TemporaryDirectory() as name:
        directory, quiet = Path(name), RunOptions(jobs=1, report=False, overwrite=True)
        simulate_adni(600, voxel_size=8).write(directory)
        tables, paths = (
            [directory / "tables/ADNIMERGE.csv"],
            [directory / "images", directory / "run"],
        )
        for label, options in [*runs.items()] * repeats:
            cohort = CohortOptions(tables, covariate=COVARIATES, **options)
            fit = partial(fit_run, "spca", *paths, cohort, run=quiet)
            seconds[label] = min(seconds[label], measure_cpu_seconds(fit)[0])
    for label, value in seconds.items():
        if label.startswith("plain"):
            plain_seconds = value
            yield Row(f"CPU seconds: {label}", value)
        else:
            yield Row(f"{label}, over that", value / plain_seconds, max_value=1.3)


def run():
    with limit_threads(1):
        yield from measure_recovery()
        yield from measure_cost()
