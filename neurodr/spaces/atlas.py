"""Named regions over the columns of any space."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pandas as pd

from neurodr.arrays import Array
from neurodr.spaces.region_names import split_hemisphere


@dataclass(frozen=True, eq=False)
class Atlas:
    """Regions over the columns of a matrix."""

    labels: Array  # (p,) integers; 0 outside every region
    names: dict[int, str]  # every label in `labels` except 0

    def to_table(self) -> pd.DataFrame:
        """Return the rows of atlas.csv."""
        return pd.DataFrame(self.names.items(), columns=["label", "name"])


def merge_hemispheres(atlas: Atlas) -> Atlas:
    """Merge the regions of `atlas` whose names differ only in hemisphere, under the first label."""
    labels_by_template = defaultdict(list)
    for label, name in atlas.names.items():
        labels_by_template[split_hemisphere(name)[1]].append(label)
    merged_labels, names = np.zeros(max(atlas.names) + 1, int), {}
    for template, labels in labels_by_template.items():
        merged_labels[labels] = labels[0]
        names[labels[0]] = template.replace("*", "both") if labels[1:] else atlas.names[labels[0]]
    return Atlas(merged_labels[atlas.labels], names)
