"""A test of the symmetry that sign flips assume.

The tail probability of t depends on the squared skewness of the numerator, a sum of the blocks'
scores. The product of the skewness in two independent halves of the blocks estimates that square,
and has a mean of 0 for symmetric scores, however heavy their tails.
"""

import numpy as np
import pandas as pd

from neurodr.arrays import Array
from neurodr.association.contrast_model import build_indicators
from neurodr.association.feature_test import FeatureTest
from neurodr.inference.significance import normalize_columns

_MAX_FEATURES = 2000  # evenly spaced
# A mean squared skewness of this size adds about 2 percentage points to a family-wise error of 5%.
_MIN_SQUARED_SKEWNESS = 0.001
_MIN_Z = 2.5


def has_skewed_scores(test: FeatureTest) -> bool:
    """Return whether the blocks' scores in `test` are materially and significantly skewed."""
    model = test.model
    errors = test.compute_errors(slice(None, None, -(-test.scans.shape[1] // _MAX_FEATURES)))
    blocks = pd.factorize(model.blocks, sort=True)[0]
    scores = np.hstack([build_indicators(blocks, axis).T @ errors for axis in model.regressors.T])
    scores = scores[:, scores.any(axis=0)]
    # Blocks are often sorted by group or by sex, so the halves are drawn at random.
    halves = np.array_split(np.random.default_rng(0).permutation(len(scores)), 2)
    first, second = (_compute_skewness_terms(scores[half]) for half in halves)
    total = first.sum(axis=0) @ second.sum(axis=0)
    # The sum of all scores has half the squared skewness of the sum of half of them.
    if total / 2 <= _MIN_SQUARED_SKEWNESS * scores.shape[1]:
        return False
    return bool(total > _MIN_Z * np.linalg.norm(first @ second.T))


def _compute_skewness_terms(scores: Array) -> Array:
    """Return each row's influence on the skewness of the column sums of the (g, c) `scores`."""
    scores = normalize_columns(scores - scores.mean(axis=0))
    return scores * (scores * scores - 3 / len(scores))
