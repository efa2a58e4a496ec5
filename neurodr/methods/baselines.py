"""The baselines of every method: PCA, ridge regression and the whole-brain mean."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from neurodr.arrays import Array
from neurodr.errors import InputError
from neurodr.methods.base import Method
from neurodr.methods.model import Fit, LinearModel, Outcome, regress_outcomes
from neurodr.provenance import make_step
from neurodr.solvers.glm import fit_glm
from neurodr.solvers.linalg import (
    compute_leading_eigenpairs,
    compute_peak_signs,
    is_above_rounding,
    normalize_rows,
)
from neurodr.solvers.ridge import PENALTIES, CrossValidatedRidge, RidgeFit
from neurodr.solvers.view import View


@dataclass(frozen=True)
class _Components:
    eigenimages: Array
    scores: Array
    notes: list[str]
    component_count: int | None  # None for the whole-brain mean


class _FixedComponents(Method):
    """A regression of the outcomes on unsupervised components."""

    def solve(self, prepared: _Components, outcomes: Sequence[Outcome]) -> Fit:
        fitted = regress_outcomes(outcomes, prepared.scores)
        model = LinearModel(
            eigenimages=prepared.eigenimages,
            fitted_to=np.zeros((len(prepared.eigenimages), len(outcomes)), bool),
            coefficients=fitted[:, 1:],
            weights=fitted[:, 1:] @ prepared.eigenimages,
            intercepts=fitted[:, 0],
        )
        step = make_step(
            "baselines.reduction",
            component_count=prepared.component_count,
            has_outcomes=bool(outcomes),
        )
        return Fit(model, {"steps": [step]}, notes=prepared.notes)


class PrincipalComponents(_FixedComponents):
    """Principal components, and the regression of each outcome on their scores."""

    def __init__(self, n_components: int = 10) -> None:
        self.n_components = n_components

    def prepare(self, view: View, groups: Array) -> _Components:
        if self.n_components < 1:
            raise InputError(f"n_components must be 1 or more, got {self.n_components}.")
        gram = view.build_gram_operator()
        values, vectors = compute_leading_eigenpairs(gram, self.n_components)
        is_nonzero = is_above_rounding(values, view.dtype)
        loadings = view.tdot(vectors[:, is_nonzero])
        factors = compute_peak_signs(loadings) / np.linalg.norm(loadings, axis=1)
        eigenimages = loadings * factors[:, None]
        notes = [f"The scans vary in only {is_nonzero.sum()} dimensions, so that many were fitted."]
        return _Components(
            eigenimages,
            gram @ (vectors[:, is_nonzero] * factors),
            notes if is_nonzero.sum() < self.n_components else [],
            len(eigenimages),
        )


class WholeBrainMean(_FixedComponents):
    """The regression of each outcome on the mean over the mask."""

    def prepare(self, view: View, groups: Array) -> _Components:
        uniform_map = normalize_rows(np.ones((1, view.shape[1]), view.dtype))
        return _Components(uniform_map, view.dot(uniform_map), [], None)


@dataclass(frozen=True)
class _Kernels:
    view: View
    get_ridge: Callable[[bytes], CrossValidatedRidge]


class VoxelRidge(Method):
    """Ridge regression on all voxels, with the penalty chosen on held-out subjects.

    A binary outcome is fitted by least squares, then calibrated by logistic regression on the
    held-out predictions.
    """

    needs_outcome = True
    one_component_per_outcome = True

    def prepare(self, view: View, groups: Array) -> _Kernels:
        @lru_cache(maxsize=8)
        def get_ridge(key: bytes) -> CrossValidatedRidge:
            rows = np.frombuffer(key, np.intp)
            gram = view.take(rows).build_gram_operator()
            return CrossValidatedRidge(gram, view.design[rows], groups[rows])

        return _Kernels(view, get_ridge)

    def solve(self, prepared: _Kernels, outcomes: Sequence[Outcome]) -> Fit:
        duals = np.zeros((prepared.view.shape[0], len(outcomes)))
        fits = {}
        for column, outcome in zip(duals.T, outcomes, strict=True):
            rows = outcome.observed_rows
            fits[outcome.name] = fit = prepared.get_ridge(rows.tobytes()).fit(
                outcome.residual[rows]
            )
            column[rows] = fit.duals
            if outcome.binary:
                held_out = (fit.held_out - fit.design_held_out)[:, None]
                slope = fit_glm(held_out, outcome.values[rows], True, outcome.offset[rows])
                column *= max(slope[0], 0)
        weights = prepared.view.tdot(duals)
        # Centring used all rows, so the mean score of an outcome's observed rows is not zero.
        subsets = [outcome.observed_rows for outcome in outcomes]
        [means] = prepared.view.regress_scores(weights, subsets, prepared.view.design[:, :1])
        model = LinearModel(
            eigenimages=normalize_rows(weights),
            fitted_to=np.eye(len(outcomes), dtype=bool),
            coefficients=np.diag(np.linalg.norm(weights, axis=1)),
            weights=weights,
            intercepts=-means,
        )
        details: dict[str, Any] = {
            "ridge": {name: PENALTIES[fit.best_index] for name, fit in fits.items()},
            "converged": all(fit.converged for fit in fits.values()),
            "steps": [
                make_step(
                    "baselines.ridge",
                    penalty_count=len(PENALTIES),
                    by_folds=sorted({fit.by_folds for fit in fits.values()}),
                    has_binary=any(outcome.binary for outcome in outcomes),
                )
            ],
        }
        notes = [
            f"Ridge found nothing that predicts {outcome.name}: its map is empty."
            for outcome, row in zip(outcomes, weights, strict=True)
            if not row.any()
        ]
        return Fit(model, details, {"tuning": _build_tuning_table(fits)}, notes)


def _build_tuning_table(fits: dict[str, RidgeFit]) -> pd.DataFrame:
    rows = [
        (name, "ridge", "ridge penalty", penalty, fit.errors[index], index == fit.best_index)
        for name, fit in fits.items()
        for index, penalty in enumerate(PENALTIES)
    ]
    return pd.DataFrame(rows, columns=["target", "curve", "parameter", "value", "error", "chosen"])
