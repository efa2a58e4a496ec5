"""Selection of the features in several regional tables, for a fit or for a fitted model."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from neurodr.errors import InputError
from neurodr.formatting import format_count, format_truncated_list
from neurodr.io.features.columns import (
    ColumnKind,
    ColumnSelection,
    classify_columns,
    find_id_column,
    is_regional_name,
    suggest_pattern,
)
from neurodr.io.features.subject_files import RegionalTable
from neurodr.io.tables.column_names import normalize_column_name
from neurodr.spaces.region_names import find_region_candidates, match_region_names


@dataclass(frozen=True)
class FeatureColumns:
    """The feature names, and the columns that hold them."""

    names: list[str]
    indices: list[dict[str, int]]  # by table: the index in `names` of each of its feature columns
    notes: list[str]


def select_features(
    tables: Sequence[RegionalTable], selection: ColumnSelection, id_column: str | None
) -> FeatureColumns:
    """Select the feature columns of `tables`, with a note on the used and unused columns."""
    index_by_key: dict[str, int] = {}
    names_by_kind: dict[ColumnKind, dict[str, str]] = defaultdict(dict)
    indices: list[dict[str, int]] = []
    for regional in tables:
        table = regional.table
        kinds = classify_columns(
            table, find_id_column(table, id_column), selection, regional.has_listed_regions
        )
        indices.append({})
        for name, kind in kinds.items():
            is_unselected = name in regional.optional_columns and not selection.included_patterns
            key = normalize_column_name(name)
            names_by_kind[ColumnKind.OPTIONAL if is_unselected else kind][key] = name
            if kind is ColumnKind.FEATURE and not is_unselected:
                indices[-1][name] = index_by_key.setdefault(key, len(index_by_key))
        if not indices[-1]:
            raise InputError(
                f"{table.path} has no column of regional numbers"
                f"{' that --columns matches' if selection.patterns else ''}. It has "
                f"{format_truncated_list(table.header, 8)}. Select among them with --columns, as "
                f"{suggest_pattern(table.header)}."
            )
    names = list(names_by_kind.pop(ColumnKind.FEATURE).values())
    return FeatureColumns(names, indices, [_describe_selection(names, names_by_kind)])


def match_model_columns(
    tables: Sequence[RegionalTable], model_names: Sequence[str], selection: ColumnSelection
) -> FeatureColumns:
    """Find each of `model_names` in `tables`, as any supported pipeline spells it."""
    model_keys = set(map(normalize_column_name, model_names))
    candidate_by_key = {
        key: name
        for regional in tables
        for name in regional.table.header
        if (key := normalize_column_name(name)) in model_keys
        or (
            selection.matches_column(name)
            and (selection.included_patterns or name not in regional.optional_columns)
        )
    }
    candidates = list(candidate_by_key.values())
    matches = match_region_names(model_names, candidates)
    if absent := [name for name, match in zip(model_names, matches, strict=True) if match < 0]:
        paths = format_truncated_list(regional.table.path for regional in tables)
        [alternatives] = find_region_candidates(absent[:1], candidates)
        hint = "Give every table that the model was fitted to."
        if len(alternatives) > 1:
            listed = " or ".join(candidates[index] for index in alternatives)
            hint = f"{absent[0]} could be {listed}. Select one measure with --columns."
        raise InputError(
            f"{paths} lacks {format_count(len(absent), 'feature')} of the model: "
            f"{format_truncated_list(absent)}. {hint}"
        )
    columns = [candidates[match] for match in matches]
    index_by_key = {normalize_column_name(name): index for index, name in enumerate(columns)}
    indices = [
        {
            name: index_by_key[key]
            for name in regional.table.header
            if (key := normalize_column_name(name)) in index_by_key
        }
        for regional in tables
    ]
    renamed = [
        f"{column} as {name}"
        for column, name in zip(columns, model_names, strict=True)
        if column.casefold() != name.casefold()
    ]
    note = f"Matched to the model's features by region: {format_truncated_list(renamed, 3)}."
    return FeatureColumns(list(model_names), indices, [note] if renamed else [])


def _describe_selection(
    names: Sequence[str], unused: Mapping[ColumnKind, Mapping[str, str]]
) -> str:
    """Describe the feature `names`, and the `unused` columns by kind."""
    # Unrecognised names are listed at length, because only the user can verify them.
    listed = format_truncated_list(names, 3 if any(map(is_regional_name, names)) else 20)
    note = f"Selected {format_count(len(names), 'feature')}: {listed}."
    groups = [
        f"{kind} ({format_truncated_list(filter(None, columns.values()), 8)})"
        for kind, columns in unused.items()
        if any(columns)
    ]
    return f"{note} Not used: {'; '.join(groups)}." if groups else note
