"""Detection of near-duplicate scans: rescans, copies and twins.

Each scan is reduced to a short random projection. The variation that many subjects share, such as
age, site and diagnosis, is removed by whitening. The similarity of two scans is then compared with
the similarity of each to its nearest unrelated scans, as in adaptive score normalisation for
speaker recognition. No outcome and no ID is used.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.special import ndtri

from neurodr.arrays import Array
from neurodr.parallel.threads import map_in_threads

SKETCH_SIZE = 256
MIN_SCANS = 12  # fewer cannot estimate the similarity of unrelated scans
MIN_NONZERO_VALUES = 10  # a map with fewer non-zero values, such as a lacune, identifies no subject

_SAMPLED_COLUMNS = 4096
_REFERENCE_SCANS = 2000
_BLOCK_ROWS = 256
_CACHED_VALUES = 2**16
_CLIP = 4.0  # standard deviations, so that one shared extreme value makes no match
_MAX_RESCANS = 12  # matches beyond this rank are assumed to be unrelated
# The false discovery rate, were the scores Gaussian. Real tails are heavier.
_FALSE_DISCOVERY_RATE = 1e-5
_MAX_COSINE = 1 - 1e-5  # higher cosines differ only by rounding
_MIN_FOCAL_COSINE = 0.9  # unrelated strokes fill the same arterial territories


def subsample_evenly(items: Array, max_count: int) -> Array:
    """Return at most `max_count` evenly spaced elements of `items`."""
    return items[:: max(1, -(-len(items) // max_count))]


def iterate_sampled_blocks(matrix: Array, rows: Array) -> Iterator[Array]:
    """Yield `rows` of `matrix` in float64 blocks, at an evenly spaced sample of columns."""
    sampled = subsample_evenly(matrix.T, _SAMPLED_COLUMNS).T
    step = _CACHED_VALUES // sampled.shape[1]
    for start in range(0, len(rows), step):
        yield np.asarray(sampled[rows[start : start + step]], float)


def sample_reference_block(matrix: Array, rows: Array) -> Array:
    """Return an evenly spaced sample of `rows` of `matrix`, at the sampled columns."""
    return np.concatenate([*iterate_sampled_blocks(matrix, subsample_evenly(rows, _BLOCK_ROWS))])


def generate_fixed_bytes(length: int) -> Array:
    """Generate `length` pseudo-random bytes by a hash, which is stable across versions."""
    return np.frombuffer(hashlib.shake_128(b"neurodr").digest(length), np.uint8)


@dataclass(frozen=True, eq=False)
class CountSketch:
    """Sums of standardised columns under arbitrary signs, which preserve angles between scans."""

    means: Array
    scales: Array

    @classmethod
    def fit(cls, matrix: Array, rows: Array, focal: bool) -> CountSketch:
        """Estimate the column means and scales from `rows` of `matrix`; `focal` for lesions."""
        reference = sample_reference_block(matrix, rows)
        counts = np.maximum(np.isfinite(reference).sum(axis=0), 1)
        means = np.nansum(reference, axis=0) / counts
        if focal:  # Scaling would let a few rarely lesioned voxels decide.
            return cls(means, np.full_like(means, np.abs(reference).max() or 1))
        scales = np.sqrt(np.nansum((reference - means) ** 2, axis=0) / counts)
        return cls(means, np.where(scales > 0, scales, np.inf))

    def transform(self, matrix: Array, rows: Array, size: int = SKETCH_SIZE) -> Array:
        """Project `rows` of `matrix` to at most `size` sums. Nearly empty scans get zeros."""
        size = min(size, len(self.means))
        signs = np.where(generate_fixed_bytes(len(self.means)) % 2, 1.0, -1.0)
        sketches = []
        for block in iterate_sampled_blocks(matrix, rows):
            scores = (block - self.means) / self.scales
            is_observed = ~np.isnan(scores)  # A table may have missing cells.
            # A scan's overall level changes from one session to the next.
            scores -= np.nansum(scores, 1, keepdims=True) / is_observed.sum(1, keepdims=True).clip(
                1
            )
            signed = np.where(is_observed, np.clip(scores, -_CLIP, _CLIP) * signs, 0)
            signed[np.count_nonzero(block, axis=1) < MIN_NONZERO_VALUES] = 0
            padded = np.pad(signed, [(0, 0), (0, -len(signs) % size)])
            sketches.append(padded.reshape(len(block), -1, size).sum(axis=1))
        return np.concatenate(sketches).astype(np.float32)


def find_component_representatives(pairs: Array, n_scans: int) -> Array:
    """Return the (n_scans,) lowest index that the (k, 2) `pairs` connect each scan to."""
    graph = coo_array((np.ones(len(pairs)), pairs.T), shape=(n_scans, n_scans))
    groups = connected_components(graph, directed=False)[1]
    return np.unique(groups, return_index=True)[1][groups]


def whiten_sketches(sketches: Array) -> Array:
    """Shrink the leading principal axes of `sketches` to the next one, and normalise rows."""
    centred = sketches - sketches.mean(axis=0, dtype=float)
    variances, axes = np.linalg.eigh(centred.T @ centred)
    # Shrinking many axes would shrink each subject's individual variation too.
    n_shrunk = min(len(sketches) // 10, sketches.shape[1] // 2)
    level = max(variances[-1 - n_shrunk], 1e-6 * variances[-1], 1e-12)
    vectors = centred @ (axes * np.sqrt(level / np.maximum(variances, level)))
    norms = np.linalg.norm(vectors, axis=1, keepdims=True)
    return (vectors / np.where(norms > 0, norms, 1)).astype(np.float32)


def find_near_duplicates(sketches: Array, focal: bool, start: int = 0) -> Array:
    """Return the (k, 2) matching rows of `sketches`: the later first, and from `start` on."""
    nonempty_rows = np.flatnonzero(sketches.any(axis=1))
    if len(nonempty_rows) < MIN_SCANS:
        return np.empty((0, 2), int)
    vectors = whiten_sketches(sketches[nonempty_rows])
    means, stds = _estimate_null_scores(vectors)
    n_pairs = len(nonempty_rows) * (len(nonempty_rows) - 1) / 2

    def find_matches(match_count: int) -> Array:
        scores = means - ndtri(_FALSE_DISCOVERY_RATE * match_count / n_pairs) * stds
        thresholds = np.sqrt(-np.expm1(-(np.maximum(scores, 0) ** 2)))
        thresholds[thresholds > _MAX_COSINE] = np.inf
        min_cosine = _MIN_FOCAL_COSINE if focal else 0
        return _find_pairs_above(
            vectors, np.maximum(thresholds, min_cosine), int(np.sum(nonempty_rows < start))
        )

    # As in Benjamini and Hochberg's procedure, many matches make a further one more credible.
    pairs = find_matches(1)
    return nonempty_rows[find_matches(len(pairs)) if len(pairs) > 1 else pairs]


def _find_pairs_above(vectors: Array, thresholds: Array, start: int) -> Array:
    """Find the pairs of `vectors` whose cosine exceeds the `thresholds` of both."""

    def search_block(first: int) -> Array:
        stop = first + _BLOCK_ROWS
        cosines = vectors[first:stop] @ vectors[:stop].T
        above = np.flatnonzero(cosines > thresholds[first:stop, None].astype(np.float32))
        later, earlier = np.divmod(above, cosines.shape[1])  # A 2-D `nonzero` is far slower.
        mutual = (cosines[later, earlier] > thresholds[earlier]) & (earlier < later + first)
        return np.column_stack([later + first, earlier])[mutual]

    blocks = map_in_threads(search_block, range(start, len(vectors), _BLOCK_ROWS))
    return np.concatenate([np.empty((0, 2), int), *blocks])


def _estimate_null_scores(vectors: Array) -> tuple[Array, Array]:
    """Estimate the (n,) mean and standard deviation of each row's scores with unrelated rows.

    A score is the signed root of -log(1 - cosine²) between `vectors`, which is nearly Gaussian in
    any dimension. It is fitted at two upper quantiles, so a dense cluster needs a closer match.
    """
    reference = subsample_evenly(vectors, _REFERENCE_SCANS)
    near_rank = min(_MAX_RESCANS, len(reference) // 3) + 1
    ranks = np.array([near_rank, min(4 * near_rank, 3 * len(reference) // 4)])

    def compute_quantiles(first: int) -> Array:
        cosines = vectors[first : first + _BLOCK_ROWS] @ reference.T
        return np.sort(cosines, axis=1)[:, -1 - ranks]

    cosines = np.concatenate(
        [*map_in_threads(compute_quantiles, range(0, len(vectors), _BLOCK_ROWS))]
    )
    scores = np.sign(cosines) * np.sqrt(-np.log1p(-(cosines.clip(-_MAX_COSINE, _MAX_COSINE) ** 2)))
    expected = -ndtri(ranks / len(reference))
    stds = (scores[:, 0] - scores[:, 1]) / (expected[0] - expected[1])
    stds = np.maximum(stds, np.median(stds))  # One scan's own estimate may be too low.
    return scores[:, 0] - expected[0] * stds, stds
