"""The outcome model of `spca`: eigenimage scores plus a brain-wide background.

It stacks ridge regressions on the shared scores, on local means and on the voxels. The score of
an outcome's foci, if it has any, enters each of them without a penalty.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from neurodr.arrays import Array
from neurodr.methods.model import LinearModel, Outcome
from neurodr.methods.spca.model import BackgroundModel
from neurodr.solvers.glm import fit_glm
from neurodr.solvers.linalg import regress_subsets, residualize
from neurodr.solvers.spca.features import ComponentScores, LocalMeans
from neurodr.solvers.spca.terms import TrainingTerms
from neurodr.solvers.stacking import StackedRidge, StackFit
from neurodr.solvers.view import View

# With about as many terms as scans, an unpenalised fit is unstable, and its held-out error is so
# variable that it is sometimes the smallest by chance.
_MIN_SCORE_PENALTY = 0.1


@dataclass(frozen=True)
class Predictor:
    """One outcome's stack in the space of scans, on the scale of the linear predictor."""

    rows: Array  # the training rows that have the outcome
    foci: Array | None  # (p,) the map whose score is unpenalised
    stack: StackFit

    @property
    def details(self) -> dict[str, float | bool]:
        """The stacking weights and convergence, for run.json."""
        return {
            "score_share": float(self.stack.weights[0]),
            "local_share": float(self.stack.weights[1]),
            "converged": bool(self.stack.converged),
        }


class OutcomeModelFitter:
    """Fits the outcome model on given eigenimages. Outcomes and permutations share its kernels.

    Parameters
    ----------
    view : View
        The n training scans of p voxels.
    groups : ndarray of shape (n,)
        Rows that share a value are held out together.
    eigenimages : ndarray of shape (r, p)
        The shared components.
    scores : ndarray of shape (n, r)
        Their scores on `view`.
    local_means : tuple of LocalMeans and ndarray of shape (n, m)
        The result of `LocalMeans.fit_transform` on `view`.
    blocks : sequence of slice
        The columns of each measure. With several, each has its own ridge regression too, so that
        an uninformative measure cannot dilute the others.
    nonlinear : bool
        Whether scores and local means also enter through their tanh.
    """

    def __init__(
        self,
        view: View,
        groups: Array,
        eigenimages: Array,
        scores: Array,
        local_means: tuple[LocalMeans, Array],
        blocks: Sequence[slice] = (),
        nonlinear: bool = True,
    ) -> None:
        self._view, self._eigenimages, self._scores = view, eigenimages, scores
        standardized = ComponentScores.fit_transform(view, eigenimages, scores)
        self._score_terms = TrainingTerms(*standardized, view.design, nonlinear)
        self._local_terms = TrainingTerms(*local_means, view.design, nonlinear)
        self._measures = [view.select_columns(np.r_[block]) for block in blocks if len(blocks) > 1]
        members = [self._score_terms.view, self._local_terms.view, view, *self._measures]
        min_penalties = [_MIN_SCORE_PENALTY] + [0.0] * (len(members) - 1)

        @lru_cache(maxsize=2)
        def get_stack(key: bytes) -> StackedRidge:
            rows = np.frombuffer(key, np.intp)
            grams = [member.take(rows).build_gram_operator() for member in members]
            return StackedRidge(grams, view.design[rows], groups[rows], min_penalties)

        self._get_stack = get_stack

    def fit_predictor(self, outcome: Outcome, foci: Array | None = None) -> Predictor:
        """Fit `outcome`. Without a (p,) map of `foci`, this does not read the scans.

        A binary outcome is fitted by least squares, then calibrated by logistic regression on the
        held-out predictions.
        """
        rows = outcome.observed_rows
        score = None if foci is None else self._view.dot(foci[None])[rows, 0]
        residuals = residualize_outcome(outcome, self._view.design[rows])
        stack = self._get_stack(rows.tobytes()).fit(residuals, score)
        if outcome.binary:
            values, offset = outcome.values[rows], outcome.offset[rows]
            gain = max(fit_glm(stack.held_out[:, None], values, True, offset)[0], 0)
            stack = replace(
                stack,
                duals=gain * stack.duals,
                slope=gain * stack.slope,
                held_out=gain * stack.held_out,
            )
        return Predictor(rows, foci, stack)

    def build_model(self, predictors: Sequence[Predictor]) -> BackgroundModel:
        """Convert t `predictors` to voxel weights, in passes over the scans that they all share.

        The model has the shared eigenimages only, and zero `coefficients`.
        """
        view, target_count = self._view, len(predictors)
        duals = np.zeros((len(predictors[0].stack.duals), view.shape[0], target_count))
        for index, predictor in enumerate(predictors):
            duals[:, predictor.rows, index] = predictor.stack.duals
        score_weights, score_term, score_fitted = self._score_terms.split_predictor(duals[0])
        local_weights, local_term, local_fitted = self._local_terms.split_predictor(duals[1])
        weights = view.tdot(duals[2])
        weights += score_weights + local_weights
        if self._measures:
            weights += np.hstack(list(map(View.tdot, self._measures, duals[3:], strict=True)))
        for row, predictor in zip(weights, predictors, strict=True):
            if predictor.foci is not None:
                row += predictor.stack.slope * predictor.foci
        subsets = [predictor.rows for predictor in predictors]
        design_effects = view.regress_scores(weights, subsets, view.design)
        design_effects += regress_subsets(score_fitted + local_fitted, subsets, view.design)
        return BackgroundModel(
            eigenimages=self._eigenimages,
            fitted_to=np.zeros((len(self._eigenimages), target_count), bool),
            coefficients=np.zeros((target_count, len(self._eigenimages))),
            weights=weights,
            intercepts=np.zeros(target_count),
            local_term=local_term,
            score_term=score_term,
            design_effects=design_effects,
            eigenimage_intercepts=np.zeros(target_count),
        )

    def build_eigenimage_model(
        self, predictors: Sequence[Predictor], maps: Array, is_flipped: Sequence[bool]
    ) -> LinearModel:
        """Return the model of the eigenimages alone: the shared ones, then the (t, p) `maps`.

        `is_flipped` marks each map whose score falls as its outcome rises.
        """
        eigenimages = np.vstack([self._eigenimages, maps], dtype=self._view.dtype)
        regressions = np.array(
            [
                _fit_score_coefficients(predictor, np.column_stack([self._scores, score]), flipped)
                for predictor, score, flipped in zip(
                    predictors, self._view.dot(maps).T, is_flipped, strict=True
                )
            ]
        )
        fitted_to = np.eye(len(eigenimages), len(maps), -len(self._eigenimages), dtype=bool)
        coefficients = np.hstack([regressions[:, 1:-1], np.diag(regressions[:, -1])])
        weights = coefficients.astype(eigenimages.dtype) @ eigenimages
        return LinearModel(eigenimages, fitted_to, coefficients, weights, regressions[:, 0])


def residualize_outcome(outcome: Outcome, design: Array) -> Array:
    """Adjust the observed residuals of `outcome` for `design`; exact zeros if it explains them."""
    values = outcome.residual[outcome.observed_rows]
    residuals = residualize(values, design)
    return residuals * (np.linalg.norm(residuals) > 1e-10 * np.linalg.norm(values))


def _fit_score_coefficients(predictor: Predictor, scores: Array, is_flipped: bool) -> Array:
    """Return the intercept and coefficients on `scores` of the predictor's held-out predictions.

    Regressing the outcome itself would overfit the last score, whose map was fitted to it. That
    score's coefficient is zero if its sign would contradict the map.
    """
    design = np.column_stack([np.ones(len(scores)), scores])[predictor.rows]
    coefficients = fit_glm(design, predictor.stack.held_out, False)
    if (coefficients[-1] < 0) != is_flipped:
        return np.append(fit_glm(design[:, :-1], predictor.stack.held_out, False), 0)
    return coefficients
