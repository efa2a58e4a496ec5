"""One method on one cohort: the fit to all scans, and its validation."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from neurodr.cohort.cohort import Cohort
from neurodr.cohort.reference import fit_gap_bias
from neurodr.errors import InputError
from neurodr.inference.covariates import MIN_GROUP_SIZE
from neurodr.inference.cross_validation import HeldOutResults, cross_validate
from neurodr.inference.design import Design
from neurodr.inference.fingerprints import Fingerprints
from neurodr.inference.folds import (
    CrossValidation,
    TrainingSet,
    build_design_and_folds,
    open_checkpoints,
)
from neurodr.inference.frozen import FrozenModel, make_component_names
from neurodr.inference.measures import build_measure_rows
from neurodr.inference.resampling import (
    Permutations,
    Stability,
    build_exchangeability_blocks,
    run_bootstrap,
    run_permutations,
)
from neurodr.inference.tables import (
    SITE_COLUMNS,
    build_metrics_table,
    build_regression_table,
    build_survival_table,
    get_untested_reason,
    iter_site_rows,
)
from neurodr.methods.base import Method
from neurodr.methods.model import Fit
from neurodr.options import StudyOptions
from neurodr.outcomes.base import Row
from neurodr.parallel.memory import compute_max_concurrency
from neurodr.parallel.tasks import Runner
from neurodr.progress import track_step

_MAP_KINDS = {"foci": "foci", "pattern": "a pattern"}


@dataclass(frozen=True)
class Study:
    """The results of `run_study`, from which the tables of a run are built."""

    cohort: Cohort
    design: Design
    cross_validation: CrossValidation
    training: TrainingSet
    fit: Fit
    scores: pd.DataFrame
    validation: HeldOutResults | None
    permutations: Permutations | None
    stability: Stability | None
    options: StudyOptions
    measures: Sequence[Row] = ()

    def build_metrics_table(self) -> pd.DataFrame:
        """Return metrics.csv."""
        table = build_metrics_table(
            self.cross_validation.dataset,
            self.cross_validation.folds,
            self.validation,
            self.permutations,
        )
        if not self.measures:
            return table
        return pd.concat([table, pd.DataFrame(self.measures)], ignore_index=True)

    def build_site_table(self) -> pd.DataFrame:
        """Return sites.csv, which is empty without sites or folds."""
        dataset, rows = self.cross_validation.dataset, list[Row]()
        if self.validation:
            predicted = self.validation.predicted
            for index in range(len(dataset.targets)):
                rows += iter_site_rows(
                    dataset,
                    index,
                    dataset.find_observed_rows(index),
                    predicted,
                    self.cross_validation.folds,
                )
        return pd.DataFrame(rows, columns=SITE_COLUMNS)

    def build_survival_table(self) -> pd.DataFrame:
        """Return kaplan_meier.csv, which is empty without times to an event or without folds."""
        if not self.validation:
            return pd.DataFrame()
        dataset, risk = (
            self.cross_validation.dataset,
            self.validation.predicted[self.cross_validation.name],
        )
        scored = (
            (index, dataset.find_observed_rows(index)) for index in dataset.longitudinal_outcomes
        )
        return build_survival_table(dataset, scored, risk, self.cross_validation.folds)

    def build_regression_table(self) -> pd.DataFrame:
        """Return regression.csv."""
        tests = self.cross_validation.folds, self.validation, self.permutations
        return build_regression_table(
            self.cross_validation.dataset, self.design, self.fit.model, self.scores, *tests
        )

    def freeze_model(self, site_column: str | None) -> FrozenModel:
        """Return the fitted model with its preprocessing. ComBat is keyed by `site_column`."""
        return FrozenModel(
            self.cross_validation.name,
            self.fit.model,
            self.cohort.space,
            self.design,
            site_column if self.training.combat else None,
            self.training.combat,
            self.training.offsets,
            self.cross_validation.dataset.fit_covariate_effects(self.training.rows),
            Fingerprints.from_cohort(self.cohort),
            self.training.scaling,
            fit_gap_bias(
                self.cross_validation.dataset.values,
                self.validation.predicted[self.cross_validation.name],
            )
            if self.cohort.reference and self.validation
            else None,
        )

    def iter_notes(self) -> Iterator[str]:
        """Yield the notes that affect how the results should be read."""
        dataset, validation = self.cross_validation.dataset, self.validation
        yield from self.design.iter_notes()
        yield from self.fit.notes
        fits = [self.fit.details, *(validation.details if validation else [])]
        if unconverged_count := sum(not details.get("converged", True) for details in fits):
            yield f"{unconverged_count} of {len(fits)} fits did not converge: see run.json."
        warning_counts = Counter(
            text for details in fits[1:] for text in details.get("warnings", ())
        )
        for text, count in warning_counts.items():
            yield f"In {count} of {self.cross_validation.n_folds} folds: {text}"
        yield from _iter_unstable_map_notes(fits[0], fits[1:])
        if combat := self.training.combat:
            if small_site_count := pd.Series(dataset.sites).nunique() - len(combat.sites):
                yield (
                    f"Sites of under {MIN_GROUP_SIZE} subjects, which get no correction: "
                    f"{small_site_count}."
                )
            if self.options.folds == "site":
                yield "A held-out site is one that its model has not seen: it gets no correction."
        for index in np.flatnonzero(
            np.isnan(validation.z[self.cross_validation.name] if validation else [])
        ):
            yield get_untested_reason(dataset, int(index), dataset.find_observed_rows(int(index)))
        if self.permutations and (folds := self.cross_validation.folds) is not None:
            for target_index in dataset.find_repeated_measures_targets(folds):
                yield (
                    f"{dataset.targets[target_index].name} varies mostly within subjects, so "
                    "permuting subjects cannot test it. The held-out test decides every verdict."
                )
        blocks = build_exchangeability_blocks(dataset) if self.permutations else []
        if unmatched_count := sum(len(block) == 1 for block in blocks):
            yield (
                f"{unmatched_count} subjects have no match in site, number of visits and missing "
                "outcomes. Permutations never move them, which costs power, not validity."
            )
        if self.stability and (
            failed_count := self.options.bootstraps - self.stability.resample_count
        ):
            yield f"Resamples that could not be fitted, and are omitted: {failed_count}."


def _iter_unstable_map_notes(details: dict[str, Any], folds: list[dict[str, Any]]) -> Iterator[str]:
    """Yield a note for each target whose map differs in kind from those of most `folds`."""
    for name, summary in details.get("targets", {}).items():
        kinds = [fold["targets"][name].get("kind") for fold in folds]
        others = [kind for kind in kinds if kind != summary.get("kind")]
        if 2 * len(others) > len(folds):
            yield (
                f"The map of {name} shows {_MAP_KINDS[summary['kind']]}, but {len(others)} of "
                f"{len(folds)} folds showed {_MAP_KINDS[others[0]]}. The data do not settle which "
                "it is."
            )


def run_study(
    cohort: Cohort,
    name: str,
    method: Method,
    options: StudyOptions,
    checkpoint_directory: Path | None = None,
    scheduler: str | None = None,
) -> Study:
    """Fit and validate `method`, resuming from any finished tasks in `checkpoint_directory`."""
    design, dataset, folds = build_design_and_folds(cohort, options)
    if options.permutations and folds is None:
        raise InputError("--permutations needs a --target, and --folds other than 0.")
    context = CrossValidation(
        name, _configure_method(method, cohort, options.seed), dataset, folds, options.seed
    )
    settings = context.method.get_params() | {"mask": None}
    checkpoints = open_checkpoints(
        checkpoint_directory, cohort, dataset, name, settings, folds, options.seed
    )
    memory = context.method.estimate_memory(*dataset.scans.shape)
    run = Runner(checkpoints, scheduler, compute_max_concurrency(memory, bool(cohort.pack)))
    with track_step("Preparation"):
        training = TrainingSet(dataset, np.arange(len(cohort.rows)))
        get_fit = _prepare_full_fit(context.method, training)
    validation = None
    if folds is not None:
        validation = cross_validate(context, replace(run, local_job=get_fit))
    fit = get_fit()
    scores = fit.embedding
    if scores is None:
        scores = fit.model.compute_scores(training.build_held_out_view(training.rows))
    return Study(
        cohort,
        design,
        context,
        training,
        fit,
        pd.DataFrame(scores, columns=make_component_names(scores.shape[1])),
        validation,
        run_permutations(context, options.permutations, run) if options.permutations else None,
        run_bootstrap(context, fit.model, options.bootstraps, run) if options.bootstraps else None,
        options,
        build_measure_rows(context, validation, run) if validation else (),
    )


def _prepare_full_fit(method: Method, training: TrainingSet) -> Callable[[], Fit]:
    """Do the work that the folds share, and return a function that completes the fit once."""
    pending = [method.prepare(training.view, training.groups)]

    @cache
    def get_fit() -> Fit:
        prepared = pending.pop()  # Its memory is released when the fit is done.
        return method.infer(prepared, training.outcomes, method.solve(prepared, training.outcomes))

    return get_fit


def _configure_method(method: Method, cohort: Cohort, seed: int) -> Method:
    """Return a copy of `method` with the space, atlas and `seed`, where it accepts them."""
    cohort_parameters = {"mask": cohort.space, "random_state": seed}
    if cohort.atlas:
        cohort_parameters |= {"regions": cohort.atlas.labels, "region_names": cohort.atlas.names}
    accepted = method.get_params()
    return method.copy_with(
        **{name: cohort_parameters[name] for name in cohort_parameters if name in accepted}
    )
