"""The estimators that select regions: greedy search, group LARS and the group lasso."""

from collections.abc import Callable, Iterator, Mapping
from textwrap import dedent
from typing import Any

from neurodr.arrays import Array
from neurodr.errors import InputError
from neurodr.methods.regions.base import (
    MAX_REGIONS,
    PreparedRegions,
    RegionMethod,
    RegionPathMethod,
)
from neurodr.provenance import Step, make_step
from neurodr.solvers.glm import apply_inverse_link
from neurodr.solvers.regions.group_paths import (
    Groups,
    Knot,
    compute_group_lars_path,
    compute_group_lasso_path,
)
from neurodr.solvers.regions.models import REGIONAL_MODELS
from neurodr.solvers.regions.refit import RegionProblem
from neurodr.solvers.regions.selection import Selection, select_first_greedy, solve_greedy
from neurodr.solvers.view import View

_SECTIONS = """
    Parameters
    ----------
    regions : array-like of shape (n_features,), default=None
        An integer label for each column, 0 for no region. With None each column is a region.
    region_names : dict, default=None
        Names by label, for `tables_` and `notes_`.
    {parameter}
    max_regions : int, default=50
        The most regions to select for an outcome.
    whole_brain : bool, default=True
        Whether the mean over all columns is in every model.
    keep_suppressors : bool, default=False
        Whether to admit regions that help only by cancelling variation in others.
    average : bool, default=True
        Whether to predict from an average of selections on random half-samples, where
        that does better than the selected regions.
    random_state : int, default=0
        The seed of every random split of the subjects.

    Attributes
    ----------
    components_ : ndarray of shape (n_selected, n_features)
        Each selected region's weights, at unit norm.
    coef_ : ndarray of shape (n_features,) or (n_outcomes, n_features)
        The weights that predict.
    tables_ : dict of pandas.DataFrame
        "regions" lists the selected regions, "region_stability" gives every region's probability
        of selection, and "path" follows the search.
    details_ : dict
        The selected labels, the bound on false selections, whether each effect is brain-wide, and
        the steps of the fit.

    References
    ----------
    {reference}

    Meinshausen N, Bühlmann P (2010). Stability selection. Journal of the Royal Statistical
    Society B 72, 417-473.

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> X, labels = rng.standard_normal((100, 40)), np.repeat(np.arange(1, 11), 4)
    >>> y = X[:, labels == 3].sum(axis=1) + rng.standard_normal(100)
    >>> table = {name}(labels).fit(X, y).tables_["region_stability"]
    >>> table.query("stable")["label"].tolist()
    [3]
    """
_REGIONAL_MODEL = """regional_model : {"ridge", "pls", "mean"}, default="ridge"
        The model inside a region."""
_CRITERION = """criterion : {"bic", "cv"}, default="bic"
        What ends the path: BIC, or cross-validated error."""
_CHEN_2008 = """Chen J, Chen Z (2008). Extended Bayesian information criteria for model selection
    with large model spaces. Biometrika 95, 759-771."""
_YUAN_2006 = """Yuan M, Lin Y (2006). Model selection and estimation in regression with grouped
    variables. Journal of the Royal Statistical Society B 68, 49-67."""


def _add_docstring_sections[C: type](parameter: str, reference: str) -> Callable[[C], C]:
    """Return a class decorator that appends `_SECTIONS`, with this `parameter` and `reference`."""

    def extend_docstring(cls: C) -> C:
        fields = {"parameter": parameter, "reference": reference, "name": cls.__name__}
        cls.__doc__ = f"{(cls.__doc__ or '').rstrip()}\n{dedent(_SECTIONS.format(**fields))}"
        return cls

    return extend_docstring


@_add_docstring_sections(_REGIONAL_MODEL, _CHEN_2008)
class GreedyRegions(RegionMethod):
    """Select regions one at a time, by BIC.

    Each step adds the region that lowers BIC most and refits all that are chosen, until BIC stops
    falling.
    """

    def __init__(
        self,
        regions: Any = None,
        *,
        region_names: Mapping[int, str] | None = None,
        regional_model: str = "ridge",
        max_regions: int = MAX_REGIONS,
        whole_brain: bool = True,
        keep_suppressors: bool = False,
        average: bool = True,
        random_state: int = 0,
    ) -> None:
        self.regions = regions
        self.region_names = region_names
        self.regional_model = regional_model
        self.max_regions = max_regions
        self.whole_brain = whole_brain
        self.keep_suppressors = keep_suppressors
        self.average = average
        self.random_state = random_state

    def prepare(self, view: View, groups: Array) -> PreparedRegions:
        if self.regional_model not in REGIONAL_MODELS:
            raise InputError(
                f"regional_model must be one of {', '.join(REGIONAL_MODELS)}, "
                f"got {self.regional_model!r}."
            )
        return super().prepare(view, groups)

    def _select_regions(self, prepared: PreparedRegions, problem: RegionProblem) -> Selection:
        return solve_greedy(problem, REGIONAL_MODELS[self.regional_model], self.max_regions)

    def _select_first_regions(self, problem: RegionProblem, count: int) -> list[int]:
        return select_first_greedy(problem, REGIONAL_MODELS[self.regional_model], count)

    def _make_search_step(self) -> Step:
        return make_step("regions.greedy", regional_model=self.regional_model)

    @property
    def _means_only(self) -> bool:
        return self.regional_model == "mean"


@_add_docstring_sections(_CRITERION, _YUAN_2006)
class GroupLars(RegionPathMethod):
    """Select regions by group least angle regression.

    A region enters when its correlation with the residual catches up with the active regions'. A
    diagnosis follows the squared-error path, and is refitted by logistic regression.
    """

    _algorithm = "group-lars"

    def _compute_path(
        self, groups: Groups, values: Array, offset: Array, binary: bool
    ) -> Iterator[Knot]:
        return compute_group_lars_path(groups, values - apply_inverse_link(offset, binary))


@_add_docstring_sections(_CRITERION, _YUAN_2006)
class GroupLasso(RegionPathMethod):
    """Select regions by the group lasso.

    Regions enter as a penalty on the size of each one's fitted term is relaxed. The loss is
    squared error for a score and logistic for a diagnosis.
    """

    _algorithm = "group-lasso"

    def _compute_path(
        self, groups: Groups, values: Array, offset: Array, binary: bool
    ) -> Iterator[Knot]:
        return compute_group_lasso_path(groups, values, offset, binary)
