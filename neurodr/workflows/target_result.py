"""One run's result for one target, as `compare` reads it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from neurodr.arrays import Array
from neurodr.report.maps import load_target_maps
from neurodr.results.run import Run, RunTarget

_MIN_MAP_FRACTION = 0.05  # of a map that a region must hold to be listed


@dataclass(frozen=True, eq=False)
class TargetResult:
    """The predictions and maps of `target` in `run`, which the tables call `name`."""

    name: str
    run: Run
    target: RunTarget

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """The scored predictions, sorted by ID and visit."""
        table = self.run.get_scored_predictions(self.target)
        return table.sort_values(list(table.filter(["id", "visit"])), ignore_index=True)

    @cached_property
    def maps(self) -> dict[str, Array]:
        """The (p,) maps by kind. `selected` is the one that the run's report leads with."""
        maps = load_target_maps(self.run, self.target)
        by_kind = {kind: brain_map.values for kind, brain_map in maps.by_kind.items()}
        selected = maps.selected
        if self.run.selects_regions and self.run.atlas:
            # A region is selected whole, and most of its voxels may be noise of either sign.
            labels = self.run.atlas.labels
            is_selected = np.isin(labels, self.run.get_selected_regions(self.target)["label"])
            energy = pd.Series(selected * np.abs(selected)).groupby(labels).transform("sum")
            selected = np.sign(energy.to_numpy()) * is_selected
        return by_kind | {"selected": selected}

    @property
    def outcomes(self) -> pd.Series:
        """The first observed value of each ID, as a number; NaN for a contrast of a formula."""
        observed = self.run.get_table("observed").set_index("id")
        if self.target.name not in observed:
            return pd.Series(np.nan, observed.index.unique())
        values = observed[self.target.name].groupby(level=0).first().dropna()
        return values.rank(method="dense") if values.dtype != float else values

    @cached_property
    def regions(self) -> pd.DataFrame:
        """By region name: the `fraction` of it that is selected, and whether it `is_listed`."""
        atlas, selected = self.run.atlas, pd.Series(self.maps["selected"] != 0)
        names = pd.Series(atlas.labels).map(atlas.names) if atlas else pd.Series(dtype=str)
        table = selected.groupby(names).agg(["mean", "sum"]).sort_values("sum", ascending=False)
        is_listed = (table["mean"] > 0.5) | (table["sum"] > _MIN_MAP_FRACTION * selected.sum())
        return pd.DataFrame({"fraction": table["mean"], "is_listed": is_listed})
