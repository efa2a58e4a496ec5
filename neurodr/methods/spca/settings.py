"""The validated parameters of `spca`, and the penalties that follow from them."""

from dataclasses import dataclass
from numbers import Integral

import numpy as np

from neurodr.arrays import Array
from neurodr.errors import InputError
from neurodr.solvers.spca.outcome_map import MapSettings
from neurodr.solvers.spca.penalties import RelativePenalty, find_penalty_errors, is_number

_SMOOTHNESS_AT_FIXED_SIZE = 0.025

_COUNT = lambda value: isinstance(value, Integral) and int(value) >= 1, "a whole number from 1"
_FRACTION = lambda value: 0 < value <= 1, "above 0 and at most 1"
_NONNEGATIVE = lambda value: 0 <= value < np.inf, "0 or more"
_RULES = {
    "n_components": _COUNT,
    "max_iter": _COUNT,
    "voxel_fraction": _FRACTION,
    "max_fraction": _FRACTION,
    "supervision": _NONNEGATIVE,
    "ridge": _NONNEGATIVE,
    "tol": _NONNEGATIVE,
}
_OPTIONAL = ("voxel_fraction", "supervision")


@dataclass(frozen=True)
class Settings:
    """The validated parameters of `SmoothSparsePCA`, which documents them."""

    n_components: int
    sparsity: float | Array | None
    smoothness: float | None
    smoothing: str
    voxel_fraction: float | None
    max_fraction: float
    nonnegative: bool
    signed: bool
    background: bool
    nonlinear: bool
    supervision: float | None
    ridge: float
    rotate: bool
    tol: float
    max_iter: int

    def __post_init__(self) -> None:
        errors = find_penalty_errors(self.sparsity, self.smoothness, self.smoothing)
        for name, (is_valid, requirement) in _RULES.items():
            value = getattr(self, name)
            if not (is_valid(value) if is_number(value) else value is None and name in _OPTIONAL):
                errors.append(f"{name} must be {requirement}, not {value!r}.")
        if np.size(self.sparsity) not in (1, self.n_components):  # type: ignore[arg-type]
            errors.append("sparsity must be one value, or one for each shared component.")
        if self.sparsity is not None and self.voxel_fraction is not None:
            errors.append("sparsity and voxel_fraction both set an eigenimage's size: give one.")
        if self.signed and self.nonnegative:
            errors.append("signed and nonnegative contradict each other: give one.")
        if errors:
            raise InputError(*errors)

    @property
    def is_dense(self) -> bool:
        """Whether `sparsity` is 0."""
        return self.sparsity is not None and not np.any(self.sparsity)

    @property
    def is_smoothed(self) -> bool:
        return self.smoothing != "none" and self.smoothness != 0

    @property
    def support_fraction(self) -> float:
        return self.voxel_fraction or (1.0 if self.is_dense else self.max_fraction)

    @property
    def starts_from_clusters(self) -> bool:
        """Whether the components are the default ones: not signed, textbook or joint."""
        return self.rotate and not (self.signed or self.is_dense or self.supervision)

    def build_component_penalties(
        self, default_sparsity: Array, default_smoothness: Array, correlation_length: float
    ) -> RelativePenalty:
        """Return the shared components' penalties: those given, or else the (r,) defaults.

        `default_smoothness` is per unit of the noise's `correlation_length`.
        """
        sparsity, smoothness, count = default_sparsity, default_smoothness, len(default_sparsity)
        if self.voxel_fraction:
            sparsity, smoothness = np.zeros(count), np.full(count, _SMOOTHNESS_AT_FIXED_SIZE)
        elif self.sparsity is not None:
            sparsity = np.broadcast_to(self.sparsity, self.n_components)[:count].astype(float)
            smoothness = np.minimum(smoothness, sparsity / 3)
        user_smoothness = self.smoothness if self.is_smoothed else 0.0
        return RelativePenalty(
            sparsity,
            smoothness * correlation_length if user_smoothness is None else user_smoothness,
            self.smoothing == "quadratic",
            self.nonnegative or self.starts_from_clusters,
            self.support_fraction,
            self.ridge,
            halve_if_empty=self.sparsity is None and self.smoothness is None,
        )

    def build_map_settings(self) -> MapSettings:
        """Return the settings of the outcomes' eigenimages."""
        return MapSettings(
            None if self.sparsity is None else float(np.mean(self.sparsity)),
            self.smoothness if self.is_smoothed else 0.0,
            self.smoothing == "quadratic",
            self.nonnegative,
            self.support_fraction,
            fixed_size=self.is_dense or self.voxel_fraction is not None,
        )
