"""The printable page of each scan of `neurodr explain`."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from neurodr.arrays import Array
from neurodr.formatting import (
    capitalize_first,
    format_coordinates,
    format_decimal,
    format_percent,
    format_significant,
    format_with_interval,
    get_model_label,
    join_with_and,
)
from neurodr.inference.contributions import ANATOMY, BASELINE
from neurodr.inference.verdict import NO_EVIDENCE, ORDER_ONLY
from neurodr.report.document import Block, FigureRow, Verdict, write_page
from neurodr.report.figures import Chart, FigureWriter
from neurodr.report.labels import apply_display_names, replace_column_names
from neurodr.report.maps import BrainMap
from neurodr.report.renderers.brain import BrainRenderer
from neurodr.report.renderers.montage import STRIP
from neurodr.report.subject_charts import format_signed, plot_contributions, plot_position
from neurodr.results.files import make_safe_filename
from neurodr.results.run import MEASURE_NAMES, Run, RunTarget

PAGE_DIRECTORY = "pages"
_MAX_ANATOMICAL_BARS = 8
_CHART_HEIGHT = 2.7
_MAP_FRACTION = 0.1  # of the features, with the largest contributions, that the map shows
_NEGLIGIBLE_FRACTION = 1e-4  # of the largest term; a smaller one is printed as 0
_RESEARCH_USE = "For research use only; not for diagnosis or treatment."


def write_explanation_pages(directory: Path, record: dict[str, Any]) -> None:
    """Write pages/ID.html for each scan of the run in `directory`, whose run.json is `record`.

    The page of a single scan is also report.html.
    """
    run = apply_display_names(Run(directory, record))
    renderer = BrainRenderer.from_run(run)
    predictions = [run.get_table("predictions", target) for target in run.targets]
    keys = predictions[0].filter(["id", "visit"]).fillna("")
    names = [" ".join(row).strip() for row in keys.to_numpy(str)]
    maps = [run.iter_maps(f"contribution_{target.stem}") for target in run.targets]
    contributions = [run.get_table("contributions", target) for target in run.targets]
    (run.directory / PAGE_DIRECTORY).mkdir()
    for index, name in enumerate(names):
        sections = {}
        for target, rows, terms, target_maps in zip(
            run.targets, predictions, contributions, maps, strict=True
        ):
            term_count = len(terms) // len(names)
            scan_terms = terms.iloc[index * term_count : (index + 1) * term_count]
            blocks = _iter_blocks(run, target, rows.iloc[index], scan_terms)
            figures = _iter_map_blocks(renderer, target, next(target_maps, None))
            sections[target.label] = [*blocks, *figures]
        # An ID may recur, as for two scans of one visit.
        unique_name = f"{name} {index + 1}" if names.count(name) > 1 else name
        path = run.directory / PAGE_DIRECTORY / f"{make_safe_filename(unique_name, names)}.html"
        subtitle = f"{capitalize_first(get_model_label(run.method))}. {_RESEARCH_USE}"
        write_page(path, f"Prediction for {name}", subtitle, sections)
    if len(names) == 1:
        (run.directory / "report.html").write_bytes(path.read_bytes())


def _iter_blocks(
    run: Run, target: RunTarget, row: pd.Series, terms: pd.DataFrame
) -> Iterator[Block]:
    """Yield the verdict and the charts for `row` of predictions.csv, with its `terms`."""
    training = run.get_metrics(target, "training_metrics")
    metrics = training.loc[run.method] if run.method in training.index else pd.Series()
    headline = _describe_prediction(target, row)
    if row["atypical"]:
        headline = f"Unreliable: this scan is far outside the training distribution. {headline}"
    if lacks_evidence := metrics.get("verdict") == NO_EVIDENCE:
        headline += " There is no evidence that the images add to this prediction."
    sentences = [
        " ".join(_describe_position(target, row, metrics)),
        *_describe_terms(target, terms),
    ]
    caveats = list(_iter_caveats(run, target, row, metrics, terms))
    yield Verdict(
        "bad" if row["atypical"] or lacks_evidence else "neutral",
        headline,
        list(filter(None, sentences)),
        caveats,
    )
    figures, charts = FigureWriter(None), []
    if len(percentiles := np.array(run.record["training_percentiles"][target.name], float)):
        quantity = "log hazard" if target.survival else target.quantity
        draw = partial(plot_position, percentiles=percentiles, row=row, quantity=quantity)
        caption = "This scan among the held-out predictions of the training cohort."
        charts.append(Chart(f"position_{target.stem}", caption, draw, height=_CHART_HEIGHT))
    if len(terms):
        bars = _summarize_terms(terms).rename(partial(_format_term, run))
        draw = partial(plot_contributions, bars=bars, unit=_get_unit(target))
        caption = "What each term adds to the baseline. This describes the model, not causes."
        height = max(_CHART_HEIGHT, 0.5 + 0.22 * len(bars))
        charts.append(Chart(f"contributions_{target.stem}", caption, draw, height=height))
    yield FigureRow([figures.save_chart(chart) for chart in charts])


def _describe_prediction(target: RunTarget, row: pd.Series) -> str:
    """Return the headline: a score with its interval, a probability, or risks at stated times."""
    if target.binary:
        return f"The probability of {target.label} is {_format_probability(row['predicted'])}."
    risks = row.filter(like="risk_at_").dropna()
    if target.survival and len(risks):
        unit = target.time_unit or "time units"
        clauses = [
            f"{_format_probability(risk)} by {str(name).removeprefix('risk_at_')}"
            for name, risk in risks.items()
        ]
        return f"The {target.quantity} is {join_with_and(clauses)} {unit}."
    if target.survival:
        ratio = format_significant(np.exp(row["predicted"]))
        return f"For {target.label}, the hazard is {ratio} times the training average."
    text = f"The predicted {target.label} is {format_significant(row['predicted'])}"
    if pd.isna(row.get("predicted_low")):
        return f"{text}."
    low, high = map(format_significant, row[["predicted_low", "predicted_high"]])
    return f"{text} (95% prediction interval {low} to {high})."


def _format_probability(probability: float) -> str:
    if 0.01 <= probability <= 0.99:
        return format_percent(probability)
    return "under 1%" if probability < 0.01 else "over 99%"


def _describe_position(target: RunTarget, row: pd.Series, metrics: pd.Series) -> Iterator[str]:
    if pd.notna(row["percentile"]):
        yield f"The prediction exceeds {row['percentile']:.0f}% of those in the training cohort."
    if pd.notna(row["observed"]) and not (target.binary or target.survival):
        yield f"The measured value is {format_significant(row['observed'])}."
    if pd.notna(metrics.get(target.measure)):
        value = format_with_interval(metrics, target.measure, "95% CI ")
        yield f"The model's held-out {MEASURE_NAMES[target.measure]} is {value}."


def _describe_terms(target: RunTarget, terms: pd.DataFrame) -> Iterator[str]:
    """Yield the sum that leads from the baseline in `terms` to the prediction."""
    if terms.empty:
        return
    totals = terms.groupby("kind", sort=False)["contribution"].sum()
    totals[totals.abs() < _NEGLIGIBLE_FRACTION * totals.abs().max()] = 0
    baseline = totals.pop(BASELINE)
    labels = {ANATOMY: "the anatomy", "covariate": "the covariates", "correction": "corrections"}
    changes = [f"{format_signed(total)} from {labels[str(kind)]}" for kind, total in totals.items()]
    suffix = f" ({format_percent(expit(baseline))})" if target.binary else ""
    yield (
        f"In {_get_unit(target)}, the prediction is a baseline of {format_significant(baseline)}"
        f"{suffix}, with {join_with_and(changes) or 'no other term'}."
    )


def _iter_caveats(
    run: Run, target: RunTarget, row: pd.Series, metrics: pd.Series, terms: pd.DataFrame
) -> Iterator[str]:
    if row["atypical"] and pd.notna(row["distance"]):
        yield (
            f"It is {format_decimal(row['distance'], 1)} times as far from the expected scan as "
            "the median training scan. Check its processing."
        )
    if pd.notna(row["extrapolated"]):
        yield f"Outside the range of the training cohort: {row['extrapolated']}."
    if row["in_training"]:
        yield "This subject was in the training set, so the prediction is too close to the outcome."
    if metrics.empty:
        yield (
            "The model's accuracy is unknown here, and the images may add nothing. It is shown "
            "for the directory of a fit with held-out folds."
        )
    if metrics.get("verdict") == ORDER_ONLY:
        yield "In training, the model ranked subjects correctly but missed their values."
    if reason := run.record["uncalibrated"][target.name]:
        yield f"There is no interval or calibrated risk: {reason}."
    else:
        yield "This holds for subjects, scanners and processing like those of the training cohort."
    yield from run.record["site_warnings"]
    if terms.empty:
        yield "This method has no exact additive decomposition, so none is given."


def _iter_map_blocks(
    renderer: BrainRenderer, target: RunTarget, values: Array | None
) -> Iterator[Block]:
    """Yield pictures of the largest of the (p,) contributions `values`, if there are any."""
    if values is None:
        return
    magnitudes = np.abs(values)
    brain_map = BrainMap(
        values * (magnitudes >= np.quantile(magnitudes, 1 - _MAP_FRACTION)),
        "Contribution",
        f"contribution_{target.stem}",
        "Contribution",
        f"The locations with the largest contributions, in {_get_unit(target)}.",
        ("Lowers the\nprediction", "Raises the\nprediction"),
    )
    yield from renderer.render_pictures(brain_map, STRIP, FigureWriter(None), charts=False)


def _get_unit(target: RunTarget) -> str:
    if target.binary or target.survival:
        return "log odds" if target.binary else "log hazard"
    return f"units of {target.label}"


def _summarize_terms(terms: pd.DataFrame) -> pd.Series:
    """Return the contributions by term, without the baseline and with small regions summed."""
    values = terms.set_index("term")["contribution"]
    is_anatomy = (terms["kind"] == ANATOMY).to_numpy()
    anatomy = values[is_anatomy].sort_values(key=np.abs, ascending=False)
    bars = [values[~is_anatomy].iloc[1:], anatomy.iloc[:_MAX_ANATOMICAL_BARS]]
    if len(rest := anatomy.iloc[_MAX_ANATOMICAL_BARS:]):
        bars.append(pd.Series({f"{len(rest):,} more": rest.sum()}))
    return pd.concat(bars)


def _format_term(run: Run, term: str) -> str:
    """Return the display name of `term`; an eigenimage is located by its name or its peak."""
    components = run.get_table("components").set_index("component")
    if term not in components.index:
        return replace_column_names(run, term)
    component = components.loc[term].dropna()
    if "name" in component:
        return f"{term}: {component['name']}"
    peak = component.filter(["peak_x", "peak_y", "peak_z"])
    return f"{term}, peak at {format_coordinates(peak)}" if len(peak) else term
