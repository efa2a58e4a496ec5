"""Charts that compare scans with a reference. Like `charts`, it does not import matplotlib."""

import textwrap
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from neurodr.arrays import Array
from neurodr.formatting import capitalize_first, format_significant, truncate_middle
from neurodr.report.charts import BLUE, GREY, ORANGE, plot_strips

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LABEL_WIDTH = 26  # characters


def plot_tail_fractions(*panels: Axes, scans: pd.DataFrame) -> None:
    """Plot the percentage of extreme z scores in each of `scans`, with a panel for each tail."""
    for axes, tail in zip(panels, ("below", "above"), strict=True):
        groups = scans.groupby("group")[f"fraction_{tail}"]
        values = {str(name): 100 * fractions for name, fractions in groups}
        plot_strips(axes, values, f"z scores {tail} {'−' * (tail == 'below')}1.96 (%)")


def plot_centile_curves(*panels: Axes, curves: Mapping[str, pd.DataFrame]) -> None:
    """Plot `curves`, the rows of centile_curves.csv by feature, with a panel for each."""
    for axes, (feature, curve) in zip(panels, curves.items(), strict=True):
        for low, high in ("2.5", "97.5"), ("16", "84"):
            bounds = curve[f"centile_{low}"], curve[f"centile_{high}"]
            axes.fill_between(curve["value"], *bounds, color=GREY, alpha=0.25, linewidth=0)
        axes.plot(curve["value"], curve["centile_50"], color=BLUE)
        axes.set(xlabel=curve["covariate"].iloc[0], title=truncate_middle(str(feature), 36))


def format_signed(value: float) -> str:
    return "+" * bool(value > 0) + format_significant(value)


def _wrap_label(text: str) -> str:
    """Wrap `text` onto at most two lines, keeping its end, which may name the hemisphere."""
    first, *others = textwrap.wrap(text, _LABEL_WIDTH) or [""]
    return f"{first}\n{truncate_middle(' '.join(others), _LABEL_WIDTH)}".strip()


def plot_contributions(axes: Axes, bars: pd.Series, unit: str) -> None:
    positions = np.arange(len(bars))
    labels = [_wrap_label(str(term)) for term in bars.index]
    container = axes.barh(positions, bars, color=np.where(bars > 0, ORANGE, BLUE).tolist())
    axes.bar_label(container, list(map(format_signed, bars)), padding=2, fontsize=6.5)
    axes.set_yticks(positions, labels, fontsize=6.5)
    axes.axvline(0, color=GREY, linewidth=0.6)
    axes.use_sticky_edges = False
    axes.margins(x=0.4)
    axes.invert_yaxis()
    axes.set_xlabel(capitalize_first(unit))
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)


def plot_position(axes: Axes, percentiles: Array, row: pd.Series, quantity: str) -> None:
    """Draw the distribution of the training `percentiles`, and the prediction in `row`."""
    axes.hist(percentiles, bins=12, color=GREY, alpha=0.5, label="Training cohort")
    if pd.notna(row.get("predicted_low")):
        limits = row["predicted_low"], row["predicted_high"]
        axes.axvspan(*limits, color=BLUE, alpha=0.15, linewidth=0, label="95% interval")
    axes.axvline(row["predicted"], color=BLUE, label="This scan")
    axes.set(xlabel=f"Predicted {quantity}", yticks=[])
    axes.spines["left"].set_visible(False)
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, columnspacing=1)
