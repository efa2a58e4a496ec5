"""The maps, tables and run.json entries of `associate`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from neurodr.arrays import Array
from neurodr.association.analysis import Analysis, AnalysisPlan
from neurodr.association.clusters import (
    build_cluster_table,
    describe_peaks,
    find_cluster_peaks,
    find_local_peaks,
    label_clusters,
)
from neurodr.association.contrast_model import ContrastModel
from neurodr.association.demographics import build_demographics_table
from neurodr.association.feature_test import FeatureTest
from neurodr.association.inference import Association
from neurodr.association.regions import RegionMeans, compute_label_means, compute_region_effects
from neurodr.cohort.cohort import Cohort
from neurodr.inference.verdict import ALPHA
from neurodr.provenance import Step, make_step
from neurodr.results.files import make_target_stem, write_tables
from neurodr.workflows.output_tables import build_cohort_tables, concat_by_target, prepend_scan_ids


def write_association_outputs(directory: Path, analysis: Analysis) -> dict[str, dict[str, str]]:
    """Write the maps and tables of `analysis`. Return each test's first map file, by kind."""
    plan, space = analysis.plan, analysis.plan.cohort.space
    names = [model.hypothesis.name for model in plan.models]
    files: dict[str, dict[str, str]] = {name: {} for name in names}
    parts: dict[str, dict[str, pd.DataFrame]] = {}
    for name, context, result in zip(names, analysis.contexts, analysis.results, strict=True):
        significant = result.statistic * result.find_significant(analysis.correction_key)
        labels = label_clusters(significant, analysis.graph)
        for kind, values in _generate_maps(context.test, result, labels, len(names)):
            stem = make_target_stem(kind, name, names)
            space.save_maps(values, directory, stem)
            files[name][kind] = space.list_map_files(stem)[0]
        for stem, table in _build_cluster_tables(analysis, context.test, result, labels).items():
            parts.setdefault(stem, {})[name] = table
    if means := RegionMeans.from_cohort(plan.cohort):
        parts["region_effects"] = compute_region_effects(
            means, analysis.contexts, plan.options.permutations, plan.options.seed
        )
    tables = build_cohort_tables(plan.cohort, plan.dataset)
    observed = plan.formula_variables.drop(columns=tables["observed"].columns, errors="ignore")
    tables["observed"] = tables["observed"].join(observed)
    tables["demographics"] = _build_demographics(plan)
    tables |= {stem: concat_by_target(by_test) for stem, by_test in parts.items()}
    write_tables(directory, {f"{stem}.csv": table for stem, table in tables.items()})
    return files


def _generate_maps(
    test: FeatureTest, result: Association, labels: Array, test_count: int
) -> Iterator[tuple[str, Array]]:
    yield "t" if test.model.rank == 1 else "f", result.statistic
    yield "effect_size", test.estimates[1]
    yield "cluster_labels", labels
    for kind, p_values in result.corrected.items():
        yield f"logp_{kind}", np.log10(1 / p_values)
        if test_count > 1:
            yield f"logp_{kind}_single", np.log10(1 / result.single_test[kind])


def _build_cluster_tables(
    analysis: Analysis, test: FeatureTest, result: Association, labels: Array
) -> dict[str, pd.DataFrame]:
    """Return one test's rows of clusters.csv, peaks.csv and cluster_means.csv."""
    cohort, values = analysis.plan.cohort, result.statistic
    space, atlas = cohort.space, cohort.atlas
    family_wise = "tfce" if analysis.correction == "tfce" else "fwe"
    features = pd.DataFrame(
        {
            "effect_size": test.estimates[1],
            "p_fwe": result.corrected[family_wise],
            "p_fwe_single": result.single_test[family_wise],
            "p_fdr": result.corrected["fdr"],
        }
    )
    clusters = build_cluster_table(values, space, atlas, labels=labels)
    for column, p_values in features.filter(regex="^p_")[labels > 0].items():
        clusters[column] = p_values.groupby(labels[labels > 0]).min().to_numpy()
    clusters["effect_size"] = features["effect_size"].to_numpy()[find_cluster_peaks(values, labels)]
    if test.model.rank > 1:
        clusters["direction"] = "none"
    indices = find_local_peaks(values, labels, analysis.graph, space, atlas)
    peaks = describe_peaks(indices, values, space, atlas)
    peaks.insert(0, "cluster", labels[indices])
    return {
        "clusters": clusters,
        "peaks": peaks.join(features.iloc[indices].reset_index(drop=True)),
        "cluster_means": _build_cluster_means(cohort, test.model, labels),
    }


def _build_cluster_means(cohort: Cohort, model: ContrastModel, labels: Array) -> pd.DataFrame:
    """Return the mean of each scan of `model` over each cluster of (p,) `labels`."""
    rows = model.hypothesis.rows
    means = compute_label_means(cohort, labels)[rows]
    ids = prepend_scan_ids(cohort, pd.DataFrame()).iloc[np.tile(rows, means.shape[1])]
    table = ids.reset_index(drop=True).assign(mean=means.T.ravel())
    table["adjusted_mean"] = model.compute_adjusted_values(means).T.ravel()
    table.insert(0, "cluster", np.repeat(np.arange(means.shape[1]) + 1, len(rows)))
    return table


def _build_demographics(plan: AnalysisPlan) -> pd.DataFrame:
    """Summarise the table's columns by each tested grouping variable, and by site."""
    cohort = plan.cohort
    variables = pd.concat([cohort.targets, cohort.covariates], axis=1)
    stratifiers = [target.column for target in plan.design.targets if target.binary]
    if plan.options.formula is not None:
        variables = plan.formula_variables.join(cohort.covariates[_list_extra_covariates(plan)])
        stratifiers = [
            str(name)
            for model in plan.models
            for name, values in model.hypothesis.variables.items()
            if values.dtype == "category" or values.nunique() == 2
        ]
    if cohort.site_column and plan.dataset.sites is not None:
        variables[cohort.site_column] = cohort.sites
        stratifiers.append(cohort.site_column)
    return build_demographics_table(variables, cohort.ids, list(dict.fromkeys(stratifiers)))


def _list_extra_covariates(plan: AnalysisPlan) -> list[str]:
    return [covariate.column for covariate in plan.design.covariates]


def build_formula_record(plan: AnalysisPlan) -> dict[str, Any]:
    """Return the keys of run.json that describe a formula's tests, in place of targets."""
    columns = [*plan.formula_variables, *_list_extra_covariates(plan)]
    tested = {name for model in plan.models for name in model.hypothesis.variables}
    return {
        "targets": [
            {
                "name": model.hypothesis.name,
                "label": model.hypothesis.name,
                "binary": model.hypothesis.effect.case is not None,
                "positive": model.hypothesis.effect.case,
                "transform": None,
                "survival": False,
                "covariates": [name for name in columns if name not in model.hypothesis.variables],
            }
            for model in plan.models
        ],
        "covariates": [name for name in columns if name not in tested],
        "site": None if plan.dataset.sites is None else plan.cohort.site_column,
    }


def build_association_details(analysis: Analysis) -> dict[str, Any]:
    """Return the `details` of run.json."""
    plan, options = analysis.plan, analysis.plan.options
    return {
        "permutations": options.permutations,
        "alpha": ALPHA,
        "tail": options.tail,
        "correction": analysis.correction,
        "clusters_by": f"logp_{analysis.correction_key}",
        "connectivity": plan.connectivity,
        "formula": options.formula,
        "n_tests": len(plan.models),
        "targets": {
            model.hypothesis.name: _summarize_test(model, result)
            for model, result in zip(plan.models, analysis.results, strict=True)
        },
        "steps": list(_generate_steps(analysis)),
    }


def _summarize_test(model: ContrastModel, result: Association) -> dict[str, Any]:
    effect = model.hypothesis.effect
    return {
        "n": len(model.hypothesis.rows),
        "n_people": model.block_count,
        "statistic": "t" if model.rank == 1 else "f",
        "df": int(model.df) if model.df.is_integer() else model.df,
        "df_effect": model.rank,
        "kind": effect.kind,
        "within": model.within,
        "variables": list(model.hypothesis.variables),
        "effect_size": model.effect_size_name,
        "case": effect.case,
        "reference": effect.reference,
        "positive_effect": effect.positive,
        "negative_effect": effect.negative,
        "t_threshold": result.threshold,
        "n_significant": {
            kind: int(result.find_significant(kind).sum()) for kind in result.corrected
        },
        "min_p": {kind: float(p.min()) for kind, p in result.corrected.items()},
        "min_p_single": {kind: float(p.min()) for kind, p in result.single_test.items()},
    }


def _generate_steps(analysis: Analysis) -> Iterator[Step]:
    plan, options = analysis.plan, analysis.plan.options
    noun, plural = plan.cohort.space.nouns
    names = [model.hypothesis.name for model in plan.models]
    yield make_step(
        "association.model",
        noun=noun,
        formula=options.formula,
        tests=names,
        contrasts=list(options.contrast),
        covariates=_list_extra_covariates(plan),
        splines=[covariate.column for covariate in plan.design.covariates if covariate.curves],
        sites=plan.dataset.sites is not None,
        has_missing_values=any(
            len(context.test.incomplete_columns) for context in analysis.contexts
        ),
    )
    if len(set(plan.cohort.people)) < len(plan.cohort.rows):
        yield make_step(
            "association.repeated_measures",
            within={model.hypothesis.name: model.within for model in plan.models if model.within},
        )
    yield make_step(
        "association.resampling",
        count=options.permutations,
        tail=options.tail,
        schemes={
            name: context.resampler.name
            for name, context in zip(names, analysis.contexts, strict=True)
        },
    )
    tfce = analysis.contexts[0].tfce
    yield make_step(
        "association.correction",
        correction=analysis.correction,
        alpha=ALPHA,
        nouns=plural,
        test_count=len(names),
        extent_power=tfce and tfce.extent_power,
        connectivity=plan.connectivity if "volume_mm3" in plan.cohort.space.extents else None,
    )
