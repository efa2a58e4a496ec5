"""The accuracy of a prediction and the limits of its verdict, for both text and figures."""

from collections.abc import Iterator

import pandas as pd

from neurodr.formatting import (
    PARTIAL_MODELS,
    capitalize_first,
    format_decimal,
    format_p_clause,
    format_with_interval,
    get_model_label,
    join_with_and,
)
from neurodr.inference.verdict import ALPHA, NO_EVIDENCE, NOT_TESTED, ORDER_ONLY, PREDICTS
from neurodr.report.labels import join_column_names, list_label_definitions
from neurodr.results.run import MEASURE_NAMES, Run, RunTarget

_MIN_EXPLAINED_GAIN = 0.9  # the fraction of a model's gain that its map must account for
_VERDICT_NOTES = {
    NO_EVIDENCE: "No evidence of prediction",
    ORDER_ONLY: "The predictions are in order, but no more accurate",
    NOT_TESTED: "Prediction was not tested",
}


def is_within_sites(target: RunTarget, metrics: pd.Series) -> bool:
    """Return whether the accuracy in the row `metrics` compares subjects within sites."""
    return bool(pd.notna(metrics.get(f"{target.measure}_pooled")))


def get_measure_name(target: RunTarget, metrics: pd.Series) -> str:
    """Return the name of the headline measure in the row `metrics`, such as "within-site R²"."""
    return f"{'within-site ' * is_within_sites(target, metrics)}{MEASURE_NAMES[target.measure]}"


def format_gain(run: Run, target: RunTarget, interval_label: str = "") -> str:
    """Format what the images add to the covariates, with its interval; empty without either."""
    if not run.get_covariates(target):
        return ""
    metrics = run.get_method_metrics(target)
    return format_with_interval(metrics, f"{target.measure}_added", interval_label)


def format_accuracy_lines(run: Run, target: RunTarget) -> list[str]:
    """Return a figure's title: the gain over any covariates first, and the deciding p-value."""
    metrics = run.get_method_metrics(target)
    if pd.isna(metrics.get(target.measure)):
        return []
    name, details = MEASURE_NAMES[target.measure], [f"n = {metrics['n']:,.0f}"]
    if pd.notna(p_value := metrics.get("verdict_p")):
        details.insert(0, format_p_clause(p_value))
    if is_within_sites(target, metrics):
        details.append("within sites")
    accuracy = format_with_interval(metrics, target.measure)
    if run.get_covariates(target):
        baseline = format_decimal(run.get_metrics(target).loc["covariates", target.measure])
        accuracy = f"{format_decimal(metrics[target.measure])}; covariates alone {baseline}"
    gain = [f"The images add {text}"] if (text := format_gain(run, target)) else []
    return [*gain, f"{capitalize_first(name)} = {accuracy}", ", ".join(details)]


def list_design_notes(run: Run, target: RunTarget) -> tuple[str, ...]:
    """Return the coding of `target` and its adjustments, which every map of it states."""
    notes = list_label_definitions(target)
    if terms := run.get_adjustment_terms(target):
        notes.append(f"Adjusted for {join_column_names(run, terms)}.")
    return tuple(notes)


def list_covariate_notes(run: Run, target: RunTarget) -> tuple[str, ...]:
    """Return the note that the accuracies and predictions of `target` include its covariates."""
    if not (covariates := run.get_covariates(target)):
        return ()
    return (f"All predictions include {join_column_names(run, covariates)}.",)


def list_verdict_notes(run: Run, target: RunTarget) -> tuple[str, ...]:
    """Return the limits of the verdict, without which a saved figure of the model would mislead."""
    metrics, notes = run.get_method_metrics(target), []
    if run.kind != "associate" and metrics["verdict"] in _VERDICT_NOTES:
        p_value = metrics.get("verdict_p")
        test = f" ({format_p_clause(p_value)})" if pd.notna(p_value) else ""
        notes.append(f"{_VERDICT_NOTES[metrics['verdict']]}{test}.")
    if metrics.get("p_drop", 1) <= ALPHA:
        drop = format_with_interval(metrics, "drop")
        notes.append(f"The {MEASURE_NAMES[target.measure]} is {drop} lower than in training.")
    return (*notes, *_list_limits(run, target, metrics))


def list_caveats(run: Run, target: RunTarget) -> Iterator[str]:
    """Yield the caveats of the summary, which include the limits that the figures state."""
    metrics = run.get_method_metrics(target)
    yield from list_label_definitions(target)
    if isinstance(reason := metrics.get("verdict_reason"), str) and reason:
        yield reason
    yield from _list_limits(run, target, metrics)
    if metrics["verdict"] == NOT_TESTED and run.kind == "fit":
        yield "A model finds a map even in noise: do not trust this one without a held-out test."
    elif metrics["verdict"] == NO_EVIDENCE:
        baselines = run.get_metrics(target).drop([run.method, "covariates"], errors="ignore")
        if len(predictive := baselines.index[baselines["verdict"] == PREDICTS]):
            names = join_with_and(map(get_model_label, predictive))
            yield f"With no correction for trying several models, it is predicted by {names}."
        if not metrics.get("p_drop", 1) <= ALPHA:  # A significant drop is not a lack of power.
            yield "A small cohort can miss a real effect."


def _list_limits(run: Run, target: RunTarget, metrics: pd.Series) -> Iterator[str]:
    """Yield the caveats that change the reading of a positive result."""
    if run.record.get("scan_change") and (target.baseline or target.survival):
        yield "The scans changed during the follow-up, so this is an association, not a forecast."
    if run.kind == "associate" and run.lesions and "scan_volume" not in run.record["covariates"]:
        yield "Not adjusted for lesion volume (--covariate scan_volume)."
    if metrics["verdict"] != PREDICTS:
        return
    measure, name = target.measure, get_measure_name(target, metrics)
    if metrics.get(f"{measure}_added_low", float("nan")) <= 0:
        gain = format_with_interval(metrics, f"{measure}_added")
        yield f"The gain in {name} may be slight: {gain}."
    by_model = run.get_metrics(target)[measure].round(2)  # as the tables print them
    accuracy, baseline = by_model[run.method], by_model["covariates"]
    if "mean" in by_model and by_model["mean"] >= accuracy:
        summary = "Lesion volume" if run.lesions else "The whole-brain mean"
        yield f"{summary} predicts as well as this model."
    for model, partial_accuracy in by_model.filter(PARTIAL_MODELS).items():
        if partial_accuracy - baseline < _MIN_EXPLAINED_GAIN * (accuracy - baseline):
            predictors = get_model_label(str(model))
            if run.get_covariates(target):
                predictors = f"the covariates and {predictors}"
            yield (
                f"The prediction rests on more than the map: with {predictors}, "
                f"the {name} is {format_decimal(partial_accuracy)}."
            )
