"""The join of the clinical tables to the scans: each scan's variables, or its exclusion."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import pandas as pd

from neurodr.arrays import Array
from neurodr.cohort.matching.groups import collect_site_variable, link_relatives
from neurodr.cohort.matching.nearest_visit import match_visits_by_date
from neurodr.cohort.matching.requested_columns import (
    RequestedColumns,
    get_key_columns,
    list_design_columns,
)
from neurodr.cohort.matching.subjects import ScanRecord, identify_scans, require_one_image_per_visit
from neurodr.cohort.matching.table_join import TableJoin, TableMatcher
from neurodr.cohort.matching.variables import Variable, collect_variable
from neurodr.cohort.matching.visit_rows import NO_ROW, NO_ROW_AT_VISIT, VisitMatcher
from neurodr.cohort.matching.visit_times import VisitTimeResolver
from neurodr.errors import ErrorCollector
from neurodr.formatting import format_count, format_truncated_list
from neurodr.io.discovery import ScanList
from neurodr.io.exclusions import Exclusion, ExclusionReason
from neurodr.io.filenames import VISIT_SEPARATOR, apply_id_pattern
from neurodr.io.tables.column_names import normalize_column_name
from neurodr.io.tables.conditions import RowExclusions
from neurodr.io.visit_codes import VisitSelection
from neurodr.messages import Message

_NO_TESTED_ROW = Exclusion(ExclusionReason.NO_ROW, "no row in the table that --where tests")


@dataclass(frozen=True)
class JoinedTables:
    records: list[ScanRecord]  # by scan
    joins: list[TableJoin]  # by table
    row_exclusions: list[RowExclusions]  # by table
    variables: list[Variable]
    notes: list[str]
    columns: RequestedColumns
    group_columns: list[str]  # those that link at least two subjects
    visit_times: VisitTimeResolver

    @property
    def scan_columns(self) -> list[str]:
        """The requested columns that are computed from the scans."""
        tested = (normalize_column_name(condition.column) for condition in self.columns.conditions)
        names = dict.fromkeys([*self.columns.roles, *tested])
        return list(filter(self.columns.is_scan_column, names))

    def set_scan_columns(self, columns: Mapping[str, Array]) -> None:
        """Store the (N,) `columns` named in `scan_columns`, and apply `--where` to them."""
        for name in self.scan_columns:
            values = [None if pd.isna(value) else value for value in columns[name].tolist()]
            for variable in self.variables:
                if variable.name == name:
                    variable.values[:] = values
            for condition in self.columns.conditions:
                if normalize_column_name(condition.column) != name:
                    continue
                for record, value in zip(self.records, values, strict=True):
                    if not condition.is_satisfied_by(value):
                        record.exclude(condition.exclusion)

    def build_frame(self, role: str, scans: Sequence[int]) -> pd.DataFrame:
        """Return the variables that have `role`, with a row for each of `scans`."""
        columns = {v.name: v.to_series() for v in self.variables if v.role == role}
        frame = pd.DataFrame(columns, index=range(len(self.records)))
        return frame.iloc[list(scans)].reset_index(drop=True)


def join_tables(
    scans: ScanList, requested: RequestedColumns, errors: ErrorCollector
) -> JoinedTables:
    """Match the tables of `requested` to `scans`, and read the variables.

    Errors that do not prevent matching are added to `errors`.
    """
    options = requested.options
    names = scans.ids or map(Path.as_posix, scans.paths)
    paths = [name.partition(VISIT_SEPARATOR)[0] for name in names]
    pattern_matches = apply_id_pattern(paths, options.id_pattern) if options.id_pattern else None
    pattern_ids = [pattern_id for pattern_id, _ in pattern_matches] if pattern_matches else None
    non_id_columns = [x for x in list_design_columns(options) if x != options.group]
    matcher = TableMatcher(scans, get_key_columns(options), non_id_columns, pattern_ids)
    joins = matcher.match_tables(requested.tables)
    row_exclusions, notes = requested.find_excluded_rows(joins)
    records = identify_scans(scans, joins, pattern_matches)
    notes += [note for join in joins for note in join.describe_join()]
    visit_times = VisitTimeResolver(joins, requested, records, options.time)
    notes += match_visits_by_date(records, visit_times, options.window, options.scan_change)
    outcomes = [*options.target, *requested.longitudinal_columns]
    selection = VisitSelection.parse(options.visit)
    notes += VisitMatcher(scans, joins, selection, row_exclusions, outcomes).assign_visits(records)
    _resolve_scans_without_rows(requested, records)
    with errors.collect_errors():
        require_one_image_per_visit(scans, records, joins)
    variables = _collect_variables(requested, joins, records, notes, errors)
    group_notes = {
        column: column_notes
        for column in requested.groups
        if (column_notes := link_relatives(column, joins, records, not options.group))
    }
    notes += [*chain(*group_notes.values()), *_describe_shared_rows(joins, records)]
    return JoinedTables(
        records, joins, row_exclusions, variables, notes, requested, list(group_notes), visit_times
    )


def _collect_variables(
    requested: RequestedColumns,
    joins: list[TableJoin],
    records: list[ScanRecord],
    notes: list[str],
    errors: ErrorCollector,
) -> list[Variable]:
    """Read the targets, covariates and site, exclude incomplete scans, and append to `notes`."""
    variables = []
    for name in requested.roles:
        with errors.collect_errors():
            variables.append(collect_variable(requested, name, joins, records))
            notes += variables[-1].column.describe_cells(name)
    _exclude_incomplete_scans(requested, records, variables)
    with errors.collect_errors():
        if site := collect_site_variable(requested, joins, records, variables):
            variables.append(site)
            _exclude_incomplete_scans(requested, records, [site])
            detected = f"Adjusted for the sites in {site.name}. To ignore them, add --site none."
            notes += site.column.describe_cells(site.name) if requested.options.site else [detected]
    return variables


def _resolve_scans_without_rows(requested: RequestedColumns, records: list[ScanRecord]) -> None:
    """Exclude scans with no row to test `--where` in; restore those a model needs no row for."""
    table_lists = (requested.find_tables_with_column(x.column) for x in requested.conditions)
    tested = list(filter(None, table_lists))
    roles = [role for name, role in requested.roles.items() if not requested.is_scan_column(name)]
    needs_row = tested or "covariate" in roles or (requested.options.site and requested.sites)
    for record in records:
        if not all(any(record.rows[index] for index in indices) for indices in tested):
            record.exclude(_NO_TESTED_ROW)
        if (
            requested.is_inference
            and not needs_row
            and record.exclusion in (NO_ROW, NO_ROW_AT_VISIT)
        ):
            record.exclusion = None


def _exclude_incomplete_scans(
    requested: RequestedColumns, records: list[ScanRecord], variables: list[Variable]
) -> None:
    """Exclude the scans that lack every target, or any other of `variables`."""
    # A derived outcome may still come from a later visit.
    are_targets_optional = requested.is_inference or requested.longitudinal_columns
    targets = [v for v in variables if v.role == "target" and not are_targets_optional]
    for group in [targets, *([v] for v in variables if v.role != "target")]:
        names = [variable.name for variable in group]
        if not group or any(map(requested.is_scan_column, names)):
            continue
        indices = requested.find_tables_with_column(*names)
        paths = format_truncated_list(requested.tables[index].path.name for index in indices)
        for scan, record in enumerate(records):
            if all(variable.values[scan] is None for variable in group):
                summary = f"no value of {' or '.join(names)}"
                if indices and not any(record.rows[index] for index in indices):
                    summary += f", as {paths} has no row for this subject or visit"
                record.exclude(Exclusion(ExclusionReason.MISSING_VALUE, summary))


def _describe_shared_rows(joins: list[TableJoin], records: list[ScanRecord]) -> Iterator[str]:
    """Yield notes on scans that have several rows, and on rows that serve several scans."""
    for index, join in enumerate(joins):
        scan_rows = [x.rows[index] for x in records if not x.exclusion and x.rows[index]]
        name = join.table.path.name
        if scan_count := sum(len(rows) > 1 for rows in scan_rows):
            scans = format_count(scan_count, "scan")
            yield Message.info(f"{name} has several rows for {scans}; they count once.")
        if row_count := sum(count > 1 for count in Counter(x[0] for x in scan_rows).values()):
            rows = format_count(row_count, "row")
            yield f"{name} has one row per subject, so {rows} served several scans."
