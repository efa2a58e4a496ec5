"""The interface that every method implements. `estimator_base.py` adapts it to scikit-learn."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np

from neurodr.arrays import Array
from neurodr.methods.model import Fit, LinearModel, Model, Outcome
from neurodr.parallel.memory import MemoryEstimate
from neurodr.solvers.linalg import MAX_DENSE_SIZE
from neurodr.solvers.view import MAX_GRAM_SIZE, View


def estimate_gram_bytes(n_scans: int) -> int:
    """Return the size of the Gram matrix, or of the Krylov bases that replace it for large n."""
    return 8 * n_scans**2 if n_scans <= MAX_GRAM_SIZE else 2000 * n_scans


class Method(ABC):
    """A method splits into work that sees no outcome, and work for the outcomes.

    Validation calls the pair directly, from several threads, so neither may change the
    method or what was prepared. `__init__` stores each parameter under its own name.
    """

    model_type: ClassVar[type[Model]] = LinearModel
    needs_outcome: ClassVar[bool] = False
    allows_missing_outcomes: ClassVar[bool] = False
    tests_components: ClassVar[bool] = False  # whether validation keeps its held-out scores

    @property
    def one_component_per_outcome(self) -> bool:
        """Whether every fit gives an outcome one component of its own, which folds can test."""
        return False

    def get_params(self) -> dict[str, Any]:
        """Return the constructor's arguments, sorted by name."""
        names = sorted(inspect.signature(type(self)).parameters)
        return {name: getattr(self, name) for name in names}

    def copy_with(self, **parameters: Any) -> Self:
        """Return a new method with `parameters` replaced. The other values are shared."""
        return type(self)(**self.get_params() | parameters)

    @abstractmethod
    def prepare(self, view: View, groups: Array) -> Any:
        """Validate the parameters and compute all that needs no outcome.

        `groups` holds each row's (n,) subject or family code.
        """

    @abstractmethod
    def solve(self, prepared: Any, outcomes: Sequence[Outcome]) -> Fit:
        """Fit `outcomes` to the result of `prepare`; with none, fit the unsupervised model."""

    def infer(self, prepared: Any, outcomes: Sequence[Outcome], fit: Fit) -> Fit:
        """Add to `fit` what no fold needs, such as p-values. The predictions are unchanged."""
        return fit

    def predict_held_out(
        self, prepared: Any, relabellings: Sequence[Sequence[Outcome]], held_out: View
    ) -> Array:
        """Return (relabellings, n, t) predictions of `held_out`, one fit per relabelling."""
        return np.stack(
            [self.solve(prepared, outcomes).model.predict(held_out) for outcomes in relabellings]
        )

    def check_scan_count(self, n_scans: int) -> None:  # noqa: B027  By default there is none.
        """Raise `InputError` if `n_scans` exceeds the method's limit."""

    def estimate_task_bytes(self, n_scans: int, n_features: int) -> int:
        """Estimate the private memory of one fold, baselines included. Fitted to measured peaks."""
        dense_bytes = estimate_gram_bytes(min(n_scans, MAX_DENSE_SIZE))
        return 40_000_000 + 3 * estimate_gram_bytes(n_scans) + 4 * dense_bytes + 300 * n_features

    def estimate_memory(self, n_scans: int, n_features: int) -> MemoryEstimate:
        """Estimate the private memory of a cross-validated fit to (n_scans, n_features) scans."""
        gram_bytes = estimate_gram_bytes(n_scans)
        # A cohort with more scans than features holds a factor of its Gram matrix instead.
        min_gram_bytes = min(gram_bytes, 4 * n_scans * n_features)
        return MemoryEstimate(
            n_scans,
            n_features,
            min_bytes=100_000_000 + 3 * min_gram_bytes + 100 * n_features,
            shared_bytes=300_000_000 + 2 * gram_bytes + 200 * n_features,
            task_bytes=self.estimate_task_bytes(n_scans, n_features),
            # Without a Gram matrix, each pass over the scans already uses every core.
            max_tasks=1 if n_scans > MAX_GRAM_SIZE else None,
        )

    def get_baselines(self) -> dict[str, Method]:
        """Return simpler forms of this method, by name, to cross-validate beside it."""
        return {}
