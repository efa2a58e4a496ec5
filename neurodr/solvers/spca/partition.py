"""Spherical k-means of the voxels (Dhillon and Modha 2001), which starts non-negative sparse PCA.

Clustering voxels by the correlation of their values across scans is sparse PCA with non-negative
loadings on disjoint supports.
"""

import numpy as np

from neurodr.arrays import Array
from neurodr.solvers.linalg import normalize_rows

# Neighbouring smoothed voxels are nearly equal, so an even sample determines the centroids.
_MAX_VOXELS, _MAX_SEED_VOXELS = 5000, 1000
_MAX_ITERATIONS = 50
_OVERLAP = 2 / 3


def compute_affinities(profiles: Array, cluster_count: int) -> Array:
    """Cluster the columns of (d, p) `profiles`; return (cluster_count, p) affinities.

    An affinity is positive within a cluster, and falls to 0 at the fraction `_OVERLAP` of the way
    from its border to a neighbouring centroid. With several clusters, the mean profile is regressed
    out first, since all voxels would correlate with it.
    """
    if cluster_count > 1:
        mean_profile = normalize_rows(profiles.mean(axis=1)[None])
        profiles = profiles - mean_profile.T @ (mean_profile @ profiles)
    directions = normalize_rows(profiles.T)
    centroids = fit_spherical_kmeans(directions[directions.any(axis=1)], cluster_count)
    correlations = centroids @ directions.T
    labels, highest = correlations.argmax(axis=0), correlations.max(axis=0).clip(min=0)
    separations = (1 - centroids @ centroids.T).clip(1e-3, 1)
    return ((correlations - highest) / separations[:, labels] + _OVERLAP * highest).clip(min=0)


def fit_spherical_kmeans(directions: Array, cluster_count: int) -> Array:
    """Return (cluster_count, d) unit centroids of the (p, d) unit `directions`.

    They locally maximise the sum of each direction's squared positive correlation with its
    nearest centroid. The centroid of an empty cluster is zero.
    """
    if not len(directions):
        return np.zeros((cluster_count, directions.shape[1]), directions.dtype)
    directions = _sample_rows(directions, _MAX_VOXELS)
    centroids = _select_seeds(_sample_rows(directions, _MAX_SEED_VOXELS), cluster_count)
    labels = np.full(len(directions), -1)
    for _ in range(_MAX_ITERATIONS):
        correlations = directions @ centroids.T
        previous_labels, labels = labels, correlations.argmax(axis=1)
        if np.array_equal(labels, previous_labels):
            break
        loadings = correlations.clip(min=0) * (labels[:, None] == np.arange(cluster_count))
        centroids = normalize_rows(loadings.T @ directions)
    return centroids


def _sample_rows(rows: Array, max_count: int) -> Array:
    return rows[:: -(-len(rows) // max_count)]


def _select_seeds(directions: Array, seed_count: int) -> Array:
    """Select `seed_count` of the `directions` by greedy facility location: no random start."""
    similarities = (directions @ directions.T).clip(min=0) ** 2
    covered, indices = np.zeros_like(similarities[0]), []
    for _ in range(seed_count):
        totals = np.maximum(similarities, covered).sum(axis=1)
        # The first of the candidates that tie to within rounding, so that units do not matter.
        indices.append(np.argmax(totals >= totals.max() * (1 - 1e-5)))
        covered = np.maximum(covered, similarities[indices[-1]])
    return directions[indices]
