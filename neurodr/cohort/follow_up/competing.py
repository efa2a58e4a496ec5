"""Competing events: those, such as death, that preclude the event of interest."""

import re
from collections.abc import Collection
from functools import cache
from shlex import quote

import numpy as np

from neurodr.arrays import Array
from neurodr.cohort.follow_up.specs import (
    ALIVE_FLAG_COLUMNS,
    DEATH_COLUMNS,
    DEATH_FLAG_COLUMNS,
    FALSE_LABELS,
    TRUE_LABELS,
    OutcomeSpec,
    parse_competing_option,
)
from neurodr.cohort.matching.join import JoinedTables
from neurodr.errors import InputError
from neurodr.formatting import format_truncated_list
from neurodr.io.tables.conditions import Condition
from neurodr.io.tables.table import require_column
from neurodr.io.tables.values import Value, is_missing_number

_DEATH_LABELS = ("dead", "death", "died", "deceased")
_DEATH_WORD = re.compile(rf"(?<![a-z])({'|'.join(_DEATH_LABELS)})(?![a-z])")
_ALIVE_LABELS = ("alive", "living", *FALSE_LABELS)


def find_competing_conditions(spec: OutcomeSpec, tables: JoinedTables) -> list[Condition]:
    """Return what `--competing` names for the event of `spec`, or else the auto-detected events."""
    columns = tables.columns
    if (option := columns.options.competing) is None:
        return _detect_conditions(spec, tables)
    conditions = parse_competing_option(option)
    for condition in conditions:
        require_column(columns.tables, condition.column, "--competing")
        values = _collect_distinct_values(condition, tables)
        # In `DOD!=NA`, which means any date, the missing cells may all be blank.
        if condition.describe_absent_values(values | {"NA"}) or not any(
            map(condition.is_satisfied_by, values)
        ):
            raise InputError(
                f"--competing {option} names a value that no row has. {condition.column} holds "
                f"{format_truncated_list(sorted(map(str, values)), 12)}."
            )
    return conditions


def find_matching_subjects(conditions: Collection[Condition], tables: JoinedTables) -> Array:
    """Return, for each scan, whether any row of its subject meets one of `conditions`."""
    flags = np.zeros(len(tables.records), bool)
    for condition in conditions:
        is_satisfied = cache(condition.is_satisfied_by)
        flags |= [any(map(is_satisfied, values)) for values in _read_values(condition, tables)]
    return flags


def _detect_conditions(spec: OutcomeSpec, tables: JoinedTables) -> list[Condition]:
    """Return the other codes of the event column, and the deaths that other columns record.

    Raises InputError if only ambiguous codes or dates record deaths. A date may be a placeholder
    for the living, or come from a registry long after follow-up ended.
    """
    is_death = spec.column.casefold() in DEATH_FLAG_COLUMNS or (
        not spec.condition.is_inequality
        and any(value.casefold() in _DEATH_LABELS for value in spec.condition.values)
    )
    conditions, ambiguous = [], []
    for name in dict.fromkeys([spec.column, *(() if is_death else DEATH_COLUMNS)]):
        columns = [table.find_column(name) for table in tables.columns.tables]
        if not (column := next(filter(None, columns), None)):
            continue
        values = _collect_distinct_values(Condition("", column, "=", _DEATH_LABELS), tables)
        labels = sorted({str(x).casefold() for x in values if not is_missing_number(str(x))})
        competing = [label for label in labels if label in _DEATH_LABELS]
        is_flag = set(labels) <= {*TRUE_LABELS, *FALSE_LABELS}
        if column == spec.column:
            competing = _list_other_codes(spec, labels) or competing
            competing = [x for x in competing if not spec.condition.is_satisfied_by(x)]
            deaths = filter(_DEATH_WORD.search, labels)  # such as `non-CV death`
            if not (is_death or all(map(spec.condition.is_satisfied_by, deaths))):
                ambiguous.append((column, labels))
        elif is_flag and name in (*DEATH_FLAG_COLUMNS, *ALIVE_FLAG_COLUMNS):
            competing = [x for x in labels if (x in TRUE_LABELS) == (name in DEATH_FLAG_COLUMNS)]
        elif not (competing or name == "status" or set(labels) <= set(_ALIVE_LABELS)):
            ambiguous.append((column, labels))
        if competing:
            text = f"{column}={','.join(competing)}"
            conditions.append(Condition(text, column, "=", tuple(competing)))
    if ambiguous and not conditions:
        column, labels = ambiguous[0]
        raise InputError(
            f"{column} seems to record deaths, which compete with the event of {spec.name}. It "
            f"holds {format_truncated_list(labels, 6)}. Name the deaths that ended follow-up, as "
            f"--competing {quote(f'{column}=CODE')} or, if it is blank for the living, "
            f"{quote(f'{column}!=NA')}; or add --competing none."
        )
    return conditions


def _list_other_codes(spec: OutcomeSpec, labels: list[str]) -> list[str]:
    """Return the causes in a status column of `--survival`: whole numbers, with 0 for censoring."""
    is_status = spec.kind == "survival" and spec.condition.comparison == "="
    if is_status and "0" in labels and all(label.isdecimal() for label in labels):
        return [] if spec.condition.is_satisfied_by("0") else [x for x in labels if x != "0"]
    return []


def _collect_distinct_values(condition: Condition, tables: JoinedTables) -> set[Value]:
    return {value for values in _read_values(condition, tables) for value in values}


def _read_values(condition: Condition, tables: JoinedTables) -> list[list[Value]]:
    """Return, for each scan, the values of the column of `condition` in its subject's rows."""
    joins = [join for join in tables.joins if join.table.find_column(condition.column)]
    cells = [
        [(join.table, row) for join in joins for row in join.get_subject_rows(scan)]
        for scan in range(len(tables.records))
    ]
    distinct_cells = list(dict.fromkeys(cell for scan_cells in cells for cell in scan_cells))
    values = tables.columns.read_condition_column(
        condition, condition.column, distinct_cells
    ).values
    return [[values[cell] for cell in scan_cells if cell in values] for scan_cells in cells]
