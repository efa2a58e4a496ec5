"""A short anatomical name for a map, from the atlas regions that hold most of it."""

import re

import numpy as np

from neurodr.arrays import Array
from neurodr.spaces.atlas import Atlas
from neurodr.spaces.region_names import split_hemisphere

_MAX_REGIONS = 3
_MIN_LABELLED = 0.1  # of the map's sum of squares, for the map to have a name
_MIN_COVERAGE = 0.5  # of the map's sum of squares, after which no further region is named
_MIN_LATERALITY = 0.8  # of the named regions' sum of squares, for a map to be left or right


def format_map_name(values: Array, atlas: Atlas) -> str:
    """Name the (p,) `values` by the regions of `atlas`, as in "bilateral cuneus, lingual".

    Regions are ranked by their sum of squares over both hemispheres. The name is empty if the map
    lies almost wholly outside the regions, as in a measure that has none.
    """
    is_inside = (values != 0) & (atlas.labels > 0)
    squares = np.square(values, dtype=float)
    if squares[is_inside].sum() <= _MIN_LABELLED * squares.sum():
        return ""
    labels, codes = np.unique(atlas.labels[is_inside], return_inverse=True)
    weights = np.bincount(codes, squares[is_inside])
    hemispheres, names = np.array([_split_region_name(atlas.names[label]) for label in labels]).T
    regions, region_codes = np.unique(names, return_inverse=True)
    totals = np.bincount(region_codes, weights)
    order = np.argsort(-totals, kind="stable")
    preceding_totals = totals[order].cumsum() - totals[order]
    named = order[preceding_totals < _MIN_COVERAGE * totals.sum()][:_MAX_REGIONS]
    laterality = _format_laterality(weights * np.isin(region_codes, named), hemispheres)
    return f"{laterality} {', '.join(regions[named])}".strip()


def _split_region_name(name: str) -> tuple[str, str]:
    """Return the hemisphere in `name` ("L", "R" or ""), and `name` without it."""
    hemisphere, template = split_hemisphere(name)
    return hemisphere, re.sub(r"[\W_]*\*[\W_]*", " ", template).strip() if hemisphere else name


def _format_laterality(weights: Array, hemispheres: Array) -> str:
    """Return "left", "right" or "bilateral" for `weights` in `hemispheres`; else ""."""
    left, right = (weights[hemispheres == hemisphere].sum() for hemisphere in "LR")
    if left + right <= weights.sum() / 2:
        return ""
    if max(left, right) < _MIN_LATERALITY * (left + right):
        return "bilateral"
    return "left" if left > right else "right"
