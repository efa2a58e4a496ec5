"""The clusters and peaks of a map on any space, and the names of the regions that they overlap."""

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from neurodr.arrays import Array
from neurodr.inference.verdict import ALPHA
from neurodr.solvers.graph import Graph
from neurodr.spaces.atlas import Atlas
from neurodr.spaces.base import Space
from neurodr.spaces.region_names import split_hemisphere

_MIN_NAMED_FRACTION = 0.05  # of a cluster, for a region or a hemisphere to be named
_MAX_NAMED_REGIONS = 8
_HEMISPHERE_NAMES = {-1: "left", 1: "right"}
_MIN_PEAK_DISTANCE_MM = 8.0
_MAX_PEAKS_PER_CLUSTER = 10  # besides the highest peak of each further region


def label_clusters(values: Array, graph: Graph) -> Array:
    """Number the connected same-sign sets of (p,) `values` from 1, by falling sum of squares."""
    signs = np.sign(values)
    first, second = graph.edges.T
    joined = signs[first] * signs[second] > 0
    adjacency = coo_array((joined[joined], (first[joined], second[joined])), (len(values),) * 2)
    is_nonzero = signs != 0
    components = pd.factorize(connected_components(adjacency, directed=False)[1][is_nonzero])[0]
    masses = np.bincount(components, np.square(values[is_nonzero], dtype=float))
    labels = np.zeros(len(values), int)
    labels[is_nonzero] = 1 + np.argsort(-masses, kind="stable").argsort()[components]
    return labels


def build_cluster_table(
    values: Array,
    space: Space,
    atlas: Atlas | None = None,
    logp: Array | None = None,
    max_count: int | None = None,
    labels: Array | None = None,
) -> pd.DataFrame:
    """Return a row for each of the `max_count` strongest clusters of the (p,) map `values`.

    `logp` is −log10 of each feature's family-wise p-value. A cluster has its smallest p-value, and
    its peak is significant if any of its features is. `labels` default to the space's adjacency.
    """
    labels = label_clusters(values, space.graph) if labels is None else labels
    labels = np.where(labels <= (max_count or len(values)), labels, 0)
    ordered = np.argsort(labels, kind="stable")
    members = np.split(ordered, np.cumsum(np.bincount(labels)))[1:-1]
    peaks = find_cluster_peaks(values, labels, logp)
    sizes, hemispheres = space.sizes, compute_hemisphere_codes(space)
    return pd.DataFrame(
        {
            "cluster": labels[peaks],
            "direction": np.where(values[peaks] > 0, "positive", "negative"),
            "n_voxels": np.array([len(columns) for columns in members], int),
            **{
                name: [extent[columns].sum() for columns in members]
                for name, extent in space.extents.items()
            },
            **describe_peaks(peaks, values, space, atlas),
            "regions": [
                format_region_overlap(columns, sizes[columns], atlas, hemispheres)
                for columns in members
            ],
            "side": [
                _describe_hemisphere(hemispheres[columns], sizes[columns]) for columns in members
            ],
            "p_fwe": [
                np.nan if logp is None else 10.0 ** -logp[columns].max() for columns in members
            ],
        }
    )


def find_cluster_peaks(values: Array, labels: Array, logp: Array | None = None) -> Array:
    """Return the index of each cluster's largest |value|, among those significant by `logp`."""
    columns = np.flatnonzero(labels)
    keys = [-np.abs(values[columns]), labels[columns]]
    if logp is not None:
        keys.insert(1, logp[columns] < np.float32(-np.log10(ALPHA)))
    ordered = columns[np.lexsort(keys)]
    return ordered[np.unique(labels[ordered], return_index=True)[1]]


def find_local_peaks(
    values: Array, labels: Array, graph: Graph, space: Space, atlas: Atlas | None
) -> Array:
    """Return the indices of the local maxima of |`values`| to report, by cluster and then height.

    A cluster lists its highest few, and the highest in each other region of `atlas`. A maximum
    close to a higher listed one is omitted.
    """
    order = np.lexsort([-np.abs(values), labels])
    ranks, is_peak = order.argsort(), labels > 0
    first, second = graph.edges[labels[graph.edges[:, 0]] == labels[graph.edges[:, 1]]].T
    is_peak[np.where(ranks[first] > ranks[second], first, second)] = False
    candidates = order[is_peak[order]]
    points = space.locate_columns(candidates).reindex(columns=["x", "y", "z"]).to_numpy(float)
    regions = atlas.labels[candidates] if atlas else np.zeros(len(candidates), int)
    by_cluster: dict[int, list[int]] = {}
    for index, label in enumerate(labels[candidates].tolist()):
        listed = by_cluster.setdefault(label, [])
        if len(listed) < _MAX_PEAKS_PER_CLUSTER or regions[index] not in (0, *regions[listed]):
            distances = np.linalg.norm(points[listed] - points[index], axis=1)
            if not (distances < _MIN_PEAK_DISTANCE_MM).any():
                listed.append(index)
    return candidates[[index for listed in by_cluster.values() for index in listed]]


def describe_peaks(peaks: Array, values: Array, space: Space, atlas: Atlas | None) -> pd.DataFrame:
    """Return the value, location and region of each feature index in `peaks`."""
    table = space.locate_columns(peaks).reset_index(drop=True)
    table.insert(0, "value", values[peaks])
    table["region"] = [
        atlas.names.get(int(atlas.labels[peak]), "") if atlas else "" for peak in peaks
    ]
    return table.add_prefix("peak_")


def compute_hemisphere_codes(space: Space) -> Array:
    """Return (p,) codes: -1 on the subject's left, 1 on the right, 0 on the midline or unknown."""
    locations = space.locate_columns(np.arange(space.n_features))
    codes = np.zeros(len(locations), int)
    if "x" in locations:
        # If the origin is a corner of the image, x = 0 is not the midline.
        plane = locations[["x", "y"]]
        if ((plane.min() < 0) & (plane.max() > 0)).any():
            codes = np.sign(locations["x"].fillna(0)).to_numpy(int, copy=True)
    for column in locations.columns.intersection(["hemisphere", "name"]):
        names = locations[column]
        parsed = names.map({name: split_hemisphere(name)[0] for name in names.dropna().unique()})
        codes[parsed == "L"], codes[parsed == "R"] = -1, 1
    return codes


def format_region_overlap(
    columns: Array, masses: Array, atlas: Atlas | None, hemispheres: Array
) -> str:
    """Format the regions with most of the `masses` of `columns`, as "Name (40%); ...".

    The leading region of each hemisphere that has part of the mass is always included.
    """
    if atlas is None or not (labels := atlas.labels[columns]).any():
        return ""
    region_labels, codes = np.unique(labels, return_inverse=True)
    masses = np.where(labels > 0, masses / masses.sum(), 0)
    fractions = np.bincount(codes, masses)
    ranked = np.argsort(-fractions, kind="stable")
    min_fraction = min(_MIN_NAMED_FRACTION, fractions.max() / 2)
    named = {index for index in ranked[:_MAX_NAMED_REGIONS] if fractions[index] >= min_fraction}
    for hemisphere in _find_hemispheres(hemispheres[columns], masses):
        named.add(np.bincount(codes, masses * (hemispheres[columns] == hemisphere)).argmax())
    return "; ".join(
        f"{atlas.names[region_labels[index]]} ({fractions[index]:.0%})"
        for index in ranked
        if index in named
    )


def _find_hemispheres(hemispheres: Array, masses: Array) -> list[int]:
    """Return the codes in `hemispheres` that have enough of `masses` to be named."""
    min_mass = _MIN_NAMED_FRACTION * masses.sum()
    return [code for code in _HEMISPHERE_NAMES if masses[hemispheres == code].sum() >= min_mass]


def _describe_hemisphere(hemispheres: Array, masses: Array) -> str:
    names = [_HEMISPHERE_NAMES[code] for code in _find_hemispheres(hemispheres, masses)]
    return "both" if len(names) > 1 else "".join(names)
