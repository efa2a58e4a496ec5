"""The registry of methods, which are imported on demand so that `--help` is fast."""

from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from neurodr.methods.base import Method
    from neurodr.methods.estimator_base import Estimator


@dataclass(frozen=True)
class Setting:
    """A command-line option and the estimator parameter that it sets; `--no-...` sets False."""

    flag: str
    parameter: str
    kind: type | tuple[str, ...]
    help: str


@dataclass(frozen=True)
class MethodSpec:
    class_path: str  # module:class, under neurodr.methods
    summary: str
    settings: tuple[Setting, ...] = ()
    needs_atlas: bool = False
    embeds: bool = False

    def load_method_class(self) -> type[Method]:
        module, name = self.class_path.split(":")
        return getattr(import_module(f"neurodr.methods.{module}"), name)

    def load_estimator_class(self) -> type[Estimator]:
        """Return the method's subclass with the scikit-learn interface."""
        return getattr(import_module("neurodr.methods.estimators"), self.class_path.split(":")[1])


_COMPONENTS = Setting("--components", "n_components", int, "Shared components.  [default: 10]")
_MAX_ITER = Setting("--max-iter", "max_iter", int, "Maximum iterations of the solver.")
_PENALTIES = (
    Setting("--sparsity", "sparsity", float, "L1 penalty, as a fraction of a component's peak."),
    Setting("--smoothness", "smoothness", float, "Smoothing penalty; 0 for none."),
    Setting(
        "--smoothing",
        "smoothing",
        ("fused", "quadratic", "none"),
        "Kind of smoothing penalty.  [default: fused]",
    ),
)
_SPCA = (
    _COMPONENTS,
    *_PENALTIES,
    Setting(
        "--voxel-fraction", "voxel_fraction", float, "Fraction of the mask in each eigenimage."
    ),
    Setting("--signed", "signed", bool, "Allow negative loadings in the shared eigenimages."),
    Setting("--nonnegative", "nonnegative", bool, "Make the targets' eigenimages non-negative."),
    Setting("--no-background", "background", bool, "Predict from the eigenimages alone."),
    Setting(
        "--supervision",
        "supervision",
        float,
        "Fit jointly, with this weight on the targets; 0 is unsupervised.  [default: two stages]",
    ),
    _MAX_ITER,
)
_REGIONS = (
    Setting("--max-regions", "max_regions", int, "Maximum regions to select.  [default: 50]"),
    Setting(
        "--keep-suppressors", "keep_suppressors", bool, "Admit regions that only cancel noise."
    ),
    Setting(
        "--no-whole-brain", "whole_brain", bool, "Leave the whole-brain mean out of the model."
    ),
    Setting("--no-average", "average", bool, "Predict from the selected regions alone."),
)
_REGIONAL_MODEL = Setting(
    "--regional-model",
    "regional_model",
    ("pls", "ridge", "mean"),
    "The model inside a region.  [default: ridge]",
)
_CRITERION = Setting(
    "--criterion", "criterion", ("bic", "cv"), "What ends the path.  [default: bic]"
)
_EMBEDDING = (
    Setting(
        "--components",
        "n_components",
        int,
        "Dimensions of the embedding.  [default: 3 shown; the predictor chooses its own]",
    ),
    Setting("--neighbors", "n_neighbors", int, "Neighbours of each scan.  [default: 12]"),
    Setting("--radius", "radius", float, "Take as neighbours all scans within this distance."),
    Setting("--reg", "reg", float, "Ridge on the local Gram matrix, as a fraction of its trace."),
    Setting(
        "--supervision",
        "supervision",
        float,
        "How far targets push scans apart, 0 to 1; with 0 the embedding sees no target.",
    ),
)

# A normative model predicts no target, so it has a workflow of its own.
NORMATIVE = "normative"
NORMATIVE_SETTINGS = (_COMPONENTS,)

METHODS = {
    "spca": MethodSpec("spca:SmoothSparsePCA", "Smooth, supervised sparse PCA.", _SPCA),
    "spls": MethodSpec(
        "spls.estimator:SparsePLS",
        "Sparse, smooth partial least squares on a battery of scores.",
        (Setting("--components", "n_components", int, "Modes.  [default: 3]"), *_PENALTIES),
    ),
    "greedy": MethodSpec(
        "regions:GreedyRegions",
        "Greedy selection of atlas regions by BIC.",
        (_REGIONAL_MODEL, *_REGIONS),
        needs_atlas=True,
    ),
    "group-lars": MethodSpec(
        "regions:GroupLars",
        "Group LARS over atlas regions.",
        (_CRITERION, *_REGIONS),
        needs_atlas=True,
    ),
    "group-lasso": MethodSpec(
        "regions:GroupLasso",
        "Group lasso over atlas regions.",
        (_CRITERION, *_REGIONS),
        needs_atlas=True,
    ),
    "lle": MethodSpec(
        "lle:LocallyLinearEmbedding",
        "Locally linear embedding.",
        (
            *_EMBEDDING,
            Setting("--no-multiscale", "multiscale", bool, "Use plain Euclidean distances."),
        ),
        embeds=True,
    ),
    "sparse-lle": MethodSpec(
        "sparse_lle:SparseLLE",
        "Locally linear embedding in a sparse, smooth basis.",
        (
            *_EMBEDDING,
            *_PENALTIES,
            Setting("--eigenimages", "n_eigenimages", int, "Maximum eigenimages.  [default: 30]"),
            _MAX_ITER,
        ),
        embeds=True,
    ),
    "pca": MethodSpec(
        "baselines:PrincipalComponents", "Baseline: principal component regression.", (_COMPONENTS,)
    ),
    "ridge": MethodSpec("baselines:VoxelRidge", "Baseline: ridge regression on every voxel."),
}
