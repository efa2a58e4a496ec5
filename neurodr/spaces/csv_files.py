"""The CSV files that neurodr writes, in which a user's text stays text."""

from collections.abc import Callable
from pathlib import Path
from typing import TextIO

import pandas as pd
from pandas.api.types import is_numeric_dtype

# A spreadsheet would run a cell that starts so, unless an apostrophe comes first.
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r", "'")
# Names may look like numbers, as site 002 does.
_TEXT_COLUMNS = (
    *("id", "visit", "image", "reason", "target", "term", "curve", "name", "site", "group"),
    *("measure", "peak_measure", "peak_name", "peak_region", "regions", "regions_a", "regions_b"),
    *("run", "run_a", "run_b", "reference", "shared_regions"),
)


def write_table(table: pd.DataFrame, path: Path | TextIO) -> None:
    """Write `table` as CSV to `path`, escaping text that a spreadsheet would evaluate."""
    escaped = _map_text(table, lambda text: "'" * text.startswith(_FORMULA_PREFIXES) + text)
    escaped.to_csv(path, index=False, float_format="%.10g", lineterminator="\n")


def read_table(path: Path) -> pd.DataFrame:
    """Read the CSV that `write_table` wrote to `path`. Only an empty cell is missing."""
    table = pd.read_csv(
        path, dtype=dict.fromkeys(_TEXT_COLUMNS, str), keep_default_na=False, na_values=[""]
    )
    return _map_text(table, lambda cell: cell.removeprefix("'"))


def _map_text(table: pd.DataFrame, transform: Callable[[str], str]) -> pd.DataFrame:
    """Return a copy of `table` with `transform` applied to its headers and text cells."""
    table = table.set_axis([transform(str(name)) for name in table], axis=1)
    for index, dtype in enumerate(table.dtypes):
        if not is_numeric_dtype(dtype):
            cells = [
                transform(cell) if isinstance(cell, str) else cell for cell in table.iloc[:, index]
            ]
            table.isetitem(index, pd.Series(cells, table.index, dtype))
    return table
