"""One null hypothesis of the general linear model, and its construction from a target."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from neurodr.arrays import Array
from neurodr.inference.dataset import Dataset


@dataclass(frozen=True)
class Effect:
    """What a test estimates, for run.json and the report."""

    kind: Literal["slope", "difference", "mean", "interaction", "contrast", "omnibus"]
    # The text that completes "Values are", for each sign; None if the test's name is enough.
    positive: str | None = None
    negative: str | None = None
    case: str | None = None  # a positive difference is `case` minus `reference`
    reference: str | None = None


@dataclass(frozen=True)
class Hypothesis:
    """The null hypothesis that a feature does not depend on `regressors`, given `nuisance`."""

    name: str
    rows: Array  # (m,) the scans in the test
    regressors: Array  # (m, k); for a difference, the coefficient is that difference
    nuisance: Array  # (m, q), including the intercept unless it is tested
    # The same model split by variable, for plotting: the terms of `variables` alone, and the rest.
    variable_terms: Array  # (m, c)
    other_terms: Array  # (m, d)
    variables: pd.DataFrame  # (m rows) the table columns that `regressors` are made from
    effect: Effect
    # (m, v) versions of an estimated regressor under other plausible null models
    variants: Array | None = None


def build_target_hypotheses(dataset: Dataset) -> list[Hypothesis]:
    """Return a hypothesis for each target of `dataset`, adjusted for its covariates and sites."""
    hypotheses = []
    for index, target in enumerate(dataset.targets):
        rows = dataset.find_observed_rows(index)
        outcome = dataset.get_outcome(index, rows)
        nuisance = dataset.build_outcome_nuisance(index, rows)
        variants = outcome.compute_variants(nuisance)
        response = np.asarray(outcome.compute_working_response(nuisance), float)
        hypotheses.append(
            Hypothesis(
                target.name,
                rows,
                response[:, None],
                nuisance,
                response[:, None],
                nuisance,
                pd.DataFrame({target.name: response}),
                Effect("difference" if target.binary else "slope"),
                np.column_stack(variants) if variants else None,
            )
        )
    return hypotheses
