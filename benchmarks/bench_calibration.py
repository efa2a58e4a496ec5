"""The false positive rate of every test in every null scenario, with the power beside it."""

import pandas as pd

from benchmarks.null_scenarios import SCENARIOS
from benchmarks.null_tests import COHORT_COUNT, GROUPS, MAX_RATE, list_tests, measure_rates


def format_cell(row):
    if not row["tested"]:
        return "untested"
    rerun = f" ({100 * row['final_rate']:.1f})" if row["rate"] > MAX_RATE else ""
    power = "untested" if pd.isna(row["power"]) else f"{100 * row['power']:.0f}"
    return f"{100 * row['rate']:.1f}{rerun} / {power}"


def run(groups=GROUPS, scenarios=tuple(SCENARIOS), cohorts=COHORT_COUNT):
    """Yield a Markdown table for each of `groups`."""
    yield "Each cell is the error rate (that of a rerun) / the power, in percent."
    for group in groups:
        tests = list_tests(group)
        yield f"\n| Scenario | Fewest tested | {' | '.join(tests)} |\n{'|---' * (len(tests) + 2)}|"
        for name in scenarios:
            table = measure_rates(name, group, cohorts)
            cells = " | ".join(table.apply(format_cell, axis=1))
            yield f"| {name} | {table['tested'].min()} | {cells} |"
