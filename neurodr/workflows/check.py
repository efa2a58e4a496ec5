"""`neurodr check`: the steps of `fit` before fitting, collecting every error."""

from collections.abc import Sequence
from typing import Any

from neurodr.cohort.check import CheckResult, build_check_result
from neurodr.cohort.load import CohortLoader
from neurodr.inference.folds import build_design_and_folds
from neurodr.inference.gaps import iter_reference_notes, select_reference_subjects
from neurodr.io.discovery import ImageSource
from neurodr.methods.registry import METHODS
from neurodr.options import CohortOptions, StudyOptions
from neurodr.parallel.memory import require_memory
from neurodr.parallel.threads import get_thread_count, limit_threads


def check_cohort(
    images: ImageSource = (),
    *,
    transform: Sequence[str] = (),
    case: Sequence[str] = (),
    combat: bool = StudyOptions.combat,
    folds: int | str = StudyOptions.folds,
    seed: int = StudyOptions.seed,
    jobs: int | None = None,
    **options: Any,
) -> CheckResult:
    """Find what matched, what is excluded and what looks wrong, as `neurodr check` does.

    Parameters
    ----------
    images : path-like or sequence of path-like
        The scans, as in `load_cohort`.
    transform, case, combat, folds, seed : optional
        As in `StudyOptions`.
    jobs : int, optional
        Threads; by default all that are allowed.
    **options
        The fields of `CohortOptions`.

    Returns
    -------
    CheckResult
        Its `problems` are the errors that `fit_run` would raise, and its `notes` the warnings.

    Examples
    --------
    >>> result = check_cohort("sample_data/images", table="sample_data/clinical.csv", target="MMSE")
    >>> list(result.problems)
    []
    """
    sizes, notes = [], []

    def check_memory(n_scans: int, n_voxels: int, packed: bool) -> None:
        estimate = METHODS["spca"].load_method_class()().estimate_memory(n_scans, n_voxels)
        sizes.append(estimate.compute_peak_bytes(packed, min(get_thread_count(), 5)))  # five folds
        require_memory(estimate, packed, jobs)

    loader = CohortLoader(CohortOptions(**options))
    with limit_threads(jobs):
        loader.run(images, check_memory, continue_on_error=True)
    # The design is built from the columns that could be read, even if others could not.
    cohort = loader.build_cohort() if loader.images and loader.used_scans else None
    if cohort:
        with loader.errors.collect_errors():
            readable = len(cohort.targets.columns) == len(loader.options.outcomes)
            if loader.errors and not readable:
                transform = case = ()
            combat = combat and bool(loader.options.site)  # As in a fit: only when asked for.
            study = StudyOptions(folds, seed=seed, transform=transform, combat=combat, case=case)
            design = build_design_and_folds(select_reference_subjects(cohort, folds), study)[0]
            notes = [*iter_reference_notes(cohort), *design.iter_notes()]
    result = build_check_result(loader, cohort)
    result.notes += notes
    result.memory_bytes = max(sizes, default=None)
    return result
