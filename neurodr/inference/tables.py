"""The tables of accuracy and of tests. A cell that has no valid test is empty."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from neurodr.arrays import Array
from neurodr.inference.cross_validation import HeldOutResults
from neurodr.inference.dataset import Dataset
from neurodr.inference.design import Design
from neurodr.inference.frozen import make_component_names
from neurodr.inference.resampling import Permutations
from neurodr.inference.significance import adjust_holm, compute_p_value
from neurodr.inference.verdict import ALPHA, VERDICT_COLUMNS, decide_verdict
from neurodr.methods.model import LinearModel, Model
from neurodr.outcomes.base import MIN_SUBJECTS, Row
from neurodr.outcomes.binary import CLASSIFICATION_COLUMNS
from neurodr.outcomes.metrics import compute_fold_ranks, list_interval_columns
from neurodr.outcomes.survival import HAZARD_RATIO_COLUMNS
from neurodr.solvers.robust_regression import COEFFICIENT_COLUMNS

_ACCURACY = ["r2", "r2_added", "mae", "r", "auc"]
_WITHIN_SITES = ["r2_within_sites", "auc_within_sites"]
_CONCORDANCE = ["c_index", "c_index_added"]
_POOLED = ["r2_pooled", "auc_pooled", "c_index_pooled"]
METRICS_COLUMNS = [
    *("target", "model", "n", *_ACCURACY, "p_value", *list_interval_columns(_ACCURACY)),
    *(*VERDICT_COLUMNS, *_WITHIN_SITES, *CLASSIFICATION_COLUMNS, "threshold"),
    *list_interval_columns([*_WITHIN_SITES, *CLASSIFICATION_COLUMNS]),
    *("n_events", *_CONCORDANCE, *list_interval_columns(_CONCORDANCE)),
    *("auc_added", *_POOLED, *list_interval_columns(["auc_added", *_POOLED])),
    *("n_cases", "n_competing_events", "verdict_test"),
]
_SITE_METRICS = ["r2", "mae", "r", "auc"]
SITE_COLUMNS = [
    *("target", "site", "n", "offset", *_SITE_METRICS, *list_interval_columns(_SITE_METRICS)),
    *("c_index", *list_interval_columns(["c_index"])),
]
REGRESSION_COLUMNS = [
    *("target", "term", *COEFFICIENT_COLUMNS, "p_adjusted", "test", *HAZARD_RATIO_COLUMNS)
]
WHOLE_MODEL_TERM = "images"
_TERTILES = ("low", "middle", "high")
# With fewer, a permutation p-value cannot fall well below `ALPHA`.
_MIN_DECIDING_PERMUTATIONS = 99
CONFOUNDED_WITH_LEVEL = (
    "The images add to the observed score at the scan, but they may only measure its true level "
    "better: these visits cannot separate that from prognosis."
)


def build_accuracy_rows(
    dataset: Dataset,
    index: int,
    rows: Array,
    predicted: Mapping[str, Array],
    folds: Array | None = None,
    threshold: float = np.nan,
) -> list[Row]:
    """Return a row of metrics.csv for each model's (n, t) `predicted`, for one target on `rows`.

    The model `covariates` is the reference. `threshold` classifies if there are no `folds`.
    """
    reference, table = predicted["covariates"][rows, index], []
    outcome = dataset.get_outcome(index, rows).prepare_scoring(dataset.covariates[rows], reference)
    gain_basis = dataset.build_gain_basis(index, rows, folds)
    for name, values in predicted.items():
        predictions = dataset.build_predictions(rows, values[rows, index], reference, folds)
        row = outcome.compute_metrics(replace(predictions, gain_basis=gain_basis), threshold)
        if predictions.sites is not None:
            for column in *_WITHIN_SITES, *list_interval_columns(_WITHIN_SITES):
                row[column] = row.get(column.replace("_within_sites", ""), np.nan)
        table.append({"target": dataset.targets[index].name, "model": name, "n": len(rows)} | row)
    return table


def get_untested_reason(dataset: Dataset, index: int, rows: Array) -> str:
    """Return the explanation to give if the target `index` has no test on `rows`."""
    name, values = dataset.targets[index].name, pd.Series(dataset.values[rows, index])
    if dataset.sites is not None and values.groupby(dataset.sites[rows]).nunique().max() == 1:
        return (
            f"{name} varies within no site, so its effect on the scans cannot be separated from "
            "that of the scanner."
        )
    return (
        f"{name} cannot be tested: the covariates and sites determine it, or there are too few "
        "subjects for so many of them, or for so many --folds."
    )


def build_metrics_table(
    dataset: Dataset,
    folds: Array | None,
    validation: HeldOutResults | None,
    permutations: Permutations | None,
) -> pd.DataFrame:
    """Return metrics.csv: for each target the method, the covariates alone, and the baselines."""
    if not validation or folds is None:
        return pd.DataFrame(columns=METRICS_COLUMNS)
    has_several_targets = len(dataset.targets) > 1
    deciding = {
        name: (adjust_holm(compute_p_value(z)), "held-out" + ", Holm" * has_several_targets)
        for name, z in validation.z.items()
    }
    if (
        permutations
        and len(permutations.statistics) > _MIN_DECIDING_PERMUTATIONS
        and not dataset.find_repeated_measures_targets(folds)
    ):
        test_name = "permutation" + ", max-z" * has_several_targets
        deciding[next(iter(deciding))] = permutations.adjusted_p_values, test_name
    table: list[Row] = []
    for index, target in enumerate(dataset.targets):
        rows = dataset.find_observed_rows(index)
        scored = build_accuracy_rows(dataset, index, rows, validation.predicted, folds)
        if not dataset.build_held_out_test(index, folds).outcome_varies:
            scored = list(map(_select_error_metrics, scored))
        method, *baselines, covariates = scored
        reason = get_untested_reason(dataset, index, rows)
        for row in method, *baselines:
            p_values, row["verdict_test"] = deciding[row["model"]]
            row["p_value"] = compute_p_value(validation.z[row["model"]][index])
            row |= decide_verdict(row, p_values[index], reason)
        unadjusted_p = compute_p_value(validation.unadjusted_z[index])
        if unadjusted_p <= ALPHA < min(method["p_value"], method["verdict_p"]):
            method["verdict_reason"] = CONFOUNDED_WITH_LEVEL
        if dataset.covariates.shape[1] == 1 and not target.follow_up_kind:
            covariates = _select_error_metrics(covariates)
        if permutations:
            method["p_permutation"] = permutations.p_values[index]
            method["p_permutation_adjusted"] = permutations.adjusted_p_values[index]
        table += [method, covariates, *baselines]
    extra_columns = ["p_permutation", "p_permutation_adjusted"] if permutations else []
    return pd.DataFrame(table, columns=METRICS_COLUMNS + extra_columns)


def _select_error_metrics(row: Row) -> Row:
    """Drop the ranking metrics of a model that learns only a mean; they are artefacts of folds."""
    prefixes = "target", "model", "n", "r2", "mae"
    return {key: value for key, value in row.items() if key.split("_")[0] in prefixes}


def iter_site_rows(
    dataset: Dataset,
    index: int,
    rows: Array,
    predicted: Mapping[str, Array],
    folds: Array | None = None,
) -> Iterator[Row]:
    """Yield rows of sites.csv for the first model of `predicted`. Small sites get no intervals."""
    if dataset.sites is None:
        return
    values, reference = (
        x[rows, index] for x in (next(iter(predicted.values())), predicted["covariates"])
    )
    outcome = dataset.get_outcome(index, rows).prepare_scoring(dataset.covariates[rows], reference)
    predictions = dataset.build_predictions(rows, values, reference, folds)
    for site, positions in pd.Series(rows).groupby(dataset.sites[rows]).indices.items():
        site_outcome, site_predictions = outcome.take(positions), predictions.select_site(positions)
        if len(set(site_predictions.groups)) >= MIN_SUBJECTS:
            row = site_outcome.compute_metrics(site_predictions)
        else:
            metrics, weights = (
                site_outcome.build_metrics(site_predictions),
                np.ones((1, len(positions))),
            )
            row = {name: metric(weights).item() for name, metric in metrics.items()}
        row["offset"] = site_outcome.compute_offset(site_predictions.values)
        yield row | {"target": dataset.targets[index].name, "site": site, "n": len(positions)}


def build_coefficient_rows(
    dataset: Dataset, design: Design, index: int, rows: Array, scores: pd.DataFrame
) -> list[Row]:
    """Regress one target on the nuisance and on component `scores` that were not fitted to it."""
    outcome, values = dataset.get_outcome(index, rows), scores.to_numpy()[rows]
    nuisance, adjusted = _adjust_scores(dataset, index, rows, values)
    sites = None if dataset.sites is None else dataset.sites[rows]
    coefficients = outcome.fit_regression(nuisance, adjusted, dataset.groups[rows], sites)
    # Hazard ratios are per standard deviation of a component, and per unit of a covariate.
    terms = [
        (name, nuisance.shape[1] + position, 1.0, values[:, position].std(ddof=1), "component")
        for position, name in enumerate(scores)
    ]
    terms += [(*term, 1.0, "") for term in design.iter_reported_terms()]
    table = []
    for term, position, scale, unit, family in terms:
        row = coefficients.iloc[position].to_dict()
        row |= {column: row[column] / scale for column in COEFFICIENT_COLUMNS[:-1]}
        row |= outcome.compute_effect_columns(unit * row["estimate"], unit * row["std_error"])
        row |= {"target": dataset.targets[index].name, "term": term, "family": family}
        table.append(row if np.isfinite(row["p_value"]) else row | {"test": ""})
    return table


def build_risk_row(
    dataset: Dataset, index: int, rows: Array, risk: Array, folds: Array | None
) -> Row:
    """Return the hazard ratio of an (n, t) `risk` that was fitted without `rows`, if it has one."""
    nuisance, adjusted = _adjust_scores(dataset, index, rows, risk[rows, index])
    predictions = dataset.build_predictions(rows, adjusted, adjusted, folds)
    return dataset.get_outcome(index, rows).summarize_prediction_effect(nuisance, predictions)


def _adjust_scores(dataset: Dataset, index: int, rows: Array, scores: Array) -> tuple[Array, Array]:
    """Return the nuisance and the `scores` of `rows`, for the regression of one target."""
    nuisance, slopes = dataset.build_nuisance(rows), dataset.build_site_slopes(index, rows)
    return dataset.get_outcome(index, rows).adjust_for_site_slopes(nuisance, scores, slopes)


def build_survival_table(
    dataset: Dataset, scored: Iterable[tuple[int, Array]], risk: Array, folds: Array | None = None
) -> pd.DataFrame:
    """Return kaplan_meier.csv by tertile of the (n, t) `risk`, for each (index, rows) in `scored`.

    It is empty unless a target is a time to an event. Subjects of equal risk stay together.
    """
    curves: dict[tuple[str, str], pd.DataFrame] = {}
    for index, rows in scored:
        ranks = compute_fold_ranks(risk[rows, index], None if folds is None else folds[rows])
        tertiles = (3 * ranks).astype(int)
        for tertile in np.unique(tertiles):
            if len(
                curve := dataset.get_outcome(index, rows[tertiles == tertile]).estimate_curves()
            ):
                curves[dataset.targets[index].name, _TERTILES[tertile]] = curve
    if not curves:
        return pd.DataFrame()
    return pd.concat(curves, names=["target", "third"]).reset_index(["target", "third"])


def build_regression_table(
    dataset: Dataset,
    design: Design,
    model: Model,
    scores: pd.DataFrame,
    folds: Array | None,
    validation: HeldOutResults | None,
    permutations: Permutations | None,
) -> pd.DataFrame:
    """Return regression.csv: shared components, covariates, outcome components and the images."""
    shared_scores = scores.loc[:, ~model.fitted_to.any(axis=1)]
    table: list[Row] = []
    for index, target in enumerate(dataset.targets):
        rows = dataset.find_observed_rows(index)
        table += build_coefficient_rows(dataset, design, index, rows, shared_scores)
        component_rows = list(_iter_outcome_component_rows(model, index, validation))
        model_rows = list(_iter_whole_model_rows(index, validation, permutations))
        if validation:
            method, *_, covariates = validation.predicted.values()
            model_rows[0] |= build_risk_row(dataset, index, rows, method - covariates, folds)
            risk = validation.outcome_component_predictions
            if risk is not None and component_rows and "p_value" in component_rows[0]:
                component_rows[0] |= build_risk_row(dataset, index, rows, risk, folds)
        table += [{"target": target.name, **row} for row in component_rows + model_rows]
    return adjust_p_values(table)


def adjust_p_values(rows: list[Row]) -> pd.DataFrame:
    """Return regression.csv from `rows`, with Holm's correction within each `family` of the run."""
    table = pd.DataFrame(rows, columns=[*REGRESSION_COLUMNS, "family"])
    for family in "component", WHOLE_MODEL_TERM:
        members = table["family"] == family
        table.loc[members, "p_adjusted"] = adjust_holm(table["p_value"][members].to_numpy(float))
    empty_columns = [name for name in HAZARD_RATIO_COLUMNS if table[name].isna().all()]
    return table[REGRESSION_COLUMNS].drop(columns=empty_columns)


def _iter_outcome_component_rows(
    model: Model, index: int, validation: HeldOutResults | None
) -> Iterator[Row]:
    """Yield the components fitted to the target `index`, which only held-out scans can test."""
    names = make_component_names(len(model.fitted_to))
    z = validation.outcome_component_z if validation else None
    for component in np.flatnonzero(model.fitted_to[:, index]):
        row: Row = {"term": names[component], "test": ""}
        if isinstance(model, LinearModel):
            row["estimate"] = model.coefficients[index, component]
        if z is not None and model.eigenimages[component].any():
            row["p_value"] = compute_p_value(z[index])
            row |= {"family": "component", "test": "held-out, beyond shared"}
        yield row


def _iter_whole_model_rows(
    index: int, validation: HeldOutResults | None, permutations: Permutations | None
) -> Iterator[Row]:
    row = {"term": WHOLE_MODEL_TERM}
    if validation:
        p_value = compute_p_value(next(iter(validation.z.values()))[index])
        yield row | {"p_value": p_value, "family": WHOLE_MODEL_TERM, "test": "held-out"}
    if permutations:
        yield row | {
            "p_value": permutations.p_values[index],
            "p_adjusted": permutations.adjusted_p_values[index],
            "test": "permutation, of no link at all",
        }
