"""Classification of a regional table's columns: ID, features and other numbers."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import StrEnum
from fnmatch import fnmatchcase
from itertools import filterfalse, islice
from shlex import quote

from neurodr.errors import InputError
from neurodr.formatting import format_count, format_truncated_list
from neurodr.io import conventions
from neurodr.io.tables.column_names import (
    is_class_column,
    is_family_column,
    is_id_column,
    is_site_column,
    is_subject_column,
    is_visit_column,
    normalize_column_name,
    strip_punctuation,
)
from neurodr.io.tables.table import Table
from neurodr.io.tables.values import is_missing_number, is_number_text, parse_number
from neurodr.spaces.region_names import is_known_region, parse_region_name, split_hemisphere

_RECORD_NUMBER_COLUMN = re.compile(r".*([\W_](id|ID|Id)|[a-zU]ID)")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
SAMPLE_ROW_COUNT = 200  # rows from which a column's type is inferred
_TYPE_SAMPLE_SIZE = 20  # values
_MIN_SERIES_LENGTH = 3  # columns whose names differ only in a number
_MIN_NOTATION_COUNT = 5  # columns that write the hemisphere alike: more than two pairs
_FLAG_VALUES = set(range(-1, 6))


class ColumnKind(StrEnum):
    """What a column holds. The values describe unused columns in notes."""

    FEATURE = "features"
    TOTAL = "whole-brain totals"
    CLINICAL = "clinical or quality columns"
    TEXT = "text"
    OTHER = "other numbers"
    OPTIONAL = "measures that --columns can select"


@dataclass(frozen=True)
class ColumnSelection:
    """The options that decide which columns are features. Names are normalised."""

    patterns: Sequence[str] = ()  # --columns; a leading ! excludes
    reserved: Collection[str] = ()  # design and key columns, which are never features
    outcomes: Collection[str] = ()
    tested: Collection[str] = ()  # in --where
    clinical: Collection[str] = ()  # all columns of the clinical tables

    @property
    def included_patterns(self) -> list[str]:
        return [pattern for pattern in self.patterns if not pattern.startswith("!")]

    def matches_column(self, name: str) -> bool:
        """Return whether `name` matches an including pattern, if any, and no excluding one."""
        included = self.included_patterns
        excluded = [pattern[1:] for pattern in self.patterns if pattern.startswith("!")]
        return (not included or any(matches_pattern(name, p) for p in included)) and not any(
            matches_pattern(name, pattern) for pattern in excluded
        )


def matches_pattern(name: str, pattern: str) -> bool:
    """Return whether the column `name` equals or matches the glob `pattern`, ignoring case."""
    name, pattern = normalize_column_name(name), normalize_column_name(pattern)
    return name == pattern or fnmatchcase(name, pattern)


def find_named_id_column(table: Table, user_column: str | None) -> str | None:
    """Return `user_column`, FreeSurfer's first column, or a standard ID column, or None."""
    candidates = [
        *filter(None, [table.find_column(user_column)]),
        *filter(conventions.FREESURFER_ID_HEADING.fullmatch, table.columns),
        *filter(is_subject_column, table.columns),
        # A plain `ID` is last, because in ADNI it numbers records.
        *sorted(filter(is_id_column, table.columns), key=lambda x: strip_punctuation(x) == "id"),
    ]
    return next(iter(candidates), None)


def find_id_column(table: Table, user_column: str | None) -> str:
    """Return the named ID column or else a leading column of text; raise if there is none."""
    if column := find_named_id_column(table, user_column):
        return column
    for name, cells in islice(table.columns.items(), 2):
        if _RECORD_NUMBER_COLUMN.fullmatch(name) or not is_numeric(cells[:SAMPLE_ROW_COUNT]):
            return name
    hint = "" if table.frame is None else ", or name the index: frame.rename_axis('id')"
    raise InputError(f"{table.path} has no recognisable ID column. Name it with --id-column{hint}.")


def is_numeric(cells: Sequence[str]) -> bool:
    """Return whether at least half of the first distinct non-missing `cells` are numbers."""
    present = filterfalse(is_missing_number, map(str.strip, dict.fromkeys(cells)))
    sample = list(islice(present, _TYPE_SAMPLE_SIZE))
    return 2 * sum(map(is_number_text, sample)) >= len(sample)


def is_regional_name(name: str) -> bool:
    """Return whether `name` states a hemisphere or an anatomical structure."""
    return bool(parse_region_name(name).hemisphere) or _is_anatomical(name)


def classify_columns(
    table: Table, id_column: str, selection: ColumnSelection, assume_regional: bool
) -> dict[str, ColumnKind]:
    """Classify the columns of `table` that `selection` allows, other than keys.

    Without patterns or `assume_regional`, unrecognised numbers beside regions raise InputError.
    """
    names = [
        name
        for name in dict.fromkeys(table.header)
        if name != id_column
        and normalize_column_name(name) not in selection.reserved
        and not (is_id_column(name) or is_visit_column(name))
        and not _RECORD_NUMBER_COLUMN.fullmatch(name)
        and selection.matches_column(name)
    ]
    head = islice(table.iter_cells(names), SAMPLE_ROW_COUNT)
    samples = {
        name: list(map(str, cells))
        for name, cells in zip(names, zip(*head, strict=True), strict=False)
    }
    kinds = {}
    for name, cells in samples.items():
        if is_numeric(cells):
            kinds[name] = _classify_numeric_column(name, selection)
        elif is_regional_name(name) or selection.included_patterns:
            kinds[name] = ColumnKind.TEXT
    if selection.patterns or assume_regional:
        return kinds
    candidates = {name: samples[name] for name in kinds if kinds[name] is ColumnKind.FEATURE}
    return kinds | dict.fromkeys(
        _find_other_columns(table, candidates, selection), ColumnKind.OTHER
    )


def suggest_pattern(names: Sequence[str]) -> str:
    """Return a quoted pattern for the most common prefix or suffix of `names`."""
    prefixes = [re.sub(r"^([^\W\d_]*).*", r"\1*", name) for name in names]
    suffixes = [f"*_{name.rpartition('_')[2]}" for name in names if "_" in name]
    return quote(Counter([*suffixes, *prefixes, "lh_*"]).most_common(1)[0][0])


def _classify_numeric_column(name: str, selection: ColumnSelection) -> ColumnKind:
    key = normalize_column_name(name)
    if key in map(normalize_column_name, selection.patterns):
        return ColumnKind.FEATURE
    if _is_clinical(name):
        return ColumnKind.CLINICAL
    if conventions.UCSF_TOTAL.fullmatch(key) or conventions.WHOLE_BRAIN_REGION.fullmatch(
        _parse_region(name)
    ):
        return ColumnKind.TOTAL
    is_clinical = key in selection.clinical and not selection.included_patterns
    return ColumnKind.CLINICAL if is_clinical else ColumnKind.FEATURE


def _find_other_columns(
    table: Table, samples: dict[str, list[str]], selection: ColumnSelection
) -> list[str]:
    """Return the non-regional columns among `samples`; raise InputError if any is ambiguous."""
    if any(conventions.UCSF_MEASURE.fullmatch(name.casefold()) for name in samples):
        return [name for name in samples if not conventions.UCSF_MEASURE.fullmatch(name.casefold())]
    regional = _find_regional_names(list(samples))
    outcomes = [name for name in selection.outcomes if name not in selection.clinical]
    if not regional and (outcome := next(filter(None, map(table.find_column, outcomes)), None)):
        raise InputError(
            f"{table.path} holds the outcome {outcome} too, and may hold others. Select the "
            f"features with --columns, as --columns {suggest_pattern(list(samples))}."
        )
    regional = regional or [name for name in samples if not _is_flag(samples[name])] or [*samples]
    regional = _remove_scores(regional, samples)
    others = sorted(samples.keys() - regional, key=table.header.index)
    if ambiguous := [
        name
        for name in others
        if normalize_column_name(name) not in selection.tested and len(set(samples[name])) > 1
    ]:
        exclusions = " ".join(f"--columns {quote(f'!{name}')}" for name in ambiguous[:3])
        raise InputError(
            f"{table.path} mixes {format_count(len(regional), 'regional column')}, such as "
            f"{regional[0]}, with other numbers: {format_truncated_list(ambiguous, 20)}. Select "
            f"the features, as --columns {suggest_pattern(regional)}; exclude each other column, "
            f"as {exclusions}; or use them all with --columns '*'."
        )
    return others


def _find_regional_names(names: Sequence[str]) -> list[str]:
    """Return the `names` that are regions or, if none is, those that form a numbered series."""
    regional = list(filter(is_regional_name, names))
    if not regional:
        patterns = {name: re.sub(r"\d+", "0", name) for name in names}
        counts = Counter(patterns.values())
        return [name for name in names if counts[patterns[name]] >= _MIN_SERIES_LENGTH]
    # A hemisphere alone (grip_left) indicates a region only in an atlas's own notation, and never
    # beside a pipeline's standard names.
    is_pipeline = 2 * sum(map(_is_standard_name, regional)) > len(regional)
    notations = {
        x: _get_hemisphere_notation(x) for x in regional if parse_region_name(x).hemisphere
    }
    notation_counts = Counter(notations.values())
    min_count = min(_MIN_NOTATION_COUNT, max(notation_counts.values(), default=0))
    regions = {
        _parse_region(name)
        for name in regional
        if _is_standard_name(name)
        or _is_anatomical(name)
        or (not is_pipeline and notation_counts[notations[name]] >= min_count)
    }
    return [name for name in names if _parse_region(name) in regions]  # ACR, beside ACR-L


def _is_standard_name(name: str) -> bool:
    return bool(parse_region_name(name).measure) or is_known_region(name)


def _get_hemisphere_notation(name: str) -> tuple[int, bool]:
    """Return the length of the hemisphere's marker (L, lh or a word), and whether it is last."""
    template = split_hemisphere(name)[1]
    return min(len(name) - len(template) + 1, len("left")), template.endswith("*")


def _remove_scores(names: list[str], samples: dict[str, list[str]]) -> list[str]:
    """Return `names` without a minority of integer columns, unless one has a standard name.

    Among fractional measures, integers are more likely a score or an age than a region.
    """
    integers = {name for name in names if _has_varied_integers(samples[name])}
    varied_count = sum(len(set(samples[name])) > 1 for name in names)
    if 2 * len(integers) >= varied_count or any(map(_is_standard_name, integers)):
        return names
    return [name for name in names if name not in integers]


def _has_varied_integers(cells: Sequence[str]) -> bool:
    """Return whether the first `cells` are integers that vary and are mostly nonzero."""
    numbers = [x for x in map(parse_number, cells[:_TYPE_SAMPLE_SIZE]) if x is not None]
    is_sparse = 2 * numbers.count(0) > len(numbers)  # as a small structure's volume is
    return len(set(numbers)) > 1 and not is_sparse and all(x.is_integer() for x in numbers)


def _parse_region(name: str) -> str:
    region = parse_region_name(name).region
    return region.removesuffix("wholebrain") or region  # UK Biobank's suffix for the midline


def _is_anatomical(name: str) -> bool:
    return is_known_region(name) or bool(conventions.ANATOMICAL_REGION.search(_parse_region(name)))


def _is_clinical(name: str) -> bool:
    return (
        is_site_column(name)
        or is_family_column(name)
        or is_class_column(name)
        or bool(conventions.NON_REGIONAL_COLUMN.fullmatch(strip_punctuation(name)))
        or not conventions.NON_REGIONAL_WORDS.isdisjoint(map(str.lower, _WORD.findall(name)))
    )


def _is_flag(cells: Sequence[str]) -> bool:
    """Return whether `cells` repeat a few small integers, as flags and ratings do."""
    values = set(map(parse_number, set(cells))) - {None}
    return values <= _FLAG_VALUES and 1 < len(values) < len(cells) / 2
