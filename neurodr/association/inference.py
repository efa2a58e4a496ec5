"""Resampling p-values at every feature, corrected over the features and over the tests."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from neurodr.arrays import Array, Arrays
from neurodr.association.feature_test import FeatureTest
from neurodr.association.resampling import Resampler
from neurodr.association.tfce import TFCE
from neurodr.inference.verdict import ALPHA
from neurodr.parallel.tasks import Runner
from neurodr.solvers.jit import compile_kernel
from neurodr.solvers.order_statistics import adjust_fdr

BATCH_SIZE = 100  # resamples per pass over the scans; at most 255, since counts are uint8
# Rare lesions and binary outcomes give exact ties, which must count despite rounding.
_TIE_FACTOR = 1 - 1e-4
_MAX_BINARY_SEARCHES = 10_000  # So few take less time than loading numba, as for a table.


@dataclass(frozen=True)
class Association:
    """One test's (p,) statistics and p-values. Keys are "fwe" (maximum t), "tfce" and "fdr"."""

    statistic: Array  # t or F
    uncorrected: Array
    single_test: dict[str, Array]  # corrected over this test's features
    corrected: dict[str, Array]  # corrected over the features of all tests
    threshold: float  # the critical value of the maximum statistic at ALPHA

    def find_significant(self, correction: str) -> Array:
        """Return the (p,) mask of the features that are significant under `correction`."""
        return self.corrected[correction] <= ALPHA


@dataclass(frozen=True)
class ResamplingContext:
    """What every batch of one test needs."""

    test: FeatureTest
    resampler: Resampler
    tfce: TFCE | None = None
    tail: str = "both"

    def restrict_to_tail(self, z: Array) -> Array:
        """Set the values of `z` that are outside `tail` to 0, in place."""
        if self.tail == "both":
            return z
        return (np.maximum if self.tail == "positive" else np.minimum)(z, 0, out=z)

    def compute_tfce(self, z: Array) -> Array:
        """Return the TFCE scores of `z`. An F map is first shifted so that its null mode is 0."""
        assert self.tfce
        rank = self.test.model.rank
        return self.tfce(z if rank == 1 else np.maximum(z - (rank - 1) ** 0.5, 0))


@dataclass(frozen=True)
class ResamplingBatch:
    """A task of `count` resamples. It returns their maxima and exceedance counts, not maps."""

    test_index: int
    seed: int
    start: int
    count: int

    @property
    def name(self) -> str:
        return f"associate-{self.test_index}-{self.start}-{self.count}"

    def run(self, context: ResamplingContext) -> Arrays:
        test = context.test
        # The draws do not depend on the test, so the tests' maxima keep their joint distribution.
        rng = np.random.default_rng([self.seed, self.start])
        uniforms = rng.random((self.count, test.model.grouping.blocks.max() + 1))
        null = context.restrict_to_tail(context.resampler.draw_null_maps(test, uniforms))
        result = {}
        if context.tfce:
            result["tfce"] = np.array([context.compute_tfce(z).max() for z in null])
        np.abs(null, out=null)
        thresholds = np.abs(context.restrict_to_tail(test.z)) * _TIE_FACTOR
        result["fwe"] = null.max(axis=1)
        result["per_feature"] = (null >= thresholds).view(np.uint8).sum(axis=0, dtype=np.uint8)
        pooled = count_exceedances(null.ravel(), thresholds)
        return result | {"pooled": pooled.astype(np.min_scalar_type(null.size))}


@dataclass(frozen=True)
class _NullSummary:
    """One test's observed statistics and null distribution, by family-wise correction."""

    observed: dict[str, Array]  # (p,)
    maxima: dict[str, Array]  # (1 + resamples,), the observed maximum first
    per_feature_p: Array
    pooled_p: Array  # from the null values of all features

    def rescale_statistics(self, scales: dict[str, float]) -> _NullSummary:
        """Divide each kind of statistic by its entry in `scales`."""
        observed, maxima = (
            {kind: values / scales[kind] for kind, values in by_kind.items()}
            for by_kind in (self.observed, self.maxima)
        )
        return replace(self, observed=observed, maxima=maxima)

    def compute_fwe(self, maxima: dict[str, Array]) -> dict[str, Array]:
        """Return the (p,) family-wise p-values against `maxima`, by kind."""
        return {
            kind: (1 + count_exceedances(maxima[kind][1:].copy(), values * _TIE_FACTOR))
            / len(maxima[kind])
            for kind, values in self.observed.items()
        }


def compute_associations(
    contexts: Sequence[ResamplingContext], n_resamples: int, seed: int, runner: Runner | None = None
) -> list[Association]:
    """Run each test in `contexts`, and correct over all of them. `runner` executes the batches.

    Each test's statistic is divided by its own critical value before the maximum over tests is
    taken, so that the tests share the error rate about equally (Westfall and Young, 1993).
    """
    summaries = [
        _summarize_null(context, index, n_resamples, seed, runner)
        for index, context in enumerate(contexts)
    ]
    scales = [
        {kind: _compute_critical_value(values) or 1.0 for kind, values in summary.maxima.items()}
        for summary in summaries
    ]
    summaries = list(map(_NullSummary.rescale_statistics, summaries, scales, strict=True))
    joint_maxima = {
        kind: np.max([summary.maxima[kind] for summary in summaries], axis=0) for kind in scales[0]
    }
    critical_value = _compute_critical_value(joint_maxima["fwe"])
    # A feature's own resamples give p-values too coarse for a small focus to pass the FDR.
    pooled = np.array([summary.pooled_p for summary in summaries])
    single_fdr, joint_fdr = adjust_fdr(pooled), adjust_fdr(pooled.ravel())
    return [
        Association(
            context.test.estimates[0],
            summary.per_feature_p,
            summary.compute_fwe(summary.maxima) | {"fdr": single_fdr[index]},
            summary.compute_fwe(joint_maxima) | {"fdr": joint_fdr.reshape(pooled.shape)[index]},
            float(context.test.compute_statistic(critical_value * scales[index]["fwe"])),
        )
        for index, (context, summary) in enumerate(zip(contexts, summaries, strict=True))
    ]


def _compute_critical_value(maxima: Array) -> float:
    """Return the value that a statistic must exceed to be significant against `maxima`."""
    return float(np.sort(maxima)[-1 - int(ALPHA * len(maxima))])


def _summarize_null(
    context: ResamplingContext, test_index: int, n_resamples: int, seed: int, runner: Runner | None
) -> _NullSummary:
    """Accumulate the batches of one test. The observed map counts as one resample."""
    batches = [
        ResamplingBatch(test_index, seed, start, min(BATCH_SIZE, n_resamples - start))
        for start in range(0, n_resamples, BATCH_SIZE)
    ]
    z = context.restrict_to_tail(context.test.z)
    observed = {"fwe": np.abs(z)} | ({"tfce": context.compute_tfce(z)} if context.tfce else {})
    maxima = {kind: [values.max(keepdims=True)] for kind, values in observed.items()}
    per_feature, pooled = np.ones(len(z)), count_exceedances(np.abs(z), np.abs(z) * _TIE_FACTOR)
    local_results = (batch.run(context) for batch in batches)
    for result in runner(context, batches, "Permutation batches") if runner else local_results:
        per_feature += result["per_feature"]
        pooled += result["pooled"].astype(int)
        for kind, parts in maxima.items():
            parts.append(result[kind])
    return _NullSummary(
        observed,
        {kind: np.concatenate(parts) for kind, parts in maxima.items()},
        per_feature / (n_resamples + 1),
        pooled / (len(z) * (n_resamples + 1)),
    )


def count_exceedances(null: Array, thresholds: Array) -> Array:
    """Count the non-negative `null` values that are >= each of `thresholds`. Sorts `null`."""
    null.view(f"i{null.itemsize}").sort()  # Integers sort faster, and into the same order.
    if len(thresholds) <= _MAX_BINARY_SEARCHES:
        return len(null) - np.searchsorted(null, thresholds)
    return _count_sorted_exceedances(null, thresholds, np.argsort(thresholds))


@compile_kernel
def _count_sorted_exceedances(null: Array, thresholds: Array, order: Array) -> Array:
    """Merge the sorted `null` with `thresholds[order]`. Binary searches would miss the cache."""
    counts, below = np.empty(len(thresholds), np.int64), 0
    for index in order:
        for stride in (16, 1):
            while below + stride <= len(null) and null[below + stride - 1] < thresholds[index]:
                below += stride
        counts[index] = len(null) - below
    return counts
