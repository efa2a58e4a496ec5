"""Normalisation of column names, and recognition of the standard ones."""

import re
from functools import lru_cache

from neurodr.io import conventions


@lru_cache(maxsize=2**16)
def normalize_column_name(name: str) -> str:
    """Normalise the case and spacing of `name`."""
    return " ".join(name.casefold().split())


@lru_cache(maxsize=2**16)
def strip_punctuation(name: str) -> str:
    """Return `name` in lower case, without spaces or punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


def is_subject_column(name: str) -> bool:
    """Return whether `name` identifies subjects: `PTID` does, but `ID` may number records."""
    return _is_match(conventions.SUBJECT_COLUMN, name)


def is_id_column(name: str) -> bool:
    return _is_match(conventions.ID_COLUMN, name)


def is_visit_column(name: str) -> bool:
    return strip_punctuation(name) in conventions.VISIT_COLUMNS


def is_site_column(name: str) -> bool:
    return _is_match(conventions.SITE_COLUMN, name)


def is_family_column(name: str) -> bool:
    return _is_match(conventions.FAMILY_COLUMN, name)


def is_class_column(name: str) -> bool:
    return _is_match(conventions.CLASS_COLUMN, name)


def is_date_column(name: str) -> bool:
    return _is_match(conventions.DATE_COLUMN, name)


def is_elapsed_time_column(name: str) -> bool:
    return _is_match(conventions.ELAPSED_TIME_COLUMN, name)


def _is_match(pattern: re.Pattern[str], name: str) -> bool:
    return bool(pattern.fullmatch(strip_punctuation(name)))
