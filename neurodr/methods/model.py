"""The inputs and outputs of a method."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from neurodr.arrays import Array, Arrays
from neurodr.solvers.glm import apply_inverse_link, fit_glm
from neurodr.solvers.view import View


@dataclass(frozen=True)
class Outcome:
    """One score or diagnosis over a view's n rows.

    A method models `values` as `offset` plus its own term, through the logistic link for a
    diagnosis. Covariates therefore reach it only as the offset.
    """

    name: str
    values: Array  # (n,), NaN where missing; 0 or 1 for a diagnosis
    binary: bool
    offset: Array  # (n,), the linear predictor of the intercept and covariates alone
    # (n,) versions of `residual` under other null models. A test must hold for each of them.
    variants: Sequence[Array] = ()

    @classmethod
    def from_values(cls, name: str, values: Array, binary: bool) -> Outcome:
        """Return the outcome of the (n,) `values` without covariates."""
        observed_rows = values[~np.isnan(values)]
        intercept = fit_glm(np.ones((len(observed_rows), 1)), observed_rows, binary)[0]
        return cls(name, values, binary, np.full(len(values), intercept))

    @property
    def observed_rows(self) -> Array:
        """The indices of the rows that have a value."""
        return np.flatnonzero(~np.isnan(self.values))

    @property
    def residual(self) -> Array:
        """(n,) the values minus their expectation under the offset."""
        return self.values - apply_inverse_link(self.offset, self.binary)


def regress_outcomes(outcomes: Sequence[Outcome], scores: Array) -> Array:
    """Return each of `outcomes`' intercept and slopes on the (n, r) `scores`, as (t, 1 + r)."""
    design = np.column_stack([np.ones(len(scores)), scores])
    fitted = np.zeros((len(outcomes), design.shape[1]))
    for row, outcome in zip(fitted, outcomes, strict=True):
        observed_rows = outcome.observed_rows
        values, offset = outcome.values[observed_rows], outcome.offset[observed_rows]
        row[:] = fit_glm(design[observed_rows], values, outcome.binary, offset)
    return fitted


@dataclass(frozen=True)
class Model(ABC):
    """A frozen fit of r components and t outcomes. It saves as plain arrays."""

    eigenimages: Array  # (maps, p); one per component, except in the embeddings
    fitted_to: Array  # (r, t) booleans: which outcomes helped to choose each component

    @abstractmethod
    def compute_scores(self, view: View) -> Array:
        """Return the (n, r) component scores of `view`."""

    @abstractmethod
    def predict(self, view: View) -> Array:
        """Return the (n, t) terms that the scans of `view` add to each outcome's offset."""

    def predict_parts(self, view: View) -> dict[str, Array]:
        """Return (n, t) predictions from parts of the model, each a row of metrics.csv."""
        return {}

    def to_arrays(self) -> Arrays:
        """Return the arrays to store. The key `training_scans` is saved in a separate file."""
        return {"eigenimages": self.eigenimages, "fitted_to": self.fitted_to}

    @classmethod
    @abstractmethod
    def from_arrays(cls, arrays: Arrays) -> Model:
        """Return the model that `to_arrays` stored as `arrays`."""


@dataclass(frozen=True)
class LinearModel(Model):
    """Scores and predictions that are linear in the voxels."""

    coefficients: Array  # (t, r), per unit of each score
    weights: Array  # (t, p): `coefficients @ eigenimages`, plus any whole-brain term
    intercepts: Array  # (t,)

    def compute_scores(self, view: View) -> Array:
        return view.project(self.eigenimages)

    def predict(self, view: View) -> Array:
        return view.project(self.weights) + self.intercepts

    def to_arrays(self) -> Arrays:
        return super().to_arrays() | {
            "coefficients": self.coefficients,
            "weights": self.weights,
            "intercepts": self.intercepts,
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> LinearModel:
        keys = "eigenimages", "fitted_to", "coefficients", "weights", "intercepts"
        return LinearModel(*(arrays[key] for key in keys))


@dataclass(frozen=True)
class Fit:
    """A fitted model, with its diagnostics, tables and maps."""

    model: Model
    # For run.json: chosen penalties and convergence. Iterative fits must give `converged`;
    # any `warnings` are sentences that matter even when they come from one fold.
    details: dict[str, Any] = field(default_factory=dict)
    # Each becomes NAME.csv in the run directory.
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    # Sentences for the user, such as that a component is empty.
    notes: list[str] = field(default_factory=list)
    # (n, r) scores of the training scans, where they differ from `model.compute_scores`.
    embedding: Array | None = None
    # (t, p) maps by kind. Each outcome's is written as KIND_OUTCOME.
    maps: dict[str, Array] = field(default_factory=dict)
