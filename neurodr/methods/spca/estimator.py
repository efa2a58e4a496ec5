"""The estimator, which runs the two stages or the joint fit."""

from collections.abc import Sequence
from dataclasses import fields, replace
from itertools import chain
from typing import Any

import numpy as np

from neurodr.arrays import Array
from neurodr.methods.base import Method, estimate_gram_bytes
from neurodr.methods.model import Fit, Outcome
from neurodr.methods.spca.map_steps import build_map_notes
from neurodr.methods.spca.model import BackgroundModel
from neurodr.methods.spca.outcomes import OutcomeAnalysis
from neurodr.methods.spca.predictor import Predictor
from neurodr.methods.spca.preparation import Preparation
from neurodr.methods.spca.regression import fit_jointly, fit_unsupervised
from neurodr.methods.spca.settings import Settings
from neurodr.methods.spca.steps import build_steps
from neurodr.solvers.linalg import MAX_DENSE_SIZE
from neurodr.solvers.spca.supervoxels import MAX_SUPERVOXELS, MAX_VALUES
from neurodr.solvers.view import View
from neurodr.spaces.registry import build_neighbour_graph

_NO_MASK = "Nothing was smoothed, since no mask says which voxels are neighbours."


class SmoothSparsePCA(Method):
    """Sparse, smooth eigenimages, and a prediction of each outcome.

    The shared components are non-negative, and are fitted without `y`. Each outcome gets one more
    eigenimage: its foci if any are significant, and otherwise its pattern. Predictions come from
    the eigenimages plus a brain-wide background.

    Parameters
    ----------
    n_components : int, default=10
        The number of shared components.
    mask : space, image, path, array of bool or sparse matrix, default=None
        Which columns of X are neighbours. Without it nothing is smoothed. The elements of a plain
        array, and the edges of an adjacency matrix, count as 2 mm long.
    sparsity : float or array of shape (n_components,), default=None
        The L1 penalty, as a fraction of a component's peak. None chooses it from the data, and 0
        also lifts `max_fraction`.
    smoothness : float, default=None
        The smoothing penalty, as a fraction of the peak for a step across 2 mm. None chooses it
        from the data.
    smoothing : {"fused", "quadratic", "none"}, default="fused"
        Total variation, squared differences, or no smoothing of any eigenimage.
    voxel_fraction : float, default=None
        The fraction of the voxels in each eigenimage, instead of `sparsity`.
    max_fraction : float, default=0.25
        The largest fraction of the voxels that an eigenimage may have.
    nonnegative : bool, default=False
        Whether the outcomes' eigenimages, and those of a joint fit, are non-negative too. An
        outcome may then fall as its score rises.
    signed : bool, default=False
        Whether the shared components may have negative loadings. They then start from the
        principal components of X in its own units, as they do if `sparsity` is 0, `rotate` is
        False or `supervision` is positive.
    background : bool, default=True
        Whether the background takes part in the prediction. If not, the eigenimages predict alone.
    nonlinear : bool, default=True
        Whether effects may saturate or be one-sided. If not, the prediction is linear in X.
    supervision : float, default=None
        None fits in two stages. A positive weight fits jointly, the outcomes together weighing
        that many times the images. 0 only regresses them on unsupervised components.
    ridge : float, default=10.0
        Zou's λ0 for the shared components, over the largest eigenvalue of X X'.
    rotate : bool, default=True
        False starts from the unrotated principal components, as Zou et al. do.
    tol : float, default=0.003
        Stop when an iteration lowers the objective by under this fraction of its total decrease.
    max_iter : int, default=100
        The maximum number of iterations for the shared components.
    random_state : int, RandomState or None, default=0
        Assigns subjects to the folds of a joint fit. The two-stage fit does not depend on it.

    Attributes
    ----------
    components_ : ndarray of shape (n_components + n_outcomes, n_features)
        Eigenimages of unit norm: the shared ones, then each outcome's. In an outcome's, positive
        goes with a higher outcome.
    explained_variance_ratio_ : ndarray of shape (n_components + n_outcomes,)
        Fractions of variance, adjusted for earlier components.
    maps_ : dict of ndarray of shape (n_outcomes, n_features)
        "z" is each voxel's mixed-model statistic, and "logp" is -log10 of its family-wise p-value.
        "logp_pattern" is that of its plain correlation, and lesions add "inclusion" probabilities.
    coef_ : ndarray of shape (n_features,) or (n_outcomes, n_features)
        The prediction's mean slope on each voxel. ``X @ coef_ + intercept_`` is the whole
        predictor only if `nonlinear` or `background` is False.
    intercept_ : float or ndarray of shape (n_outcomes,)
        The intercept that goes with `coef_`.
    details_ : dict
        Penalties, convergence, each outcome's kind of map, and the steps that ran.
    notes_ : list of str
        Remarks on the fit, such as that a component is empty.

    References
    ----------
    .. [1] Zou H, Hastie T, Tibshirani R (2006). Sparse principal component analysis. Journal of
       Computational and Graphical Statistics 15, 265-286.
    .. [2] Kang HM, Sul JH, Service SK, et al. (2010). Variance component model to account for
       sample structure in genome-wide association studies. Nature Genetics 42, 348-354.

    Examples
    --------
    >>> import numpy as np
    >>> from neurodr import SmoothSparsePCA
    >>> rng = np.random.default_rng(0)
    >>> scans, score = rng.standard_normal((100, 30, 30)), rng.standard_normal(100)
    >>> scans[:, 5:11, 5:11] += 0.7 * score[:, None, None]
    >>> model = SmoothSparsePCA(2, mask=np.ones((30, 30), bool))
    >>> model = model.fit(scans.reshape(100, -1), score)
    >>> model.details_["targets"]["y0"]["kind"]
    'foci'
    >>> bool(model.components_[-1].reshape(30, 30)[5:11, 5:11].all())
    True
    """

    model_type = BackgroundModel

    def __init__(
        self,
        n_components: int = 10,
        *,
        mask: Any = None,
        sparsity: float | Array | None = None,
        smoothness: float | None = None,
        smoothing: str = "fused",
        voxel_fraction: float | None = None,
        max_fraction: float = 0.25,
        nonnegative: bool = False,
        signed: bool = False,
        background: bool = True,
        nonlinear: bool = True,
        supervision: float | None = None,
        ridge: float = 10.0,
        rotate: bool = True,
        tol: float = 3e-3,
        max_iter: int = 100,
        random_state: Any = 0,
    ) -> None:
        self.n_components = n_components
        self.mask = mask
        self.sparsity = sparsity
        self.smoothness = smoothness
        self.smoothing = smoothing
        self.voxel_fraction = voxel_fraction
        self.max_fraction = max_fraction
        self.nonnegative = nonnegative
        self.signed = signed
        self.background = background
        self.nonlinear = nonlinear
        self.supervision = supervision
        self.ridge = ridge
        self.rotate = rotate
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state

    @property
    def one_component_per_outcome(self) -> bool:
        return self.supervision is None

    def estimate_task_bytes(self, n_scans: int, n_features: int) -> int:
        """Add the supervoxels' values, further eigenvectors and the components to the default."""
        value_count = min(n_scans * min(n_features, MAX_SUPERVOXELS), MAX_VALUES)
        dense_bytes = estimate_gram_bytes(min(n_scans, MAX_DENSE_SIZE))
        feature_bytes = 100 + 40 * max(int(self.n_components), 10)
        extra_bytes = 10 * dense_bytes + 12 * value_count + feature_bytes * n_features
        return super().estimate_task_bytes(n_scans, n_features) + extra_bytes

    def prepare(self, view: View, groups: Array) -> Preparation:
        settings = Settings(**{field.name: getattr(self, field.name) for field in fields(Settings)})
        graph = build_neighbour_graph(self.mask, view.shape[1])
        return Preparation(view, groups, graph, self.mask, settings)

    def solve(self, prepared: Preparation, outcomes: Sequence[Outcome]) -> Fit:
        if outcomes and self.supervision is None:
            fit = _fit_two_stages(prepared, outcomes)
        elif outcomes and self.supervision:
            from sklearn.utils import check_random_state

            seed = int(check_random_state(self.random_state).randint(2**31))
            fit = fit_jointly(prepared, outcomes, seed)
        else:
            fit = fit_unsupervised(prepared.components, outcomes)
        details = fit.details | {"steps": build_steps(fit.details, prepared, outcomes)}
        if isinstance(fit.model, BackgroundModel):
            details["model_label"] = "eigenimages plus background"
        is_unsmoothed = self.mask is None and prepared.settings.is_smoothed
        return replace(fit, details=details, notes=fit.notes + [_NO_MASK] * is_unsmoothed)

    def infer(self, prepared: Preparation, outcomes: Sequence[Outcome], fit: Fit) -> Fit:
        if not outcomes or self.supervision is not None:
            return fit
        analyses = map(prepared.map_fitter.analyze, outcomes)
        maps = [analysis.compute_statistic_maps() for analysis in analyses]
        return replace(fit, maps={kind: np.array([row[kind] for row in maps]) for kind in maps[0]})

    def predict_held_out(
        self, prepared: Preparation, relabellings: Sequence[Sequence[Outcome]], held_out: View
    ) -> Array:
        """Predict `held_out` under all `relabellings`, in shared passes and with no pattern map."""
        if self.supervision is not None or not self.background:
            return super().predict_held_out(prepared, relabellings, held_out)
        predictors = [_fit_outcome(prepared, outcome)[1] for outcome in chain(*relabellings)]
        model = prepared.model_fitter.build_model(predictors)
        return np.stack(np.hsplit(model.predict(held_out), len(relabellings)))


def _fit_outcome(prepared: Preparation, outcome: Outcome) -> tuple[OutcomeAnalysis, Predictor]:
    """Search for foci of `outcome`, then fit its predictor."""
    analysis = prepared.map_fitter.analyze(outcome)
    foci = None if analysis.foci is None else analysis.foci.values
    return analysis, prepared.model_fitter.fit_predictor(outcome, foci)


def _fit_two_stages(prepared: Preparation, outcomes: Sequence[Outcome]) -> Fit:
    """Add a map and a predictor for each of `outcomes` to the unsupervised components."""
    components, fitter = prepared.components, prepared.model_fitter
    predictors, maps, targets, notes = [], [], {}, list(components.notes)
    for outcome in outcomes:
        analysis, predictor = _fit_outcome(prepared, outcome)
        outcome_map, map_details = analysis.outcome_map, analysis.details
        predictors.append(predictor)
        maps.append(outcome_map)
        targets[outcome.name] = map_details | predictor.details
        notes += build_map_notes(outcome.name, map_details, not outcome_map.values.any())
    model = fitter.build_eigenimage_model(
        predictors, np.array([row.values for row in maps]), [row.flipped for row in maps]
    )
    if prepared.settings.background:
        model = replace(
            fitter.build_model(predictors),
            eigenimages=model.eigenimages,
            fitted_to=model.fitted_to,
            coefficients=model.coefficients,
            eigenimage_intercepts=model.intercepts,
        )
    details: dict[str, Any] = (
        components.details | prepared.map_fitter.details | {"targets": targets}
    )
    details["converged"] &= all(predictor.stack.converged for predictor in predictors)
    return Fit(model, details, notes=notes)
