"""The tables of sparse PLS: each mode's held-out test, and its loadings with their intervals."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import ndtri

from neurodr.arrays import Array
from neurodr.inference.application import Application
from neurodr.inference.dataset import Dataset
from neurodr.inference.rank_test import ScorePair, compute_rank_p_values
from neurodr.inference.significance import compute_group_means
from neurodr.inference.study import Study
from neurodr.methods.spls.battery import standardize_battery
from neurodr.methods.spls.bootstrap import estimate_loading_errors
from neurodr.methods.spls.estimator import SparsePLS, SparsePLSModel
from neurodr.methods.spls.tuning import ModeSetting
from neurodr.outcomes.base import MIN_SUBJECTS
from neurodr.solvers.cox import standardize_columns
from neurodr.solvers.linalg import residualize
from neurodr.solvers.order_statistics import compute_ranks

HOLDS, NO_EVIDENCE, NOT_TESTED = "holds", "no evidence", "not tested"
_MIN_FOLD_SUBJECTS = 4  # A correlation in fewer is strongly biased towards zero.


def build_fit_mode_tables(study: Study) -> dict[str, pd.DataFrame]:
    """Return the tables of the modes of `study` by file name; none for another method."""
    plan, validation = study.cross_validation, study.validation
    if not isinstance(plan.method, SparsePLS):
        return {}
    modes = _build_untested_table(len(study.fit.model.eigenimages))
    if validation and validation.component_scores is not None and plan.folds is not None:
        loadings = [details["loadings"] for details in validation.details]
        modes = build_mode_table(plan.dataset, validation.component_scores, plan.folds, loadings)
    return {"modes.csv": modes, "target_loadings.csv": _build_loading_table(plan.method, study)}


def build_replication_mode_table(application: Application) -> pd.DataFrame:
    """Return modes.csv for a new cohort; empty for another method."""
    frozen, dataset = application.frozen, application.test_dataset
    if not isinstance(frozen.model, SparsePLSModel):
        return pd.DataFrame()
    is_tested = application.is_scored
    subject_counts = [
        len(set(dataset.groups[is_tested & np.isfinite(values)])) for values in dataset.values.T
    ]
    if min(subject_counts) < MIN_SUBJECTS:
        return _build_untested_table(len(frozen.model.loadings))
    scores = frozen.transform(application.cohort).to_numpy()
    return build_mode_table(dataset, scores, np.where(is_tested, 0, -1), [frozen.model.loadings])


def build_mode_table(
    dataset: Dataset, brain_scores: Array, folds: Array, fold_loadings: Sequence[Array]
) -> pd.DataFrame:
    """Return modes.csv: each mode's held-out correlation, p-value and verdict.

    `brain_scores` are the (n, k) scores of each row under the model of its fold in `folds`, and
    `fold_loadings` that model's (k, t) loadings. Rows whose fold is negative are not used, nor are
    very small folds. Only the modes that every fold has are tested.
    """
    rows = np.flatnonzero((folds >= 0) & np.isfinite(dataset.values).any(axis=1))
    groups = dataset.groups[rows]
    brain = compute_group_means(
        residualize(brain_scores[rows], dataset.build_nuisance(rows)), groups
    )
    group_folds = folds[rows][np.unique(groups, return_index=True)[1]]
    mode_count = min(map(len, fold_loadings))
    tested_folds = [
        (in_fold, np.transpose(loadings[:mode_count]))
        for fold, loadings in enumerate(fold_loadings)
        if (in_fold := group_folds == fold).sum() >= max(_MIN_FOLD_SUBJECTS, mode_count + 1)
    ]
    if (subject_count := sum(in_fold.sum() for in_fold, _ in tested_folds)) < MIN_SUBJECTS:
        return _build_untested_table(mode_count)
    batteries = [compute_group_means(x, groups) for x in _build_test_batteries(dataset, rows)]
    pairs_by_battery: list[list[ScorePair]] = [
        [(brain[mask, :mode_count], battery[mask] @ loadings) for mask, loadings in tested_folds]
        for battery in batteries
    ]
    products = np.vstack(
        [standardize_columns(x)[0] * standardize_columns(y)[0] for x, y in pairs_by_battery[0]]
    )
    p_values = np.max([compute_rank_p_values(pairs) for pairs in pairs_by_battery], axis=0)
    return pd.DataFrame(
        {
            "mode": np.arange(1, len(p_values) + 1),
            "n": subject_count,
            "r": products.mean(axis=0),
            "p_value": p_values,
            "verdict": np.where(p_values < 0.05, HOLDS, NO_EVIDENCE),
        }
    )


def _build_untested_table(mode_count: int) -> pd.DataFrame:
    modes = np.arange(1, mode_count + 1)
    return pd.DataFrame(
        {"mode": modes, "n": 0, "r": np.nan, "p_value": np.nan, "verdict": NOT_TESTED}
    )


def _build_test_batteries(dataset: Dataset, rows: Array) -> list[Array]:
    """Return the targets of `rows` as adjusted normal scores; then the same of their variants.

    Scores that measure one factor on differently skewed scales would otherwise differ in what they
    share with the scans, and pass for a dissociation.
    """
    outcomes = dataset.build_outcomes(rows)
    count = 1 + max(len(outcome.variants) for outcome in outcomes)
    batteries = np.full((count, len(rows), len(outcomes)), np.nan)
    for index, outcome in enumerate(outcomes):
        observed = outcome.observed_rows
        versions = np.array([outcome.values, *(outcome.offset + x for x in outcome.variants)])
        normal_scores = ndtri((compute_ranks(versions[:, observed]) - 0.5) / len(observed))
        nuisance = dataset.build_outcome_nuisance(index, rows[observed])
        adjusted = residualize(normal_scores.T, nuisance).T
        batteries[:, observed, index] = adjusted[np.arange(count).clip(max=len(adjusted) - 1)]
    return list(map(standardize_battery, batteries))


def _build_loading_table(method: SparsePLS, study: Study) -> pd.DataFrame:
    """Return target_loadings.csv: the loadings of `study`, with 95% bootstrap intervals."""
    training, fit = study.training, study.fit
    outcomes, loadings = training.outcomes, np.array(fit.details["loadings"])
    margins = ndtri(0.975) * estimate_loading_errors(
        method.prepare(training.view, training.groups),
        standardize_battery(np.column_stack([outcome.residual for outcome in outcomes])),
        training.groups,
        [ModeSetting(**setting) for setting in fit.details["modes"]],
        loadings,
        study.options.seed,
    )
    return pd.DataFrame(
        {
            "mode": np.repeat(np.arange(1, len(loadings) + 1), len(outcomes)),
            "target": [outcome.name for outcome in outcomes] * len(loadings),
            "loading": loadings.ravel(),
            "loading_low": np.maximum(loadings - margins, -1).ravel(),
            "loading_high": np.minimum(loadings + margins, 1).ravel(),
        }
    )
