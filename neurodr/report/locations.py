"""The anatomical names of clusters and eigenimages."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from neurodr.arrays import Array
from neurodr.formatting import format_coordinates, format_significant, join_with_and
from neurodr.report.maps import BrainMap
from neurodr.results.run import Run
from neurodr.spaces.atlas import Atlas

Row = Mapping[Any, Any]

_MAX_NAMES = 3
_MIN_NAMED_FRACTION, _SUFFICIENT_FRACTION = 0.5, 0.75  # of a cluster, for regions to name it
_SIDES = {"left": "on the left", "right": "on the right", "both": "on both sides"}


def compute_region_fractions(
    atlas: Atlas | None, columns: Array, masses: Array
) -> dict[str, float]:
    """Return the fraction of `masses` at `columns` in each of the few regions that hold most."""
    if atlas is None:
        return {}
    labels, indices = np.unique(atlas.labels[columns], return_inverse=True)
    fractions = np.bincount(indices, masses) / masses.sum()
    leading: dict[str, float] = {}
    for index in np.argsort(-fractions, kind="stable"):
        if len(leading) == _MAX_NAMES or sum(leading.values()) >= _SUFFICIENT_FRACTION:
            break
        if labels[index]:
            leading[atlas.names[labels[index]]] = fractions[index]
    return leading


def describe_cluster(cluster: Row, fractions: Mapping[str, float], peaks: Sequence[Row]) -> str:
    """Name a cluster by its regions if they hold half of it, and otherwise by its peaks.

    Parameters
    ----------
    cluster : mapping
        A row of clusters.csv. A table's feature is named by its column.
    fractions : mapping
        From `compute_region_fractions`.
    peaks : sequence of mapping
        The cluster's rows of peaks.csv, strongest first.
    """
    prefix = f"{measure}: " if (measure := _get_text(cluster, "peak_measure")) else ""
    if name := _get_text(cluster, "peak_name"):
        return name if name.startswith(prefix) else prefix + name
    side = _SIDES.get(_get_text(cluster, "side"), "")
    extent = f"{prefix}{_format_cluster_size(cluster)} {side}".strip()
    if sum(fractions.values()) >= _MIN_NAMED_FRACTION:
        regions = [f"{name} ({fraction:.0%})" for name, fraction in fractions.items()]
        return f"{extent}, in {join_with_and(regions)}"
    names = list(dict.fromkeys(filter(None, (_get_text(peak, "peak_region") for peak in peaks))))
    preposition = "in" if names else "at x, y, z ="
    names = (names or [f"({format_peak(peak)})" for peak in peaks])[:_MAX_NAMES]
    noun = "peaks" if len(names) > 1 else "its peak"
    return f"{extent}, with {noun} {preposition} {join_with_and(names)}"


def format_peak(row: Row) -> str:
    """Format the peak coordinates of `row` in mm; empty for a table's feature."""
    millimetres = [row.get(f"peak_{axis}", np.nan) for axis in "xyz"]
    return "" if np.isnan(millimetres).any() else format_coordinates(millimetres)


def _format_cluster_size(cluster: Row) -> str:
    for column, divisor, unit in ("volume_mm3", 1000, "mL"), ("area_mm2", 100, "cm²"):
        if (size := cluster.get(column, 0) / divisor) > 0:
            number = f"{size:.2g}" if size < 99.5 else format_significant(size)
            return f"{number}\N{NO-BREAK SPACE}{unit}"
    return ""


def _get_text(row: Row, column: str) -> str:
    return "" if pd.isna(value := row.get(column)) else str(value)


def build_component_names(run: Run, maps: Sequence[BrainMap]) -> dict[str, str]:
    """Name each row of components.csv as "c1: its regions", given its eigenimage in `maps`."""
    names = {}
    for row, brain_map in zip(run.get_table("components").to_dict("records"), maps, strict=True):
        columns = np.flatnonzero(brain_map.values)
        if not (name := _get_text(row, "name") or "empty" * (len(columns) == 0)):
            masses = np.square(brain_map.values[columns], dtype=float)
            regions = list(compute_region_fractions(run.atlas, columns, masses))[:2]
            name = ", ".join(regions) or f"peak at {format_peak(row)}"
        names[row["component"]] = f"{row['component']}: {name}"
    return names
