"""What `--slope`, `--later`, `--conversion` and `--survival` request, and each target's name."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any

from neurodr.errors import InputError
from neurodr.io.tables.conditions import Condition, parse_conditions
from neurodr.options import CohortOptions

TRUE_LABELS, FALSE_LABELS = ("1", "true", "yes", "y"), ("0", "false", "no", "n")


def _list_spellings(*names: str) -> tuple[str, ...]:
    spellings = (
        separator.join(name.split()) for name in names for separator in ("_", "", " ", ".")
    )
    return tuple(dict.fromkeys(spellings))


DEATH_FLAG_COLUMNS = _list_spellings(
    *("death", "died", "dead", "deceased", "is dead", "naccdied", "dthfl"),
    *("death event", "death flag", "death status", "mortality"),
)
ALIVE_FLAG_COLUMNS = _list_spellings("alive", "is alive")
DEATH_COLUMNS = (
    *DEATH_FLAG_COLUMNS,
    *ALIVE_FLAG_COLUMNS,
    *_list_spellings(
        *("status", "vital status", "dod", "naccyod", "dthdt", "dthdtc", "death dt", "death date"),
        *("date death", "date of death", "death year", "year of death", "death age"),
        *("age at death", "days to death", "time to death"),
    ),
)
_FORMS = {
    "slope": "COLUMN",
    "later": "COLUMN=VISIT",
    "conversion": "COLUMN=CLASS",
    "survival": "TIME,EVENT",
}
OUTCOME_OPTIONS = tuple(_FORMS)
# The comparisons that the value itself does not meet, as words in a target's name.
_NAME_PREFIXES = {">": "above_", "<": "below_", "!=": "not_"}


@dataclass(frozen=True)
class OutcomeSpec:
    """One value of one of the `OUTCOME_OPTIONS`."""

    kind: str  # the option's name
    column: str  # of the score, the class or the event
    comparison: str = ""  # what follows the column, such as `=m24` or `>=1`
    time_column: str = ""  # of `--survival`

    @classmethod
    def parse(cls, kind: str, text: str) -> OutcomeSpec:
        """Parse the value `text` of the option `kind`."""
        if kind == "slope":
            return cls(kind, text.strip())
        time_column, _, rest = text.partition(",") if kind == "survival" else ("", "", text)
        end = next((index for index, letter in enumerate(rest) if letter in "=<>!"), len(rest))
        spec = cls(kind, rest[:end].strip(), rest[end:].strip(), time_column.strip())
        has_value = spec.comparison.strip("=<>! ") and (kind != "later" or rest[end] == "=")
        if not (spec.column and (spec.time_column if kind == "survival" else has_value)):
            raise InputError(f"--{kind} {text!r} is not of the form {_FORMS[kind]}.")
        return spec

    @property
    def text(self) -> str:
        """The value of the option."""
        return f"{self.time_column}{',' * bool(self.time_column)}{self.column}{self.comparison}"

    @property
    def columns(self) -> list[str]:
        return [self.column, self.time_column] if self.time_column else [self.column]

    @property
    def is_event(self) -> bool:
        return self.kind in ("conversion", "survival")

    @property
    def visit(self) -> str:
        return self.comparison.lstrip("= ")

    @property
    def condition(self) -> Condition:
        """What a row must meet to record the event."""
        if not self.comparison:
            return Condition("", self.column, "=", TRUE_LABELS)
        return _parse_event(self.column + self.comparison, f"--{self.kind} {self.text!r}")

    @property
    def name(self) -> str:
        """The name of the derived target column."""
        if self.kind == "conversion":
            prefix = _NAME_PREFIXES.get(self.condition.comparison, "")
            return f"{self.column}_to_{prefix}{'_or_'.join(self.condition.values)}"
        suffixes = {"slope": "_slope", "later": f"_{self.visit}", "survival": ""}
        return self.column + suffixes[self.kind]

    @property
    def label(self) -> str:
        """The target as a phrase."""
        if self.is_event:
            return f"time to {self.column}{self.comparison}"
        if self.kind == "later":
            return f"{self.column} at visit {self.visit}"
        return f"yearly change in {self.column}"

    def rename_columns(self, rename: Callable[[str], str]) -> OutcomeSpec:
        """Return the same request, with `rename` applied to its column names."""
        time_column = self.time_column and rename(self.time_column)
        return replace(self, column=rename(self.column), time_column=time_column)


def parse_outcome_specs(options: CohortOptions) -> list[OutcomeSpec]:
    """Return the distinct derived outcomes that `options` request."""
    texts = ((kind, text) for kind in OUTCOME_OPTIONS for text in getattr(options, kind))
    return list(dict.fromkeys(OutcomeSpec.parse(kind, text) for kind, text in texts))


def parse_competing_option(text: str) -> list[Condition]:
    """Return the condition of `--competing text`; none for `none`."""
    return [] if text.casefold() == "none" else [_parse_event(text, f"--competing {text!r}")]


def format_spec_options(specs: Collection[OutcomeSpec]) -> dict[str, Any]:
    """Return the fields of `CohortOptions` that request `specs`."""
    return {kind: [spec.text for spec in specs if spec.kind == kind] for kind in OUTCOME_OPTIONS}


def list_follow_up_columns(options: CohortOptions) -> list[str]:
    """Return the columns from which `options` derive outcomes."""
    return [column for spec in parse_outcome_specs(options) for column in spec.columns]


def list_longitudinal_columns(options: CohortOptions) -> list[str]:
    """Return those, and the columns that `--time`, `--reference` and `--competing` may use."""
    competing = parse_competing_option(options.competing or "none")
    conditions = parse_conditions(*options.reference) + competing
    columns = [*list_follow_up_columns(options), *(condition.column for condition in conditions)]
    columns += [options.time.partition("=")[0].strip()] if options.time else []
    if any(spec.is_event for spec in parse_outcome_specs(options)):
        columns += DEATH_COLUMNS
    elif competing:
        raise InputError(f"--competing {options.competing} needs --conversion or --survival.")
    return columns


def _parse_event(text: str, option: str) -> Condition:
    try:
        [condition] = parse_conditions(text)
    except ValueError:
        raise InputError(
            f"{option}: define the event by one condition, as DX=Dementia, DX=MCI,Dementia or "
            "'CDR>=1'."
        ) from None
    return condition
