"""The report of `neurodr compare`: runs side by side, target by target."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from neurodr.formatting import (
    capitalize_first,
    format_count,
    format_decimal,
    format_integer,
    format_p_clause,
    format_p_value,
    format_percent,
    format_significant,
    format_truncated_list,
    format_with_interval,
    get_model_label,
    join_with_and,
)
from neurodr.inference.verdict import ALPHA, NO_EVIDENCE, NOT_TESTED, ORDER_ONLY, PREDICTS
from neurodr.report import charts
from neurodr.report.document import (
    Block,
    Bullets,
    FigureRow,
    TableBlock,
    Tone,
    Verdict,
    format_column,
    format_interval_column,
)
from neurodr.report.figures import Chart, FigureWriter
from neurodr.report.maps import load_target_maps
from neurodr.report.renderers.brain import BrainRenderer
from neurodr.report.renderers.montage import STRIP
from neurodr.results.files import make_safe_filename
from neurodr.results.run import MEASURE_NAMES, Run

_MAX_PAIRS = 3  # for each target, in words and pictures
# By agreement: the tone, the finding for two cohorts, and the finding for one.
_ANATOMY_FINDINGS: dict[str, tuple[Tone, str, str]] = {
    "agree": ("good", "replicated", "is alike"),
    "partly agree": ("neutral", "replicated only in part", "is only partly alike"),
    "differ": ("bad", "did not replicate", "differs"),
    NO_EVIDENCE: ("neutral", "overlaps, but its regional pattern is not shown to replicate", ""),
    NOT_TESTED: ("neutral", "could not be compared", "could not be compared"),
}


def build_comparison_sections(run: Run, figures: FigureWriter) -> dict[str, Iterable[Block]]:
    """Return the blocks of the page of the `compare` run `run`, by section title."""
    return {
        "Answer": _iter_answer_blocks(run, figures),
        "Accuracy": _iter_accuracy_blocks(run.get_table("comparison"), figures),
        "Anatomy": _iter_anatomy_blocks(run.get_table("anatomy")),
    }


def _iter_answer_blocks(run: Run, figures: FigureWriter) -> Iterator[Block]:
    comparison, anatomy = run.get_table("comparison"), run.get_table("anatomy")
    printed_reasons = set()
    for target in dict.fromkeys([*comparison["target"], *anatomy["target"]]):
        rows = comparison[comparison["target"] == target]
        is_applied = (rows["kind"] == "apply") & (rows["verdict"] != NOT_TESTED)
        # Accuracy in a new cohort is the stronger evidence, so it comes first.
        yield from (_build_replication_verdict(row) for _, row in rows[is_applied].iterrows())
        if not is_applied.all():
            yield _build_accuracy_verdict(target, rows[~is_applied])
        if rows[is_applied]["reference"].count():
            yield " ".join(_describe_differences(rows[is_applied]))
        pairs = anatomy[anatomy["target"] == target].sort_values("same_people", kind="stable")
        for pair in pairs.head(_MAX_PAIRS).itertuples():
            printed_reasons.add(pair.reason)
            yield _build_anatomy_verdict(pair)
            yield _render_pair(run, pair, figures)
    yield Bullets([note for note in run.record["notes"] if note not in printed_reasons])


def _build_replication_verdict(row: pd.Series) -> Verdict:
    """Describe one `apply` row of comparison.csv, with its drop from the training accuracy."""
    metric = next(name for name in MEASURE_NAMES if name == "r2" or pd.notna(row[name]))
    subject, where = f"The model of {row['target']}", f"in a new cohort ({row['run']})"
    sentences = [f"The {MEASURE_NAMES[metric]} is {format_with_interval(row, metric, '95% CI ')}."]
    if pd.notna(row["p_drop"]):
        sentences.append(
            f"In training it was {format_decimal(row['training_accuracy'])}. The drop is "
            f"{format_with_interval(row, 'drop', '95% CI ')}; one-sided "
            f"{format_p_clause(row['p_drop'])}."
        )
    text = [" ".join(sentences)]
    if row["verdict"] == NO_EVIDENCE:
        return Verdict("bad", f"{subject} did not replicate {where}.", text)
    if row["verdict"] == ORDER_ONLY:
        return Verdict("bad", f"{subject} kept the order, but missed the values, {where}.", text)
    if row["p_drop"] <= ALPHA:
        return Verdict("bad", f"{subject} lost accuracy {where}.", text)
    if pd.isna(row["p_drop"]):
        caveat = "Whether its accuracy dropped from that in training could not be tested."
        return Verdict("neutral", f"{subject} predicts {where}.", text, [caveat])
    return Verdict("good", f"{subject} predicts {where}, with no significant drop.", text)


def _build_accuracy_verdict(target: str, rows: pd.DataFrame) -> Verdict:
    """Summarise the `rows` of comparison.csv for `target`."""
    untested = rows["verdict"] == NOT_TESTED
    caveats = [f"Not tested: {join_with_and(rows['run'][untested])}."] if untested.any() else []
    if untested.all():
        return Verdict("neutral", f"Whether the images predict {target} was not tested.")
    rows = rows[~untested]
    predictive, run_count = rows[rows["verdict"] == PREDICTS], format_count(len(rows), "fit")
    if predictive.empty and (order_only_count := np.sum(rows["verdict"] == ORDER_ONLY)):
        headline = f"In {order_only_count} of {run_count}, only the order of {target} is right."
        return Verdict("neutral", headline, caveats=caveats)
    if predictive.empty:
        headline = f"There is no evidence that the images predict {target} in any fit."
        return Verdict("bad", headline, caveats=caveats)
    if predictive["verdict_p"].min() * len(rows) > ALPHA:
        caveats.append(f"No fit is significant after correction for trying {len(rows)}.")
    if rows["reference"].count() < len(rows) - 1:
        caveats.append("Not every fit has a paired test, so the highest need not be the best.")
    metric = _select_metric(rows)
    best = predictive.loc[predictive[metric].idxmax()]
    value = format_with_interval(best, metric, "95% CI ")
    highest = f"The highest {MEASURE_NAMES[metric]} is {value}, in {best['run']}."
    headline = f"The images predict {target} in {len(predictive)} of {run_count}."
    return Verdict("good", headline, [" ".join([highest, *_describe_differences(rows)])], caveats)


def _select_metric(rows: pd.DataFrame) -> str:
    """Return the first headline metric that all `rows` have."""
    return next((name for name in MEASURE_NAMES if rows[name].notna().all()), "r2")


def _describe_differences(rows: pd.DataFrame) -> Iterator[str]:
    """Yield a sentence for each result of the corrected paired tests among `rows`."""
    for reference, others in rows.groupby("reference", sort=False):
        significant = others["p_difference"] <= ALPHA
        is_higher = others[f"{_select_metric(others)}_difference"] > 0
        relations = {
            "did better than": significant & is_higher,
            "did worse than": significant & ~is_higher,
            "did not differ significantly from": ~significant,
        }
        for relation, mask in relations.items():
            if mask.any():
                names = join_with_and(others["run"][mask])
                yield f"On the same subjects and folds, {names} {relation} {reference}."


def _build_anatomy_verdict(pair: Any) -> Verdict:
    """Describe `pair`, a row of anatomy.csv."""
    tone, across_cohorts, within_cohort = _ANATOMY_FINDINGS[pair.agreement]
    finding = within_cohort if pair.same_people else across_cohorts
    sentences, caveats = [], [pair.reason] if pd.notna(pair.reason) else []
    if pd.notna(pair.kappa):
        sentences.append(
            f"The maps' overlap is {format_decimal(pair.dice)} (Dice), and their signed agreement "
            f"{format_decimal(pair.kappa)} (kappa; 1 is the same map)."
        )
    if pd.notna(pair.p_replication):
        negation = "" if pair.p_replication <= ALPHA else "no "
        sentences.append(
            f"Adjusted for the whole-brain mean, the effects match {negation}better than "
            f"those of random outcomes on the same scans: {format_p_clause(pair.p_replication)}."
        )
    regions = {"both": pair.shared_regions}
    regions |= {f"{pair.run_a} only": pair.regions_a, f"{pair.run_b} only": pair.regions_b}
    sentences += [
        f"In {label}: {format_truncated_list(str(names).split('; '))}."
        for label, names in regions.items()
        if pd.notna(names)
    ]
    if pair.agreement == NO_EVIDENCE:
        caveats.append(
            "Unrelated outcomes overlap too. A brain-wide effect may be real in both cohorts and "
            "fail this test, which concerns only where it is strongest."
        )
    if pair.contained > max(0.5, 2 * pair.dice):
        caveats.append(
            f"The maps differ mainly in extent: {format_percent(pair.contained)} of the smaller "
            "lies inside the larger."
        )
    if pair.same_people:
        caveats.append(f"The runs share {pair.shared_ids:,} subjects, so this is no replication.")
    elif pair.shared_ids:
        caveats.append(
            f"{format_count(pair.shared_ids, 'ID')} in both runs, with other outcomes, counted as "
            "different subjects. If they are the same subjects, this is no replication."
        )
    headline = f"The anatomy of {pair.target} {finding} between {pair.run_a} and {pair.run_b}."
    return Verdict(tone, headline, [" ".join(sentences)], caveats)


def _render_pair(comparison: Run, pair: Any, figures: FigureWriter) -> FigureRow:
    """Draw what each run of `pair` selected, on slices that show both maps."""
    record, names = comparison.record, (pair.run_a, pair.run_b)
    paths = {source["name"]: source["path"] for source in record["runs"]}
    runs = [Run.read(paths[name]) for name in names]
    maps = [
        load_target_maps(run, target)
        for run in runs
        for target in run.targets
        if record["aliases"].get(target.name, target.name) == pair.target
    ]
    masks = [target_maps.selected != 0 for target_maps in maps]
    weights = [mask / max(mask.sum(), 1) for mask in masks]
    pictures = []
    for index, other in (0, 1), (1, 0):
        if main := maps[index].main:
            columns = runs[index].space.match_columns(runs[other].space)
            stem = "_".join(make_safe_filename(names[k], list(paths)) for k in (index, other))
            suffix = " Its strongest part." * maps[index].is_top_percent
            brain_map = replace(
                main,
                values=maps[index].selected,
                slice_weights=weights[index] + np.append(weights[other], 0)[columns],
                stem=f"{main.stem}_{stem}",
                caption=f"{names[index]}. {main.caption}{suffix}",
            )
            renderer = BrainRenderer.from_run(runs[index])
            pictures += list(renderer.render_pictures(brain_map, STRIP, figures))[:1]
    return FigureRow(pictures)


def _iter_accuracy_blocks(table: pd.DataFrame, figures: FigureWriter) -> Iterator[Block]:
    targets = list(table["target"].unique())
    scored = table.dropna(subset=list(MEASURE_NAMES), how="all")
    for target, rows in scored.groupby("target", sort=False):
        stem, metric = (
            f"comparison_{make_safe_filename(str(target), targets)}",
            _select_metric(rows),
        )
        label = MEASURE_NAMES[metric]
        caption = f"The {label} for {target}, with 95% intervals. The blue runs predict it."
        draw = partial(
            charts.plot_intervals,
            rows=rows,
            names=list(rows["run"]),
            measure=metric,
            label=f"{capitalize_first(label)} in held-out scans",
            highlighted=(rows["verdict"] == PREDICTS).to_numpy(),
        )
        yield figures.save_chart(Chart(stem, caption, draw, height=1 + 0.2 * len(rows)))
        yield TableBlock(
            stem,
            f"Accuracy for {target}. A difference is from the first run with the same subjects and "
            "folds, and only its p-value is corrected for the number of runs.",
            {
                "Run": format_column(rows, "run"),
                "Method": format_column(rows, "method", get_model_label),
                "Tested in": ["a new cohort" if x == "apply" else "folds" for x in rows["kind"]],
                "Scans": format_column(rows, "n", format_integer),
                capitalize_first(label): format_interval_column(rows, metric),
                "Difference": format_interval_column(rows, f"{metric}_difference"),
                "p of difference": format_column(rows, "p_difference", format_p_value),
                "Typical error": format_column(rows, "mae", format_significant),
                "p": format_column(rows, "verdict_p", format_p_value),
                "Verdict": format_column(rows, "verdict"),
            },
            rows,
        )


def _iter_anatomy_blocks(rows: pd.DataFrame) -> Iterator[Block]:
    if len(rows):
        yield TableBlock(
            "anatomy",
            "Every pair of maps. They agree if kappa is above 0.4 or they share most of the brain, "
            "and partly above 0.2; maps of two cohorts must also pass the test. Runs on the same "
            "subjects are no replication.",
            {
                "Outcome": format_column(rows, "target"),
                "Run": format_column(rows, "run_a"),
                "Against": format_column(rows, "run_b"),
                "Subjects": ["same" if same else "others" for same in rows["same_people"]],
                "The maps": format_column(rows, "agreement"),
                "p": format_column(rows, "p_replication", format_p_value),
                "Kappa": format_column(rows, "kappa", format_decimal),
                "Dice": format_column(rows, "dice", format_decimal),
                "Correlation of weights": format_column(rows, "weight_correlation", format_decimal),
                "Correlation of patterns": format_column(
                    rows, "pattern_correlation", format_decimal
                ),
            },
            rows,
        )
