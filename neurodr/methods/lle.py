"""Locally linear embedding of whole images."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from neurodr.arrays import Array, Arrays
from neurodr.methods.lle_base import Embedding, EmbeddingModel, NeighbourGraph
from neurodr.methods.model import Fit, Outcome
from neurodr.provenance import make_step
from neurodr.solvers.graph import Graph
from neurodr.solvers.lle.lle import NewScans
from neurodr.solvers.lle.neighbors import MAX_TREE_DIMENSIONS, DistinctScans, Products
from neurodr.solvers.lle.pooling import COARSE_WIDTHS, CoarseFeatures
from neurodr.solvers.smoothing import STD_FLOOR, HeatKernel
from neurodr.solvers.view import View
from neurodr.spaces.registry import build_neighbour_graph

# Relative error between centring the new scans and centring the Gram matrix.
_CENTRING_ERROR = 1e-11


@dataclass(frozen=True)
class WholeImageModel(EmbeddingModel):
    """An embedding that stores the training scans to compute distances to new ones."""

    training_scans: View
    coarse: CoarseFeatures | None
    # Derived from the two fields above, and not stored.
    training_features: Array  # (n, features)
    gram: Products

    def compute_products(self, view: View) -> NewScans:
        training = self.training_scans
        norms = np.sum(
            [np.square(block, dtype=float).sum(axis=1) for _, block in view.iterate_blocks()], 0
        )
        products = view.compute_gram(training)
        if self.coarse:
            features = self.coarse.transform(view)
            products += features @ self.training_features.T
            norms += np.sum(features**2, axis=1)
        eps = max(np.finfo(view.dtype).eps, np.finfo(training.dtype).eps, _CENTRING_ERROR)
        return NewScans(products, norms, self.gram, eps)

    def to_arrays(self) -> Arrays:
        arrays = super().to_arrays() | {
            "training_scans": self.training_scans.read_block(slice(None))
        }
        if coarse := self.coarse:
            arrays |= {
                "cells": coarse.labels,
                "cell_edges": coarse.heat.graph.edges,
                "cell_weights": coarse.heat.graph.weights,
                "cell_widths": coarse.widths,
                "cell_scales": coarse.scales,
            }
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        scans, coarse = View.from_offsets(arrays["training_scans"]), None
        if "cells" in arrays:
            graph, scales = (
                Graph(arrays["cell_edges"], arrays["cell_weights"]),
                arrays["cell_scales"],
            )
            heat = HeatKernel(graph, scales.shape[1])
            coarse = CoarseFeatures(arrays["cells"], heat, arrays["cell_widths"], scales)
        features = coarse.transform(scans) if coarse else np.zeros((scans.shape[0], 0))
        return cls(
            **cls.read_common_fields(arrays),
            training_scans=scans,
            coarse=coarse,
            training_features=features,
            gram=scans.compute_gram() + features @ features.T,
        )


class LocallyLinearEmbedding(Embedding):
    """Coordinates in which each scan is the same mixture of its neighbours as in the images.

    Parameters
    ----------
    n_components : int, default=None
        Dimensions of the embedding. By default three are returned, and the predictor chooses how
        many of up to 64 it uses. A number limits the predictor too.
    mask : space, array-like, sparse matrix, image or path, default=None
        Which features are neighbours. Without it, distances are Euclidean.
    multiscale : bool, default=True
        Whether distances also count copies of each scan smoothed by 8 and 16 mm and standardised.
        This needs `mask`, and does not apply with `radius`.
    n_neighbors : int, default=12
        Neighbours of each scan, never the same subject's.
    radius : float, default=None
        If given, all scans within this Euclidean distance are neighbours instead.
    reg : float, default=0.001
        Ridge on each local Gram matrix, as a fraction of its trace.
    supervision : float, default=0
        Distance added between different outcomes, as a fraction of the largest distance: 0 is
        unsupervised, and 1 separates classes fully.
    random_state : int, default=0
        Seed of the eigensolver for large cohorts.

    Attributes
    ----------
    embedding_ : ndarray of shape (n_scans, n_components)
        Coordinates of the training scans: centred, uncorrelated and of variance 1.
    details_ : dict
        The graph, each outcome's predictor, and the processing steps.

    References
    ----------
    Roweis ST, Saul LK (2000). Nonlinear dimensionality reduction by locally linear embedding.
    Science 290, 2323-2326.

    Examples
    --------
    >>> from sklearn.datasets import make_swiss_roll
    >>> X, position = make_swiss_roll(600, random_state=0)
    >>> lle = LocallyLinearEmbedding().fit(X[:500], position[:500])
    >>> lle.transform(X[500:]).shape
    (100, 3)
    >>> lle.score(X[500:], position[500:]) > 0.95
    True
    """

    model_type = WholeImageModel

    def __init__(
        self,
        n_components: int | None = None,
        *,
        mask: Any = None,
        multiscale: bool = True,
        n_neighbors: int = 12,
        radius: float | None = None,
        reg: float = 1e-3,
        supervision: float = 0.0,
        random_state: int = 0,
    ) -> None:
        self.n_components = n_components
        self.mask = mask
        self.multiscale = multiscale
        self.n_neighbors = n_neighbors
        self.radius = radius
        self.reg = reg
        self.supervision = supervision
        self.random_state = random_state

    def prepare(self, view: View, groups: Array) -> NeighbourGraph:
        rule, graph = (
            self._validate_parameters(view),
            build_neighbour_graph(self.mask, view.shape[1]),
        )
        coarse, features = None, np.zeros((len(groups), 0))
        multiscale = self.multiscale and len(graph.edges) and not rule.radius
        if view.shape[1] <= MAX_TREE_DIMENSIONS and not multiscale:
            scans = DistinctScans.from_points(view.read_block(slice(None)), groups)
        else:
            gram = view.compute_gram()
            if multiscale:
                coarse, features = CoarseFeatures.fit(view, graph, max(gram.trace(), 0))
                gram += features @ features.T
            scans = DistinctScans.from_gram(gram, groups, float(np.finfo(view.dtype).eps))
        build_model = partial(
            WholeImageModel,
            eigenimages=np.zeros((0, view.shape[1]), view.dtype),
            training_scans=view.take(scans.rows),
            coarse=coarse,
            training_features=features[scans.rows],
            gram=scans.gram,
        )
        step = make_step("lle.multiscale", widths=list(COARSE_WIDTHS), std_floor=STD_FLOOR)
        details = {"steps": [step] if coarse else []}
        return self._build_graph(scans, groups, rule, build_model, details, {})

    def solve(self, prepared: NeighbourGraph, outcomes: Sequence[Outcome]) -> Fit:
        return self._fit_embedding(prepared, outcomes)

    def predict_held_out(
        self, prepared: NeighbourGraph, relabellings: Sequence[Sequence[Outcome]], held_out: View
    ) -> Array:
        """Predict `held_out` under each relabelling, computing the weights only once."""
        models: Any = [self.solve(prepared, outcomes).model for outcomes in relabellings]
        placements = models[0].compute_placements(held_out)
        return np.stack([model.predict_from_placements(placements) for model in models])
