"""The estimator of sparse, smooth partial least squares, and its frozen model."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from numbers import Integral
from typing import Any

import numpy as np

from neurodr.arrays import Array, Arrays
from neurodr.errors import InputError
from neurodr.methods.base import Method
from neurodr.methods.model import Fit, LinearModel, Outcome, regress_outcomes
from neurodr.methods.spls.battery import standardize_battery
from neurodr.methods.spls.tuning import (
    FWHMS,
    SPARSITIES,
    CrossCovariances,
    ModeSetting,
    StandardizedScans,
    choose_mode_settings,
)
from neurodr.provenance import make_step
from neurodr.solvers.folds import assign_group_folds
from neurodr.solvers.linalg import compute_peak_signs, normalize_rows
from neurodr.solvers.smoothing import HeatKernel
from neurodr.solvers.sparse_pls import (
    Mode,
    compute_leading_loadings,
    deflate_cross_covariance,
    solve_fused_mode,
    solve_lasso_mode,
)
from neurodr.solvers.spca.penalties import RelativePenalty, find_penalty_errors
from neurodr.solvers.view import View
from neurodr.spaces.registry import build_neighbour_graph

_DEFAULT_MODE_COUNT = 3
_DEFAULT_SMOOTHNESS = 0.15
_INNER_FOLD_COUNT = 4


@dataclass(frozen=True)
class SparsePLSModel(LinearModel):
    """One eigenimage per mode, with the mode's loadings on the standardised targets."""

    loadings: Array  # (modes, t), orthonormal rows

    def to_arrays(self) -> Arrays:
        return super().to_arrays() | {"loadings": self.loadings}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> SparsePLSModel:
        return cls(**vars(LinearModel.from_arrays(arrays)), loadings=arrays["loadings"])


class SparsePLS(Method):
    """Sparse, smooth partial least squares between scans and a battery of scores.

    Each mode is an eigenimage whose score covaries most with a weighted sum of the standardised
    targets. Its loadings are orthogonal to those of the earlier modes. `y` may contain NaN.

    Parameters
    ----------
    n_components : int, default=None
        The number of modes, at most the rank of `y`. By default 3.
    mask : image, path-like, array of bool or sparse matrix, default=None
        Which features are neighbours. Without it, nothing is smoothed.
    sparsity : float, default=None
        The L1 penalty, as a fraction of a mode's peak. By default it is cross-validated.
    smoothness : float, default=None
        The smoothing penalty, on the same scale; 0.15 by default. With 0 nothing is smoothed.
    smoothing : {"fused", "quadratic", "none"}, default="fused"
        The kind of smoothing penalty.
    random_state : int, default=0
        The seed of the inner folds.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        The eigenimages.
    y_loadings_ : ndarray of shape (n_components, n_targets)
        Each mode's weights on the standardised targets.

    Examples
    --------
    >>> from sklearn.datasets import make_regression
    >>> X, Y = make_regression(n_features=20, n_targets=4, random_state=0)
    >>> SparsePLS(n_components=2).fit(X, Y).y_loadings_.shape
    (2, 4)
    """

    model_type = SparsePLSModel
    needs_outcome = True
    allows_missing_outcomes = True
    tests_components = True

    def __init__(
        self,
        n_components: int | None = None,
        mask: Any = None,
        sparsity: float | None = None,
        smoothness: float | None = None,
        smoothing: str = "fused",
        random_state: int | None = 0,
    ) -> None:
        self.n_components = n_components
        self.mask = mask
        self.sparsity = sparsity
        self.smoothness = smoothness
        self.smoothing = smoothing
        self.random_state = random_state

    def prepare(self, view: View, groups: Array) -> StandardizedScans:
        errors = find_penalty_errors(self.sparsity, self.smoothness, self.smoothing)
        count = self.n_components
        if count is not None and not (isinstance(count, Integral) and count >= 1):
            errors.append(f"n_components must be an integer >= 1, got {count!r}.")
        if self.sparsity is not None and np.ndim(self.sparsity):
            errors.append(f"sparsity must be one number for all modes, got {self.sparsity!r}.")
        if errors:
            raise InputError(*errors)
        heat = HeatKernel(build_neighbour_graph(self.mask, view.shape[1]), view.shape[1])
        folds = assign_group_folds(groups, _INNER_FOLD_COUNT, self.random_state or 0)
        return StandardizedScans.from_view(view, heat, folds)

    def solve(self, prepared: StandardizedScans, outcomes: Sequence[Outcome]) -> Fit:
        battery = standardize_battery(np.column_stack([outcome.residual for outcome in outcomes]))
        smoothness = _DEFAULT_SMOOTHNESS if self.smoothness is None else self.smoothness
        if self.smoothing == "none" or not len(prepared.heat.graph.edges):
            smoothness = 0.0
        covariances = CrossCovariances(prepared, battery, FWHMS if smoothness else (0.0,))
        # A duplicated score, a total, or the last class of a diagnosis adds no dimension.
        rank = max(int(np.linalg.matrix_rank(battery, rtol=1e-6)), 1)
        mode_count = min(self.n_components or _DEFAULT_MODE_COUNT, rank, *prepared.view.shape)
        sparsities = SPARSITIES if self.sparsity is None else (self.sparsity,)
        settings = choose_mode_settings(covariances, sparsities, mode_count)
        modes = self._solve_modes(covariances, settings, smoothness)
        model = _build_model(prepared, modes, outcomes)
        step = make_step(
            "spls.modes",
            mode_count=mode_count,
            smoothing=self.smoothing if smoothness else "none",
            is_tuned=self.sparsity is None,
            is_imputed=any(np.isnan(outcome.values).any() for outcome in outcomes),
        )
        details = {
            "modes": [asdict(setting) for setting in settings],
            "loadings": model.loadings.tolist(),
            "converged": all(mode.converged for mode in modes),
            "steps": [step, make_step("spls.tests")],
        }
        return Fit(model, details)

    def _solve_modes(
        self, covariances: CrossCovariances, settings: Sequence[ModeSetting], smoothness: float
    ) -> list[Mode]:
        """Fit one mode for each of `settings`, to all training rows."""
        modes: list[Mode] = []
        for setting in settings:
            total = covariances.get_total(setting.fwhm)
            loadings = np.reshape([mode.loadings for mode in modes], (len(modes), len(total)))
            deflated = deflate_cross_covariance(total, loadings)
            start = compute_leading_loadings(deflated)
            penalty = RelativePenalty(setting.sparsity, smoothness, self.smoothing == "quadratic")
            mode = solve_fused_mode(deflated, covariances.scans.heat.graph, penalty, start)
            if not mode.weights.any():  # The smoothing penalty flattened every peak.
                mode = solve_lasso_mode(deflated, setting.sparsity, start)
            modes.append(mode)
        return modes


def _build_model(
    scans: StandardizedScans, modes: Sequence[Mode], outcomes: Sequence[Outcome]
) -> SparsePLSModel:
    """Orient each mode so that its largest loading is positive, and regress `outcomes` on them."""
    loadings = np.array([mode.loadings for mode in modes])
    signs = compute_peak_signs(loadings)[:, None]
    weights = np.array([mode.weights for mode in modes]) * signs * scans.scales
    eigenimages = normalize_rows(weights).astype(scans.view.dtype)
    fitted = regress_outcomes(outcomes, scans.view.dot(eigenimages))
    return SparsePLSModel(
        eigenimages=eigenimages,
        fitted_to=np.ones((len(modes), len(outcomes)), bool),
        coefficients=fitted[:, 1:],
        weights=fitted[:, 1:] @ eigenimages,
        intercepts=fitted[:, 0],
        loadings=loadings * signs,
    )
