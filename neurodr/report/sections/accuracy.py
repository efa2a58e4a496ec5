"""The charts and tables of held-out accuracy."""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from neurodr.formatting import (
    capitalize_first,
    format_count,
    format_decimal,
    format_integer,
    format_p_clause,
    format_p_value,
    format_significant,
)
from neurodr.report import charts
from neurodr.report.caveats import get_measure_name, list_covariate_notes
from neurodr.report.document import (
    Block,
    Heading,
    TableBlock,
    format_column,
    format_interval_column,
)
from neurodr.report.figures import Chart, FigureWriter
from neurodr.report.target_figures import (
    build_baseline_chart,
    build_prediction_chart,
    get_labelled_metrics,
)
from neurodr.results.run import MEASURE_NAMES, Run, RunTarget


def add_target_heading(run: Run, target: RunTarget, blocks: list[Block]) -> list[Block]:
    """Put the label of `target` above its `blocks`, if the run has several targets."""
    return [Heading(target.label), *blocks] if blocks and len(run.targets) > 1 else blocks


def build_accuracy_section(
    run: Run, figures: FigureWriter, charted_targets: set[RunTarget]
) -> Iterator[Block]:
    """Yield each target's accuracy; the summary has the predictions of `charted_targets`."""
    for target in run.targets:
        if pd.isna(run.get_method_metrics(target).get(target.measure)):
            continue
        target_charts = [
            None if target in charted_targets else build_prediction_chart(run, target),
            build_baseline_chart(run, target),
            _build_permutation_chart(run, target),
        ]
        blocks: list[Block] = [figures.save_chart(chart) for chart in target_charts if chart]
        blocks += [_build_accuracy_table(run, target), *_build_detail_tables(run, target)]
        yield from add_target_heading(run, target, blocks)


def _build_permutation_chart(run: Run, target: RunTarget) -> Chart | None:
    if pd.isna(p_value := run.get_method_metrics(target).get("p_permutation")):
        return None
    statistics = run.get_table("permutations", target).set_index("permutation")["statistic"]
    null = statistics.drop(0).dropna().to_numpy()
    title = f"{format_count(len(null), 'permutation')}, {format_p_clause(p_value)}"
    caption = f"The whole fit, repeated with {target.label} permuted among subjects."
    draw = partial(charts.plot_null_distribution, null=null, observed=statistics[0], title=title)
    return Chart(f"permutations_{target.stem}", caption, draw)


def _build_accuracy_table(run: Run, target: RunTarget) -> TableBlock:
    measure, metrics = target.measure, run.get_method_metrics(target)
    rows = get_labelled_metrics(run, target).dropna(subset=measure)
    gains = rows.mask(rows["model"] == "covariates")
    name, is_score = capitalize_first(get_measure_name(target, metrics)), measure == "r2"
    caption = f"Accuracy for {target.label} in unseen scans, with 95% intervals."
    caption = " ".join([caption, *list_covariate_notes(run, target)])
    if is_score:
        caption += " R² is the fraction of variance explained; below zero is worse than the mean."
    if target.binary:
        caption += " A case is predicted above the training cohort's prevalence."
    if pd.notna(test := metrics.get("verdict_test")):
        caption += f" The model's verdict comes from this test: {test}."
    return TableBlock(
        f"accuracy_{target.stem}",
        caption,
        {
            "Model": list(rows["name"]),
            name: format_interval_column(rows, measure),
            "Added to the covariates": (
                format_interval_column(gains, f"{measure}_added")
                if run.get_covariates(target)
                else []
            ),
            f"Pooled {MEASURE_NAMES[measure]}": format_column(
                rows, f"{measure}_pooled", format_decimal
            ),
            "Sensitivity": format_interval_column(rows, "sensitivity"),
            "Specificity": format_interval_column(rows, "specificity"),
            "Mean absolute error": format_column(rows, "mae", format_significant) * is_score,
            "p of its difference from the model": format_column(
                rows, "p_difference", format_p_value
            ),
            "p of the verdict": format_column(rows, "verdict_p", format_p_value),
            "Verdict": format_column(rows, "verdict"),
        },
        rows,
    )


def _build_detail_tables(run: Run, target: RunTarget) -> Iterator[TableBlock]:
    """Yield the tables by measure, of calibration and by site, where the run has them."""
    rows, is_score = run.get_metrics(target), target.measure == "r2"
    if "r2_unique" in rows and len(measures := rows.dropna(subset="r2_unique")):
        header = "R² with the covariates" if run.get_covariates(target) else "R² alone"
        yield TableBlock(
            f"measures_{target.stem}",
            f"Each measure's accuracy for {target.label}, with 95% intervals.",
            {
                "Measure": [model.removesuffix(" alone") for model in measures["model"]],
                header: format_interval_column(measures, "r2"),
                "R² added to the other measures": format_interval_column(measures, "r2_unique"),
                "p of that gain": format_column(measures, "p_unique", format_p_value),
            },
            measures,
        )
    if pd.notna(run.get_method_metrics(target).get("slope")):
        slope, offset = (format_interval_column(rows[:1], name) for name in ("slope", "offset"))
        yield TableBlock(
            f"calibration_{target.stem}",
            "Calibration in the new cohort, with 95% intervals.",
            {
                "Slope of observed on predicted (ideally 1)": slope,
                "Observed minus predicted (ideally 0)": offset,
            },
        )
    if len(sites := run.get_table("sites", target)):
        caption = f"Accuracy for {target.label} within each site."
        yield TableBlock(
            f"sites_{target.stem}",
            " ".join([caption, *list_covariate_notes(run, target)]),
            {
                "Site": format_column(sites, "site"),
                "Scans": format_column(sites, "n", format_integer),
                capitalize_first(MEASURE_NAMES[target.measure]): format_interval_column(
                    sites, target.measure
                ),
                "Mean absolute error": format_column(sites, "mae", format_significant) * is_score,
                "Correlation": format_column(sites, "r", format_decimal) * is_score,
            },
            sites,
        )
