"""Formatting of counts, lists and numbers for messages and reports. NaN gives an empty string."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

# The rows of metrics.csv that score a part of the run's own model.
PARTIAL_MODELS = {"eigenimages": "the eigenimages alone", "selected": "the selected regions alone"}
_MODEL_LABELS = {
    "spca": "smooth sparse PCA",
    "normative": "normative model",
    "spls": "sparse PLS",
    "greedy": "greedy selection",
    "group-lars": "group LARS",
    "group-lasso": "group lasso",
    "lle": "LLE",
    "sparse-lle": "sparse LLE",
    "spca+lle": "LLE after sparse PCA",
    "pca": "PCA regression",
    "ridge": "ridge regression",
    **PARTIAL_MODELS,
    "mean": "whole-brain mean",
    "covariates": "no images",
}


def format_truncated_list(items: Iterable[object], max_count: int = 5) -> str:
    """Join the first `max_count` items, and count the remainder."""
    texts = [str(item) for item in items]
    rest = f" and {len(texts) - max_count:,} more" if len(texts) > max_count else ""
    return ", ".join(texts[:max_count]) + rest


def format_count(number: int, noun: str) -> str:
    """Format `number` with `noun`, pluralised by a final s."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def get_model_label(model: str) -> str:
    return _MODEL_LABELS.get(model, model)


def capitalize_first(text: str) -> str:
    return text[:1].upper() + text[1:]


def format_decimal(value: Any, decimals: int = 2) -> str:
    return "" if pd.isna(value) else _replace_minus_sign(f"{value:z,.{decimals}f}")


def format_integer(value: Any) -> str:
    return format_decimal(value, 0)


def format_significant(value: Any) -> str:
    """Format `value` to three significant digits, or as an integer from 100 upwards."""
    if pd.isna(value):
        return ""
    return (
        format_integer(value)
        if 99.5 <= abs(value) < 1e9 or not value
        else _replace_minus_sign(f"{value:#.3g}")
    )


def format_percent(fraction: Any) -> str:
    if pd.isna(fraction):
        return ""
    return "< 0.1%" if 0 < fraction < 0.001 else f"{fraction:z.{0 if fraction >= 0.1 else 1}%}"


def format_p_value(p: Any) -> str:
    if pd.isna(p):
        return ""
    # Rounding must not carry a value across the usual threshold.
    return "< 0.001" if p < 0.001 else f"{p:.{4 if 0.05 < p < 0.051 else 3 if p < 0.1 else 2}f}"


def format_p_clause(p: float) -> str:
    """Format `p` as "p = 0.03" or "p < 0.001"."""
    return f"p {'' if p < 0.001 else '= '}{format_p_value(p)}"


def format_coordinates(millimetres: Iterable[float]) -> str:
    return ", ".join(map(format_integer, millimetres))


def format_with_interval(row: pd.Series, name: str, label: str = "") -> str:
    """Format `row[name]`, with the interval in its `_low` and `_high` columns if any."""
    format_value = format_significant if name in ("mae", "offset") else format_decimal
    low, high = format_value(row.get(f"{name}_low")), format_value(row.get(f"{name}_high"))
    return format_value(row.get(name)) + (f" ({label}{low} to {high})" if low and high else "")


def join_with_and(items: Iterable[str]) -> str:
    *leading, last = items
    return f"{', '.join(leading)} and {last}" if leading else last


def truncate_middle(text: str, width: int) -> str:
    """Shorten `text` to `width` characters, keeping both ends, where names usually differ."""
    text, half = " ".join(text.split()), max(width // 2, 2)
    return text if len(text) <= 2 * half else f"{text[:half]}…{text[1 - half :]}"


def _replace_minus_sign(text: str) -> str:
    return text.replace("-", "−")
