"""Charts of maps, of their clusters and of modes. Like `charts`, it does not import matplotlib."""

from collections.abc import Sequence
from itertools import cycle
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from neurodr.arrays import Array
from neurodr.formatting import truncate_middle
from neurodr.report.charts import (
    BLUE,
    GREY,
    GUIDE_STYLE,
    LINE_COLOURS,
    MAX_LABEL_LENGTH,
    ORANGE,
    label_rows,
    plot_intervals,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_LEVELS = 6  # a numeric column with more values is drawn as continuous


def plot_feature_bars(
    axes: Axes,
    values: Array,
    supported: Array | None,
    names: Sequence[str],
    unit: str,
    direction_labels: Sequence[str],
    threshold: float | None,
) -> None:
    """Plot a bar for each of `values`: outlined if it is `supported`, and faded if it is not."""
    colours = [ORANGE if value > 0 else BLUE for value in values]
    opacities = np.ones(len(values)) if supported is None else np.where(supported, 1, 0.3)
    axes.barh(
        np.arange(len(values)),
        values,
        color=list(zip(colours, opacities, strict=True)),
        edgecolor="black",
        linewidth=0 if supported is None else 0.5 * supported,
    )
    label_rows(axes, [truncate_middle(name, 34) for name in names])
    axes.set_xlabel(unit)
    axes.axvline(0, color="black", linewidth=0.6)
    axes.locator_params(axis="x", nbins=4)
    handles = []
    for sign, colour, label in zip((-1, 1), (BLUE, ORANGE), direction_labels, strict=True):
        if (sign * values > 0).any():
            handles += axes.fill([], [], color=colour, label=label)
            if threshold:
                axes.axvline(sign * threshold, **GUIDE_STYLE | {"zorder": 3})
    if any(direction_labels):
        axes.legend(handles=handles, loc="lower right", bbox_to_anchor=(1, 1), handlelength=1)


def plot_heat_map(axes: Axes, matrix: Array, titles: Sequence[str]) -> None:
    """Plot the rows of `matrix`, in [-1, 1], with the columns grouped by their strongest row."""
    magnitudes = np.abs(matrix)
    order = np.lexsort([-magnitudes.max(axis=0), magnitudes.argmax(axis=0)])
    axes.imshow(matrix[:, order], "RdBu_r", aspect="auto", interpolation="none", vmin=-1, vmax=1)
    label_rows(axes, [truncate_middle(title, 70) for title in titles])
    axes.set(xticks=[], xlabel="Regions, grouped by row. Red is positive, blue negative.")


def plot_mode_loadings(
    *panels: Axes, loadings: pd.DataFrame, labels: Sequence[str], held_count: int
) -> None:
    """Plot each mode's `loadings`; only the first `held_count` modes can be highlighted."""
    for index, (_, rows) in enumerate(loadings.groupby("mode")):
        excludes_zero = (rows["loading_low"] > 0) | (rows["loading_high"] < 0)
        highlighted = excludes_zero.to_numpy() & (index < held_count)
        plot_intervals(panels[index], rows, labels, "loading", "Loading", highlighted)
        panels[index].set(title=f"Mode {index + 1}", xlim=(-1.05, 1.05))


def is_categorical(values: pd.Series) -> bool:
    return not is_numeric_dtype(values) or values.nunique() <= _MAX_LEVELS


def plot_cluster_means(
    axes: Axes,
    means: pd.Series,
    x: pd.Series,
    groups: pd.Series | None,
    subjects: pd.Series | None,
    title: str,
    degree: int,
) -> None:
    """Plot `means` against `x`, with each of `groups` summarised, and `subjects` joined by lines.

    A discrete `x` has the mean at each level, and a continuous one a polynomial of `degree`.
    """
    positions, is_discrete = x, is_categorical(x)
    if is_discrete:
        codes, levels = pd.factorize(x, sort=True)
        positions = pd.Series(codes, x.index, float)
        names = [f"{level:g}" if isinstance(level, float) else str(level) for level in levels]
        axes.set_xticks(range(len(levels)), [truncate_middle(name, 18) for name in names])
        axes.set_xlim(-0.5, len(levels) - 0.5)
    points = pd.DataFrame({"x": positions, "y": means, "group": 0 if groups is None else groups})
    if subjects is not None:
        # One line with NaN between subjects is far faster to draw than a line for each.
        breaks = pd.DataFrame({"subject": subjects.unique()})
        paths = pd.concat([points.assign(subject=subjects), breaks]).sort_values(["subject", "x"])
        axes.plot(paths["x"], paths["y"], color=GREY, linewidth=0.4, alpha=0.5, zorder=0)
    rng = np.random.default_rng(0)
    size, is_large = np.clip(2000 / len(points), 2, 12), len(points) > 5000
    for (name, group), colour in zip(points.groupby("group"), cycle(LINE_COLOURS)):
        jitter = rng.uniform(-0.15, 0.15, len(group)) if is_discrete and subjects is None else 0
        axes.scatter(
            group["x"] + jitter, group["y"], size, colour, alpha=0.5, lw=0, rasterized=is_large
        )
        summary = group.groupby("x")["y"].mean()
        if not is_discrete and len(summary) > degree:
            fit = np.polynomial.Polynomial.fit(group["x"], group["y"], degree)
            grid, fitted = fit.linspace()
            summary = pd.Series(fitted, grid)
        marker = "D" if is_discrete else ""
        axes.plot(summary, color=colour, marker=marker, ms=4, mec="black", label=str(name))
    if groups is not None:
        axes.legend(title=truncate_middle(str(groups.name), MAX_LABEL_LENGTH))
    axes.set(
        xlabel=truncate_middle(str(x.name), MAX_LABEL_LENGTH),
        ylabel="Adjusted value",
        title=truncate_middle(title, 44),
    )
