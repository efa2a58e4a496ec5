"""The first screen: whether the images predict each outcome, how well, and where."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import pandas as pd

from neurodr.formatting import (
    format_count,
    format_decimal,
    format_p_clause,
    format_percent,
    format_with_interval,
)
from neurodr.inference.verdict import ALPHA, NO_EVIDENCE, NOT_TESTED, ORDER_ONLY, PREDICTS
from neurodr.report.caveats import format_gain, get_measure_name, list_caveats
from neurodr.report.document import Block, Bullets, Picture, Tone, Verdict
from neurodr.report.figures import FigureWriter
from neurodr.report.findings import describe_correction
from neurodr.report.labels import get_target_details, join_column_names
from neurodr.report.maps import get_cluster_correction
from neurodr.report.renderers.brain import BrainRenderer
from neurodr.report.renderers.montage import FULL, STRIP
from neurodr.report.sections.anatomy import TargetAnatomy, describe_findings
from neurodr.report.sections.prognosis import describe_gaps, describe_risk
from neurodr.report.target_figures import build_prediction_chart
from neurodr.results.run import MEASURE_NAMES, Run, RunTarget

_MIN_PRINTED_DIFFERENCE = 0.005  # Accuracy is printed to two decimals.
_HEADLINES: dict[str, tuple[Tone, str]] = {
    PREDICTS: ("good", "The images predict {}."),
    ORDER_ONLY: (
        "neutral",
        "The images put subjects in the right order of {}, but miss its values.",
    ),
    NO_EVIDENCE: ("bad", "There is no evidence that the images predict {}."),
    NOT_TESTED: ("neutral", "Whether the images predict {} was not tested."),
}


def build_summary_section(
    run: Run, anatomies: Sequence[TargetAnatomy], brain: BrainRenderer, figures: FigureWriter
) -> Iterator[Block]:
    """Yield one verdict for each target. The run's warnings follow the first headlines."""
    info_notes = run.record.get("routine_notes", ())
    warnings = [note for note in run.record["notes"] if note not in info_notes]
    if not run.targets:
        headline = "No target was given, so nothing was predicted."
        yield Verdict("neutral", headline, [_describe_unsupervised_fit(run)], warnings)
        return
    build_verdict = _build_association_verdict if run.kind == "associate" else _build_fit_verdict
    verdicts = []
    for anatomy in anatomies:
        verdict = build_verdict(run, anatomy)
        pictures = list(_render_pictures(run, anatomy, brain, figures))
        verdicts.append(replace(verdict, pictures=pictures))
    if len(verdicts) == 1:
        yield replace(verdicts[0], caveats=[*verdicts[0].caveats, *warnings])
        return
    # Several verdicts do not fit on the first screen, and a warning may concern any of them.
    yield " ".join(verdict.headline for verdict in verdicts)
    yield Bullets(warnings)
    yield from verdicts


def _render_pictures(
    run: Run, anatomy: TargetAnatomy, brain: BrainRenderer, figures: FigureWriter
) -> Iterator[Picture]:
    view_count = FULL if len(run.targets) == 1 else STRIP
    for name in anatomy.summary_map_names:
        yield from brain.render_pictures(anatomy.maps[name], view_count, figures)
    if not anatomy.summary_map_names and (chart := build_prediction_chart(run, anatomy.target)):
        yield figures.save_chart(chart)


def _describe_unsupervised_fit(run: Run) -> str:
    if run.embeds:
        return f"The scans were embedded in {format_count(run.get_scores().shape[1], 'dimension')}."
    components = run.get_table("components")
    variance = format_percent(components["variance_explained"].sum())
    count = format_count(len(components), "component")
    return f"The fit has {count}, with {variance} of the variance."


def _format_headline_object(run: Run, target: RunTarget) -> str:
    terms = run.get_adjustment_terms(target)
    adjustment = f" beyond {join_column_names(run, terms)}" if terms else ""
    return f"{target.label}{adjustment}{' in the new cohort' * (run.kind == 'apply')}"


def _build_association_verdict(run: Run, anatomy: TargetAnatomy) -> Verdict:
    target, correction = anatomy.target, get_cluster_correction(run)
    details, (noun, plural) = get_target_details(run, target), run.space.nouns
    count, total = details["n_significant"][correction], run.space.n_features
    test = (
        f"In {format_count(details['n'], 'scan')}, {count:,} of {total:,} {plural} "
        f"({format_percent(count / total)}) are significant at {describe_correction(run, target)}; "
        f"the smallest corrected {format_p_clause(details['min_p'][correction])}."
    )
    subject, caveats = _format_headline_object(run, target), list(list_caveats(run, target))
    if not count:
        headline = f"There is no evidence that any {noun} is linked with {subject}."
        return Verdict(
            "bad", headline, [test], [*caveats, "A small cohort can miss a real effect."]
        )
    headline = f"The images are linked with {subject}."
    if details.get("kind") == "mean":
        headline = "The images' mean differs from zero."
    return Verdict("good", headline, [test, *describe_findings(run, anatomy)], caveats)


def _build_fit_verdict(run: Run, anatomy: TargetAnatomy) -> Verdict:
    target = anatomy.target
    metrics = run.get_method_metrics(target)
    tone, headline = _HEADLINES[metrics["verdict"]]
    if target.survival and metrics["verdict"] == ORDER_ONLY:  # A risk score has no scale.
        headline = "The images are linked with {}, but do not improve its prediction."
    if run.kind == "apply" and metrics["verdict"] == ORDER_ONLY:
        tone = "bad"
    elif metrics["verdict"] == PREDICTS and metrics.get("p_drop", 1) <= ALPHA:
        tone, headline = "bad", "The model lost accuracy, though the images still predict {}."
    sentences: list[str | Bullets] = []
    if pd.notna(metrics.get(target.measure)):
        sentences.append(" ".join(_describe_accuracy(run, target, metrics)))
    if transfer := " ".join(_describe_transfer(run, target, metrics)):
        sentences.append(transfer)
    sentences += describe_gaps(run, target)
    if anatomy.is_reported:
        sentences += describe_findings(run, anatomy)
    headline = headline.format(_format_headline_object(run, target))
    return Verdict(tone, headline, sentences, list(list_caveats(run, target)))


def _describe_accuracy(run: Run, target: RunTarget, metrics: pd.Series) -> Iterator[str]:
    """Yield the gain over any covariates first, then the accuracy of the whole model."""
    measure, name = target.measure, get_measure_name(target, metrics)
    baseline, covariates = run.get_metrics(target).loc["covariates"], run.get_covariates(target)
    test = _describe_test(run, metrics)
    model = f"the model ({label})" if (label := run.details.get("model_label")) else "the model"
    if covariates:
        reference = f"from {join_column_names(run, covariates)} alone"
        gain = format_gain(run, target, "95% CI ")
        lead = f"The images add {gain} to the {name}, which" if gain else f"The {name}"
        yield (
            f"{lead} is {format_decimal(metrics[measure])} with them and "
            f"{format_decimal(baseline[measure])} {reference}{test}."
        )
        difference = metrics[measure] - baseline[measure]
        if difference - metrics.get(f"{measure}_added", difference) >= _MIN_PRINTED_DIFFERENCE:
            where = "in this cohort" if run.kind == "apply" else "for each site"
            yield f"Refitting the covariates {where} would give the rest of that difference."
    else:
        reference = "by guessing the average" if measure == "r2" else "by chance"
        yield f"The {name} is {format_with_interval(metrics, measure, '95% CI ')}{test}."
    scans = f"In {format_count(int(metrics['n']), 'scan')} that {model} had not seen"
    if measure == "r2":
        error = _add_unit(run, target, _format_error(metrics["mae"]))
        baseline_error = _format_error(baseline["mae"])
        yield f"{scans}, it was typically within {error}, against {baseline_error} {reference}."
    else:
        task = "who would have the event first"
        if target.binary:
            task = f"a case ({target.label}) from a non-case"
        rate = format_percent(metrics[measure])
        baseline_rate = format_percent(baseline[measure] if covariates else 0.5)
        yield f"{scans}, it told {task} in {rate} of pairs, against {baseline_rate} {reference}."
    yield from describe_risk(run, target)
    if pd.notna(metrics.get("sensitivity")):
        rates = [format_percent(metrics[column]) for column in ("sensitivity", "specificity")]
        yield "It found {} of the cases, and cleared {} of the others.".format(*rates)
    if pd.notna(pooled := metrics.get(f"{measure}_pooled")):
        yield f"With the sites pooled, the {MEASURE_NAMES[measure]} is {format_decimal(pooled)}."


def _describe_test(run: Run, metrics: pd.Series) -> str:
    """Return a clause with the p-value that decided the verdict; empty if there was none."""
    if pd.isna(p_value := metrics.get("verdict_p")):
        return ""
    method = " by permutation" * str(metrics.get("verdict_test")).startswith("permutation")
    correction = ", corrected across outcomes" * (len(run.targets) > 1)
    return f"; {format_p_clause(p_value)}{method}{correction}"


def _describe_transfer(run: Run, target: RunTarget, metrics: pd.Series) -> Iterator[str]:
    """Yield a frozen model's training accuracy, and the test of its drop in the new cohort."""
    training = run.get_metrics(target, "training_metrics")
    if run.method in training.index and pd.notna(training.loc[run.method, target.measure]):
        row: pd.Series = training.loc[run.method]
        accuracy = f"the {get_measure_name(target, row)} was "
        accuracy += format_with_interval(row, target.measure)
        if target.measure == "r2":
            accuracy = f"it was typically within {_format_error(row['mae'])}, and {accuracy}"
        scans = format_count(int(row["n"]), "held-out scan")
        yield f"In the training cohort's {scans}, {accuracy}."
    if pd.notna(p_value := metrics.get("p_drop")):
        drop = format_with_interval(metrics, "drop", "95% CI ")
        name = MEASURE_NAMES[target.measure]
        yield f"The drop in {name} is {drop}; one-sided {format_p_clause(p_value)}."


def _format_error(error: float) -> str:
    return format_decimal(error, 0) if error >= 99.5 else f"{error:#.{2 if error < 9.95 else 3}g}"


def _add_unit(run: Run, target: RunTarget, amount: str) -> str:
    """Tables have no units, but an integer score that is not a time counts points."""
    is_integer = (run.get_scored_predictions(target)["observed"] % 1 == 0).all()
    if is_integer and not re.search(r"(?i)(?<![a-z])(age|years?|days?|time)", target.name):
        return f"{amount} {target.label} points"
    return f"{amount} of the measured {target.label}"
