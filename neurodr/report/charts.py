"""Charts one journal column wide. Each function draws on the Axes that it is given.

Commands import this module to describe their charts, so it must not import matplotlib.
"""

import textwrap
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from neurodr.arrays import Array
from neurodr.formatting import capitalize_first, truncate_middle

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BLUE, ORANGE, GREY = "#0072B2", "#D55E00", "#8a8f98"
GUIDE_STYLE: dict[str, Any] = {"color": GREY, "lw": 0.7, "ls": (0, (4, 3)), "zorder": 0}
# Okabe and Ito's colours, like orange and blue, stay distinct in common colour blindness.
CATEGORY_COLOURS = ("#E69F00", "#56B4E9", "#009E73", "#F0E442", "#0072B2", "#D55E00", "#CC79A7")
LINE_COLOURS = (BLUE, ORANGE, "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MAX_LABEL_LENGTH = 32


def label_rows(axes: Axes, names: Sequence[str]) -> None:
    """Label the rows at y = 0, 1, ... from the top. Text is several times faster than ticks."""
    transform = axes.get_yaxis_transform()
    for row, name in enumerate(names):
        axes.text(-0.02, row, name, ha="right", va="center", size=7, transform=transform)
    axes.set(yticks=[], ylim=(len(names) - 0.5, -0.5))
    axes.spines["left"].set_visible(False)


def plot_predictions(axes: Axes, observed: Array, predicted: Array, name: str, title: str) -> None:
    axes.scatter(observed, predicted, color=BLUE, alpha=0.6, **_get_marker_style(len(observed)))
    span = [min(observed.min(), predicted.min()), max(observed.max(), predicted.max())]
    axes.plot(span, span, **GUIDE_STYLE)
    name = truncate_middle(name, MAX_LABEL_LENGTH)
    axes.set(xlabel=f"Observed {name}", ylabel=f"Predicted {name}", title=title)
    axes.locator_params(nbins=5)


def plot_roc(
    axes: Axes, observed: Array, predicted: Array, strata: Array, name: str, title: str
) -> None:
    """Average the ROC curves of `strata` by their numbers of pairs, so the area is the AUC."""
    false_positive_rates, curves, pair_counts = np.linspace(0, 1, 501), [], []
    for stratum in np.unique(strata):
        cases, controls = (predicted[(strata == stratum) & (observed == code)] for code in (1, 0))
        if len(cases) and len(controls):
            cutoffs = np.r_[np.inf, np.unique(np.r_[cases, controls])[::-1]]
            rates = [1 - np.searchsorted(np.sort(x), cutoffs) / len(x) for x in (controls, cases)]
            curves.append(np.interp(false_positive_rates, *rates))
            pair_counts.append(len(cases) * len(controls))
    if curves:
        sensitivity = np.average(curves, 0, pair_counts)
        axes.plot(np.r_[0, false_positive_rates], np.r_[0, sensitivity], color=BLUE)
    axes.plot([0, 1], [0, 1], **GUIDE_STYLE)
    name = truncate_middle(name, MAX_LABEL_LENGTH)
    axes.set(xlabel="1 − specificity", ylabel=f"Sensitivity: {name}", title=title)


def plot_incidence(
    axes: Axes, curves: Mapping[str, pd.DataFrame], event: str, unit: str, title: str
) -> None:
    """Plot each group's cumulative incidence above a table of the numbers at risk.

    `curves` holds rows of kaplan_meier.csv, with `is_plotted` for those before the curve's end.
    """
    end_time = max(curve["time"][curve["is_plotted"]].max() for curve in curves.values()) or 1
    axes.locator_params("x", nbins=5, steps=[1, 2, 5, 10])
    ticks = np.array(axes.xaxis.get_major_locator().tick_values(0, end_time))
    ticks = ticks[(ticks >= 0) & (ticks <= end_time)]

    def write_cell(text: str, time: float, row: int, offset: float = 0, **style: Any) -> None:
        position = {"xycoords": ("data", "axes fraction"), "textcoords": "offset points"}
        options: dict[str, Any] = {"size": 7, "ha": "center", **position, **style}
        axes.annotate(text, (time, 0), (offset, -38 - 9 * row), annotation_clip=False, **options)

    write_cell("At risk", 0, 0, -14, ha="right")
    for row, (name, curve) in enumerate(curves.items(), start=1):
        colour, steps = (BLUE, "#59616e", ORANGE)[row - 1], curve[curve["is_plotted"]]
        label = f"{capitalize_first(name)} risk ({curve['events'].sum():,.0f} events)"
        axes.step(steps["time"], 1 - steps["survival"], where="post", color=colour, label=label)
        band = 1 - steps["survival_high"], 1 - steps["survival_low"]
        axes.fill_between(steps["time"], *band, step="post", color=colour, alpha=0.15, linewidth=0)
        write_cell(capitalize_first(name), 0, row, -14, ha="right", color=colour)
        at_risk = np.append(curve["at_risk"], 0)[np.searchsorted(curve["time"], ticks)]
        for time, count in zip(ticks, at_risk, strict=True):
            write_cell(f"{count:,.0f}", time, row, color=colour)
    axes.set(xlabel=capitalize_first(unit or "time"), xticks=ticks, ylim=(0, 1.02), title=title)
    axes.set_ylabel(f"Cumulative incidence of\n{truncate_middle(event, MAX_LABEL_LENGTH)}")
    axes.yaxis.set_major_formatter("{x:.0%}")
    axes.legend(loc="best", reverse=True)


def plot_strips(axes: Axes, groups: Mapping[str, pd.Series], label: str) -> None:
    """Plot the values of each of `groups` in a jittered row, with its median and quartiles."""
    style = _get_marker_style(3 * sum(map(len, groups.values())))
    for row, values in enumerate(groups.values()):
        low, median, high = values.quantile([0.25, 0.5, 0.75])
        jitter = np.random.default_rng(0).uniform(-0.25, 0.25, len(values))
        axes.scatter(values, row + jitter, color=BLUE, alpha=0.35, **style)
        axes.errorbar(median, row, xerr=[[median - low], [high - median]], fmt="ko")
    axes.axvline(0, **GUIDE_STYLE)
    label_rows(axes, [truncate_middle(str(name), 26) for name in groups])
    axes.set_xlabel(truncate_middle(label, MAX_LABEL_LENGTH))


def plot_intervals(
    axes: Axes,
    rows: pd.DataFrame,
    names: Sequence[str],
    measure: str,
    label: str,
    highlighted: Array,
) -> None:
    """Plot `measure` for each of `rows`, between `measure`_low and `measure`_high."""
    positions, colours = np.arange(len(rows)), np.where(highlighted, BLUE, GREY)
    if f"{measure}_low" in rows:
        axes.hlines(positions, rows[f"{measure}_low"], rows[f"{measure}_high"], colours.tolist())
    axes.scatter(rows[measure], positions, s=22, c=colours, zorder=3)
    axes.axvline(0.5 if measure in ("auc", "c_index") else 0, **GUIDE_STYLE)
    label_rows(axes, [truncate_middle(name, 30) for name in names])
    axes.set_xlabel(textwrap.fill(label, 30))
    axes.locator_params("x", nbins=4, steps=[1, 2, 5, 10])


def plot_tuning_curves(*panels: Axes, rows: pd.DataFrame) -> None:
    """Plot `rows` of tuning.csv, with one of `panels` for each parameter."""
    parameters = list(rows.groupby("parameter", sort=False))
    for axes, (parameter, curves) in zip(panels, parameters, strict=True):
        for index, (name, curve) in enumerate(curves.groupby("curve", sort=False)):
            cycle, colour_index = divmod(index, len(LINE_COLOURS))
            colour, dashes = LINE_COLOURS[colour_index], ("-", "--", ":")[cycle % 3]
            curve = curve.sort_values("value")
            axes.plot("value", "error", f".{dashes}", data=curve, color=colour, label=str(name))
        _mark_points(axes, curves[curves["chosen"]], "value", "error")
        if curves["value"].min() > 0 and curves["value"].max() > 20 * curves["value"].min():
            axes.set_xscale("log")
            axes.xaxis.set_major_formatter("{x:g}")
            axes.xaxis.minorticks_off()
        axes.set(xlabel=str(parameter).capitalize(), ylabel="Inner held-out error")
        if curves["curve"].nunique() > 1:
            axes.legend()


def plot_region_path(
    criterion_axes: Axes,
    term_axes: Axes,
    path: pd.DataFrame,
    selected: Mapping[int, str],
    criterion: str,
) -> None:
    """Plot the criterion and each region's norm along `path`; `selected` is in order of entry."""
    steps = path.drop_duplicates("step")
    criterion_axes.plot(steps["step"], steps["criterion"], ".-", color=BLUE)
    _mark_points(criterion_axes, steps[steps["chosen"]], "step", "criterion")
    norms = path.dropna(subset="label").pivot(index="step", columns="label", values="norm")
    norms = norms.reindex(steps["step"]).fillna(0)
    for label in norms.columns.difference(list(selected)):
        term_axes.plot(norms.index, norms[label], color="#c9ccd2", linewidth=0.7)
    for index, (label, name) in enumerate(selected.items()):
        colour = CATEGORY_COLOURS[index % len(CATEGORY_COLOURS)]
        term_axes.plot(
            norms.index, norms[label], color=colour, label=_format_legend_entry(name, 44)
        )
    if 0 < len(selected) <= len(CATEGORY_COLOURS):
        term_axes.figure.legend(loc="outside lower center", ncols=3, handlelength=1)
    for axes, label in ((criterion_axes, criterion), (term_axes, "Size of the region's term")):
        axes.axvline(steps["step"][steps["chosen"]].max(), **GUIDE_STYLE)
        axes.set(xlabel="Step", ylabel=label)
        axes.locator_params("x", nbins=6, integer=True, min_n_ticks=1)


def plot_embedding(
    *panels: Axes,
    scores: Array,
    outcome: Array | None = None,
    name: str = "",
    classes: Sequence[str] = (),
) -> None:
    """Plot the first of (n, r) `scores` against the next two; `classes` names outcomes 0 and 1."""
    y_indices = list(range(1, min(scores.shape[1], 3)))
    for axes, y_index in zip(panels, y_indices or [0], strict=True):
        points = scores[:, [0, y_index]]
        if not y_index:
            points[:, 1] = points[:, 0].argsort().argsort() + 1
        _plot_by_outcome(axes, points, outcome, classes)
        axes.set(xlabel="Axis c1", ylabel=f"Axis c{y_index + 1}" if y_index else "Rank")
        axes.locator_params(nbins=5)
    figure = panels[0].figure
    if classes:
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper right", ncols=2)
    elif outcome is not None:
        label = truncate_middle(name, MAX_LABEL_LENGTH)
        figure.colorbar(panels[-1].collections[-1], label=label, aspect=30)


def plot_null_distribution(axes: Axes, null: Array, observed: float, title: str) -> None:
    counts, edges = np.histogram(null, bins=min(30, max(5, len(null) // 4)))
    axes.stairs(counts, edges, fill=True, color=GREY, label="Permuted")
    axes.axvline(observed, color=ORANGE, label="Observed")
    axes.set(xlabel="Held-out test statistic", ylabel="Permutations", title=title)
    axes.locator_params("y", nbins=5, integer=True)
    axes.legend()


def plot_distribution(axes: Axes, values: pd.Series, name: str) -> None:
    """Plot a histogram of numeric `values`, or the counts of the most frequent categories."""
    name = truncate_middle(name, MAX_LABEL_LENGTH)
    if is_numeric_dtype(values) and values.nunique() > 2:
        # Integer scores get one bin each, because other widths alias.
        low, high = values.min(), values.max()
        is_discrete = (values % 1 == 0).all() and high - low <= 60
        counts, edges = np.histogram(values, np.arange(low - 0.5, high + 1) if is_discrete else 30)
        axes.stairs(counts, edges, fill=True, color=BLUE)
        axes.set(xlabel=name, ylabel="Scans")
        axes.locator_params("y", nbins=5, integer=True)
    else:
        sizes = values.value_counts().head(12)
        axes.barh(range(len(sizes)), sizes, color=BLUE)
        label_rows(axes, [truncate_middle(str(level), 20) for level in sizes.index])
        axes.set(xlabel="Scans", title=name)


def plot_scan_similarity(axes: Axes, scans: pd.DataFrame, flagged: pd.Series) -> None:
    x, y = scans["intensity"], scans["correlation"].fillna(0)
    axes.scatter(x[~flagged], y[~flagged], color=BLUE, alpha=0.6, **_get_marker_style(len(scans)))
    axes.scatter(x[flagged], y[flagged], color=ORANGE, marker="x", s=24)
    axes.set(xlabel="Mean value", ylabel="Correlation with the mean image")


def _get_marker_style(point_count: int) -> dict[str, Any]:
    size = np.clip(3000 / point_count, 2, 16)
    return {"s": size, "linewidths": 0, "rasterized": point_count > 2000}


def _format_legend_entry(text: str, max_length: int) -> str:
    """Prefix a space, because matplotlib hides an entry that starts with an underscore."""
    return " " + truncate_middle(text, max_length)


def _mark_points(axes: Axes, rows: pd.DataFrame, x: str, y: str) -> None:
    axes.scatter(rows[x], rows[y], s=90, facecolors="none", edgecolors="black", zorder=3)


def _plot_by_outcome(
    axes: Axes, points: Array, outcome: Array | None, classes: Sequence[str]
) -> None:
    style = _get_marker_style(len(points))
    if outcome is None:
        axes.scatter(*points.T, color=BLUE, alpha=0.7, **style)
        return
    is_observed = ~np.isnan(outcome)
    axes.scatter(*points[~is_observed].T, color="#d5d8dd", **style)
    if not classes:
        x, y = points[is_observed].T
        axes.scatter(x, y, c=outcome[is_observed], cmap="viridis", **style)
    for code, (name, colour) in enumerate(zip(classes, (BLUE, ORANGE), strict=False)):
        label = _format_legend_entry(name, 20)
        axes.scatter(*points[outcome == code].T, color=colour, alpha=0.75, label=label, **style)
