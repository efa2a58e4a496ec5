"""Each method as a scikit-learn transformer, and most also as a regressor and a classifier."""

import inspect
import re
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from neurodr.arrays import Array
from neurodr.errors import InputError
from neurodr.methods import baselines, lle, regions, sparse_lle, spca
from neurodr.methods.estimator_base import Estimator
from neurodr.methods.model import Fit, Outcome
from neurodr.methods.spls import estimator as spls
from neurodr.solvers.linalg import compute_adjusted_variance
from neurodr.solvers.view import View


class SmoothSparsePCA(Estimator, spca.SmoothSparsePCA):
    __doc__ = spca.SmoothSparsePCA.__doc__

    def _store_fit(self, fit: Fit, view: View, outcomes: Sequence[Outcome]) -> None:
        super()._store_fit(fit, view, outcomes)
        total = float(view.compute_sums_of_squares().sum())
        self.explained_variance_ratio_ = compute_adjusted_variance(
            view.dot(self.components_), total
        )


class SparsePLS(Estimator, spls.SparsePLS):
    __doc__ = spls.SparsePLS.__doc__

    @property
    def y_loadings_(self) -> Array:
        assert isinstance(self.model_, spls.SparsePLSModel)
        return self.model_.loadings


class GreedyRegions(Estimator, regions.GreedyRegions):
    __doc__ = regions.GreedyRegions.__doc__


class GroupLars(Estimator, regions.GroupLars):
    __doc__ = regions.GroupLars.__doc__


class GroupLasso(Estimator, regions.GroupLasso):
    __doc__ = regions.GroupLasso.__doc__


class _EmbeddingEstimator(Estimator):
    def fit_transform(self, X: Any, y: Any = None, groups: Any = None) -> Array:
        """Fit the embedding and return the training scans' coordinates.

        Parameters
        ----------
        X : array-like of shape (n_scans, n_features)
            The scans.
        y : array-like of shape (n_scans,) or (n_scans, n_outcomes), default=None
            Scores or classes. Unless `supervision` is 0, the coordinates depend on them.
        groups : array-like of shape (n_scans,), default=None
            Rows that share a value are one subject's, and are never each other's neighbours.

        Returns
        -------
        ndarray of shape (n_scans, n_components)
            A copy of `embedding_`.
        """
        return self.fit(X, y, groups).embedding_.copy()

    def _store_fit(self, fit: Fit, view: View, outcomes: Sequence[Outcome]) -> None:
        super()._store_fit(fit, view, outcomes)
        self.embedding_ = np.asarray(fit.embedding, view.dtype)
        for note in fit.notes:
            if note.startswith(tuple(fit.details["warnings"])):
                warnings.warn(note, UserWarning, stacklevel=3)


class LocallyLinearEmbedding(_EmbeddingEstimator, lle.LocallyLinearEmbedding):
    __doc__ = lle.LocallyLinearEmbedding.__doc__

    def _store_fit(self, fit: Fit, view: View, outcomes: Sequence[Outcome]) -> None:
        """Store `fit` with a copy of the training scans, which the caller may overwrite."""
        model: Any = fit.model
        copy = View.from_offsets(model.training_scans.read_block(slice(None)))
        super()._store_fit(replace(fit, model=replace(model, training_scans=copy)), view, outcomes)


class SparseLLE(_EmbeddingEstimator, sparse_lle.SparseLLE):
    __doc__ = sparse_lle.SparseLLE.__doc__


class PrincipalComponents(Estimator, baselines.PrincipalComponents):
    __doc__ = baselines.PrincipalComponents.__doc__


class VoxelRidge(Estimator, baselines.VoxelRidge):
    __doc__ = baselines.VoxelRidge.__doc__


class _Supervised(Estimator):
    needs_outcome = True

    def __init_subclass__(cls, **options: Any) -> None:
        """The parameters are the method's, and are described once, there."""
        super().__init_subclass__(**options)
        method = inspect.getdoc(cls.__bases__[-1]) or ""
        sections = re.search(r"^Parameters\n-+\n.*?(?=^Examples\n|\Z)", method, re.S | re.M)
        if sections and cls.__doc__:
            summary, heading, example = cls.__doc__.partition("Examples\n")
            cls.__doc__ = f"{summary}{sections[0].rstrip()}\n\n{heading}{example}\n"


class _Regressor(MultiOutputMixin, RegressorMixin, _Supervised):
    def _has_classes(self, y: Array) -> bool:
        return False


class _Classifier(ClassifierMixin, _Supervised):
    def _has_classes(self, y: Array) -> bool:
        return True

    def _check_targets(self, y: Any) -> Array:
        y = super()._check_targets(column_or_1d(y, warn=True))
        check_classification_targets(y)
        if len(np.unique(y)) < 2:
            raise InputError("y holds only one class, and a classifier needs two or more.")
        return y

    def decision_function(self, X: Any) -> Array:
        """Return the log odds of each class against the rest.

        Parameters
        ----------
        X : array-like of shape (n_scans, n_features)
            The scans.

        Returns
        -------
        ndarray of shape (n_scans,) or (n_scans, n_classes)
            With two classes, the log odds of the second.
        """
        linear = self._compute_linear_predictor(X)
        return linear[:, 0] if len(self.classes_) == 2 else linear


class SmoothSparsePCARegressor(_Regressor, SmoothSparsePCA):
    """Predict scores by smooth sparse PCA.

    Examples
    --------
    >>> from sklearn.datasets import make_regression
    >>> X, y = make_regression(n_features=4, random_state=0)
    >>> SmoothSparsePCARegressor(n_components=2).fit(X, y).predict(X).shape
    (100,)
    """


class SmoothSparsePCAClassifier(_Classifier, SmoothSparsePCA):
    """Predict classes, each against the rest, by smooth sparse PCA.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> X, y = make_classification(n_features=4, random_state=0)
    >>> SmoothSparsePCAClassifier(n_components=2).fit(X, y).predict_proba(X).shape
    (100, 2)
    """


class GreedyRegionsRegressor(_Regressor, GreedyRegions):
    """Predict scores by greedy selection of regions.

    Examples
    --------
    >>> from sklearn.datasets import make_regression
    >>> X, y = make_regression(n_features=4, random_state=0)
    >>> GreedyRegionsRegressor(regions=[1, 1, 2, 2]).fit(X, y).predict(X).shape
    (100,)
    """


class GreedyRegionsClassifier(_Classifier, GreedyRegions):
    """Predict classes, each against the rest, by greedy selection of regions.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> X, y = make_classification(n_features=4, random_state=0)
    >>> GreedyRegionsClassifier(regions=[1, 1, 2, 2]).fit(X, y).predict_proba(X).shape
    (100, 2)
    """


class GroupLarsRegressor(_Regressor, GroupLars):
    """Predict scores by group LARS over regions.

    Examples
    --------
    >>> from sklearn.datasets import make_regression
    >>> X, y = make_regression(n_features=4, random_state=0)
    >>> GroupLarsRegressor(regions=[1, 1, 2, 2]).fit(X, y).predict(X).shape
    (100,)
    """


class GroupLarsClassifier(_Classifier, GroupLars):
    """Predict classes, each against the rest, by group LARS over regions.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> X, y = make_classification(n_features=4, random_state=0)
    >>> GroupLarsClassifier(regions=[1, 1, 2, 2]).fit(X, y).predict_proba(X).shape
    (100, 2)
    """


class GroupLassoRegressor(_Regressor, GroupLasso):
    """Predict scores by the group lasso over regions.

    Examples
    --------
    >>> from sklearn.datasets import make_regression
    >>> X, y = make_regression(n_features=4, random_state=0)
    >>> GroupLassoRegressor(regions=[1, 1, 2, 2]).fit(X, y).predict(X).shape
    (100,)
    """


class GroupLassoClassifier(_Classifier, GroupLasso):
    """Predict classes, each against the rest, by the group lasso over regions.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> X, y = make_classification(n_features=4, random_state=0)
    >>> GroupLassoClassifier(regions=[1, 1, 2, 2]).fit(X, y).predict_proba(X).shape
    (100, 2)
    """


class LocallyLinearEmbeddingRegressor(_Regressor, LocallyLinearEmbedding):
    """Predict scores by locally linear embedding.

    Examples
    --------
    >>> from sklearn.datasets import make_regression
    >>> X, y = make_regression(n_features=4, random_state=0)
    >>> LocallyLinearEmbeddingRegressor(n_components=2).fit(X, y).predict(X).shape
    (100,)
    """


class LocallyLinearEmbeddingClassifier(_Classifier, LocallyLinearEmbedding):
    """Predict classes, each against the rest, by locally linear embedding.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> X, y = make_classification(n_features=4, random_state=0)
    >>> LocallyLinearEmbeddingClassifier(n_components=2).fit(X, y).predict_proba(X).shape
    (100, 2)
    """


class SparseLLERegressor(_Regressor, SparseLLE):
    """Predict scores by sparse locally linear embedding.

    Examples
    --------
    >>> from sklearn.datasets import make_regression
    >>> X, y = make_regression(n_features=4, random_state=0)
    >>> SparseLLERegressor(n_components=2).fit(X, y).predict(X).shape
    (100,)
    """


class SparseLLEClassifier(_Classifier, SparseLLE):
    """Predict classes, each against the rest, by sparse locally linear embedding.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> X, y = make_classification(n_features=4, random_state=0)
    >>> SparseLLEClassifier(n_components=2).fit(X, y).predict_proba(X).shape
    (100, 2)
    """
