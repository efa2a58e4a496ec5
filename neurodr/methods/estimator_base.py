"""The scikit-learn interface, built on a method's `prepare` and `solve`.

Commands do not import this module, because importing scikit-learn takes longer than a small fit.
"""

import warnings
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import log_expit, softmax
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
)
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import ClassifierTags, Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from neurodr.arrays import Array
from neurodr.errors import InputError
from neurodr.methods.base import Method
from neurodr.methods.model import Fit, LinearModel, Outcome
from neurodr.parallel.threads import limit_threads
from neurodr.solvers.view import View


def _is_classifier(estimator: Estimator) -> bool:
    return isinstance(estimator, ClassifierMixin) or hasattr(estimator, "classes_")


def _is_text(y: Array) -> bool:
    return any(isinstance(value, str) for value in y.flat)


class Estimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator, Method):
    """Makes a scikit-learn estimator of the `Method` that is listed last among the base classes.

    `y` is a diagnosis if it has two values, classes (each against the rest) if it is text, and
    otherwise one score per column.
    """

    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        """Fit the method to scans, and to their outcomes if there are any.

        Parameters
        ----------
        X : array-like of shape (n_scans, n_features)
            The scans.
        y : array-like of shape (n_scans,) or (n_scans, n_outcomes), default=None
            Scores or classes.
        groups : array-like of shape (n_scans,), default=None
            Rows that share a value are one subject's, and are always held out together.

        Returns
        -------
        self
            The fitted estimator.
        """
        if y is None and self.needs_outcome:
            raise InputError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        X = validate_data(self, X, dtype=[np.float64, np.float32], order="C", ensure_min_samples=2)
        check_consistent_length(X, groups)
        group_codes = (
            np.arange(len(X)) if groups is None else np.unique(groups, return_inverse=True)[1]
        )
        outcomes = self._encode_outcomes(X, y)
        with limit_threads(None):
            view = View.fit(X)
            prepared = self.prepare(view, group_codes)
            fit = self.infer(prepared, outcomes, self.solve(prepared, outcomes))
        if not fit.details.get("converged", True):
            warnings.warn("Stopped before converging.", ConvergenceWarning, stacklevel=2)
        self._store_fit(fit, view, outcomes)
        return self

    def _check_targets(self, y: Any) -> Array:
        is_missing, y = pd.isna(np.asarray(y, object)), np.asarray(y)
        # A battery may lack some scores, but no column may lack all.
        is_allowed = self.allows_missing_outcomes and y.ndim == 2 and not is_missing.all(0).any()
        has_infinity = not _is_text(y) and np.isinf(y[~is_missing].astype(float)).any()
        if has_infinity or (is_missing.any() and not is_allowed):
            raise InputError("y contains NaN or infinity.")
        return y

    def _has_classes(self, y: Array) -> bool:
        return y.ndim == 1 and (_is_text(y) or len(np.unique(y)) == 2)

    def _encode_outcomes(self, X: Array, raw_y: Any) -> list[Outcome]:
        self.__dict__.pop("classes_", None)
        if raw_y is None:
            return []
        y = self._check_targets(raw_y)
        check_consistent_length(X, y)
        self._y_is_flat = y.ndim == 1
        if self._has_classes(y):
            self.classes_ = np.unique(y)
            cases = self.classes_[1:] if len(self.classes_) == 2 else self.classes_
            return [
                Outcome.from_values(str(case), (y == case).astype(float), True) for case in cases
            ]
        table = pd.DataFrame(raw_y if isinstance(raw_y, pd.Series | pd.DataFrame) else y)
        return [
            Outcome.from_values(
                name if isinstance(name, str) else f"y{name}", np.array(values, float), False
            )
            for name, values in table.items()
        ]

    def _store_fit(self, fit: Fit, view: View, outcomes: Sequence[Outcome]) -> None:
        self.model_, self.details_ = fit.model, fit.details
        self.tables_, self.notes_ = fit.tables, fit.notes
        self.maps_ = fit.maps
        self.mean_ = view.offsets[0]
        self.components_ = fit.model.eigenimages
        self.n_iter_ = fit.details.get("iterations", 1)
        self._n_features_out = len(fit.model.fitted_to)
        self._offsets = np.array([outcome.offset[0] for outcome in outcomes])
        if outcomes and isinstance(fit.model, LinearModel):
            selection = 0 if len(outcomes) == 1 and self._y_is_flat else slice(None)
            intercepts = self._offsets + fit.model.intercepts - fit.model.weights @ self.mean_
            self.coef_, self.intercept_ = fit.model.weights[selection], intercepts[selection]

    def _make_view(self, X: Any) -> View:
        check_is_fitted(self)
        X = validate_data(self, X, dtype=[np.float64, np.float32], reset=False)
        return View.from_offsets(X, self.mean_[None])

    def _compute_linear_predictor(self, X: Any) -> Array:
        view = self._make_view(X)
        if not len(self._offsets):
            raise InputError("This estimator was fitted without y, so it has nothing to predict.")
        with limit_threads(None):
            return self._offsets + self.model_.predict(view)

    def transform(self, X: Any) -> Array:
        """Return the scans' component scores, or their coordinates in the embedding.

        Parameters
        ----------
        X : array-like of shape (n_scans, n_features)
            The scans.

        Returns
        -------
        ndarray of shape (n_scans, n_components)
            The scores, in the precision of `X`.
        """
        view = self._make_view(X)
        with limit_threads(None):
            return self.model_.compute_scores(view).astype(view.dtype)

    def predict(self, X: Any) -> Array:
        """Predict scores, or the likeliest class.

        Parameters
        ----------
        X : array-like of shape (n_scans, n_features)
            The scans.

        Returns
        -------
        ndarray of shape (n_scans,) or (n_scans, n_outcomes)
            The predictions, shaped as `y` was.
        """
        linear = self._compute_linear_predictor(X)
        if _is_classifier(self):
            return self.classes_[self._expand_log_odds(linear).argmax(axis=1)]
        return linear[:, 0] if self._y_is_flat else linear

    @available_if(_is_classifier)
    def predict_proba(self, X: Any) -> Array:
        """Predict the probability of each class.

        Parameters
        ----------
        X : array-like of shape (n_scans, n_features)
            The scans.

        Returns
        -------
        ndarray of shape (n_scans, n_classes)
            The probabilities, in the order of `classes_`.
        """
        return softmax(log_expit(self._expand_log_odds(self._compute_linear_predictor(X))), axis=1)

    def _expand_log_odds(self, linear: Array) -> Array:
        return np.hstack([-linear, linear]) if len(self.classes_) == 2 else linear

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R² for scores, or accuracy for classes.

        Parameters
        ----------
        X : array-like of shape (n_scans, n_features)
            The scans.
        y : array-like of shape (n_scans,) or (n_scans, n_outcomes)
            Their outcomes.
        sample_weight : array-like of shape (n_scans,), default=None
            The weight of each scan.

        Returns
        -------
        float
            The score; higher is better.
        """
        metric = accuracy_score if _is_classifier(self) else r2_score
        return float(metric(y, self.predict(X), sample_weight=sample_weight))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = self.needs_outcome
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        if _is_classifier(self):  # Scorers such as roc_auc ask the fitted estimator.
            tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
        return tags
