"""From a cohort and its options to the corrected tests at every feature."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd

from neurodr.association.contrast_model import ContrastModel, Grouping
from neurodr.association.feature_test import FeatureTest
from neurodr.association.hypothesis import build_target_hypotheses
from neurodr.association.inference import (
    BATCH_SIZE,
    Association,
    ResamplingContext,
    compute_associations,
)
from neurodr.association.neighbors import FACE_CONNECTIVITY, build_connectivity_graph
from neurodr.association.regions import compute_lesion_volumes
from neurodr.association.resampling import BlockBootstrap, select_resampler
from neurodr.association.tfce import TFCE
from neurodr.cohort.cohort import Cohort
from neurodr.errors import InputError
from neurodr.inference.dataset import Dataset
from neurodr.inference.design import Design
from neurodr.inference.folds import open_checkpoints
from neurodr.inference.verdict import ALPHA
from neurodr.io.tables.column_names import normalize_column_name
from neurodr.options import AssociationOptions, parse_pairs
from neurodr.parallel.memory import compute_streaming_concurrency
from neurodr.parallel.tasks import Runner
from neurodr.solvers.graph import Graph

# FSL's settings for TBSS (randomise --T2).
_SKELETON_CONNECTIVITY, _SKELETON_EXTENT_POWER = 26, 1.0


@dataclass(frozen=True)
class AnalysisPlan:
    """The validated tests of a cohort, before any feature is read."""

    cohort: Cohort
    options: AssociationOptions
    design: Design  # of the targets, and of the covariates outside any formula
    dataset: Dataset
    formula_variables: pd.DataFrame  # (n rows); no columns without a formula
    models: list[ContrastModel]
    notes: list[str]

    @classmethod
    def from_cohort(cls, cohort: Cohort, options: AssociationOptions) -> AnalysisPlan:
        """Build the tests that `options` define, or raise `InputError` if one is untestable."""
        if options.formula is None:
            design = Design.from_cohort(cohort, options.transform, options.case)
            dataset, variables = Dataset.from_cohort(cohort, design), cohort.covariates[[]]
            hypotheses, notes = build_target_hypotheses(dataset), list(design.iter_notes())
        else:
            from neurodr.association.contrasts import parse_contrasts  # formulaic imports slowly.
            from neurodr.association.formula import ModelFormula

            cases = parse_pairs(options.case, "--case")
            formula = ModelFormula.parse(options.formula).build_design(cohort.covariates, cases)
            contrasts = parse_contrasts(formula, options.test, options.contrast)
            variables, remainder = formula.variables, _drop_columns(cohort, formula.variables)
            design = Design.from_cohort(remainder, options.transform)
            dataset = Dataset.from_cohort(remainder, design)
            nuisance = dataset.build_nuisance(np.arange(len(cohort.rows)))[:, 1:]
            hypotheses = [contrast.build_hypothesis(nuisance, cohort.ids) for contrast in contrasts]
            notes = [*design.iter_notes(), *chain(*(item.generate_notes() for item in contrasts))]
        grouping = Grouping.from_labels(cohort.ids, cohort.people, cohort.sites)
        models = [ContrastModel.from_hypothesis(hypothesis, grouping) for hypothesis in hypotheses]
        for model in models:
            name = model.hypothesis.name
            if model.rank > 1 and options.tail != "both":
                raise InputError(
                    f"--tail {options.tail} needs t tests, but {name!r} is an F test of "
                    f"{model.rank} coefficients. Use --contrast for one of them."
                )
            if model.within:
                units = "subjects" if model.within == "subject" else "families"
                notes.append(f"{name} varies mostly within {units}, and is tested within them.")
        if options.permutations + 1 < len(models) / ALPHA:
            notes.append(
                f"With {options.permutations} permutations a corrected p-value may be unable to "
                f"reach {ALPHA}. Use more."
            )
        return cls(cohort, options, design, dataset, variables, models, notes)

    @property
    def connectivity(self) -> int:
        default = _SKELETON_CONNECTIVITY if self.options.skeleton else FACE_CONNECTIVITY
        return self.options.connectivity or default


def _drop_columns(cohort: Cohort, variables: pd.DataFrame) -> Cohort:
    """Return `cohort` without the covariates, or the site, that are in a formula's `variables`."""
    names = set(map(normalize_column_name, variables))
    columns = [name for name in cohort.covariates if normalize_column_name(name) not in names]
    has_site = normalize_column_name(cohort.site_column or "") in names
    return replace(
        cohort, covariates=cohort.covariates[columns], sites=None if has_site else cohort.sites
    )


@dataclass(frozen=True)
class Analysis:
    """The results of `plan`, in the order of its models."""

    plan: AnalysisPlan
    graph: Graph
    contexts: Sequence[ResamplingContext]
    results: Sequence[Association]

    @property
    def correction(self) -> str:
        """The option value of the correction that defines clusters. TFCE needs neighbours."""
        correction = self.plan.options.correction
        return "max-t" if correction == "tfce" and not len(self.graph.edges) else correction

    @property
    def correction_key(self) -> str:
        """The key of that correction in `Association.corrected`."""
        return "fwe" if self.correction == "max-t" else self.correction

    def generate_notes(self) -> Iterator[str]:
        """Yield a warning for each test whose null distribution costs power."""
        for context in self.contexts:
            name, resampler = context.test.model.hypothesis.name, context.resampler
            if isinstance(resampler, BlockBootstrap):
                yield (
                    f"The residuals of {name} are skewed, so sign flips would give false "
                    "positives. A bootstrap was used instead, which has less power. Smoothing, "
                    "or a mask without the background, may reduce the skewness."
                )


def estimate_max_concurrency(n_scans: int, n_features: int, packed: bool) -> int:
    """Return how many batches fit in memory. Each resample holds maps and copies of the design."""
    task_bytes = 40_000_000 + BATCH_SIZE * (12 * n_features + 100 * n_scans)
    return compute_streaming_concurrency(n_scans, n_features, packed, task_bytes)


def run_analysis(
    plan: AnalysisPlan, work_directory: Path | None = None, scheduler: str | None = None
) -> Analysis:
    """Run the tests of `plan`, saving finished batches in `work_directory` and resuming from it."""
    cohort, options, scans = plan.cohort, plan.options, plan.dataset.scans
    graph = build_connectivity_graph(cohort.space, plan.connectivity)
    tfce = TFCE.from_space(cohort.space, graph)
    if options.skeleton:
        tfce = replace(tfce, extent_power=_SKELETON_EXTENT_POWER)
    volumes = compute_lesion_volumes(cohort)
    contexts = [
        ResamplingContext(test, select_resampler(test, volumes), tfce, options.tail)
        for test in (FeatureTest.from_model(model, scans) for model in plan.models)
    ]
    # Batches depend on neither option, so a run with more permutations reuses an unfinished one's.
    settings = replace(options, permutations=1, correction="tfce")
    checkpoints = open_checkpoints(
        work_directory, cohort, plan.dataset, settings, plan.formula_variables, cohort.ids
    )
    max_concurrency = estimate_max_concurrency(*scans.shape, bool(cohort.pack))
    runner = Runner(checkpoints, scheduler, max_concurrency)
    results = compute_associations(contexts, options.permutations, options.seed, runner)
    return Analysis(plan, graph, contexts, results)
