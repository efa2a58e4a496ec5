"""Regression of an outcome on an embedding, averaged over its dimensions and placements."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular
from scipy.sparse import csr_array
from scipy.special import softmax

from neurodr.arrays import Array

MAX_DIMENSIONS = 64
# Few neighbours keep the embedding local, but interpolate a noisy scan with high variance.
WIDE_NEIGHBOURS = 64
WIDE_REGS = (0.003, 0.015, 0.075)


@dataclass(frozen=True)
class EmbeddingRegression:
    """A scan's prediction is the sum, over c placements, of its weights times `values`."""

    values: Array  # (c, n) at the training scans
    held_out: Array  # (m,) leave-one-group-out predictions
    model_weights: Array  # (c, dimensions) posterior weight of each candidate


def fit_embedding_regression(
    coordinates: Array, placements: Sequence[csr_array], scans: Array, groups: Array, target: Array
) -> EmbeddingRegression:
    """Regress the (m,) `target` on (n, D) `coordinates` by model averaging.

    `scans` and `groups` give each row's scan index and subject. A candidate regresses `target`
    on the first d coordinates, interpolates the fitted values by one of the (n, n) `placements`
    and rescales them. Candidates are weighted by their leave-one-group-out likelihood.
    """
    group_indices = np.unique(groups, return_inverse=True)[1]
    group_count, target = group_indices.max() + 1, target - target.mean()
    basis = _orthonormalize_coordinates(coordinates[:, : max(1, group_count // 2)], scans)
    terms = basis[scans] * target[:, None]
    group_terms = np.zeros((group_count, basis.shape[1]))
    np.add.at(group_terms, group_indices, terms)
    coefficients = terms.sum(axis=0)
    reconstructed = np.stack([(weights @ basis)[scans] for weights in placements])
    candidates = np.cumsum(
        reconstructed * (coefficients - group_terms[group_indices]), axis=2
    )  # (c, m, D)
    candidates -= candidates.mean(axis=1, keepdims=True)
    squares = np.sum(candidates**2, axis=1)
    slopes = np.maximum(target @ candidates, 0) / np.where(squares > 0, squares, 1)
    errors = np.maximum(target @ target - slopes**2 * squares, np.finfo(float).tiny)
    # The prior makes each doubling of the dimensions as likely as the next.
    model_weights = softmax(
        -group_count / 2 * np.log(errors) - np.log(1 + np.arange(basis.shape[1]))
    )
    # A coordinate takes part in every candidate of at least its dimension.
    shrinkage = np.cumsum((model_weights * slopes)[:, ::-1], axis=1)[:, ::-1]
    held_out = np.einsum("cmd,cd->m", candidates, model_weights * slopes)
    return EmbeddingRegression((shrinkage * coefficients) @ basis.T, held_out, model_weights)


def _orthonormalize_coordinates(coordinates: Array, scans: Array) -> Array:
    """Centre and orthonormalise `coordinates` over the rows `scans`, up to their rank."""
    centred = coordinates - coordinates[scans].mean(axis=0)
    triangle = np.linalg.qr(centred[scans])[1]
    rank = int(np.cumprod(np.abs(triangle.diagonal()) > 1e-6).sum())
    if not rank:
        return np.zeros((len(coordinates), 1))
    return solve_triangular(triangle[:rank, :rank], centred[:, :rank].T, trans="T").T
