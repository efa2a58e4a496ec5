"""Reasons for excluding a scan or a table row from a cohort."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum, auto


class ExclusionReason(StrEnum):
    """Category of an exclusion. The values are the keys of `exclusions` in run.json."""

    NOT_A_SUBJECT = auto()  # a mask, an atlas or a template beside the scans
    NO_ID = auto()
    NO_SCAN = auto()
    NO_SCAN_AT_VISIT = auto()
    DUPLICATE_ROW = auto()
    CONFLICTING_ROWS = auto()
    NO_ROW = auto()
    NO_ROW_AT_VISIT = auto()
    OTHER_VISIT = auto()  # not selected by --visit
    OUTSIDE_WINDOW = auto()
    NOT_NEAREST_SCAN = auto()
    CONDITION = auto()  # fails --where
    MISSING_VALUE = auto()  # of a target, a covariate or the site
    MISSING_MEASURE = auto()  # has no scan of another --measure
    INCOMPLETE_SCAN = auto()  # too many missing voxels or features
    EMPTY_SCAN = auto()
    CORRUPT_SCAN = auto()
    NOT_BASELINE_SCAN = auto()
    UNKNOWN_TIME = auto()
    SITE_CHANGE = auto()
    INSUFFICIENT_FOLLOW_UP = auto()
    PRIOR_EVENT = auto()

    @property
    def is_routine(self) -> bool:
        """Whether the reason is requested or occurs in any study, and so suggests no mistake."""
        return self in {
            ExclusionReason.NOT_A_SUBJECT,
            ExclusionReason.NO_SCAN_AT_VISIT,
            ExclusionReason.OTHER_VISIT,
            ExclusionReason.CONDITION,
            ExclusionReason.MISSING_VALUE,
            ExclusionReason.NOT_BASELINE_SCAN,
            ExclusionReason.INSUFFICIENT_FOLLOW_UP,
            ExclusionReason.PRIOR_EVENT,
        }


@dataclass(frozen=True)
class Exclusion:
    """One exclusion. Its `str` is the text in the `reason` column of cohort.csv."""

    reason: ExclusionReason
    summary: str  # shared by the scans that are counted together
    detail: str = ""  # specific to one scan

    def __str__(self) -> str:
        return f"{self.summary}: {self.detail}" if self.detail else self.summary


CONFLICTING_ROWS = Exclusion(ExclusionReason.CONFLICTING_ROWS, "its table rows conflict")


def format_exclusion_counts(exclusions: Iterable[Exclusion]) -> str:
    """Return each distinct summary of `exclusions` with its count, most frequent first."""
    counts = Counter(exclusion.summary for exclusion in exclusions)
    return "; ".join(f"{summary} ({count:,})" for summary, count in counts.most_common())
