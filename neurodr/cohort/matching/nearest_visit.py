"""Matching of scans that have a date but no visit label to the nearest visit in a window."""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from neurodr.cohort.matching.subjects import ScanRecord
from neurodr.cohort.matching.table_join import collect_table_visits
from neurodr.cohort.matching.visit_times import VisitTimeResolver
from neurodr.formatting import format_count
from neurodr.io.conventions import SCAN_DATE_PREFIX
from neurodr.io.exclusions import Exclusion, ExclusionReason
from neurodr.io.tables.column_names import strip_punctuation
from neurodr.io.tables.dates import format_date, parse_dates
from neurodr.io.visit_codes import DAYS_PER_YEAR, is_screening, normalize_visit

DEFAULT_WINDOW_DAYS = 90.0
NOT_NEAREST = Exclusion(ExclusionReason.NOT_NEAREST_SCAN, "another scan is nearer to its visit")
_DATE = re.compile(r"(?<!\d)(?<![SI])((?:19|20)\d\d)-?(0[1-9]|1[0-2])-?([0-3]\d)(?:\d{6})?(?!\d)")


def match_visits_by_date(
    records: Sequence[ScanRecord],
    visit_times: VisitTimeResolver,
    window: float | None,
    is_scan_change: bool,
) -> list[str]:
    """Set `date`, `visit` and `dated_rows`, or an exclusion, in dated `records`. Return notes."""
    joins = visit_times.joins
    table_visits = collect_table_visits(joins)
    unlabelled_scans = [
        scan
        for scan, record in enumerate(records)
        if not (
            record.visit
            and (normalize_visit(record.visit) in table_visits or not _DATE.search(record.visit))
        )
        and not any(join.per_scan and join.visits and scan in join.id_match.rows for join in joins)
    ]
    # A subject's only row matches regardless of its date, unless --window is given.
    tables = [
        table_index
        for table_index, join in enumerate(joins if unlabelled_scans else ())
        if visit_times.date_columns[table_index] and not _has_scan_dates(visit_times, table_index)
        if visit_times.has_visit_dates(table_index)
        or (window is not None and not _is_all_screening(join.visits))
    ]
    if not (tables or is_scan_change):
        return []
    window = DEFAULT_WINDOW_DAYS if window is None else window
    scans_by_visit = defaultdict(list)
    for scan, date in _find_scan_dates(unlabelled_scans, records, visit_times).items():
        record = records[scan]
        record.date = date
        if not tables:
            record.visit = record.visit or format_date(date)
        elif (distance := _assign_nearest_visit(record, scan, tables, visit_times, window)) is None:
            summary = f"no visit within {window:g} days of the scan"
            record.exclude(Exclusion(ExclusionReason.OUTSIDE_WINDOW, summary))
        else:
            scans_by_visit[record.subject, normalize_visit(record.visit or "")].append(
                (distance, record)
            )
    for group in scans_by_visit.values():
        _, nearest = min(group, key=lambda pair: (pair[0], pair[1].date))
        for _, record in group:
            if record.date != nearest.date:
                record.exclusion = NOT_NEAREST
    matched = format_count(len(scans_by_visit), "scan")
    note = f"{matched} took the visit nearest in date, within {window:g} days. See --window."
    return [note] if scans_by_visit else []


def _is_all_screening(visits: Sequence[str]) -> bool:
    return bool(visits) and all(map(is_screening, visits))


def _has_scan_dates(visit_times: VisitTimeResolver, table_index: int) -> bool:
    """Return whether a table has a dated row for each scan, or one scan date per subject."""
    if not (columns := visit_times.date_columns[table_index]):
        return False
    return visit_times.joins[table_index].per_scan or (
        bool(SCAN_DATE_PREFIX.match(strip_punctuation(columns[0])))
        and not visit_times.has_visit_dates(table_index)
    )


def _find_scan_dates(
    scans: list[int], records: Sequence[ScanRecord], visit_times: VisitTimeResolver
) -> dict[int, float]:
    """Return the dates of `scans`, from a table or else from the last date in each name."""
    name_dates = [_DATE.findall(records[scan].name_template) or [()] for scan in scans]
    dates = parse_dates(["-".join(matches[-1]) for matches in name_dates], "%Y-%m-%d").copy()
    for table_index, join in enumerate(visit_times.joins):
        for index, scan in enumerate(scans if _has_scan_dates(visit_times, table_index) else ()):
            table_dates = visit_times.dates[table_index][join.id_match.rows.get(scan, [])]
            dates[index] = next(iter(table_dates[np.isfinite(table_dates)]), dates[index])
    return {scan: date for scan, date in zip(scans, dates, strict=True) if np.isfinite(date)}


def _assign_nearest_visit(
    record: ScanRecord, scan: int, tables: list[int], visit_times: VisitTimeResolver, window: float
) -> float | None:
    """Assign the nearest visit within `window` days, and return its distance in days, or None.

    Of two visits at an equal distance, the earlier is used.
    """
    candidates = []
    for table_index in tables:
        join = visit_times.joins[table_index]
        rows = np.array(join.id_match.rows.get(scan, []), int)
        days = np.round((visit_times.dates[table_index][rows] - record.date) * DAYS_PER_YEAR)
        nearest = min(days[np.abs(days) <= window], key=lambda x: (abs(x), x), default=np.nan)
        nearest_rows = rows[days == nearest].tolist()
        label = join.visits[nearest_rows[0]] if nearest_rows and join.visits else ""
        if not label and (nearest_rows or not join.visits):
            record.dated_rows[table_index] = nearest_rows
        if nearest_rows:
            date_label = format_date(visit_times.dates[table_index][nearest_rows[0]])
            candidates.append((not label, abs(nearest), nearest, label or date_label))
    if not candidates:
        return None
    _, distance, _, record.visit = min(candidates)
    return float(distance)
