"""The maps and charts of one target, as both the report and `plot` draw them."""

from collections.abc import Callable
from functools import partial

import pandas as pd

from neurodr.formatting import capitalize_first, format_count
from neurodr.report import charts
from neurodr.report.caveats import (
    format_accuracy_lines,
    get_measure_name,
    is_within_sites,
    list_covariate_notes,
    list_design_notes,
    list_verdict_notes,
)
from neurodr.report.figures import Chart
from neurodr.report.findings import TargetFindings
from neurodr.report.labels import format_model_label, list_label_definitions
from neurodr.report.maps import BrainMap
from neurodr.results.run import Run, RunTarget

MIN_AT_RISK = 10


def build_target_maps(run: Run, target: RunTarget, findings: TargetFindings) -> dict[str, BrainMap]:
    """Return each map of `target` by name, with its significance and caveats, leading one first."""
    leading = {finding_set.map_name: finding_set.build_map() for finding_set in findings.sets}
    notes = (*list_design_notes(run, target), *list_verdict_notes(run, target))
    if run.kind == "apply":
        notes = ("From the training cohort: not a finding in the new cohort.",)
    maps = leading | findings.maps.by_kind | leading
    # The tests of single regions do not depend on a fitted model, nor share its caveats.
    regional_notes = list_design_notes(run, target) if run.kind == "fit" else notes
    return {
        name: brain_map.add_notes(*(regional_notes if name == "region_effects" else notes))
        for name, brain_map in maps.items()
    }


def build_prediction_chart(run: Run, target: RunTarget) -> Chart | None:
    """Return the scatter plot, ROC curve or incidence curves; None if `target` was not scored."""
    if not (title := "\n".join(format_accuracy_lines(run, target))):
        return None
    source = "the frozen model's" if run.kind == "apply" else "held-out"
    notes = _list_accuracy_notes(run, target)
    by_site = is_within_sites(target, run.get_method_metrics(target))
    if target.survival:
        return _build_incidence_chart(run, target, title, source, notes)
    rows = run.get_scored_predictions(target)
    observed, predicted, strata = rows["observed"], rows["predicted"], rows["fold"].fillna(0)
    if by_site and "site" not in rows:
        notes = (*notes, "The plot pools the sites.")
    elif by_site and target.binary:  # As in the AUC: ranks in a fold, pairs in a site.
        by_fold = predicted.groupby(strata)
        predicted, strata = (by_fold.rank() - 0.5) / by_fold.transform("size"), rows["site"]
    elif by_site:
        site_means = rows.groupby("site")[["observed", "predicted"]].transform("mean")
        observed, predicted = observed - site_means["observed"], predicted - site_means["predicted"]
        notes = (*notes, "Both axes are centred within each site.")
    stem, reference = ("roc", "chance") if target.binary else ("predictions", "perfect prediction")
    plot: Callable[..., None] = charts.plot_predictions
    if target.binary:
        plot = partial(charts.plot_roc, strata=pd.factorize(strata)[0])
    caption = f"{capitalize_first(source)} predictions of {target.label}."
    caption += f" The dashed line is {reference}."
    if run.has_precision_weights(target):
        caption += " Slopes from a short follow-up are noisy, and have less weight."
    arrays = {"observed": observed.to_numpy(), "predicted": predicted.to_numpy()}
    draw = partial(plot, **arrays, name=target.label, title=title)
    return Chart(f"{stem}_{target.stem}", caption, draw, height=3, notes=notes)


def build_baseline_chart(run: Run, target: RunTarget) -> Chart | None:
    rows = get_labelled_metrics(run, target)
    if target.measure not in rows or len(rows := rows.dropna(subset=target.measure)) < 2:
        return None
    comparison = "training accuracy" if run.kind == "apply" else "baselines on the same folds"
    draw = partial(
        charts.plot_intervals,
        rows=rows,
        names=list(rows["name"]),
        measure=target.measure,
        label=f"Held-out {get_measure_name(target, run.get_method_metrics(target))}",
        highlighted=(rows["model"] == run.method).to_numpy(),
    )
    caption = f"The model beside its {comparison}, with 95% intervals."
    height, notes = max(3, 0.8 + 0.2 * len(rows)), _list_accuracy_notes(run, target)
    return Chart(f"baselines_{target.stem}", caption, draw, height, notes=notes)


def _list_accuracy_notes(run: Run, target: RunTarget) -> tuple[str, ...]:
    definitions = list_label_definitions(target)
    return (*definitions, *list_covariate_notes(run, target), *list_verdict_notes(run, target))


def get_labelled_metrics(run: Run, target: RunTarget) -> pd.DataFrame:
    """Return the metrics with a `name` column; for `apply`, with the training accuracy second."""
    rows = run.get_metrics(target)
    rows = rows.assign(name=[format_model_label(run, target, model) for model in rows["model"]])
    if run.kind != "apply":
        return rows
    training = run.get_metrics(target, "training_metrics").filter([run.method], axis=0)
    parts = [
        rows.head(1).assign(name="New cohort"),
        training.assign(name="Training cohort, held out"),
        rows[1:],
    ]
    return pd.concat([part for part in parts if len(part)] or [rows])


def get_event_name(target: RunTarget) -> str:
    return target.label.removeprefix("time to ")


def _build_incidence_chart(
    run: Run, target: RunTarget, title: str, source: str, notes: tuple[str, ...]
) -> Chart | None:
    if (steps := run.get_table("kaplan_meier", target)).empty:
        return None
    # With small groups a curve runs until a quarter of its subjects remain, or three.
    min_at_risk = min(MIN_AT_RISK, max(3, steps["at_risk"].max() // 4))
    steps = steps.assign(is_plotted=(steps["at_risk"] >= min_at_risk) | (steps["time"] == 0))
    curves = {str(third): curve for third, curve in steps.groupby("third", sort=False)}
    events = format_count(int(steps["events"].sum()), "event")
    notes = (f"{events}. Each curve ends when fewer than {min_at_risk} are at risk.", *notes)
    if competing_count := int(steps.get("competing_events", pd.Series()).sum()):
        notes = (f"Allows for {format_count(competing_count, 'competing event')}.", *notes)
    event = get_event_name(target)
    caption = f"Cumulative incidence of {event}, by third of {source} risk, with 95% bands."
    draw = partial(
        charts.plot_incidence, curves=curves, event=event, unit=target.time_unit, title=title
    )
    return Chart(f"kaplan_meier_{target.stem}", caption, draw, height=3.4, notes=notes)
