"""Parsing and evaluation of `--where` conditions. No text is evaluated as code."""

import operator
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from neurodr.errors import InputError
from neurodr.formatting import format_count
from neurodr.io.exclusions import Exclusion, ExclusionReason
from neurodr.io.tables.values import Cell, Column, MissingCodes, Value, parse_number, read_column

_INEQUALITIES: dict[str, Callable[[Any, Any], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_CONDITION = re.compile(r"([^<>=!]+?)\s*(<=|>=|==|!=|<|>|=|\snot in\s|\sin\s)\s*(.+)")
_QUOTED_OR_BARE = re.compile(r"""\s*(?:"([^"]*)"|'([^']*)'|([^,]+))""")
_QUOTED = re.compile(r"""("[^"]*"|'[^']*'|`[^`]*`)""")
_DATE = re.compile(r"\d{4}-\d\d-\d\d")


@dataclass(frozen=True)
class Condition:
    text: str
    column: str
    comparison: str
    values: tuple[str, ...]

    @property
    def is_inequality(self) -> bool:
        return self.comparison in _INEQUALITIES

    @property
    def is_numeric_inequality(self) -> bool:
        return self.is_inequality and parse_number(self.values[0]) is not None

    def read_column(self, name: str, rows: Iterable[Cell], codes: MissingCodes) -> Column:
        """Read the column `name` at `rows`, as numbers only for a numeric inequality."""
        if self.comparison == "=" or "NA" in self.values:  # An unlisted code cannot match.
            codes = replace(codes, is_exhaustive=True)
        return read_column(name, rows, codes, categorical=not self.is_numeric_inequality)

    def is_satisfied_by(self, value: Value | None) -> bool:
        """Test `value`. A missing value satisfies no condition, not even `!=`."""
        if value is None:
            return False
        if self.is_inequality:
            return _INEQUALITIES[self.comparison](*self._get_operands(value))
        return any(_is_equal(value, expected) for expected in self.values) == (
            self.comparison == "="
        )

    def describe_absent_values(self, present: set[Value]) -> list[str]:
        """Return a note if a listed value is not in `present`, which suggests a misspelling."""
        absent = [x for x in self.values if not any(_is_equal(value, x) for value in present)]
        note = (
            f"--where on {self.column} lists {format_count(len(absent), 'value')} that no scan has."
        )
        return [note] if absent and not self.is_inequality else []

    @property
    def exclusion(self) -> Exclusion:
        """The exclusion of a failing row. It omits the values, which may be subject IDs."""
        return Exclusion(ExclusionReason.CONDITION, f"excluded by --where on {self.column}")

    def _get_operands(self, value: Value) -> tuple[Value, Value]:
        bound = self.values[0]
        if isinstance(value, str) and (day := _DATE.match(value)) and _DATE.fullmatch(bound):
            return day[0], bound
        number = parse_number(bound)
        if isinstance(value, str) or number is None:
            raise InputError(
                f"--where {self.text!r} compares {value!r} with {bound!r}. "
                "Only numbers, and dates written as 2020-12-31, can be put in order."
            )
        return value, number


@dataclass
class RowExclusions:
    """The rows of one table that fail a condition."""

    reasons: dict[int, Exclusion] = field(default_factory=dict)  # by row
    by_visit: set[int] = field(default_factory=set)  # rows that fail a condition on the visit

    def add_failing_rows(
        self, condition: Condition, values: dict[int, Value | None], is_visit_condition: bool
    ) -> None:
        failed = [row for row, value in values.items() if not condition.is_satisfied_by(value)]
        self.reasons = dict.fromkeys(failed, condition.exclusion) | self.reasons
        self.by_visit.update(failed if is_visit_condition else ())


def _is_equal(value: Value, expected: str) -> bool:
    text = str(value).casefold()
    if re.search("[.,]", text + expected) and (number := parse_number(expected)) is not None:
        return parse_number(text) == number  # 1.0 is 1, but 012 is not 12
    return text == expected.casefold()


def parse_conditions(*texts: str) -> list[Condition]:
    """Parse `texts` such as `AGE>=65`, `DX=CN,MCI` or `DX!=AD`, which `and` may join."""
    return [_parse_condition(part.strip()) for text in texts for part in _split_at_and(text)]


def _split_at_and(text: str) -> list[str]:
    masked = _QUOTED.sub(lambda match: "_" * len(match[0]), text)
    separators = [match.span() for match in re.finditer(r"\s+(?:and|AND|&&?)\s+", masked)]
    starts, ends = (
        [0, *(end for _, end in separators)],
        [*(start for start, _ in separators), len(text)],
    )
    return [text[start:end] for start, end in zip(starts, ends, strict=True)]


def _parse_condition(text: str) -> Condition:
    match = _CONDITION.fullmatch(text)
    if match and not re.search(r"[<>=|]|\s(or|OR)\s", _QUOTED.sub("", match[3])):
        comparison, listed = match[2].strip(), match[3]
        if comparison.endswith("in"):
            listed = listed.strip("()[]")
        comparison = {"==": "=", "in": "=", "not in": "!="}.get(comparison, comparison)
        values = tuple("".join(groups).strip() for groups in _QUOTED_OR_BARE.findall(listed))
        if len(values) == 1 or (values and comparison not in _INEQUALITIES):
            return Condition(text, match[1].strip("`'\" "), comparison, values)
    raise InputError(
        f"--where {text!r} is not a condition. Write a column, one of = != < <= > >=, and a "
        "value, as 'AGE>=65'. For alternatives, list them: 'DX=CN,MCI'."
    )
