"""The tables and notes that describe the selected regions and their path."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from neurodr.arrays import Array
from neurodr.formatting import format_truncated_list
from neurodr.messages import Message
from neurodr.methods.model import Fit, LinearModel
from neurodr.methods.regions.model import RegionResult
from neurodr.solvers.regions.bases import RegionScores
from neurodr.solvers.regions.refit import Term
from neurodr.solvers.regions.stability import compute_marginal_correlations

Row = dict[str, Any]
_WHOLE_BRAIN = "Whole-brain mean"
_REGION_COLUMNS = [
    "target",
    "step",
    "label",
    "name",
    "component",
    "n_voxels",
    "df",
    "direction",
    "r",
    "criterion",
]
_PATH_COLUMNS = [
    "target",
    "step",
    "penalty",
    "criterion",
    "df",
    "chosen",
    "label",
    "name",
    "norm",
    "kept",
]
# A region's pattern is one-signed if this fraction of its squared pattern has one sign.
_MIN_ONE_SIGNED_FRACTION = 0.85
# A mean's marginal correlation with the outcome has a direction if its |z| exceeds this.
_MIN_DIRECTION_Z = 2.0
_MAX_LISTED_REGIONS = 10


def get_region_name(names: Mapping[int, str] | None, label: int) -> str:
    return (names or {}).get(label, f"Region {label}")


def describe_fit(
    model: LinearModel,
    results: Sequence[RegionResult],
    source: RegionScores,
    names: Mapping[int, str] | None,
    max_regions: int,
) -> Fit:
    """Return `model` with the tables, details and notes of `results`, naming regions by `names`."""
    builder = _TableBuilder(source, model, names, max_regions)
    regions = [row for result in enumerate(results) for row in builder.build_region_rows(*result)]
    path = [row for result in results for row in builder.build_path_rows(result)]
    tables = {
        "regions": _build_table(regions, _REGION_COLUMNS),
        "path": _build_table(path, _PATH_COLUMNS),
    }
    if curves := [
        _build_tuning_curve(result) for result in results if result.selection.errors is not None
    ]:
        tables["tuning"] = pd.concat(curves, ignore_index=True)
    details = {
        "regions_searched": len(source.labels),
        "most_dimensions": source.scores.shape[2],
        "whole_brain": source.has_whole_brain,
        "selected": {
            result.target: source.labels[result.fit.regions].tolist() for result in results
        },
        "targets": {result.target: _build_target_details(result) for result in results},
        "converged": all(step.converged for result in results for step in result.selection.steps),
    }
    notes = [note for result in results for note in builder.build_notes(result)]
    return Fit(model, details, tables, notes)


def _build_target_details(result: RegionResult) -> Row:
    return {
        "ranks": [len(term.features) for term in result.fit.terms],
        "averaged": result.average is not None,
        "averaged_regions": result.average.regions_per_half if result.average else None,
    }


@dataclass(frozen=True)
class _TableBuilder:
    """Builds table rows and notes, with the labels and names of the atlas."""

    source: RegionScores
    model: LinearModel
    names: Mapping[int, str] | None
    max_regions: int

    def build_region_rows(self, index: int, result: RegionResult) -> list[Row]:
        """Return the rows of regions.csv for `result`, which is outcome number `index`."""
        selection = result.selection
        rows = [self._build_whole_brain_row(result)] if self.source.has_whole_brain else []
        components = np.flatnonzero(self.model.fitted_to[:, index])
        for term_index, (term, component) in enumerate(
            zip(result.fit.terms, components, strict=True)
        ):
            entry_step = [term.region in step.regions for step in selection.steps].index(True)
            rows.append(
                {
                    "target": result.target,
                    "step": term_index + 1,
                    **self._identify_region(term.region),
                    "component": f"c{component + 1}",
                    "n_voxels": len(self.source.columns[term.region]),
                    "df": term.df,
                    **_describe_association(result, term),
                    "criterion": selection.criteria[entry_step],
                }
            )
        return rows

    def _build_whole_brain_row(self, result: RegionResult) -> Row:
        [r], [z] = compute_marginal_correlations(result.problem, self.source.fixed.T[1:])
        return {
            "target": result.target,
            "step": 0,
            "name": _WHOLE_BRAIN,
            "n_voxels": self.source.n_voxels,
            "df": 1.0,
            "direction": _describe_sign(r) if abs(z) > _MIN_DIRECTION_Z else "none",
            "r": r,
            "criterion": result.selection.criteria[0],
        }

    def build_path_rows(self, result: RegionResult) -> list[Row]:
        """Return the rows of path.csv: one for each region at each step of `result`."""
        selection, rows = result.selection, []
        for step_index, (step, value) in enumerate(
            zip(selection.steps, selection.criteria, strict=True)
        ):
            step_columns = {
                "target": result.target,
                "step": step_index,
                "penalty": step.penalty,
                "criterion": value,
                "df": step.df,
                "chosen": step_index == selection.selected_step,
            }
            rows += [
                {
                    **step_columns,
                    **self._identify_region(region),
                    "norm": size,
                    "kept": region in step.regions,
                }
                for region, size in step.sizes.items()
            ] or [{**step_columns, "kept": True}]
        return rows

    def build_notes(self, result: RegionResult) -> list[str]:
        notes = []
        if not result.fit.terms:
            adjustment = ", beside the whole-brain mean" if self.source.has_whole_brain else ""
            notes.append(
                f"No region was selected for {result.target}: none adds enough{adjustment}."
            )
        if len(result.selection.steps[result.selection.selected_step].sizes) >= self.max_regions:
            notes.append(
                f"The search for {result.target} stopped at its limit of {self.max_regions} "
                "regions. Raise --max-regions to see whether more would enter."
            )
        if suppressors := sorted(set(result.selection.suppressors) - set(result.fit.regions)):
            listed = format_truncated_list(
                (self._identify_region(region)["name"] for region in suppressors),
                _MAX_LISTED_REGIONS,
            )
            notes.append(
                f"Excluded for {result.target} as suppressors, which improve the fit only by "
                f"cancelling variation in other regions: {listed}."
            )
        if result.average:
            notes.append(
                Message.info(
                    f"{result.target} is predicted from an average over random halves of the "
                    "cohort, so its weights reach beyond the selected regions."
                )
            )
        return notes

    def _identify_region(self, region: int) -> Row:
        label = int(self.source.labels[region])
        return {"label": label, "name": get_region_name(self.names, label)}


def _describe_association(result: RegionResult, term: Term) -> Row:
    """Return the marginal correlation `r` of the mean of a selected region, and its direction.

    The direction never contradicts `r`. The sign of a weight can, because it is conditional on the
    whole-brain mean and on the other regions.
    """
    mean = result.problem.bases.source.scores[term.region, :, 0]
    [r], [z] = compute_marginal_correlations(result.problem, mean[None])
    direction = _describe_sign(r)
    if abs(z) <= _MIN_DIRECTION_Z:
        # The mean dilutes an effect that fills only part of the region, or that has both signs.
        pattern = _compute_pattern(result, term)
        fraction = np.sum(pattern[pattern * r > 0] ** 2) / (np.sum(pattern**2) or 1.0)
        if fraction < _MIN_ONE_SIGNED_FRACTION:
            direction = "mixed" if fraction > 1 - _MIN_ONE_SIGNED_FRACTION else "none"
    return {"direction": direction, "r": r}


def _describe_sign(r: float) -> str:
    return "positive" if r > 0 else "negative"


def _compute_pattern(result: RegionResult, term: Term) -> Array:
    """Return the covariance of the voxels of `term` with the fit, projected onto its basis."""
    bases, basis = result.problem.bases, result.problem.get_term_basis(term)
    projected = basis @ ((bases.weights * result.fit.contributions.sum(axis=1)) @ basis)
    directions = bases.source.directions[term.region]
    covariances = (bases.weights * projected) @ bases.source.scores[term.region]
    return directions @ covariances[: directions.shape[1]]


def _build_table(rows: list[Row], columns: list[str]) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=columns).astype({"label": "Int64"})


def _build_tuning_curve(result: RegionResult) -> pd.DataFrame:
    steps = np.arange(len(result.selection.steps))
    return pd.DataFrame(
        {
            "target": result.target,
            "curve": "path",
            "parameter": "step",
            "value": steps,
            "error": result.selection.errors,
            "chosen": steps == result.selection.selected_step,
        }
    )
