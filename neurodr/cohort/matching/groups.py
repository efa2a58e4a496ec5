"""Site and family columns, whether named in an option or auto-detected."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from neurodr.cohort.matching.requested_columns import RequestedColumns
from neurodr.cohort.matching.subjects import GROUP_ALIAS_PREFIX, ScanRecord
from neurodr.cohort.matching.table_join import TableJoin
from neurodr.cohort.matching.variables import Variable, collect_variable
from neurodr.formatting import format_count
from neurodr.io.conventions import NO_FAMILY_LABELS
from neurodr.io.tables.column_names import is_site_column
from neurodr.io.tables.values import Value, normalize_label


def collect_site_variable(
    requested: RequestedColumns,
    joins: Sequence[TableJoin],
    records: Sequence[ScanRecord],
    variables: Sequence[Variable],
) -> Variable | None:
    """Combine the site columns into one variable. A blank in an auto-detected one is `unknown`."""
    names = [name for name in requested.sites if name not in requested.roles]
    columns = [collect_variable(requested, name, joins, records) for name in names]
    if auto_detected := not requested.options.site:
        modelled = [variable for variable in variables if is_site_column(variable.name)]
        used = [scan for scan, record in enumerate(records) if not record.exclusion]
        columns = _select_informative_sites(columns, modelled, used)
    if not columns:
        return None
    values: list[Value | None] = [
        " / ".join(str(value or "unknown") for value in labels)
        if auto_detected or all(labels)
        else None
        for labels in zip(*(column.values for column in columns), strict=True)
    ]
    return replace(columns[0], name="+".join(column.name for column in columns), values=values)


def _select_informative_sites(
    sites: list[Variable], modelled: list[Variable], used: list[int]
) -> list[Variable]:
    """Return the `sites` that split the `used` scans further than `modelled` and each other."""

    def count_combinations(columns: Sequence[Variable], scans: list[int]) -> int:
        return len({tuple(column.values[scan] for column in columns) for scan in scans})

    labelled_scans = {s.name: [scan for scan in used if s.values[scan] is not None] for s in sites}
    selected: list[Variable] = []
    for site in sorted(
        sites, key=lambda s: (-len(labelled_scans[s.name]), -count_combinations([s], used))
    ):
        previous, scans = modelled + selected, labelled_scans[site.name]
        if (
            count_combinations(previous, scans)
            < count_combinations([*previous, site], scans)
            < len(scans)
        ):
            selected.append(site)
    return selected


def link_relatives(
    column: str, joins: Sequence[TableJoin], records: Sequence[ScanRecord], auto_detected: bool
) -> list[str]:
    """Give the scans that share a value of `column` a common alias, and return notes."""
    members = {
        (scan, name.casefold())
        for join in joins
        for cells in [join.table.get_cells(column)]
        for scan in join.id_match.rows
        for row in join.get_subject_rows(scan)
        if (name := normalize_label(cells[row]))
    }
    sizes = Counter(name for _, name in {(records[scan].subject, name) for scan, name in members})
    # Pedigree files write 0 for no family, but 0 may also number the first.
    max_size = max((n for name, n in sizes.items() if name not in NO_FAMILY_LABELS), default=0)
    groups = {name: size for name, size in sizes.items() if 1 < size <= max_size}
    is_class_column = len(sizes) ** 2 <= sizes.total()  # such as a family history
    if not groups or (auto_detected and is_class_column):
        return []
    for scan, name in members:
        if name in groups:
            records[scan].aliases.add(f"{GROUP_ALIAS_PREFIX}{column}={name}")
    relatives = format_count(sum(groups.values()), "subject")
    hint = " To treat them as unrelated, add --group none." * auto_detected
    return [f"{relatives} share their {column} with another, and so their fold.{hint}"]
