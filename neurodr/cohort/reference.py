"""The reference subjects, and the groups that are compared with them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from neurodr.arrays import Array
from neurodr.cohort.matching.join import JoinedTables
from neurodr.cohort.matching.variables import collect_variable
from neurodr.errors import InputError
from neurodr.formatting import format_truncated_list, join_with_and
from neurodr.io.tables.conditions import parse_conditions
from neurodr.io.tables.table import require_column

REFERENCE_GROUP, _OTHER_GROUP = "reference", "other"
_MAX_GROUPS = 12
_MIN_CONTROLS = 5


@dataclass(frozen=True)
class Reference:
    """Which of n scans meet the conditions of `--reference`."""

    conditions: Sequence[str]
    meets_conditions: Array  # (n,) whether a scan meets every condition
    classes: Array  # (n,) text: the group of a scan that does not; empty if that is not known

    @classmethod
    def read(cls, tables: JoinedTables) -> Reference | None:
        """Read `--reference` for every scan. Others are grouped by the first condition's column."""
        columns, rows = tables.columns, (tables.joins, tables.records)
        if not (conditions := parse_conditions(*columns.options.reference)):
            return None
        names = [require_column(columns.tables, x.column, "--reference") for x in conditions]
        values, is_met = [], []
        for name, condition in zip(names, conditions, strict=True):
            read = partial(columns.read_condition_column, condition)
            values.append(collect_variable(columns, name, *rows, read).values)
            is_met.append(np.array(list(map(condition.is_satisfied_by, values[-1]))))
        distinct = sorted({str(value) for value in values[0] if value is not None})
        if not (meets_conditions := np.all(is_met, axis=0)).any():
            raise InputError(
                f"No scan meets --reference {join_with_and(x.text for x in conditions)}. "
                f"{names[0]} holds {format_truncated_list(distinct, 8)}."
            )
        has_classes = not conditions[0].is_inequality and len(distinct) <= _MAX_GROUPS
        classes = np.where(has_classes & ~is_met[0], np.array(values[0], object), _OTHER_GROUP)
        classes[classes == REFERENCE_GROUP] = _OTHER_GROUP  # These scans fail the conditions.
        is_missing = pd.isna(np.array(values, object)).any(axis=0)
        texts = list(columns.options.reference)
        return cls(texts, meets_conditions, np.where(is_missing, "", classes))

    def take(self, rows: Array | Sequence[int]) -> Reference:
        return Reference(self.conditions, self.meets_conditions[rows], self.classes[rows])

    def compute_member_mask(self, groups: Array) -> Array:
        """Return (n,) whether every scan of each scan's subject or family meets the conditions."""
        return pd.Series(self.meets_conditions).groupby(groups).transform("all").to_numpy()

    def assign_groups(self, groups: Array) -> Array:
        """Return (n,) group names; empty for a scan that meets the conditions but is no member."""
        return np.where(
            self.compute_member_mask(groups),
            REFERENCE_GROUP,
            np.where(self.meets_conditions, "", self.classes),
        )


def fit_gap_bias(observed: Array, predicted: Array) -> Array:
    """Return the (2, t) intercepts and slopes of the gap on the (n, t) `observed` scores."""
    lines = []
    for score, gap in zip(observed.T, (predicted - observed).T, strict=True):
        is_observed = ~np.isnan(score)
        lines.append(np.polynomial.polynomial.polyfit(score[is_observed], gap[is_observed], 1))
    return np.transpose(lines)


def compute_site_offsets(gaps: Array, controls: Array, sites: Array, groups: Array) -> Array:
    """Return (n,) the mean of `gaps` over the `controls` at each scan's site, by subject."""
    is_observed = controls & ~np.isnan(gaps)
    by_site = (
        pd.Series(gaps[is_observed])
        .groupby([sites[is_observed], groups[is_observed]])
        .mean()
        .groupby(level=0)
    )
    offsets = by_site.mean()[by_site.size() >= _MIN_CONTROLS]
    if small_sites := sorted(set(sites.tolist()) - set(offsets.index)):
        message = f"--reference needs {_MIN_CONTROLS} new controls with the outcome"
        if any(small_sites):
            message += (
                f" at each site, and there are fewer at {format_truncated_list(small_sites)}. "
                "Exclude those sites with --where, or pool all with --site none"
            )
        raise InputError(f"{message}.")
    return offsets[sites].to_numpy()
