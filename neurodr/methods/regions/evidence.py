"""Selection probabilities and marginal associations, computed for the full-cohort fit only."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from neurodr.formatting import format_count, format_truncated_list, join_with_and
from neurodr.methods.model import Fit
from neurodr.solvers.regions.stability import (
    FALSE_DISCOVERY_RATE,
    STABILITY_THRESHOLD,
    SelectionProbabilities,
)

_MAX_NAMED_REGIONS = 3


@dataclass(frozen=True)
class RegionEvidence:
    """The evidence for one target. `regions` has `label`, `name`, `selected`, `r` and `related`."""

    target: str
    regions: pd.DataFrame
    probabilities: SelectionProbabilities

    def build_table(self) -> pd.DataFrame:
        """Return this target's rows of region_stability.csv."""
        table, probabilities = self.regions.copy(), self.probabilities.probabilities
        table.insert(0, "target", self.target)
        table.insert(4, "probability", probabilities)
        table.insert(5, "stable", table["selected"] & (probabilities >= STABILITY_THRESHOLD))
        return table

    @cached_property
    def associated_regions(self) -> pd.DataFrame:
        """The regions that pass the false discovery rate, by descending |r|."""
        return self.regions[self.regions["related"]].sort_values("r", key=np.abs, ascending=False)

    @property
    def is_brain_wide(self) -> bool:
        """Whether most regions are associated with the outcome in the same direction."""
        same_sign_count = max(
            (self.associated_regions["r"] > 0).sum(), (self.associated_regions["r"] < 0).sum()
        )
        return bool(same_sign_count > max(len(self.regions) / 2, _MAX_NAMED_REGIONS))

    def build_details(self) -> dict[str, Any]:
        return {
            "regions_per_half": self.probabilities.regions_per_half,
            "false_selections": self.probabilities.false_selections,
            "brain_wide": self.is_brain_wide,
            "n_related": len(self.associated_regions),
            "strongest": self.associated_regions["name"].head(_MAX_NAMED_REGIONS).tolist(),
        }

    def generate_notes(self) -> Iterator[str]:
        """Yield warnings about a brain-wide effect and about unstable selections."""
        table, strongest = self.build_table(), self.associated_regions.head(_MAX_NAMED_REGIONS)
        if self.is_brain_wide or (len(strongest) and not table["stable"].any()):
            region_list = join_with_and(strongest["name"])
            yield (
                f"The effect on {self.target} is brain-wide. "
                * self.is_brain_wide
                + f"Taken one at a time, {len(self.associated_regions)} of "
                f"{format_count(len(table), 'region')} "
                f"{'goes' if len(strongest) == 1 else 'go'} with {self.target} at a false "
                f"discovery rate of {FALSE_DISCOVERY_RATE:.0%}, most strongly {region_list}."
            )
        if len(unstable := table[table["selected"] & ~table["stable"]]):
            region_list = format_truncated_list(
                f"{row.name} ({row.probability:.0%})" for row in unstable.itertuples()
            )
            yield (
                f"Selected for {self.target}, but by fewer than {STABILITY_THRESHOLD:.0%} of "
                "random half-samples, so another cohort may select other regions: "
                f"{region_list}."
            )


def attach_evidence(fit: Fit, evidence: Sequence[RegionEvidence]) -> Fit:
    """Return `fit` with the tables, details and notes of each target's `evidence`."""
    stability_table = pd.concat([item.build_table() for item in evidence], ignore_index=True)
    selected_columns = stability_table[["target", "label", "probability", "stable"]].astype(
        {"stable": "boolean"}
    )
    regions = fit.tables["regions"].merge(selected_columns, "left", ["target", "label"])
    targets = {
        item.target: fit.details["targets"][item.target] | item.build_details() for item in evidence
    }
    return replace(
        fit,
        details=fit.details | {"stability_threshold": STABILITY_THRESHOLD, "targets": targets},
        tables=fit.tables | {"regions": regions, "region_stability": stability_table},
        notes=[note for item in evidence for note in item.generate_notes()] + fit.notes,
    )
