"""The result of `neurodr check` as terminal text."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from neurodr.cohort.check import CheckResult
from neurodr.formatting import format_count, format_truncated_list

_MAX_LISTED = 10


def format_check_summary(result: CheckResult) -> str:
    """Format `result` without its problems, which go to standard error."""
    sections = {
        "Columns": [
            f"{column.name} ({column.role}): {column.format_summary()}"
            for column in result.distributions
        ],
        "Excluded images": list(_list_excluded_scans(result)),
        "Scans unlike the rest": _truncate_items(list(_list_flagged_scans(result))),
        "One subject under several IDs": _truncate_items(
            [", ".join(ids) for ids in result.rescans]
        ),
        "Notes": result.notes,
    }
    lines = [_format_headline(result)]
    for title, items in sections.items():
        lines += ["", title, *(f"  {item}" for item in items)] if items else []
    lines.append("")
    if result.memory_bytes:
        lines.append(f"A fit needs about {result.memory_bytes / 1e9:.2f} GB of memory.")
    rejection = f"fit would refuse: {format_count(len(result.problems), 'problem')}."
    return "\n".join([*lines, rejection if result.problems else "fit would accept this cohort."])


def sort_exclusions_by_severity(result: CheckResult) -> pd.DataFrame:
    """Return the excluded rows of `result.inclusion`: probable mistakes first, scans first."""
    assert result.inclusion is not None
    rows = result.inclusion[~result.inclusion["used"]]
    priority = 2 * rows["reason"].isin(result.routine_reasons) + (rows["image"] == "")
    return rows.loc[priority.sort_values(kind="stable").index]


def _format_headline(result: CheckResult) -> str:
    discovered = f"{format_count(result.n_found, 'scan')} found"
    if result.inclusion is None:
        return f"{discovered}."
    subjects = f", from {format_count(result.n_people, 'subject')}" if result.n_people else ""
    return f"{discovered}; {result.n_used:,} used{subjects}."


def _list_excluded_scans(result: CheckResult) -> Iterator[str]:
    if result.inclusion is not None:
        rows = sort_exclusions_by_severity(result)
        for reason, paths in rows[rows["image"] != ""].groupby("reason", sort=False)["image"]:
            names = format_truncated_list((Path(path).name for path in paths), 3)
            yield f"{reason} ({len(paths):,}): {names}"


def _list_flagged_scans(result: CheckResult) -> Iterator[str]:
    if result.scans is not None:
        for scan in result.scans[result.scans["flag"] != ""].itertuples():
            yield f"{scan.image}: {scan.flag}"


def _truncate_items(items: list[str]) -> list[str]:
    omitted_count = len(items) - _MAX_LISTED
    return items[:_MAX_LISTED] + ([f"and {omitted_count:,} more"] if omitted_count > 0 else [])
