"""The CSV tables of a run, by file name."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from neurodr.arrays import Array
from neurodr.association.clusters import build_cluster_table
from neurodr.association.components import compute_component_effects, find_tested_components
from neurodr.association.regions import (
    RegionMeans,
    compute_region_accuracy,
    compute_target_region_effects,
)
from neurodr.cohort.cohort import Cohort
from neurodr.inference.dataset import Dataset
from neurodr.inference.differences import compute_baseline_p_values
from neurodr.inference.frozen import FrozenModel, make_component_names
from neurodr.inference.gaps import Gaps
from neurodr.inference.resampling import get_component_roles
from neurodr.inference.study import Study
from neurodr.methods.model import LinearModel
from neurodr.options import AssociationOptions
from neurodr.parallel.threads import map_in_threads
from neurodr.workflows.output_maps import describe_eigenimages

_PREDICTION_COLUMNS = ["target", "observed", "predicted", "fold"]


def prepend_scan_ids(cohort: Cohort, table: pd.DataFrame) -> pd.DataFrame:
    """Return the n-row `table` with each scan's ID and any visit as its first columns."""
    keys = {"id": cohort.ids} | ({} if cohort.visits is None else {"visit": cohort.visits})
    return pd.concat([pd.DataFrame(keys), table], axis=1)


def concat_by_target(parts: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Concatenate `parts`, keyed by target name, with a leading `target` column."""
    return pd.concat(parts, names=["target"]).reset_index("target").reset_index(drop=True)


def build_observed_table(cohort: Cohort, dataset: Dataset) -> pd.DataFrame:
    names = [target.name for target in dataset.targets]
    return prepend_scan_ids(cohort, pd.DataFrame(dataset.values, columns=names))


def build_predictions_table(
    cohort: Cohort,
    dataset: Dataset,
    frozen: FrozenModel,
    predicted: Array | None,
    folds: Array | None,
    control_counts: Array | None = None,
) -> pd.DataFrame:
    """Return one row for each target and scan, from the (n, t) `predicted`.

    Intervals and risks come from the calibrations of `frozen`, and any (n, t) `control_counts`.
    If `folds` is given, they are numbered from 1 and scans without the outcome are dropped.
    """
    if predicted is None or not dataset.targets:
        return prepend_scan_ids(cohort, pd.DataFrame(columns=_PREDICTION_COLUMNS)).head(0)
    fold, parts = np.nan if folds is None else folds + 1, []
    for index, target in enumerate(dataset.targets):
        columns = target.name, dataset.values[:, index], predicted[:, index], fold
        part = pd.DataFrame(dict(zip(_PREDICTION_COLUMNS, columns, strict=True)))
        counts = np.inf if control_counts is None else control_counts[:, index]
        calibration = frozen.get_calibration(index)
        part = part.assign(**calibration.build_columns(predicted[:, index], counts))
        if len(observed_rows := dataset.find_observed_rows(index)):
            outcome = dataset.get_outcome(index, observed_rows)
            extra = outcome.build_prediction_columns(dataset.covariates[observed_rows])
            part = part.join(pd.DataFrame(extra, observed_rows))
        if len(set(cohort.people)) < len(set(cohort.ids)):
            part["family"] = pd.factorize(cohort.people)[0] + 1
        if cohort.sites is not None:
            part["site"] = cohort.sites
        parts.append(prepend_scan_ids(cohort, part))
    table = pd.concat(parts, ignore_index=True)
    return table if folds is None else table.dropna(subset="observed")


def build_gap_tables(
    full_cohort: Cohort, frozen: FrozenModel, study: Study
) -> dict[str, pd.DataFrame]:
    """Return the predictions of `full_cohort` and the gap tests, for a fit with `--reference`."""
    folds = study.cross_validation.folds
    if not (full_cohort.reference and study.validation) or folds is None:
        return {}
    gaps = Gaps.from_fit(
        full_cohort,
        frozen,
        study.validation.predicted[study.cross_validation.name],
        study.cross_validation.n_folds,
    )
    table = build_predictions_table(gaps.cohort, gaps.dataset, frozen, gaps.predicted, None).join(
        gaps.build_prediction_columns()
    )
    table.loc[table["in_reference"], "fold"] = np.tile(folds + 1, len(gaps.dataset.targets))
    return {"predictions.csv": table, "gaps.csv": gaps.compare_groups()}


def build_fit_tables(study: Study, frozen: FrozenModel) -> dict[str, pd.DataFrame]:
    """Return the tables of `study`, whose calibrated model is `frozen`, by file name."""
    cohort, cross_validation = study.cohort, study.cross_validation
    predicted = study.validation.predicted[cross_validation.name] if study.validation else None
    builders: list[Callable[[Study], Any]] = [
        _build_region_effect_tables,
        _build_metrics_table,
        _build_component_effect_tables,
        _build_component_table,
    ]
    region_effects, metrics, component_effects, components = map_in_threads(
        lambda build: build(study), builders
    )
    by_target = {
        "clusters": _build_cluster_tables(study),
        "region_effects": region_effects,
        "component_effects": component_effects,
    }
    tables = {
        **study.fit.tables,
        **build_cohort_tables(cohort, cross_validation.dataset),
        **{name: concat_by_target(parts) for name, parts in by_target.items() if parts},
        "scores": prepend_scan_ids(cohort, study.scores),
        "predictions": build_predictions_table(
            cohort, cross_validation.dataset, frozen, predicted, cross_validation.folds
        ),
        "components": components,
        "metrics": metrics,
        "regression": study.build_regression_table(),
    }
    optional = {"sites": study.build_site_table(), "kaplan_meier": study.build_survival_table()}
    tables |= {name: table for name, table in optional.items() if len(table)}
    if study.permutations:
        null = pd.DataFrame(study.permutations.statistics, columns=_get_target_names(study))
        null = null.rename_axis(index="permutation", columns="target").unstack()
        tables["permutations"] = null.reset_index(name="statistic")
    if "regions" in tables:
        counts = _count_region_selections(study, tables["region_stability"])
        for name in ("regions", "region_stability"):
            tables[name] = tables[name].merge(counts, "left", ["target", "label"])
    return {f"{name}.csv": table for name, table in tables.items()}


def build_cohort_tables(cohort: Cohort, dataset: Dataset) -> dict[str, pd.DataFrame]:
    tables = {"cohort": cohort.inclusion, "observed": build_observed_table(cohort, dataset)}
    if cohort.atlas:
        tables["atlas"] = cohort.atlas.to_table()
    return tables


def _build_metrics_table(study: Study) -> pd.DataFrame:
    """Return metrics.csv, with the test of the method against each baseline."""
    table, cross_validation, p_values = study.build_metrics_table(), study.cross_validation, {}
    if study.validation and cross_validation.folds is not None:
        p_values = compute_baseline_p_values(
            cross_validation.dataset,
            cross_validation.folds,
            study.validation.predicted,
            cross_validation.name,
        )
    keys = zip(table["target"], table["model"], strict=True)
    return table.assign(p_difference=[p_values.get(key, np.nan) for key in keys])


def _build_component_effect_tables(study: Study) -> dict[str, pd.DataFrame]:
    if not (shared := find_tested_components(study)):
        return {}
    dataset, permutations = study.cross_validation.dataset, AssociationOptions.permutations
    return compute_component_effects(
        study.scores[shared], study.cohort, dataset, permutations, study.options.seed
    )


def _get_target_names(study: Study) -> Array:
    return np.array([target.name for target in study.design.targets], object)


def _build_component_table(study: Study) -> pd.DataFrame:
    model, cohort = study.fit.model, study.cohort
    table = describe_eigenimages(model.eigenimages, study.training.view, cohort.space, cohort.atlas)
    prefix = "c" if isinstance(model, LinearModel) else "e"
    table.insert(0, "component", make_component_names(len(table), prefix))
    table.insert(
        1,
        "target",
        [", ".join(_get_target_names(study)[role]) for role in get_component_roles(model)],
    )
    return table.assign(stability=study.stability.dice) if study.stability else table


def _build_cluster_tables(study: Study) -> dict[str, pd.DataFrame]:
    """Return the clusters of each outcome's eigenimage, for a method that fits a sparse one."""
    fit, cohort = study.fit, study.cohort
    if not study.cross_validation.method.one_component_per_outcome:
        return {}
    tables = {}
    for index, name in enumerate(_get_target_names(study)):
        eigenimage = fit.model.eigenimages[get_component_roles(fit.model)[:, index]].sum(axis=0)
        if np.count_nonzero(eigenimage) > len(eigenimage) / 2:
            continue
        logp = None
        if "logp" in fit.maps and fit.details["targets"][name]["kind"] == "pattern":
            logp = fit.maps["logp_pattern"][index]
        elif "logp" in fit.maps:
            # A column that stands out in the other direction is no evidence for its cluster.
            logp = fit.maps["logp"][index] * (fit.maps["z"][index] * eigenimage > 0)
        tables[name] = build_cluster_table(eigenimage, cohort.space, cohort.atlas, logp)
    return tables


def _build_region_effect_tables(study: Study) -> dict[str, pd.DataFrame]:
    dataset, folds = study.cross_validation.dataset, study.cross_validation.folds
    means = RegionMeans.from_cohort(study.cohort) if dataset.targets else None
    if means is None:
        return {}
    tables = compute_target_region_effects(
        means, study.cohort, dataset, AssociationOptions.permutations, study.options.seed
    )
    if folds is not None:
        tables = list(
            map(
                pd.DataFrame.join,
                tables,
                compute_region_accuracy(means, dataset, folds),
                strict=True,
            )
        )
    return dict(zip(_get_target_names(study), tables, strict=True))


def _count_region_selections(study: Study, regions: pd.DataFrame) -> pd.DataFrame:
    """Count the folds, and the fraction of resamples, that select each of `regions`."""
    table = regions[["target", "label"]].copy()
    targets = pd.Index(_get_target_names(study)).get_indexer(table["target"])
    region_index = pd.MultiIndex.from_arrays([targets, table["label"]])

    def count_selections(selections: Array) -> Array:
        return (
            pd.DataFrame(selections).value_counts().reindex(region_index, fill_value=0).to_numpy()
        )

    folds = count_selections(study.validation.regions) if study.validation else [None] * len(table)
    table["folds_chosen"] = pd.array(folds, "Int64")
    if study.stability:
        table["bootstrap_frequency"] = (
            count_selections(study.stability.regions) / study.stability.resample_count
        )
    return table
