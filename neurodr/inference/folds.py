"""The folds of a dataset, and what is learnt from training rows before any method runs."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from threading import Lock
from typing import Any

import joblib
import numpy as np

from neurodr.arrays import Array
from neurodr.cohort.cohort import Cohort
from neurodr.errors import InputError
from neurodr.inference.dataset import Dataset
from neurodr.inference.design import Design
from neurodr.inference.harmonise import ComBat, apply_scaling, fit_scaling
from neurodr.methods.base import Method
from neurodr.methods.model import Fit, Outcome
from neurodr.options import StudyOptions
from neurodr.parallel.tasks import Checkpoints
from neurodr.solvers.folds import assign_group_folds
from neurodr.solvers.view import View


class TrainingSet:
    """The training `rows` of `dataset`, scaled, harmonised and adjusted for the nuisance."""

    def __init__(self, dataset: Dataset, rows: Array, clips: bool = True) -> None:
        self.rows = rows
        self.groups = dataset.groups[rows]
        self.combat = None
        self.scaling = fit_scaling(dataset.scans, rows, dataset.space, clips)
        scans = apply_scaling(dataset.scans, self.scaling)
        if dataset.combat and dataset.sites is not None:
            blocks = list(dataset.space.blocks.values()) if dataset.space else [slice(None)]
            self.combat = ComBat.fit(
                scans, rows, dataset.covariates, dataset.sites, dataset.groups, blocks
            )
            scans = self.combat.correct_scans(scans, dataset.covariates, dataset.sites)
        # ComBat leaves part of each site's mean. Methods learn from scans with none of it, and
        # the sites are in the design so that their inner folds can adjust for that.
        self.view = View.fit(scans, rows, dataset.build_nuisance(rows))
        self._dataset = dataset

    @cached_property
    def outcomes(self) -> list[Outcome]:
        """What methods are to explain in these rows."""
        return self._dataset.build_outcomes(self.rows)

    @property
    def offsets(self) -> Array:
        """(q, p) the mean and the covariates' effects, at the average site."""
        return self.view.offsets[: self._dataset.covariates.shape[1]]

    def build_held_out_view(self, rows: Array) -> View:
        """Return `rows` as a frozen model sees them: their site enters only through ComBat."""
        design = self._dataset.build_nuisance(rows, self.rows)
        design[:, len(self.offsets) :] = 0
        return self.view.select_held_out(rows, design)

    def build_within_site_view(self, rows: Array) -> View:
        """Return `rows` as the tests see them: adjusted for the whole nuisance."""
        return self.view.select_held_out(rows, self._dataset.build_nuisance(rows, self.rows))


class _FoldCache:
    """One fold's prepared data, kept for later tasks. It is pickled empty."""

    def __init__(self) -> None:
        self.lock = Lock()
        self.fold: int | None = None
        self.prepared: Any = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _FoldCache, ()


@dataclass(frozen=True)
class CrossValidation:
    """A method, a dataset and its folds: the context of every task."""

    name: str  # the method's, as on the command line
    method: Method
    dataset: Dataset
    folds: Array | None  # (n,) from 0
    seed: int
    _cache: _FoldCache = field(default_factory=_FoldCache, init=False)

    @property
    def n_folds(self) -> int:
        return 0 if self.folds is None else int(self.folds.max()) + 1

    def split(self, fold: int) -> tuple[Array, Array]:
        """Return the training rows and the held-out rows of `fold`."""
        return np.flatnonzero(self.folds != fold), np.flatnonzero(self.folds == fold)

    def fit(self, training: TrainingSet, method: Method | None = None) -> Fit:
        """Fit `method`, by default the study's, to `training`."""
        method = method or self.method
        return method.solve(method.prepare(training.view, training.groups), training.outcomes)

    def prepare_fold(self, fold: int) -> tuple[TrainingSet, Any]:
        """Return the training set of `fold` and the method's work that needs no outcome."""
        with self._cache.lock:
            if self._cache.fold != fold:
                training = TrainingSet(self.dataset, self.split(fold)[0])
                self._cache.prepared = training, self.method.prepare(training.view, training.groups)
                self._cache.fold = fold
            return self._cache.prepared


def build_design_and_folds(
    cohort: Cohort, options: StudyOptions
) -> tuple[Design, Dataset, Array | None]:
    """Return the design, dataset and folds; raise every InputError that needs no fit."""
    design = Design.from_cohort(cohort, options.transform, options.case, options.combat)
    dataset = Dataset.from_cohort(cohort, design, options.combat)
    return design, dataset, assign_folds(dataset, options.folds, options.seed)


def assign_folds(dataset: Dataset, folds: int | str, seed: int) -> Array | None:
    """Return each scan's fold, which depends on groups, sites and `seed` but on no outcome."""
    if not dataset.targets or folds == 0:
        return None
    _, first_rows, group = np.unique(dataset.groups, return_index=True, return_inverse=True)
    if folds == "site":
        if dataset.sites is None or len(set(dataset.sites[first_rows])) < 2:
            raise InputError("--folds site needs --site, and two sites or more.")
        assigned = np.unique(dataset.sites[first_rows], return_inverse=True)[1][group]
    elif isinstance(folds, str) or not 2 <= folds <= len(first_rows):
        raise InputError(
            f"--folds must be 0, 'site', or from 2 to the {len(first_rows)} subjects, "
            f"got {folds!r}."
        )
    else:
        assigned = assign_group_folds(dataset.groups, folds, seed, dataset.sites)
    _require_trainable(dataset, assigned)
    return assigned


def _require_trainable(dataset: Dataset, folds: Array) -> None:
    for fold in range(folds.max() + 1):
        training = np.flatnonzero(folds != fold)
        for index, target in enumerate(dataset.targets):
            rows = training[dataset.find_observed_rows(index, training)]
            if dataset.get_outcome(index, rows).is_constant:
                raise InputError(
                    f"{target.name!r} does not vary once fold {fold + 1} is held out, so nothing "
                    "can be learnt there. Use other --folds."
                )
            if np.linalg.matrix_rank(dataset.build_nuisance(rows)) == len(rows):
                raise InputError(
                    f"Once fold {fold + 1} is held out, {len(rows)} scans have {target.name!r}, "
                    "and the covariates and sites fit them exactly, so nothing can be learnt "
                    "there. Use other --folds, or fewer covariates."
                )


def open_checkpoints(
    directory: Path | None, cohort: Cohort, dataset: Dataset, *settings: Any
) -> Checkpoints | None:
    """Return checkpoints in `directory`, keyed by all that a task's result depends on."""
    if directory is None:
        return None
    # The digests cover every scan that was found, and `used` identifies the subset.
    used = cohort.inclusion["used"].tolist(), cohort.rows
    # Maps of change also depend on the times between scans.
    scans = cohort.digests, used, cohort.matrix if cohort.follow_up.scan_change else None
    numbers = dataset.groups, dataset.values, dataset.covariates, dataset.longitudinal_outcomes
    text = repr(dataset.targets), np.array(dataset.sites).tolist(), dataset.combat
    return Checkpoints(
        directory, joblib.hash((scans, cohort.space.to_arrays(), numbers, text, settings))
    )
