"""A paper's Table 1: each variable summarised over all subjects, by group and by site."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from neurodr.arrays import Array

_COLUMNS = ["stratifier", "group", "variable", "level", "n", "percent"]
_COLUMNS += ["mean", "sd", "median", "q1", "q3"]
_SCAN_COUNT = "scans per subject"


def build_demographics_table(
    variables: pd.DataFrame, subjects: Array, stratifiers: Sequence[str]
) -> pd.DataFrame:
    """Summarise the per-scan `variables`, overall and by each column in `stratifiers`.

    A subject counts once in each group, with its mean of a number and its commonest category.
    """
    rows = list(_summarize_group(variables, subjects, variables, "", "All"))
    for stratifier in stratifiers:
        others = variables.drop(columns=stratifier)
        for level, indices in variables.groupby(stratifier).indices.items():
            group = _format_level(level)
            rows += _summarize_group(
                others.iloc[indices], subjects[indices], variables, stratifier, group
            )
    return pd.DataFrame(rows, columns=_COLUMNS)


def _format_level(level: Any) -> str:
    return f"{level:g}" if isinstance(level, float) else str(level)


def _summarize_group(
    variables: pd.DataFrame,
    subjects: Array,
    cohort_variables: pd.DataFrame,
    stratifier: str,
    group: str,
) -> Iterator[dict[str, Any]]:
    """Yield one group's rows. `cohort_variables` decide which variables are categorical."""
    keys = {"stratifier": stratifier, "group": group}
    scan_counts = pd.Series(subjects).value_counts()
    yield keys | {"variable": "subjects", "n": len(scan_counts)}
    if scan_counts.max() > 1:
        yield keys | {"variable": _SCAN_COUNT} | _summarize_numbers(scan_counts)
    for name, values in variables.items():
        all_values = cohort_variables[name].dropna()
        if is_numeric_dtype(values) and all_values.nunique() > 2:
            yield keys | {"variable": name} | _summarize_numbers(values.groupby(subjects).mean())
            continue
        pairs = pd.DataFrame({"subject": subjects, "level": np.asarray(values)}).value_counts()
        counts = pairs.reset_index().drop_duplicates("subject")["level"].value_counts()
        for level in sorted(all_values.unique()):
            count = int(counts.get(level, 0))
            cells = {"n": count, "percent": 100 * count / max(counts.sum(), 1)}
            yield keys | {"variable": name, "level": _format_level(level)} | cells


def _summarize_numbers(values: pd.Series) -> dict[str, Any]:
    q1, median, q3 = values.quantile([0.25, 0.5, 0.75])
    moments = {"n": values.count(), "mean": values.mean(), "sd": values.std()}
    return moments | {"median": median, "q1": q1, "q3": q3}
