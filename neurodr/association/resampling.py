"""Null distributions, as random versions of a test's regressors.

- The wild bootstrap (Wu, 1986; Guillaume et al., 2014) multiplies each block by a random number.
  It keeps every block's own variance and covariance, at every feature.
- Within subjects, and for a mean, the multipliers are signs and the test is exact for symmetric
  errors (Winkler et al., 2014). If the errors are skewed, blocks are drawn with replacement.
- Lesion maps are permuted. A binary voxel's variance is fixed by its mean, and multipliers have
  little power where a few subjects carry all the information.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import ClassVar

import numpy as np
import pandas as pd

from neurodr.arrays import Array
from neurodr.association.contrast_model import (
    RANK_TOLERANCE,
    ContrastModel,
    build_indicators,
    orthonormalize_columns,
)
from neurodr.association.feature_test import FeatureTest
from neurodr.association.skewness import has_skewed_scores

_STRATUM_WIDTH = 0.25  # in standard deviations of lesion volume
# The full model fits a block of higher leverage so closely that its residual hides its variance.
_MAX_UNRESTRICTED_LEVERAGE = 0.4


class Resampler(ABC):
    name: ClassVar[str]

    @abstractmethod
    def draw_null_maps(self, test: FeatureTest, uniforms: Array) -> Array:
        """Return (b, p) null z maps from (b, blocks) `uniforms`, which all tests share."""


class BlockBootstrap(Resampler):
    """The bootstrap-t, which reproduces the skewness of each feature (Westfall and Young, 1993)."""

    name = "bootstrap"

    def draw_null_maps(self, test: FeatureTest, uniforms: Array) -> Array:
        codes, blocks = np.unique(test.model.blocks, return_inverse=True)
        draws = (uniforms[:, codes] * len(codes)).astype(int)
        counts = np.array([np.bincount(draw, minlength=len(codes)) for draw in draws])
        return test.compute_bootstrap_maps(counts[:, blocks])


class RegressorResampler(Resampler):
    """A scheme that resamples the regressors and leaves the scans as they are."""

    is_restricted: bool = True  # whether the residuals are those of the reduced model

    @abstractmethod
    def resample_regressors(self, model: ContrastModel, uniforms: Array) -> Array:
        """Return (b, m, k) regressors from (b, blocks) `uniforms`."""

    def draw_null_maps(self, test: FeatureTest, uniforms: Array) -> Array:
        model = test.model
        resampled = self.resample_regressors(model, uniforms).swapaxes(0, 1)
        columns = model.adjustment.residualize_weighted(resampled.reshape(len(resampled), -1))
        if not self.is_restricted:
            columns -= model.regressors @ (model.regressors.T @ columns)
        regressors = columns.reshape(resampled.shape).swapaxes(0, 1)
        # A draw that the design explains, such as equal multipliers, counts as the observed data.
        is_degenerate = np.linalg.eigvalsh(regressors.mT @ regressors)[:, 0] < RANK_TOLERANCE
        regressors[is_degenerate] = model.regressors
        return test.compute_null_maps(orthonormalize_columns(regressors), self.is_restricted)


class SignFlips(RegressorResampler):
    """Rademacher multipliers on the residuals of the reduced model."""

    name = "sign_flips"

    def resample_regressors(self, model: ContrastModel, uniforms: Array) -> Array:
        return np.where(uniforms[:, model.blocks, None] < 0.5, model.regressors, -model.regressors)


@dataclass(frozen=True)
class WildBootstrap(RegressorResampler):
    """Two-point multipliers of mean 0 and variance 1.

    Signs alone make the null distribution symmetric, which is liberal if the scans and the
    regressors are both skewed, as with unequal groups. The multipliers have the least skewness that
    reproduces the regressors' third moments: 0 in a balanced design, and about 1 (Mammen, 1993) in
    a very unbalanced one.

    The full model's residuals give more power. If one block has high leverage, as an outlying score
    or a large family does, only the reduced model's hold the level (MacKinnon and Webb, 2017).
    """

    name = "wild_bootstrap"

    upper_values: Array  # (m,) the positive multiplier; the negative one is -1 over it
    is_restricted: bool

    @classmethod
    def from_model(cls, model: ContrastModel) -> WildBootstrap:
        blocks = pd.factorize(model.blocks)[0]
        sums = build_indicators(blocks, model.adjustment.root_weights).T @ model.regressors
        scales = np.linalg.norm(sums, axis=1) ** 1.5
        triples = list(combinations_with_replacement(range(model.rank), 3))
        cubes = sums[:, triples].prod(axis=2) / np.maximum(scales, RANK_TOLERANCE)[:, None] ** 2
        skewness = cubes @ np.linalg.lstsq(scales[:, None] * cubes, scales)[0]
        squares = np.sum(sums**2, axis=1)
        leverage = squares.max() / max(squares.sum() / model.rank, 1)
        upper_values = (skewness + np.sqrt(skewness**2 + 4)) / 2
        return cls(upper_values[blocks], bool(leverage > _MAX_UNRESTRICTED_LEVERAGE))

    def resample_regressors(self, model: ContrastModel, uniforms: Array) -> Array:
        upper = self.upper_values
        multipliers = np.where(uniforms[:, model.blocks] < 1 / (1 + upper**2), upper, -1 / upper)
        return multipliers[:, :, None] * model.regressors


@dataclass(frozen=True)
class StratifiedPermutation(RegressorResampler):
    """Permutation of blocks within sites and within strata of the expected lesion volume.

    Outcomes vary more among subjects with large lesions, who alone have the rarest voxels. If the
    nuisance terms predict lesion volume, only subjects of similar volume are exchangeable.
    """

    name = "permutation"

    strata: Array  # (g,) for the model's blocks, in ascending order of their codes

    @classmethod
    def from_model(cls, model: ContrastModel, volumes: Array) -> StratifiedPermutation:
        """Stratify the blocks of `model`, given each scan's lesion volume in (n,) `volumes`."""
        rows, adjustment = model.hypothesis.rows, model.adjustment
        residuals = adjustment.compute_residuals(volumes[rows, None])[:, 0]
        expected = (volumes[rows] - residuals / adjustment.root_weights) / (volumes.std() or 1.0)
        scans = pd.DataFrame({"site": model.grouping.sites[rows], "expected": expected})
        blocks = scans.groupby(model.blocks).agg({"site": "first", "expected": "mean"})
        blocks["bin"] = (blocks["expected"] - blocks["expected"].median()) / _STRATUM_WIDTH
        return cls(blocks.round().groupby(["site", "bin"]).ngroup().to_numpy())

    def resample_regressors(self, model: ContrastModel, uniforms: Array) -> Array:
        codes, blocks = np.unique(model.blocks, return_inverse=True)
        root_weights = model.adjustment.root_weights
        indicators = build_indicators(blocks, root_weights)
        means = indicators.T @ model.regressors / np.bincount(blocks, root_weights**2)[:, None]
        sources = np.empty((len(uniforms), len(codes)), int)
        sources[:, self.strata.argsort()] = (self.strata + uniforms[:, codes]).argsort(axis=1)
        # Variation within a block cannot move to a block of another size, so its sign is flipped.
        signs = np.where(uniforms[:, model.blocks, None] < 0.5, 1, -1)
        deviations = signs * (model.regressors - indicators @ means)
        return root_weights[:, None] * means[sources[:, blocks]] + deviations


def select_resampler(test: FeatureTest, lesion_volumes: Array | None = None) -> Resampler:
    """Select the null distribution of `test`. `lesion_volumes` are (n,), for lesion maps."""
    model = test.model
    intercept = model.adjustment.compute_residuals(np.ones((len(model.regressors), 1)))
    if model.within or np.mean(intercept**2) > RANK_TOLERANCE:
        return BlockBootstrap() if has_skewed_scores(test) else SignFlips()
    if lesion_volumes is not None:
        return StratifiedPermutation.from_model(model, lesion_volumes)
    return WildBootstrap.from_model(model)
