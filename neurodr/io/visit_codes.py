"""Parsing and normalisation of visit labels."""

import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache

from neurodr.errors import InputError
from neurodr.io import conventions
from neurodr.io.filenames import VISIT_LABEL

DAYS_PER_YEAR = 365.25
YEARS_PER_UNIT = {
    "days": 1 / DAYS_PER_YEAR,
    "weeks": 7 / DAYS_PER_YEAR,
    "months": 1 / 12,
    "years": 1.0,
}
_TIMED_CODE = re.compile(
    r"(d|day|w|wk|week|m|mo|month|y|yr|year)(\d+)|(\d+)(day|week|month|year|[dwmy])"
)
_VISIT_ORDER = {"bl": 0, "pre": 0, "post": 1, "followup": 1, "fu": 1}


@lru_cache(maxsize=4096)
def _strip_label_formatting(label: str) -> str:
    prefixes = rf"^ses-|^{conventions.ADNI4_VISIT_PREFIX}(?=bl|sc|m\d)"
    text = re.sub(rf"{prefixes}|(?<=\d)\.0$", "", label.strip().casefold())
    text = re.sub(r"(?<!\d)0+(?=\d)", "", re.sub(r"[\s_]|(?<=.)-|\.$", "", text))
    return re.sub(rf"^({conventions.VISIT_WORDS}|mr)(?=\d+$)", "", text)


def normalize_visit(label: str) -> str:
    """Normalise `label`: `ses-M006` to `m6`, `V01` to `1`, and `sc`, `4_bl` or `M000` to `bl`."""
    text = _strip_label_formatting(label)
    is_baseline = text in conventions.BASELINE_VISITS or text in conventions.SCREENING_VISITS
    return "bl" if is_baseline else text


def is_screening(label: str) -> bool:
    return _strip_label_formatting(label) in conventions.SCREENING_VISITS


@lru_cache(maxsize=4096)
def parse_visit_years(visit: str) -> float:
    """Return the years since baseline in a normalised `visit` such as `m6` or `y2`, or NaN."""
    if visit == "bl":
        return 0.0
    if not (code := _TIMED_CODE.fullmatch(re.sub(r"(?<=[a-z])s$|arm\d+$|\((.*)\)", "", visit))):
        return math.nan
    unit = next(unit for unit in YEARS_PER_UNIT if unit[0] == (code[1] or code[4])[0])
    return int(code[2] or code[3]) * YEARS_PER_UNIT[unit]


@lru_cache(maxsize=4096)
def parse_visit_number(visit: str) -> float:
    """Return the ordinal position of a normalised `visit`, or NaN."""
    numbers = re.findall(r"\d+", visit)
    return _VISIT_ORDER.get(visit, float(numbers[0]) if len(numbers) == 1 else math.nan)


def has_timed_codes(visits: Collection[str]) -> bool:
    """Return whether normalised `visits` state times. `w1` and `m2` may only number waves."""
    return "m6" in visits or any(
        parse_visit_years(visit) > 0 and not re.fullmatch(r"[mw]\d", visit) for visit in visits
    )


@lru_cache(maxsize=4096)
def parse_visit_from_name(name: str, table_visits: frozenset[str] = frozenset()) -> str | None:
    """Find a BIDS session, a standard label such as `m06`, or one of `table_visits` in `name`.

    `name` must not contain the subject ID, which may resemble a visit.
    """
    name = conventions.BIDS_ENTITY.sub("", conventions.LONI_NAME.sub("*", name))
    name = re.sub(r"[vV]\d+(\.\d+)+", "", name)  # v2.1 is a version.
    matches = list(VISIT_LABEL.finditer(name))
    if sessions := [match["session"] for match in matches if match["session"]]:
        return sessions[-1]
    labels = [match[0] for match in matches]
    words = [word for word in re.split(r"[\W_]+", name) if word and not word.isdigit()]
    listed = [label for label in labels + words if normalize_visit(label) in table_visits]
    if len({normalize_visit(label) for label in listed}) > 1:
        raise InputError(
            f"The visit in scans named {name} could be {' or '.join(dict.fromkeys(listed))}. "
            "Locate it with a (?P<visit>...) group in --id-pattern."
        )
    return next(iter(listed or labels), None)


@dataclass(frozen=True)
class VisitSelection:
    """The parsed `--visit`: normalised table visits, keyed by normalised image visit."""

    by_image: dict[str, str]

    @classmethod
    def parse(cls, requests: Sequence[str]) -> VisitSelection:
        pairs = [part.split("=") for request in requests for part in request.split(",")]
        return cls({normalize_visit(pair[0]): normalize_visit(pair[-1]) for pair in pairs})

    def map_image_visit(self, label: str) -> str:
        return self.by_image.get(normalize_visit(label), normalize_visit(label))

    def includes_visit(self, visit: str) -> bool:
        return not self.by_image or visit in self.by_image.values()
