"""Conversion of each outcome's selected regions and predictor to one voxel-space model."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from neurodr.arrays import Array, Arrays
from neurodr.methods.model import LinearModel
from neurodr.solvers.regions.average import SubaggedFit
from neurodr.solvers.regions.bases import RegionScores
from neurodr.solvers.regions.refit import RegionFit, RegionProblem
from neurodr.solvers.regions.selection import Selection
from neurodr.solvers.view import View


@dataclass(frozen=True)
class RegionPredictor:
    """`intercept + slope * whole-brain mean + Σ scores_j @ coefficients[j]`."""

    coefficients: dict[int, Array]  # by region, coefficients on its directions
    intercept: float
    slope: float

    @classmethod
    def from_terms(
        cls, problem: RegionProblem, terms: Iterable[tuple[int, Array]], fixed_part: Array
    ) -> RegionPredictor:
        """Convert (region, basis coefficients) `terms` and the remaining predictor `fixed_part`."""
        bases, source = problem.bases, problem.bases.source
        by_region, remainder = {}, fixed_part - problem.offset
        for region, coefficients in terms:
            rotated = bases.rotate_coefficients(region, coefficients)
            by_region[region] = rotated[: source.directions[region].shape[1]]
            remainder += coefficients @ bases.columns[region, : len(coefficients)]
            remainder -= source.scores[region] @ rotated
        # The bases are residualised on the fixed columns, so the remainder is in their span.
        scale = np.linalg.norm(source.fixed, axis=0)
        fixed = np.linalg.lstsq(source.fixed / scale, remainder, rcond=None)[0] / scale
        return cls(by_region, fixed[0], fixed[1:].sum())

    def compute_voxel_weights(self, source: RegionScores) -> Array:
        """Return the (p,) voxel weights, given the directions in `source`."""
        weights = np.full(source.n_voxels, self.slope / source.n_voxels)
        for region, coefficients in self.coefficients.items():
            weights[source.columns[region]] += source.directions[region] @ coefficients
        return weights


@dataclass(frozen=True)
class RegionResult:
    """The selection and the fits for one outcome."""

    target: str
    problem: RegionProblem
    selection: Selection
    fit: RegionFit  # the selected regions, refitted
    average: SubaggedFit | None  # if it predicts better

    def build_selected_predictor(self) -> RegionPredictor:
        """Return the predictor that uses the selected regions only."""
        fit = self.fit
        terms = zip(fit.regions, fit.coefficients, strict=True)
        return RegionPredictor.from_terms(
            self.problem, terms, fit.linear - fit.contributions.sum(axis=1)
        )

    def build_predictor(self) -> RegionPredictor:
        """Return the average's predictor if there is one, and otherwise the selected regions'."""
        if not self.average:
            return self.build_selected_predictor()
        terms = (term for term in enumerate(self.average.coefficients) if term[1].any())
        return RegionPredictor.from_terms(self.problem, terms, self.average.fixed_part)


@dataclass(frozen=True)
class AveragedModel(LinearModel):
    """`weights` may be an average's, and `coefficients` are always the selected regions'."""

    selected_slopes: Array  # (t,) on the whole-brain mean
    selected_intercepts: Array  # (t,)

    def predict_parts(self, view: View) -> dict[str, Array]:
        weights = self.coefficients @ self.eigenimages
        weights += self.selected_slopes[:, None] / view.shape[1]
        return {"selected": view.project(weights) + self.selected_intercepts}

    def to_arrays(self) -> Arrays:
        return super().to_arrays() | {
            "selected_slopes": self.selected_slopes,
            "selected_intercepts": self.selected_intercepts,
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> LinearModel:
        """Load the model from `arrays`; a plain `LinearModel` if averaging was disabled."""
        linear = LinearModel.from_arrays(arrays)
        if "selected_slopes" not in arrays:
            return linear
        return cls(
            **vars(linear),
            selected_slopes=arrays["selected_slopes"],
            selected_intercepts=arrays["selected_intercepts"],
        )


def assemble_model(
    results: Sequence[RegionResult], source: RegionScores, averaged: bool
) -> LinearModel:
    """Combine `results` in one model, with a component for each selected region of each outcome."""
    selected = [result.build_selected_predictor() for result in results]
    component_keys = [
        (index, region)
        for index, predictor in enumerate(selected)
        for region in predictor.coefficients
    ]
    eigenimages = np.zeros((len(component_keys), source.n_voxels), source.scores.dtype)
    coefficients = np.zeros((len(results), len(component_keys)))
    fitted_to = np.zeros((len(component_keys), len(results)), bool)
    for component, (index, region) in enumerate(component_keys):
        voxel_weights = source.directions[region] @ selected[index].coefficients[region]
        # The map sums to more than zero, and the coefficient carries the outcome's sign.
        signed_norm = np.copysign(np.linalg.norm(voxel_weights), voxel_weights.sum())
        eigenimages[component, source.columns[region]] = voxel_weights / signed_norm
        coefficients[index, component], fitted_to[component, index] = signed_norm, True
    predictors = [result.build_predictor() for result in results]
    weights = np.array([predictor.compute_voxel_weights(source) for predictor in predictors])
    intercepts = np.array([predictor.intercept for predictor in predictors])
    linear = eigenimages, fitted_to, coefficients, weights, intercepts
    if not averaged:
        return LinearModel(*linear)
    return AveragedModel(
        *linear, *np.array([(predictor.slope, predictor.intercept) for predictor in selected]).T
    )
