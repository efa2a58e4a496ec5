"""A cohort as arrays: scans, outcomes, and all that they are adjusted for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from neurodr.arrays import Array
from neurodr.cohort.cohort import Cohort
from neurodr.inference.design import Design
from neurodr.inference.significance import (
    HeldOutTest,
    RepeatedMeasuresTest,
    compute_column_basis,
    normalize_columns,
    select_held_out_test,
)
from neurodr.inference.site_slopes import select_site_slopes
from neurodr.methods.model import Outcome
from neurodr.outcomes.base import ObservedOutcome
from neurodr.outcomes.metrics import Predictions, WeightedMetric
from neurodr.outcomes.targets import Target
from neurodr.solvers.glm import fit_glm
from neurodr.solvers.linalg import residualize
from neurodr.solvers.splines import choose_curve_count, fit_spline_basis
from neurodr.solvers.view import Scans
from neurodr.spaces.base import Space


@dataclass(frozen=True)
class Dataset:
    """n scans and t targets. Methods take a target by its `index`, and `rows` as row indices."""

    scans: Scans
    groups: Array  # (n,) the independent units: subjects or families
    targets: Sequence[Target]
    values: Array  # (n, t), NaN where missing
    covariates: Array  # (n, q), the intercept first
    sites: Array | None = None  # (n,) text
    space: Space | None = None
    combat: bool = False  # whether the scans are harmonised across sites
    longitudinal_outcomes: Mapping[int, ObservedOutcome] = field(default_factory=dict)  # by index
    # (n, k) a spline in the noise that the study's design gives each scan. Like a site, it is
    # adjusted for in learning and in tests, and is never a predictor.
    noise_terms: Array | None = None
    linear_columns: Sequence[int] = ()  # of `covariates`: all but curves and interactions

    @classmethod
    def from_cohort(cls, cohort: Cohort, design: Design, combat: bool = False) -> Dataset:
        """Encode `cohort` by `design`."""
        outcomes, variances = cohort.follow_up.outcomes, cohort.follow_up.rate_variances
        return cls(
            Scans(cohort.matrix, cohort.rows),
            cohort.people,
            design.targets,
            design.build_outcome_matrix(cohort.targets),
            design.build_covariate_matrix(cohort.covariates),
            cohort.sites,
            cohort.space,
            combat and cohort.sites is not None,
            {
                index: outcomes[target.column]
                for index, target in enumerate(design.targets)
                if target.follow_up_kind and target.column in outcomes
            },
            None if variances is None else _build_noise_terms(variances),
            [index for _, index, _ in design.iter_reported_terms()],
        )

    @property
    def binary(self) -> Array:
        """(t,) whether each target is a diagnosis."""
        return np.array([target.binary for target in self.targets], bool)

    @property
    def has_design_effects(self) -> bool:
        """Whether `build_nuisance` may have columns beyond the covariates."""
        return self.sites is not None or self.noise_terms is not None

    def find_observed_rows(self, index: int, rows: Array | None = None) -> Array:
        """Return the positions within `rows`, by default all, that have a value of the target."""
        return np.flatnonzero(~np.isnan(self.values[slice(None) if rows is None else rows, index]))

    def get_outcome(self, index: int, rows: Array) -> ObservedOutcome:
        """Return the outcome of `rows`, all of which have a value."""
        if outcome := self.longitudinal_outcomes.get(index):
            return outcome.take(rows)
        return self.targets[index].build_outcome(self.values[rows, index])

    def build_nuisance(self, rows: Array, training: Array | None = None) -> Array:
        """Return the covariates of `rows`, then terms for the sites and the noise.

        Those terms have mean zero over the `training` rows, by default `rows`.
        """
        if not self.has_design_effects:
            return self.covariates[rows]
        training = rows if training is None else training
        site = (
            np.zeros(len(self.groups), int) if self.sites is None else pd.factorize(self.sites)[0]
        )
        first_rows = np.unique(site, return_index=True)[1]
        terms = np.eye(len(first_rows))[site][:, np.unique(site[training])]
        terms = terms if self.noise_terms is None else np.hstack([terms, self.noise_terms])
        # The intercept, and any covariate such as field strength, keep what they share with sites.
        is_site_level = (self.covariates == self.covariates[first_rows[site]]).all(axis=0)
        shared = self.covariates[:, is_site_level]
        terms -= shared @ np.linalg.lstsq(shared[training], terms[training], rcond=None)[0]
        eigenvalues, axes = np.linalg.eigh(terms[training].T @ terms[training])
        return np.hstack([self.covariates[rows], terms[rows] @ axes[:, eigenvalues > 1e-6]])

    def build_site_slopes(self, index: int, rows: Array) -> Array:
        """Return (n, k) orthonormal terms for the covariates' effects that differ by site.

        The candidates are each covariate, and then their combined effect with its curves, as in
        Tukey's test of additivity. `build_nuisance` keeps the average effects.
        """
        if self.sites is None or (term_count := self.covariates.shape[1]) == 1:
            return np.empty((len(rows), 0))
        nuisance = self.build_nuisance(rows)
        response = self.get_outcome(index, rows).compute_working_response(nuisance)
        effect = nuisance[:, 1:term_count] @ fit_glm(nuisance, response, False)[1:term_count]
        columns = np.column_stack([nuisance[:, list(self.linear_columns)], effect])
        return select_site_slopes(columns, self.sites[rows], response, nuisance, self.groups[rows])

    def build_outcome_nuisance(self, index: int, rows: Array) -> Array:
        """Return all that a target is adjusted for on its observed `rows`, to learn or to test."""
        return np.hstack([self.build_nuisance(rows), self.build_site_slopes(index, rows)])

    def build_gain_basis(self, index: int, rows: Array, folds: Array | None) -> Array:
        """Return (n, k) orthonormal effects of covariates that the model without images lacks.

        They are the site slopes. A frozen model, which has no `folds`, may also have every
        covariate's effect wrong for these `rows`. Images that only show such effects gain nothing.
        """
        if folds is not None or self.covariates.shape[1] == 1:
            return self.build_site_slopes(index, rows)
        return compute_column_basis(normalize_columns(self.build_outcome_nuisance(index, rows)))

    def build_test_inputs(self, index: int, rows: Array) -> tuple[Array, Array]:
        """Return the (k, n) responses of `rows`, and the (n, q) terms that a test adjusts for."""
        nuisance = self.build_outcome_nuisance(index, rows)
        return self.get_outcome(index, rows).compute_test_responses(nuisance), nuisance

    def build_held_out_test(self, index: int, folds: Array) -> HeldOutTest:
        """Return the test of predictions for the rows that have a value, given the (n,) `folds`."""
        rows = self.find_observed_rows(index)
        responses, nuisance = self.build_test_inputs(index, rows)
        test_class = select_held_out_test(responses[0], self.groups[rows])
        return test_class(responses, nuisance, self.groups[rows], folds[rows])

    def find_repeated_measures_targets(self, folds: Array) -> list[int]:
        """Return the indices of the targets that vary mostly within groups."""
        tests = (self.build_held_out_test(index, folds) for index in range(len(self.targets)))
        return [index for index, test in enumerate(tests) if isinstance(test, RepeatedMeasuresTest)]

    def permute_labels(self, order: Array) -> Dataset:
        """Return the same scans with the outcomes and covariates of the rows `order`."""
        outcomes = {index: item.take(order) for index, item in self.longitudinal_outcomes.items()}
        values, covariates = self.values[order], self.covariates[order]
        return replace(self, values=values, covariates=covariates, longitudinal_outcomes=outcomes)

    def build_outcomes(self, rows: Array) -> list[Outcome]:
        """Return what a method is to explain in `rows`: the variation beyond the nuisance."""
        outcomes = []
        for index, target in enumerate(self.targets):
            observed = self.find_observed_rows(index, rows)
            nuisance = self.build_outcome_nuisance(index, rows[observed])
            outcome = self.get_outcome(index, rows[observed])
            response = outcome.compute_working_response(nuisance)
            residuals = [residualize(x, nuisance) for x in outcome.compute_variants(nuisance)]
            ridge = self._build_site_ridge(rows[observed], nuisance.shape[1]) * target.binary
            fitted = nuisance @ fit_glm(nuisance, response, target.binary, ridge=ridge)
            values, columns = np.full(len(rows), np.nan), np.zeros((1 + len(residuals), len(rows)))
            values[observed], columns[:, observed] = response, [fitted, *residuals]
            offset, *variants = columns
            outcomes.append(Outcome(target.name, values, target.binary, offset, variants))
        return outcomes

    def _build_site_ridge(self, rows: Array, term_count: int) -> Array:
        """Return penalties for `build_outcome_nuisance`: a unit Gaussian prior on sites' log odds.

        Without it, a small site's diagnoses are fitted perfectly, and the few that remain give the
        images an arbitrary scale.
        """
        ridge = np.zeros(term_count)
        if self.sites is not None:
            first_slope = self.build_nuisance(rows).shape[1]
            ridge[self.covariates.shape[1] : first_slope] = 1
            ridge[first_slope:] = len(set(self.sites[rows])) / len(rows)  # They have unit norm.
        return ridge

    def fit_covariate_effects(self, rows: Array) -> Array:
        """Fit the (q + k, t) model without images to `rows`. A site is never a predictor.

        The covariates are followed by the scores at the scan, of the k slopes and later scores.
        """
        term_count, baselines = self.covariates.shape[1], list(self._get_baseline_scores())
        effects = np.zeros((term_count + len(baselines), len(self.targets)))
        for index in range(len(self.targets)):
            observed, terms = rows[self.find_observed_rows(index, rows)], list(range(term_count))
            terms += [term_count + baselines.index(index)] if index in baselines else []
            outcome = self.get_outcome(index, observed)
            effects[terms, index] = outcome.fit_null_model(self.covariates[observed])
        return effects

    def predict_without_images(self, train: Array, test: Array) -> Array:
        """Fit that model to the rows `train`, and return its linear predictor for `test`."""
        predictors = np.column_stack([self.covariates, *self._get_baseline_scores().values()])
        return predictors[test] @ self.fit_covariate_effects(train)

    def build_predictions(
        self, rows: Array, predicted: Array, reference: Array, folds: Array | None
    ) -> Predictions:
        """Attach the groups and sites of `rows` to predictions of them.

        `predicted` is (..., len(rows)), and so is `reference`, the prediction without images.
        `folds` has a value for every scan, and is None for a frozen model.
        """
        strata = (None if array is None else array[rows] for array in (folds, self.sites))
        return Predictions.from_values(predicted, reference, self.groups[rows], *strata)

    def build_metrics(
        self, index: int, rows: Array, predicted: Array, reference: Array, folds: Array | None
    ) -> dict[str, WeightedMetric]:
        """Return the target's metrics as functions of row weights; see `build_predictions`."""
        outcome = self.get_outcome(index, rows).prepare_scoring(self.covariates[rows], reference)
        predictions = self.build_predictions(rows, predicted, reference, folds)
        gain_basis = self.build_gain_basis(index, rows, folds)
        return outcome.build_metrics(replace(predictions, gain_basis=gain_basis))

    def score_predictions(
        self, index: int, rows: Array, predicted: Array, reference: Array, folds: Array | None
    ) -> pd.DataFrame:
        """Return a row of metrics, without intervals, for each of the m rows of `predicted`."""
        metrics = self.build_metrics(index, rows, predicted, reference, folds)
        weights = np.ones((1, len(rows)))
        return pd.DataFrame({name: metric(weights)[:, 0] for name, metric in metrics.items()})

    def _get_baseline_scores(self) -> dict[int, Array]:
        scores = {index: item.baseline_score for index, item in self.longitudinal_outcomes.items()}
        return {index: score for index, score in scores.items() if score is not None}


def _build_noise_terms(variances: Array) -> Array:
    """Return a spline in the logarithm of the (n,) relative noise `variances`."""
    logarithms = np.log(variances).round(6)
    return fit_spline_basis(logarithms, choose_curve_count(len(variances)))(logarithms)
