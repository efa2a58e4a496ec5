"""Base classes of the embeddings: parameter validation, supervision and prediction."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from neurodr.arrays import Array, Arrays
from neurodr.errors import InputError
from neurodr.methods.base import Method
from neurodr.methods.model import Fit, Model, Outcome
from neurodr.provenance import Step, make_step
from neurodr.solvers.glm import compute_deviance, fit_glm
from neurodr.solvers.lle.lle import NewScans, compute_barycentric_weights, compute_embedding
from neurodr.solvers.lle.neighbors import (
    MIN_SHARED_FRACTION,
    DistinctScans,
    Neighbourhood,
    Separation,
    find_closed_components,
)
from neurodr.solvers.lle.regression import (
    MAX_DIMENSIONS,
    WIDE_NEIGHBOURS,
    WIDE_REGS,
    fit_embedding_regression,
)
from neurodr.solvers.view import View

_MAX_SCANS = 10_000
_DEFAULT_DIMENSIONS = 3
_MAX_NEIGHBOURS = 500  # the cost per scan is cubic in the neighbour count
_QUANTILES = np.linspace(0, 1, 201)[1::2]


@dataclass(frozen=True)
class EmbeddingModel(Model):
    """Coordinates of n training scans, from which new scans are interpolated."""

    coordinates: Array  # (n, r)
    rule: Neighbourhood
    wide_neighbors: int
    wide_regs: Array  # (c - 1,)
    # (c, n, t): the values interpolated by the weights of `rule`, then of each wide_regs entry.
    fitted_values: Array
    intercepts: Array  # (t,)

    @abstractmethod
    def compute_products(self, view: View) -> NewScans:
        """Return the inner products of `view` with the training scans, in the graph's metric."""

    def compute_scores(self, view: View) -> Array:
        return self.compute_products(view).compute_weights(self.rule) @ self.coordinates

    def predict(self, view: View) -> Array:
        return self.predict_from_placements(self.compute_placements(view))

    def compute_placements(self, view: View) -> list[csr_array]:
        """Return c (m, n) matrices of reconstruction weights of `view` on the training scans."""
        new_scans = self.compute_products(view)
        wide = (
            new_scans.compute_wide_weights(self.wide_neighbors, self.wide_regs)
            if self.wide_neighbors
            else []
        )
        return [new_scans.compute_weights(self.rule), *wide]

    def predict_from_placements(self, placements: Sequence[csr_array]) -> Array:
        """Return (m, t) predictions from the result of `compute_placements`."""
        terms = zip(placements, self.fitted_values, strict=True)
        return sum((weights @ values for weights, values in terms), self.intercepts)

    def to_arrays(self) -> Arrays:
        return super().to_arrays() | {
            "coordinates": self.coordinates,
            "rule": np.array([self.rule.n_neighbors, self.rule.radius, self.rule.reg], float),
            "wide_neighbors": np.array(self.wide_neighbors),
            "wide_regs": self.wide_regs,
            "fitted_values": self.fitted_values,
            "intercepts": self.intercepts,
        }

    @staticmethod
    def read_common_fields(arrays: Arrays) -> dict[str, Any]:
        """Return this class's constructor arguments from the stored `arrays`."""
        count, radius, reg = arrays["rule"].tolist()
        return {
            "eigenimages": arrays["eigenimages"],
            "fitted_to": arrays["fitted_to"],
            "coordinates": arrays["coordinates"],
            "rule": Neighbourhood(int(count), radius, reg),
            "wide_neighbors": int(arrays["wide_neighbors"]),
            "wide_regs": arrays["wide_regs"],
            "fitted_values": arrays["fitted_values"],
            "intercepts": arrays["intercepts"],
        }


@dataclass(frozen=True)
class NeighbourGraph:
    """The unsupervised neighbour graph of the training scans, with its details and notes."""

    scans: DistinctScans
    groups: Array  # (N,) subject of each row
    rule: Neighbourhood
    weights: csr_array  # (n, n); reconstruction from other subjects' scans
    wide_neighbors: int
    wide_weights: Callable[[], list[csr_array]]  # lazy: only predictors need them
    embed: Callable[[int], Array]  # dimensions to unsupervised coordinates, cached
    build_model: Callable[..., EmbeddingModel]  # from the fields of `EmbeddingModel`
    details: dict[str, Any]
    notes: list[str]
    removes_shortcuts: bool  # whether the embedding uses a pruned graph


class Embedding(Method):
    """Base estimator; subclasses define the metric in which neighbours are found."""

    n_components: int | None
    n_neighbors: int
    radius: float | None
    reg: float | None
    supervision: float | None
    random_state: int

    @property
    def _output_dimensions(self) -> int:
        return _DEFAULT_DIMENSIONS if self.n_components is None else self.n_components

    def check_scan_count(self, n_scans: int) -> None:
        """Raise `InputError` if (n_scans, n_scans) matrices would need gigabytes."""
        if n_scans > _MAX_SCANS:
            raise InputError(
                f"An embedding takes at most {_MAX_SCANS:,} scans, and there are {n_scans:,}. "
                "Embed a sample of them, or use another method."
            )

    def _validate_parameters(self, view: View) -> Neighbourhood:
        """Validate the size of `view` and the shared parameters; return the neighbour rule."""
        self.check_scan_count(view.shape[0])
        for name, count in (
            ("n_components", self._output_dimensions),
            ("n_neighbors", self.n_neighbors),
        ):
            if not isinstance(count, Integral) or count < 1:
                raise InputError(f"{name} must be an integer >= 1, got {count!r}.")
        for name, value in (("radius", self.radius), ("reg", self.reg)):
            if value is not None and not (isinstance(value, Real) and 0 < value < np.inf):
                raise InputError(f"{name} must be a finite number > 0, got {value!r}.")
        if not isinstance(fraction := self.supervision or 0, Real) or not 0 <= fraction <= 1:
            raise InputError(f"supervision must be between 0 and 1, got {self.supervision!r}.")
        return Neighbourhood(self.n_neighbors, self.radius or 0.0, self.reg or 0.0)

    def _build_graph(
        self,
        scans: DistinctScans,
        groups: Array,
        rule: Neighbourhood,
        build_model: Callable[..., EmbeddingModel],
        details: dict[str, Any],
        warning_texts: dict[str, str],
        removes_shortcuts: bool = False,
    ) -> NeighbourGraph:
        """Build the graph of `scans`.

        `warning_texts` maps a summary, which is identical in all folds, to its explanation.
        """
        n = len(scans.rows)
        if self._output_dimensions >= n:
            raise InputError(
                f"{n} distinct scans cannot be embedded in {self._output_dimensions} dimensions. "
                f"Lower n_components to {n - 1} or less, or add scans."
            )
        links = scans.find_neighbors(rule)
        counts, components = np.diff(links.indptr), find_closed_components(links)
        warning_texts = (
            warning_texts | _check_counts(scans, rule, counts) | _check_components(components, rule)
        )
        notes = [f"{summary} {explanation}" for summary, explanation in warning_texts.items()]
        if duplicate_count := len(groups) - n:
            notes.append(
                f"Scans that coincide with another, and share its coordinates: {duplicate_count}."
            )
        details = details | {
            "reg": rule.reg,
            "distinct_scans": n,
            "median_neighbors": float(np.median(counts)),
            "graph_pieces": len(components),
            "warnings": list(warning_texts),
        }
        (weights,) = compute_barycentric_weights(
            scans.connect_components(links), scans.gram, [rule.reg]
        )
        # With more than half of the scans, a placement would no longer be local.
        wide = Neighbourhood(min(WIDE_NEIGHBOURS, n // 2), 0.0, 0.0)
        wide_weights = cache(
            lambda: compute_barycentric_weights(scans.find_neighbors(wide), scans.gram, WIDE_REGS)
        )

        @cache
        def embed(dimensions: int) -> Array:
            pruned = _compute_embedding_weights(scans, rule, True) if removes_shortcuts else weights
            return compute_embedding(pruned, dimensions, self.random_state)

        return NeighbourGraph(
            scans,
            groups,
            rule,
            weights,
            wide.n_neighbors,
            wide_weights,
            embed,
            build_model,
            details,
            notes,
            removes_shortcuts,
        )

    def _fit_embedding(self, graph: NeighbourGraph, outcomes: Sequence[Outcome]) -> Fit:
        """Compute the coordinates of `graph` and fit a predictor for each of `outcomes`."""
        scans, distance = graph.scans, 0.0
        output_dimensions = dimensions = self._output_dimensions
        if outcomes and not self.n_components:
            dimensions = max(output_dimensions, min(MAX_DIMENSIONS, len(scans.rows) // 2))
        if outcomes and self.supervision:
            distance = self.supervision * scans.compute_diameter()
            separation = build_separation(outcomes, scans.rows, distance)
            weights = _compute_embedding_weights(
                scans, graph.rule, graph.removes_shortcuts, separation
            )
            coordinates = compute_embedding(weights, dimensions, self.random_state)
        else:
            coordinates = graph.embed(dimensions)
        values = np.zeros((1 + len(WIDE_REGS), len(coordinates), len(outcomes)))
        intercepts, predictors = np.zeros(len(outcomes)), {}
        for index, outcome in enumerate(outcomes):
            fitted = _fit_predictor(graph, coordinates, outcome)
            values[..., index], intercepts[index], predictors[outcome.name] = fitted
        coordinates = coordinates[:, :output_dimensions].copy()
        model = graph.build_model(
            fitted_to=np.full((output_dimensions, len(outcomes)), self.supervision != 0),
            coordinates=coordinates,
            rule=graph.rule,
            wide_neighbors=graph.wide_neighbors,
            wide_regs=np.array(WIDE_REGS),
            fitted_values=values,
            intercepts=intercepts,
        )
        details = graph.details | {
            "supervision_distance": distance,
            "predictors": predictors,
            "steps": [
                *graph.details["steps"],
                *self._record_steps(graph, dimensions, bool(outcomes)),
            ],
        }
        return Fit(
            model, details, notes=list(graph.notes), embedding=coordinates[scans.scan_indices]
        )

    def _record_steps(
        self, graph: NeighbourGraph, dimensions: int, has_outcomes: bool
    ) -> list[Step]:
        """Record the embedding and, if `has_outcomes`, its supervision and predictor."""
        steps = [
            make_step(
                "lle.embedding",
                dimensions=int(dimensions),
                n_neighbors=int(self.n_neighbors),
                radius=float(graph.rule.radius),
                reg=float(graph.rule.reg),
            )
        ]
        if graph.removes_shortcuts:
            steps.append(make_step("lle.shortcuts", min_fraction=MIN_SHARED_FRACTION))
        if has_outcomes and self.supervision:
            steps.append(make_step("lle.supervision", fraction=float(self.supervision)))
        if has_outcomes:
            steps.append(
                make_step(
                    "lle.predictor",
                    dimensions=int(dimensions),
                    wide_neighbors=graph.wide_neighbors,
                    wide_regs=list(WIDE_REGS),
                )
            )
        return steps


def _compute_embedding_weights(
    scans: DistinctScans,
    rule: Neighbourhood,
    removes_shortcuts: bool,
    separation: Separation | None = None,
) -> csr_array:
    """Return the (n, n) reconstruction weights on a pruned or supervised graph of `scans`."""
    links = scans.find_neighbors(rule, separation)
    links = scans.remove_shortcuts(links) if removes_shortcuts else links
    links = scans.connect_components(links, separation)
    return compute_barycentric_weights(links, scans.gram, [rule.reg])[0]


def _fit_predictor(
    graph: NeighbourGraph, coordinates: Array, outcome: Outcome
) -> tuple[Array, float, dict[str, float]]:
    """Return the (c, n) fitted values, the intercept and the details of `outcome`."""
    observed_rows = outcome.observed_rows
    # Supervised coordinates leak a scan's label, so it is interpolated as a new scan would be.
    placements, scans = (
        [graph.weights, *graph.wide_weights()],
        graph.scans.scan_indices[observed_rows],
    )
    fitted = fit_embedding_regression(
        coordinates, placements, scans, graph.groups[observed_rows], outcome.residual[observed_rows]
    )
    values, offset = outcome.values[observed_rows], outcome.offset[observed_rows]
    design = np.column_stack([np.ones(len(observed_rows)), fitted.held_out])
    intercept, slope = fit_glm(design, values, outcome.binary, offset)
    slope = max(slope, 0.0)
    loss = compute_deviance(
        values, offset + intercept + slope * fitted.held_out, outcome.binary
    ).sum()
    terms = zip(placements, fitted.values, strict=True)
    mean_prediction = sum(
        np.mean((weights @ placement_values)[scans]) for weights, placement_values in terms
    )
    details = {
        "mean_dimensions": float(
            fitted.model_weights.sum(axis=0) @ (1 + np.arange(fitted.model_weights.shape[1]))
        ),
        "wide_share": float(fitted.model_weights[1:].sum()),
        "relative_loss": float(
            loss / (compute_deviance(values, offset, outcome.binary).sum() or 1)
        ),
    }
    return slope * fitted.values, intercept - slope * mean_prediction, details


def build_separation(outcomes: Sequence[Outcome], rows: Array, distance: float) -> Separation:
    """Build the supervised distance term, from 0 to `distance`, for the scans at `rows`.

    It is maximal for different classes, and for adjusted scores that differ by 2 SD or more. All
    binary outcomes together have the weight of one continuous outcome.
    """
    classes = [
        _build_difference_function(outcome.values[rows]) for outcome in outcomes if outcome.binary
    ]
    residuals = (outcome.residual for outcome in outcomes if not outcome.binary)
    scores = [
        _build_difference_function(residual[rows] / (2 * np.nanstd(residual) or 1))
        for residual in residuals
    ]

    def compute_separation(scans: Array) -> Array:
        terms = [difference(scans) for difference in scores]
        terms += (
            [np.maximum.reduce([difference(scans) for difference in classes])] if classes else []
        )
        return distance * np.mean(terms, axis=0)

    return compute_separation


def _build_difference_function(values: Array) -> Separation:
    """Build |difference of `values`| capped at 1; NaN gets the mean capped difference."""
    observed = values[~np.isnan(values)]
    quantiles = (
        np.quantile(observed, _QUANTILES, method="inverted_cdf") if len(observed) else np.zeros(1)
    )
    mean_difference = np.minimum(np.abs(quantiles[:, None] - quantiles), 1).mean()
    return lambda scans: np.nan_to_num(
        np.minimum(np.abs(values[scans, None] - values), 1), nan=mean_difference
    )


def _check_counts(scans: DistinctScans, rule: Neighbourhood, counts: Array) -> dict[str, str]:
    """Validate the neighbour `counts`; return warnings as {summary: explanation}."""
    if np.median(counts) > _MAX_NEIGHBOURS or (rule.radius and counts.max() > _MAX_NEIGHBOURS):
        raise InputError(
            f"A scan would have {counts.max()} neighbours, and the limit is {_MAX_NEIGHBOURS}. "
            f"Lower {'the radius' if rule.radius else 'n_neighbors'}."
        )
    if rule.radius:
        distances = scans.compute_nearest_distances()
        isolated_count = np.count_nonzero(distances > rule.radius)
        problem = (
            f"{isolated_count} of {len(distances)} scans have no neighbour "
            f"within a radius of {rule.radius:g}"
        )
        hint = f"Raise the radius above {distances.max():.4g}, or omit it."
        if 2 * isolated_count > len(distances):
            raise InputError(f"{problem}. {hint}")
        linked = f"{problem}, and were linked to their nearest scan. {hint}"
        return {"The radius isolates some scans.": linked} if isolated_count else {}
    if counts.min() >= rule.n_neighbors:
        return {}
    return {
        f"There are too few scans for {rule.n_neighbors} neighbours.": (
            f"A scan has as few as {counts.min()} from other subjects to choose from. All were "
            "used, so the embedding is not local. Lower n_neighbors, or add scans."
        )
    }


def _check_components(components: Sequence[Array], rule: Neighbourhood) -> dict[str, str]:
    """Return a warning as {summary: explanation} if there are several closed `components`."""
    if len(components) == 1:
        return {}
    sizes = sorted(map(len, components), reverse=True)
    return {
        "The neighbour graph is disconnected.": (
            f"{len(sizes)} groups of scans (the largest of {sizes[0]} and {sizes[1]}) have no "
            "neighbour outside their own. They were joined at their closest scans, but the first "
            "coordinates may only say which group a scan is in. "
            f"Raise {'the radius' if rule.radius else 'n_neighbors'}, adjust for site if the "
            "groups are sites, or embed each group alone."
        )
    }
