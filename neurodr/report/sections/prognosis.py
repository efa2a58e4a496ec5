"""Cumulative incidence by third of risk, and each group's gap between prediction and outcome."""

from collections.abc import Iterator
from functools import partial

from neurodr.formatting import (
    format_count,
    format_integer,
    format_p_clause,
    format_p_value,
    format_percent,
    format_significant,
)
from neurodr.inference.verdict import ALPHA
from neurodr.report import charts
from neurodr.report.document import Block, TableBlock, format_column, format_range_column
from neurodr.report.figures import Chart, FigureWriter
from neurodr.report.target_figures import MIN_AT_RISK, get_event_name
from neurodr.results.run import Run, RunTarget


def describe_risk(run: Run, target: RunTarget) -> Iterator[str]:
    """Yield the event count, and the incidence while every third has `MIN_AT_RISK` at risk."""
    if (steps := run.get_table("kaplan_meier", target)).empty:
        return
    events = f"{format_count(int(steps['events'].sum()), 'event')} ({get_event_name(target)})"
    if "competing_events" in steps and (count := int(steps["competing_events"].sum())):
        events += f" and {format_count(count, 'competing event')}"
    yield f"There were {events}."
    end_times = steps[steps["at_risk"] >= MIN_AT_RISK].groupby("third")["time"].max()
    if len(end_times) < steps["third"].nunique() or not (time := end_times.min()) > 0:
        return
    time = time // 1 or time
    incidence = 1 - steps[steps["time"] <= time].groupby("third", sort=False)["survival"].last()
    horizon = f"{time:g} {target.time_unit}" if target.time_unit else f"time {time:g}"
    yield (
        f"By {horizon}, the cumulative incidence was {format_percent(incidence.iloc[-1])} in the "
        f"third at highest risk, against {format_percent(incidence.iloc[0])} in the lowest."
    )


def describe_gaps(run: Run, target: RunTarget) -> Iterator[str]:
    if (gaps := run.get_table("gaps", target)).empty:
        return
    for row in gaps.dropna(subset="p_adjusted").to_dict("records"):
        low, high, difference = (row[name] for name in ("ci_low", "ci_high", "difference"))
        interval = f"95% CI {format_significant(low)} to {format_significant(high)}"
        test = f"({interval}; corrected {format_p_clause(row['p_adjusted'])})"
        if row["p_adjusted"] <= ALPHA:
            size = (
                f"{format_significant(abs(difference))} {'higher' if difference > 0 else 'lower'}"
            )
            yield (
                f"In {row['group']}, the gap between predicted and true {target.label} is {size} "
                f"than in the reference {test}."
            )
        else:
            yield f"In {row['group']}, there is no evidence of a gap from the reference {test}."


def build_gap_section(run: Run, figures: FigureWriter) -> Iterator[Block]:
    for target in run.targets:
        if (rows := run.get_table("gaps", target)).empty:
            continue
        scans = run.get_table("predictions", target)
        # Only a model that was fitted to a reference group can correct the gap.
        is_corrected = "gap_corrected" in scans
        gaps = scans["gap_corrected" if is_corrected else "gap"].dropna()
        groups = {name: gaps[scans["group"] == name] for name in rows["group"]}
        correction = ", corrected for its trend with the true value" if is_corrected else ""
        caption = (
            f"Predicted minus true {target.label}{correction}. "
            "Black marks give the median and quartiles."
        )
        draw = partial(charts.plot_strips, groups=groups, label=f"Gap in {target.label}")
        yield figures.save_chart(Chart(f"gap_{target.stem}", caption, draw, 1 + 0.3 * len(rows)))
        yield TableBlock(
            f"gaps_{target.stem}",
            f"The gap in {target.label}, against the reference in the first row.",
            {
                "Group": format_column(rows, "group"),
                "Scans": format_column(rows, "n", format_integer),
                "Mean gap": format_column(rows, "gap", format_significant),
                "Corrected": format_column(rows.round(10), "gap_corrected", format_significant),
                "Difference": format_column(rows, "difference", format_significant),
                "95% interval": format_range_column(rows, "ci_low", "ci_high"),
                "Corrected p": format_column(rows, "p_adjusted", format_p_value),
            },
            rows,
        )
