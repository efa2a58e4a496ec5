"""The clinical tables of a cohort, including regional tables that hold a requested column."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from neurodr.cohort.matching.join import JoinedTables, join_tables
from neurodr.cohort.matching.requested_columns import (
    RequestedColumns,
    list_design_columns,
    read_clinical_tables,
)
from neurodr.cohort.sources import FeatureSource, Source
from neurodr.errors import ErrorCollector
from neurodr.io.features.columns import find_id_column, matches_pattern
from neurodr.io.tables.column_names import is_family_column, is_site_column, normalize_column_name
from neurodr.io.tables.conditions import parse_conditions
from neurodr.io.tables.table import Table
from neurodr.options import CohortOptions


def join_sources(
    sources: Mapping[str, Source],
    options: CohortOptions,
    is_inference: bool,
    errors: ErrorCollector,
) -> dict[str, JoinedTables]:
    """Join the clinical tables to the scans of each of `sources`, by measure."""
    if feature_sources := [x for x in sources.values() if isinstance(x, FeatureSource)]:
        tables, options = _add_regional_tables(feature_sources, options)
    else:
        tables = read_clinical_tables(options)
    requested = RequestedColumns(tables, options, is_inference, errors)
    return {name: join_tables(source.scans, requested, errors) for name, source in sources.items()}


def _add_regional_tables(
    sources: Sequence[FeatureSource], options: CohortOptions
) -> tuple[list[Table], CohortOptions]:
    """Return the tables to join, and `options` without what applies only to features.

    A regional table is joined if no clinical table has one of its requested columns.
    """
    regional = [table for source in sources for table in source.table.tables]
    joined = list(sources[0].clinical_tables)
    clinical = [t for t in joined if not any(t.is_read_from(other.source) for other in regional)]
    tested = [condition.column for condition in parse_conditions(*options.where)]
    requested = [*list_design_columns(options), *tested]
    detected = [
        name
        for option_value, is_match in (
            (options.site, is_site_column),
            (options.group, is_family_column),
        )
        if not option_value and not any(is_match(x) for table in clinical for x in table.header)
        for table in regional
        for name in filter(is_match, table.columns)
    ]
    for name in [*requested, *detected]:
        if not any(table.find_column(name) for table in clinical):
            # FreeSurfer repeats eTIV in every table. Identical copies are joined once.
            copies = {tuple(t.get_cells(name)): t for t in regional[::-1] if t.find_column(name)}
            for table in copies.values():
                if not any(other.is_read_from(table.source) for other in joined):
                    joined.append(table)

    def resolve_key_column(name: str | None) -> str | None:
        """Return `name`, or None if only regional tables that are not joined have it."""
        is_regional = any(table.find_column(name) for table in regional)
        return None if is_regional and not any(t.find_column(name) for t in joined) else name

    def is_feature_rule(rule: str) -> bool:
        pattern = rule.partition("=")[0]
        is_requested = normalize_column_name(pattern) in map(normalize_column_name, requested)
        names = (name for source in sources for name in source.table.names)
        return not is_requested and any(matches_pattern(name, pattern) for name in names)

    id_column = options.id_column or (None if clinical else find_id_column(regional[0], None))
    return joined, replace(
        options,
        missing=[rule for rule in options.missing if not is_feature_rule(rule)],
        id_column=resolve_key_column(id_column),
        visit_column=resolve_key_column(options.visit_column),
    )
