"""Validation of an atlas's names against the hemispheres in which its regions lie."""

from pathlib import Path

import numpy as np

from neurodr.arrays import Array
from neurodr.errors import InputError
from neurodr.formatting import format_truncated_list
from neurodr.messages import Message
from neurodr.spaces.atlas import Atlas
from neurodr.spaces.region_names import split_hemisphere

_MIN_LATERALITY = 0.8  # nine tenths of a region in one hemisphere, minus the tenth in the other


def build_atlas(
    labels: Array, names: dict[int, str], left_signs: Array, path: Path
) -> tuple[Atlas, list[str]]:
    """Build the atlas of the (p,) `labels` read from `path`, with notes on its coverage.

    `left_signs` is 1 for each column in the left hemisphere, -1 in the right and 0 if unknown.
    Raise `InputError` if most lateralised regions lie opposite to what their `names` say.
    """
    distinct_labels, indices = np.unique(labels, return_inverse=True)
    lateralities = np.bincount(indices, left_signs) / np.bincount(indices)
    used_names = {label: names[label] for label in distinct_labels.tolist() if label}
    agreements = {
        label: parse_hemisphere_sign(used_names[label]) * laterality
        for label, laterality in zip(distinct_labels.tolist(), lateralities, strict=True)
        if label
    }
    swapped = [used_names[label] for label, value in agreements.items() if value < -_MIN_LATERALITY]
    if len(swapped) > sum(value > _MIN_LATERALITY for value in agreements.values()):
        raise InputError(
            f"In the atlas {path}, left and right are swapped: {format_truncated_list(swapped, 3)} "
            "lie in the other hemisphere from the one that they name. The atlas is a mirror image, "
            "or its names are offset from its labels. Repair its header or its label table."
        )
    notes: list[str] = [
        Message.info(
            f"The atlas covers {np.mean(labels > 0):.0%} of the mask, with {len(used_names):,} of "
            f"its {len(names):,} regions."
        )
    ]
    if swapped:
        listing = format_truncated_list(swapped)
        notes.append(f"Regions that lie in the other hemisphere than they name: {listing}.")
    if listing := ", ".join(name for label, name in names.items() if label not in used_names):
        notes.append(Message.info(f"Regions that lie wholly outside the mask: {listing}."))
    return Atlas(labels, used_names), notes


def parse_hemisphere_sign(name: str) -> int:
    """Return 1 if the region's `name` says left, -1 if it says right, and otherwise 0."""
    return {"L": 1, "R": -1, "": 0}[split_hemisphere(name)[0]]
