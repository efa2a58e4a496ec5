"""The fitted model of `spca`: eigenimages plus a brain-wide background."""

from dataclasses import dataclass

import numpy as np

from neurodr.arrays import Array, Arrays
from neurodr.methods.model import LinearModel
from neurodr.solvers.graph import Graph
from neurodr.solvers.smoothing import HeatKernel
from neurodr.solvers.spca.features import ComponentScores, LocalAverager, LocalMeans
from neurodr.solvers.spca.supervoxels import Supervoxels
from neurodr.solvers.spca.terms import NonlinearTerm
from neurodr.solvers.view import View


@dataclass(frozen=True)
class BackgroundModel(LinearModel):
    """`weights` are the prediction's mean slopes; `coefficients` use the eigenimages alone."""

    local_term: NonlinearTerm[LocalMeans]
    score_term: NonlinearTerm[ComponentScores]
    design_effects: Array  # (q, t) the regression of the prediction on the design, subtracted
    eigenimage_intercepts: Array  # (t,)

    def predict(self, view: View) -> Array:
        # The design of a saved model lacks the site columns, which come last.
        explained = view.design @ self.design_effects[: view.design.shape[1]]
        nonlinear = self.local_term.predict(view) + self.score_term.predict(view)
        return super().predict(view) + nonlinear - explained

    def predict_parts(self, view: View) -> dict[str, Array]:
        linear = self.compute_scores(view) @ self.coefficients.T + self.eigenimage_intercepts
        return {"eigenimages": linear}

    def decompose_prediction(self, view: View, target_index: int) -> tuple[Array, Array]:
        """Return (n, p) voxel contributions and (n,) baselines that sum to one target's `predict`.

        The baseline is the prediction for the scan that the covariates lead to expect. The
        contributions are the integrated gradients from that scan (Sundararajan et al. 2017), in
        closed form. The result is dense, so pass `view` in batches of rows.
        """
        expected_scans = (view.design @ view.offsets).astype(view.dtype)
        reference = View.from_offsets(expected_scans, view.offsets, view.design)
        weights = self.weights[target_index].astype(float)
        for term in self.local_term, self.score_term:
            weights = weights + term.compute_secant_weights(view, reference, target_index)
        return weights * view.read_block(slice(None)), self.predict(reference)[:, target_index]

    def to_arrays(self) -> Arrays:
        local_means, scores = self.local_term.features, self.score_term.features
        supervoxels = local_means.averager.supervoxels
        return super().to_arrays() | {
            "voxel_scales": supervoxels.scales,
            "cells": supervoxels.labels,
            "cell_edges": supervoxels.heat.graph.edges,
            "cell_edge_weights": supervoxels.heat.graph.weights,
            "widths": local_means.averager.widths,
            "points": local_means.averager.points,
            "centres": local_means.centers,
            "spreads": local_means.scales,
            "curves": self.local_term.coefficients,
            "score_centers": scores.centers,
            "score_scales": scores.scales,
            "score_coefficients": self.score_term.coefficients,
            "design_effects": self.design_effects,
            "eigenimage_intercepts": self.eigenimage_intercepts,
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> LinearModel:
        """Restore a model from `arrays`; a plain `LinearModel` if the fit had no background."""
        linear = LinearModel.from_arrays(arrays)
        if "curves" not in arrays:
            return linear
        labels, scales = arrays["cells"], arrays["voxel_scales"]
        if not labels.shape == scales.shape == linear.weights.shape[1:]:
            raise ValueError("cells, voxel_scales and weights differ in their number of voxels")
        graph = Graph(arrays["cell_edges"], arrays["cell_edge_weights"])
        supervoxels = Supervoxels(scales, labels, HeatKernel(graph, len(np.bincount(labels))))
        averager = LocalAverager(supervoxels, arrays["widths"], arrays["points"])
        local_means = LocalMeans(averager, arrays["centres"], arrays["spreads"])
        centers, scales = arrays["score_centers"], arrays["score_scales"]
        scores = ComponentScores(linear.eigenimages[: len(centers)], centers, scales)
        return cls(
            **vars(linear),
            local_term=NonlinearTerm(local_means, arrays["curves"]),
            score_term=NonlinearTerm(scores, arrays["score_coefficients"]),
            design_effects=arrays["design_effects"],
            eigenimage_intercepts=arrays["eigenimage_intercepts"],
        )
