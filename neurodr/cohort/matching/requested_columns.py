"""Resolution of the columns that the options name in the clinical tables."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from shlex import quote

from neurodr.cohort.follow_up.specs import list_longitudinal_columns, parse_outcome_specs
from neurodr.cohort.matching.table_join import TableJoin
from neurodr.errors import ErrorCollector, InputError
from neurodr.io.conventions import VISIT_COLUMNS
from neurodr.io.tables.column_names import (
    is_class_column,
    is_family_column,
    is_site_column,
    normalize_column_name,
    strip_punctuation,
)
from neurodr.io.tables.conditions import Condition, RowExclusions, parse_conditions
from neurodr.io.tables.read import read_tables
from neurodr.io.tables.table import KeyColumns, Table, require_column
from neurodr.io.tables.values import Cell, Column, MissingCodes, read_column
from neurodr.options import CohortOptions

SCAN_COLUMNS = ("scan_volume", "scan_mean")  # computed from each scan, unless a table has them
_CLASS_COUNT_RANGE = range(3, 13)  # two values are binary, and more than 12 are a score


def list_design_columns(options: CohortOptions) -> list[str]:
    """List the columns that `options` name as outcomes, covariates, sites, groups or times."""
    groupings = [*_list_grouping_names(options.site), *_list_grouping_names(options.group)]
    return [*options.target, *options.covariate, *groupings, *list_longitudinal_columns(options)]


def list_requested_columns(options: CohortOptions) -> list[str]:
    """List the design columns, the key columns and those in `options.where`."""
    # RequestedColumns reports an invalid condition, together with the other errors.
    tested = [x.column for x in _parse_valid_conditions(options.where, ErrorCollector())]
    return [*list_design_columns(options), *filter(None, get_key_columns(options)), *tested]


def get_key_columns(options: CohortOptions) -> KeyColumns:
    return KeyColumns(options.id_column, options.image_column, options.visit_column)


def read_clinical_tables(options: CohortOptions) -> list[Table]:
    return read_tables(options.table, list_requested_columns(options))


def _parse_valid_conditions(texts: Sequence[str], errors: ErrorCollector) -> list[Condition]:
    conditions = []
    for text in texts:
        with errors.collect_errors():
            conditions += parse_conditions(text)
    return conditions


def _list_grouping_names(option_value: str | None) -> list[str]:
    """Return the value of --site or --group, which may name a column, and its `+` parts."""
    if not option_value or option_value.casefold() == "none":
        return []
    return [option_value, *option_value.split("+")]


class RequestedColumns:
    """Finds and reads the columns that `options` name in `tables`.

    Errors that do not prevent matching are added to `errors`. With `is_inference`, for a fitted
    model, targets and sites are optional.
    """

    def __init__(
        self,
        tables: Sequence[Table],
        options: CohortOptions,
        is_inference: bool,
        errors: ErrorCollector,
    ) -> None:
        self.tables, self.options = tables, options
        self.is_inference, self._errors = is_inference, errors
        self.roles: dict[str, str] = {}  # "target" or "covariate", by column
        self._categorical: set[str] = set()
        self._numeric: set[str] = set()
        self._codes: dict[str, list[str]] = defaultdict(list)
        self.conditions = _parse_valid_conditions(options.where, errors)
        self._find_roles()
        self.longitudinal_columns = self._find_longitudinal_columns()
        self.sites = self._find_grouping_columns(options.site, "--site", is_site_column)
        self.groups = self._find_grouping_columns(options.group, "--group", is_family_column)
        self._find_other_columns()
        self._require_keys()

    def find_tables_with_column(self, *names: str) -> list[int]:
        """Return the indices of the tables that have any of `names`."""
        return [
            index for index, table in enumerate(self.tables) if any(map(table.find_column, names))
        ]

    def is_scan_column(self, name: str) -> bool:
        """Return whether the column `name` is computed from the scans."""
        return normalize_column_name(name) in SCAN_COLUMNS and not self.find_tables_with_column(
            name
        )

    def read_variable(self, name: str, rows: Sequence[Cell]) -> Column:
        """Read the target, covariate or site `name` at `rows`.

        A name such as `DX` turns integers into classes, unless a fitted model decides.
        """
        role = self.roles.get(name, "target" if name in self.longitudinal_columns else None)
        codes = self.get_missing_codes(name)
        categorical = name in self._categorical
        infer_type = not self.is_inference and name not in self._numeric
        site = not role or (is_site_column(name) and (infer_type or categorical))
        column = read_column(name, rows, codes, categorical=categorical, site=site, modelled=True)
        distinct = set(column.values.values())
        is_integer = all(isinstance(value, float) and value.is_integer() for value in distinct)
        if not (infer_type and is_integer and len(distinct) in _CLASS_COUNT_RANGE):
            return column
        if is_class_column(name):
            column = read_column(name, rows, codes, categorical=True)
            column.remark = f"{name} is read as classes. For a score, add --numeric {quote(name)}."
        elif role == "target" and distinct <= {0, 1, 2, 3, 4}:
            column.remark = f"{name} is a score. For classes, add --categorical {quote(name)}."
        return column

    def find_excluded_rows(
        self, joins: Sequence[TableJoin]
    ) -> tuple[list[RowExclusions], list[str]]:
        """Return each table's rows that fail a condition, among scanned subjects; and notes."""
        excluded, notes = {join.table: RowExclusions() for join in joins}, []
        for condition in self.conditions:
            if self.is_scan_column(condition.column):
                continue
            with self._errors.collect_errors():
                name = self._resolve_column(condition.column, "--where")
                rows = _list_tested_rows(joins, name)
                values = self.read_condition_column(condition, name, rows).values
                for join in joins:
                    tested = {row: values.get((t, row)) for t, row in rows if t is join.table}
                    is_visit = name == join.visit_column or strip_punctuation(name) in VISIT_COLUMNS
                    excluded[join.table].add_failing_rows(condition, tested, is_visit)
                notes += condition.describe_absent_values(set(values.values()))
        return list(excluded.values()), notes

    def read_numbers(self, name: str, rows: Iterable[Cell]) -> Column:
        """Read the numeric column `name` at `rows`, without the check for outliers."""
        column = read_column(name, rows, self.get_missing_codes(name))
        for (table, row), value in column.values.items():
            if isinstance(value, str):
                raise InputError(
                    f"{table.format_row_location(row)}: {name} is {value!r}. Write a number."
                )
        return column

    def read_condition_column(
        self, condition: Condition, name: str, rows: Iterable[Cell]
    ) -> Column:
        return condition.read_column(name, rows, self.get_missing_codes(name))

    def get_missing_codes(self, name: str) -> MissingCodes:
        return MissingCodes.parse(self._codes[name])

    def _resolve_column(self, name: str, flag: str) -> str:
        return (
            normalize_column_name(name)
            if self.is_scan_column(name)
            else require_column(self.tables, name, flag)
        )

    def _is_optional_and_absent(self, name: str) -> bool:
        return self.is_inference and not (
            self.is_scan_column(name) or self.find_tables_with_column(name)
        )

    def _find_roles(self) -> None:
        options = self.options
        requested = [("target", name) for name in options.target]
        requested += [("covariate", name) for name in options.covariate]
        for role, name in requested:
            with self._errors.collect_errors():
                if role == "covariate" or not self._is_optional_and_absent(name):
                    column = self._resolve_column(name, f"--{role}")
                    if (other := self.roles.setdefault(column, role)) != role:
                        raise InputError(f"{column} is both --{other} and --{role}. Choose one.")

    def _find_longitudinal_columns(self) -> list[str]:
        """Find the source columns of derived outcomes. A fitted model needs a score's baseline."""
        columns = []
        for spec in parse_outcome_specs(self.options):
            for name in spec.columns:
                with self._errors.collect_errors():
                    if not (spec.is_event and self._is_optional_and_absent(name)):
                        columns.append(require_column(self.tables, name, f"--{spec.kind}"))
        return columns

    def _find_grouping_columns(
        self, option: str | None, flag: str, is_match: Callable[[str], bool]
    ) -> list[str]:
        """Find the columns that `option` names, or else those that `is_match` auto-detects."""
        if not option:
            detected = [
                column for table in self.tables for column in table.columns if is_match(column)
            ]
            return list(dict.fromkeys(self._resolve_column(column, flag) for column in detected))
        names, columns = _list_grouping_names(option), []
        for name in names[:1] if self.find_tables_with_column(option) else names[1:]:
            with self._errors.collect_errors():
                if flag == "--group" or not self._is_optional_and_absent(name):
                    columns.append(self._resolve_column(name, flag))
                if flag == "--site" and columns and (role := self.roles.get(columns[-1])):
                    raise InputError(f"{columns[-1]} is both --{role} and --site. Choose one.")
        return columns

    def _find_other_columns(self) -> None:
        for flag, names, columns in (
            ("--categorical", self.options.categorical, self._categorical),
            ("--numeric", self.options.numeric, self._numeric),
        ):
            for name in names:
                with self._errors.collect_errors():
                    if not self._is_optional_and_absent(name):
                        columns.add(self._resolve_column(name, flag))
        for text in self.options.missing:
            with self._errors.collect_errors():
                name, _, code = text.partition("=")
                if not code:
                    raise InputError(f"--missing {text}: write a column and a code, as MMSE=-1.")
                self._codes[self._resolve_column(name, "--missing")].append(code)

    def _require_keys(self) -> None:
        errors = ErrorCollector()
        for key, name in get_key_columns(self.options)._asdict().items():
            with errors.collect_errors():
                if name:
                    self._resolve_column(name, f"--{key}-column")
        errors.raise_if_any()


def _list_tested_rows(joins: Sequence[TableJoin], name: str) -> list[Cell]:
    """List each subject's rows in the first table that has the subject and the column `name`."""
    join_by_scan: dict[int, TableJoin] = {}
    for join in reversed(joins):
        join_by_scan |= dict.fromkeys(
            join.id_match.rows if join.table.find_column(name) else (), join
        )
    return [
        (join.table, row) for scan, join in join_by_scan.items() for row in join.id_match.rows[scan]
    ]
