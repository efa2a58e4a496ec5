"""Regressions of the outcomes on the shared components alone, when `supervision` is given."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from neurodr.arrays import Array
from neurodr.methods.model import Fit, LinearModel, Outcome, regress_outcomes
from neurodr.methods.spca.components import (
    SparseComponents,
    check_subject_count,
    fit_signed_components,
)
from neurodr.methods.spca.preparation import Preparation
from neurodr.solvers.folds import assign_group_folds
from neurodr.solvers.glm import fit_glm

JOINT_FOLD_COUNT = 5


def fit_unsupervised(components: SparseComponents, outcomes: Sequence[Outcome]) -> Fit:
    """Regress `outcomes`, if any, on `components` that were fitted without them."""
    return _build_fit(components, regress_outcomes(outcomes, components.scores), False)


def fit_jointly(prepared: Preparation, outcomes: Sequence[Outcome], seed: int) -> Fit:
    """Fit components to the scans and `outcomes` together; regress on cross-fitted scores."""
    components = fit_signed_components(prepared.view, prepared.graph, prepared.settings, outcomes)
    scores = _cross_fit_scores(prepared, outcomes, components.scores, seed)
    design, regressions = np.column_stack([np.ones(len(scores)), scores]), []
    for outcome in outcomes:
        rows = outcome.observed_rows
        # A prior with the weight of one scan that each standardised coefficient is zero.
        ridge = design[rows].var(axis=0) / (4 if outcome.binary else 1)
        values, offset = outcome.values[rows], outcome.offset[rows]
        regressions.append(fit_glm(design[rows], values, outcome.binary, offset, ridge))
    return _build_fit(components, np.array(regressions), True)


def _cross_fit_scores(
    prepared: Preparation, outcomes: Sequence[Outcome], final_scores: Array, seed: int
) -> Array:
    """Return the (n, r) `final_scores` as they are under fits without each scan's outcomes.

    Each fold is refitted, and its components are mapped onto the final ones by regression.
    """
    view, scores = prepared.view, np.empty_like(final_scores)
    folds = assign_group_folds(check_subject_count(prepared.groups), JOINT_FOLD_COUNT, seed)
    for fold in range(folds.max() + 1):
        train, test = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
        training = view.refit(train)
        training_outcomes = [
            replace(outcome, values=outcome.values[train], offset=outcome.offset[train])
            for outcome in outcomes
        ]
        refit = fit_signed_components(
            training, prepared.graph, prepared.settings, training_outcomes
        )
        mapping = np.linalg.lstsq(refit.scores, final_scores[train], rcond=1e-6)[0]
        held_out = training.select_held_out(view.rows[test], view.design[test])
        scores[test] = held_out.dot(refit.eigenimages) @ mapping
    return scores


def _build_fit(components: SparseComponents, regressions: Array, is_joint: bool) -> Fit:
    """Build the linear model from (t, 1 + r) `regressions`, whose intercepts come first."""
    eigenimages, coefficients = components.eigenimages, regressions[:, 1:]
    fitted_to = np.full((len(eigenimages), len(regressions)), is_joint)
    weights = coefficients.astype(eigenimages.dtype) @ eigenimages
    model = LinearModel(eigenimages, fitted_to, coefficients, weights, regressions[:, 0])
    return Fit(model, components.details, notes=components.notes)
