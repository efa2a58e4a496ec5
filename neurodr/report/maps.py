"""A run's maps, each with the text that a figure of it needs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd

from neurodr.arrays import Array
from neurodr.inference.verdict import ALPHA
from neurodr.report.labels import describe_direction, describe_image_increase, get_target_details
from neurodr.results.files import EIGENIMAGES
from neurodr.results.run import Run, RunTarget
from neurodr.spaces.base import Space

TOP_PERCENT = 10
MIN_SIGNIFICANT_LOGP = float(np.float32(-np.log10(ALPHA)))  # maps are stored as float32
_MIN_DENSE_FRACTION = 0.3

CORRECTIONS = {"tfce": "TFCE", "fwe": "maximum t", "fdr": "Benjamini-Hochberg"}
# By the prefix of a map's file name: the colour bar's title, and the caption.
_SIGNED_MAPS = {
    "pattern": (
        "Forward pattern",
        "How the scans vary with the predicted {target}, whether or not the model uses that.",
    ),
    "weights": (
        "Weight",
        "The model's mean slope for {target} on each {noun}, with the others fixed. A weight may "
        "only cancel noise elsewhere, so its sign is not the direction of an association.",
    ),
    "z": ("z", "How far each {noun}'s link with {target} departs from the brain-wide effect."),
    "t": ("t", "Each {noun}'s link with {target}, before any correction."),
    "effect_size": ("Effect size", "The size of each {noun}'s link with {target}."),
}
_LOG_P_MAPS = {
    "logp": "family-wise, beyond the brain-wide effect",
    "logp_pattern": "family-wise",
    "logp_tfce": "family-wise, TFCE",
    "logp_fwe": "family-wise, maximum statistic",
    "logp_fdr": "false discovery rate",
}
_EIGENIMAGE_CAPTIONS = {
    "inclusion": "The estimated outline of the damage that affects {target}.",
    "foci": "The foci for {target}: estimated outlines of what stands out from the background.",
    "pattern": "The pattern for {target}: where the association is strongest. No focus stands out.",
}


@dataclass(frozen=True, eq=False)
class BrainMap:
    values: Array  # (p,)
    title: str
    stem: str  # of its figure's file name
    unit: str  # the colour bar's title
    caption: str = ""
    direction_labels: tuple[str, ...] = ("", "")  # the meaning of negative and positive values
    scale: Literal["signed", "positive", "fraction", "sign", "regions"] = "signed"
    legend: tuple[str, ...] = ()  # for "regions": the names of the values 1, 2, ...
    slice_weights: Array | None = None  # (p,) replaces the values in the choice of slices
    supported: Array | None = None  # (p,) bool: these columns are outlined, and others faded
    threshold: float | None = None  # an absolute value to mark on the colour bar
    notes: tuple[str, ...] = ()  # printed inside the figure

    @property
    def is_empty(self) -> bool:
        return not (self.values.any() or (self.supported is not None and self.supported.any()))

    def add_notes(self, *notes: str) -> BrainMap:
        return replace(self, notes=(*self.notes, *notes))


@dataclass(frozen=True)
class TargetMaps:
    by_kind: dict[str, BrainMap]  # non-empty maps, the main one first
    selected: Array  # (p,) the main map, or its top `TOP_PERCENT` if the method selects nothing
    is_top_percent: bool

    @property
    def main(self) -> BrainMap | None:
        return next(iter(self.by_kind.values()), None)


def is_dense(values: Array) -> bool:
    return bool(np.count_nonzero(values) > _MIN_DENSE_FRACTION * len(values))


def threshold_top_percent(values: Array) -> Array:
    """Zero all but the largest `TOP_PERCENT` of |values|. Ties are dropped, unless all tie."""
    magnitudes = np.abs(values)
    cutoff = np.percentile(magnitudes, 100 - TOP_PERCENT)
    return values * ((magnitudes > cutoff) | (magnitudes == magnitudes.max()))


def select_leading_indices(signs: Array, supported: Array, count: int) -> Array:
    """Select `count` of n items that are sorted strongest first; return ascending indices.

    Supported items come first, taken from each value of `signs` in turn, so that truncation never
    hides a direction.
    """
    rank_within_sign = pd.Series(supported).groupby(signs).cumsum().to_numpy()
    return np.sort(np.lexsort([rank_within_sign * supported, ~supported])[:count])


def load_target_maps(run: Run, target: RunTarget) -> TargetMaps:
    stored = dict(_load_stored_maps(run, target))
    is_association = run.kind == "associate"
    select = _select_significant if is_association else _select_by_model
    selection = dict(select(run, target, stored))
    by_kind = {
        kind: brain_map
        for kind, brain_map in (selection | stored | selection).items()
        if not brain_map.is_empty
    }
    if not by_kind:
        return TargetMaps(by_kind, np.zeros(run.space.n_features), False)
    main_kind, main = next(iter(by_kind.items()))
    if main_kind in selection:
        return TargetMaps(by_kind, main.values, False)
    # If no column of an association is significant, none is selected.
    return TargetMaps(by_kind, threshold_top_percent(main.values) * (not is_association), True)


def load_component_maps(run: Run, target: RunTarget, stem: str) -> list[Array]:
    """Load the maps under `stem` whose rows of components.csv were fitted to `target` alone."""
    rows = run.get_table("components", target).index
    return [values for row, values in enumerate(run.iter_maps(stem)) if row in rows]


def load_eigenimage_maps(run: Run) -> list[BrainMap]:
    """Load one map for each row of components.csv."""
    names = run.get_table("components")["component"]
    maps = []
    for name, values in zip(names, run.iter_maps(EIGENIMAGES), strict=False):
        stem, unit = f"eigenimage_{name}", f"Loading on {name}"
        brain_map = BrainMap(values, name, stem, unit, f"Eigenimage {name}.")
        maps.append(replace(brain_map, scale="positive") if values.min() >= 0 else brain_map)
    return maps


def build_mask_map(space: Space) -> BrainMap:
    caption = f"What was analysed: {space.n_features:,} {space.nouns[1]}."
    return BrainMap(np.ones(space.n_features), "", "mask", "", caption, scale="regions")


def build_overlap_map(counts: Array) -> BrainMap:
    caption = (
        f"Lesion overlap: how many subjects have damage at each voxel, at most "
        f"{counts.max():,.0f}. Where few do, an effect can hardly be found."
    )
    return BrainMap(counts, "Overlap", "overlap", "Subjects with damage", caption, scale="positive")


def build_signed_map(
    run: Run, target: RunTarget, kind: str, values: Array, unit: str, caption: str
) -> BrainMap:
    """Label (p,) `values` that are positive where the scans go with a higher `target`.

    `caption` may hold the placeholders {target} and {noun}.
    """
    labels = tuple(str(describe_direction(run, target, sign)) for sign in ("negative", "positive"))
    caption = caption.format(target=target.quantity, noun=run.space.nouns[0])
    return BrainMap(
        values, f"{unit}: {target.label}", f"{kind}_{target.stem}", unit, caption, labels
    )


def get_cluster_correction(run: Run) -> str:
    """Return the key of `CORRECTIONS` that defines an association's clusters."""
    correction = run.details["clusters_by"].removeprefix("logp_")
    # Without neighbours, TFCE is a monotonic function of t.
    return "fwe" if correction == "tfce" and run.space.kind == "features" else correction


def _load_stored_maps(run: Run, target: RunTarget) -> Iterator[tuple[str, BrainMap]]:
    def build_unsigned_map(kind: str, values: Array, unit: str, caption: str) -> BrainMap:
        title, stem = f"{unit}: {target.label}", f"{kind}_{target.stem}"
        return BrainMap(values, title, stem, unit, caption, scale="positive")

    if (values := run.load_target_map(target, "f")) is not None:
        yield "f", build_unsigned_map("f", values, "F", f"The F statistic for {target.label}.")
    is_unsigned = values is not None
    for kind, (unit, caption) in _SIGNED_MAPS.items():
        if not is_unsigned and (values := run.load_target_map(target, kind)) is not None:
            brain_map = build_signed_map(run, target, kind, values, unit, caption)
            yield kind, _label_conditional_directions(run, target, kind, brain_map)
    if (values := run.load_target_map(target, "inclusion")) is not None:
        caption = f"The posterior probability that damage to each voxel affects {target.label}."
        brain_map = build_unsigned_map("inclusion", values, "Inclusion probability", caption)
        yield "inclusion", replace(brain_map, scale="fraction")
    for kind, correction in _LOG_P_MAPS.items():
        if (values := run.load_target_map(target, kind)) is not None:
            caption = f"Corrected p-values for {target.label} ({correction})."
            brain_map = replace(
                build_unsigned_map(kind, values, f"−log10 p, {correction}", caption),
                supported=values >= MIN_SIGNIFICANT_LOGP,
                threshold=MIN_SIGNIFICANT_LOGP,
            )
            yield kind, brain_map.add_notes(f"The mark is p = {ALPHA}; higher p is faded.")


def _label_conditional_directions(
    run: Run, target: RunTarget, kind: str, brain_map: BrainMap
) -> BrainMap:
    """Relabel the maps whose sign is conditional on the rest of the brain."""
    if kind == "weights":
        subject = describe_image_increase(run)
        labels = [f"{subject}: {way} predicted {target.quantity}" for way in ("lower", "higher")]
    elif kind == "z":
        labels = [f"{label}, given the rest of the brain" for label in brain_map.direction_labels]
    else:
        return brain_map
    return replace(brain_map, direction_labels=tuple(labels))


def _select_significant(
    run: Run, target: RunTarget, stored: dict[str, BrainMap]
) -> Iterator[tuple[str, BrainMap]]:
    """Yield the statistic where the test that defines the clusters is significant."""
    statistic = stored.get("f") or stored["t"]
    is_significant = stored[run.details["clusters_by"]].values >= MIN_SIGNIFICANT_LOGP
    brain_map = replace(
        statistic,
        values=statistic.values * is_significant,
        title=f"Significant {statistic.title}",
        stem=f"significant_{target.stem}",
        caption=f"Each {run.space.nouns[0]}'s link with {target.quantity}.",
    )
    yield "significant", brain_map


def _select_by_model(
    run: Run, target: RunTarget, stored: dict[str, BrainMap]
) -> Iterator[tuple[str, BrainMap]]:
    """Yield what the model selected for `target`: regions, an eigenimage or sparse weights."""
    if not {"weights", "pattern"} <= stored.keys():
        return
    weights, pattern = stored["weights"].values, stored["pattern"].values
    eigenimages = load_component_maps(run, target, EIGENIMAGES)
    has_clusters = len(run.get_table("clusters", target)) > 0
    if run.selects_regions:
        values = pattern * np.any(eigenimages, axis=0)
        caption = "The regions selected for {target}: how the scans vary with its prediction."
        unit = "Pattern in regions"
        yield "regions", build_signed_map(run, target, "chosen", values, unit, caption)
    elif len(eigenimages) == 1 and (has_clusters or not is_dense(eigenimages[0])):
        kind = "inclusion" if "inclusion" in stored else get_target_details(run, target).get("kind")
        caption = _EIGENIMAGE_CAPTIONS.get(str(kind), "The eigenimage fitted to {target}.")
        # Without a table of clusters, the sign of an eigenimage is arbitrary.
        sign = -1 if not has_clusters and eigenimages[0] @ pattern < 0 else 1
        values = sign * eigenimages[0]
        yield "eigenimage", build_signed_map(run, target, "eigenimage", values, "Loading", caption)
    elif not is_dense(weights):
        values = pattern * (weights != 0)
        caption = "How the scans vary with the predicted {target}, where the model has weights."
        yield "support", build_signed_map(run, target, "support", values, "Pattern", caption)
