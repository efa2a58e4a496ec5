"""What a cohort retains of its subjects' later visits."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from neurodr.arrays import Array
from neurodr.cohort.follow_up.specs import OutcomeSpec
from neurodr.outcomes.base import ObservedOutcome
from neurodr.provenance import Step


@dataclass(frozen=True)
class FollowUp:
    """The derived outcomes of n scans, by target name."""

    specs: Mapping[str, OutcomeSpec] = field(default_factory=dict)
    outcomes: Mapping[str, ObservedOutcome] = field(default_factory=dict)  # none for a later class
    scan_change: bool = False  # whether the scans are maps of change per year
    steps: Sequence[Step] = ()  # how the outcomes and maps were derived
    rate_variances: Array | None = None  # (n,) each map of change's noise, relative to one scan's

    def take(self, rows: Array) -> FollowUp:
        """Return the follow-up of `rows`."""
        return replace(
            self,
            outcomes={name: outcome.take(rows) for name, outcome in self.outcomes.items()},
            rate_variances=None if self.rate_variances is None else self.rate_variances[rows],
        )

    def rename_columns(self, rename: Callable[[str], str]) -> FollowUp:
        """Return the same follow-up, with `rename` applied to each target name."""
        return replace(
            self,
            specs={rename(name): spec for name, spec in self.specs.items()},
            outcomes={rename(name): outcome for name, outcome in self.outcomes.items()},
        )
