"""Sections of an association's report: the data behind its leading clusters, and Table 1."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from neurodr.formatting import format_significant
from neurodr.report.document import Block, FigureRow, TableBlock
from neurodr.report.figures import Chart, FigureWriter
from neurodr.report.labels import get_target_details, replace_column_names
from neurodr.report.map_charts import is_categorical, plot_cluster_means
from neurodr.results.run import Run, RunTarget

_MAX_CLUSTERS = 2  # per test
_CURVE_DEGREE = 3  # an F test of a continuous variable may be of a spline
_SELECTION_NOTE = "Selection on these data exaggerates the effect."


def build_cluster_data_section(run: Run, figures: FigureWriter) -> Iterator[Block]:
    """Yield, for each test of `run`, the scans' means in its leading clusters."""
    for target in run.targets:
        if charts := list(generate_cluster_charts(run, target)):
            yield FigureRow([figures.save_chart(chart) for chart in charts])


def generate_cluster_charts(run: Run, target: RunTarget) -> Iterator[Chart]:
    """Yield a chart for each leading cluster of `target`, including one of each direction."""
    means = run.get_table("cluster_means", target)
    if means.empty:
        return
    clusters = run.get_table("clusters", target)
    is_repeat = clusters["direction"].duplicated().to_numpy()
    leading = clusters.iloc[np.argsort(is_repeat, kind="stable")[:_MAX_CLUSTERS]]
    observed, details = run.get_table("observed"), get_target_details(run, target)
    keys = observed.filter(["id", "visit"]).columns.tolist()
    for cluster in leading.to_dict("records"):
        number = cluster["cluster"]
        scans = means[means["cluster"] == number][[*keys, "adjusted_mean"]]
        scans = scans.dropna(subset="adjusted_mean")
        scans = scans.merge(observed[keys].reset_index(), on=keys)
        variables = observed.loc[scans["index"], details["variables"]].reset_index(drop=True)
        x, groups = _select_axes(run, target, variables)
        title = f"Cluster {number}"
        caption = f"Each scan's mean in cluster {number} of {target.label}"
        if pd.notna(name := cluster.get("peak_name")):
            title, caption = str(name), f"Each scan's {name} against {target.label}"
        elif pd.notna(cluster["peak_region"]):
            title += f": {cluster['peak_region']}"
        intercepts = f" and each {details['within']}'s level" if details["within"] else ""
        subjects = scans["id"] if details["within"] == "subject" else None
        yield Chart(
            f"cluster_{number}_{target.stem}",
            f"{caption}, adjusted for the other terms{intercepts}.",
            partial(
                plot_cluster_means,
                means=scans["adjusted_mean"],
                x=x,
                groups=groups,
                subjects=subjects,
                title=title,
                degree=_CURVE_DEGREE if details["statistic"] == "f" else 1,
            ),
            notes=(_SELECTION_NOTE,),
        )


def _select_axes(
    run: Run, target: RunTarget, variables: pd.DataFrame
) -> tuple[pd.Series, pd.Series | None]:
    """Return the variable for the x axis, and the one that splits an interaction into groups."""
    if variables.shape[1] == 0:
        return pd.Series("All scans", variables.index, name=""), None
    if not run.details["formula"]:
        x = variables.iloc[:, 0]
        if target.binary:
            return x.map({0: "others", 1: target.label}).rename(""), None
        label = f"{target.label}, or to censoring" if target.survival else target.label
        return x.rename(label), None
    columns = [
        values.rename(replace_column_names(run, str(name))) for name, values in variables.items()
    ]
    x, *moderators = sorted(columns, key=lambda values: -values.nunique())
    if not moderators:
        return x, None
    groups = moderators[0]
    if not is_categorical(groups):
        median = format_significant(groups.median())
        groups = (groups > groups.median()).map({False: f"≤ {median}", True: f"> {median}"})
    return x, groups


def build_demographics_section(run: Run) -> Iterator[Block]:
    """Yield Table 1 of `run`, with a column for all subjects and for each tested group."""
    table = run.get_table("demographics")
    if table.empty:
        return
    rows = table[table["stratifier"] != run.record["site"]]
    cells: dict[str, dict[str, str]] = {}
    for row in rows.to_dict("records"):
        variable, header = replace_column_names(run, str(row["variable"])), "All"
        if pd.notna(row["stratifier"]):
            header = f"{replace_column_names(run, str(row['stratifier']))} = {row['group']}"
        label, text = variable, f"{row['n']:,}"
        if pd.notna(row["percent"]):
            level = f"{row['level']:g}" if isinstance(row["level"], float) else row["level"]
            label, text = f"{variable} = {level}", f"{text} ({row['percent']:.0f}%)"
        elif variable != "subjects":
            text = f"{format_significant(row['mean'])} ({format_significant(row['sd'])})"
            text = text if row["n"] > 1 else ""
        cells.setdefault(header, {})[label] = text
    formatted = pd.DataFrame(cells).fillna("")
    yield TableBlock(
        "table_1",
        "The subjects: mean (SD), or count (%). demographics.csv adds quartiles and each site.",
        {"Variable": formatted.index.tolist(), **formatted.to_dict("list")},
    )
