"""The outcome-independent work of `spca` on one training set, each part computed on first use."""

from dataclasses import dataclass
from typing import Any

from neurodr.arrays import Array
from neurodr.methods.spca.components import SparseComponents, fit_signed_components
from neurodr.methods.spca.nonnegative import fit_nonnegative_components
from neurodr.methods.spca.outcomes import OutcomeMapFitter
from neurodr.methods.spca.predictor import OutcomeModelFitter
from neurodr.methods.spca.settings import Settings
from neurodr.parallel.once import cache_across_threads
from neurodr.solvers import linalg
from neurodr.solvers.graph import Graph
from neurodr.solvers.smoothing import HeatKernel
from neurodr.solvers.spca.features import LocalMeans
from neurodr.solvers.spca.supervoxels import Supervoxels
from neurodr.solvers.view import View


@dataclass(frozen=True)
class Preparation:
    """The training scans, and what outcomes and permutations share."""

    view: View
    groups: Array  # (n,)
    graph: Graph
    mask: Any  # the estimator's parameter
    settings: Settings

    @property
    @cache_across_threads
    def heat(self) -> HeatKernel:
        """The smoothing kernel on the voxels, which all folds share."""
        return self.view.scans.source.compute_once(
            "heat kernel", self.graph, lambda: HeatKernel(self.graph, self.view.shape[1])
        )

    @property
    @cache_across_threads
    def supervoxels(self) -> Supervoxels:
        return Supervoxels.fit(self.view, self.heat)

    @property
    @cache_across_threads
    def pooled_scans(self) -> Array | None:
        """(n, m) standardised supervoxels, unless the cohort is too large to hold them."""
        is_small = self.view.shape[0] <= linalg.MAX_DENSE_SIZE
        return self.supervoxels.read_scans(self.view) if is_small else None

    @property
    @cache_across_threads
    def local_means(self) -> tuple[LocalMeans, Array]:
        return LocalMeans.fit_transform(self.view, self.supervoxels)

    @property
    @cache_across_threads
    def components(self) -> SparseComponents:
        """The unsupervised components."""
        if not self.settings.starts_from_clusters:
            return fit_signed_components(self.view, self.graph, self.settings)
        local_means, values = self.local_means
        widest = values[:, -len(local_means.averager.points) :]
        return fit_nonnegative_components(
            self.view, self.heat, self.supervoxels, lambda: self.pooled_scans, widest, self.settings
        )

    @property
    @cache_across_threads
    def map_fitter(self) -> OutcomeMapFitter:
        return OutcomeMapFitter(
            self.view,
            self.groups,
            self.heat,
            self.supervoxels,
            self.pooled_scans,
            self.components,
            self.settings,
            self.mask,
        )

    @property
    @cache_across_threads
    def model_fitter(self) -> OutcomeModelFitter:
        return OutcomeModelFitter(
            self.view,
            self.groups,
            self.components.eigenimages,
            self.components.scores,
            self.local_means,
            list(getattr(self.mask, "blocks", {}).values()),
            self.settings.nonlinear,
        )
