import numpy as np
import pandas as pd
import pytest

from neurodr.association.demographics import build_demographics_table


def test_demographics_counts_each_subject_once_per_group():
    variables = pd.DataFrame(
        {
            "dx": ["a", "a", "a", "b", "b", "b"],
            "age": [60, 61, 62, 70, 80, np.nan],
            "male": [1.0, 1, 1, 0, 1, 0],
        }
    )
    table = build_demographics_table(variables, np.array([0, 0, 0, 1, 2, 3]), ["dx"])
    table = table.fillna({"level": ""}).set_index(["group", "variable", "level"]).sort_index()
    assert table.loc[("All", "subjects", ""), "n"] == 4
    assert table.loc[("All", "age", ""), ["n", "mean"]].tolist() == [3, pytest.approx(211 / 3)]
    assert table.loc[("a", "scans per subject", ""), "mean"] == 3
    assert table.loc[("b", "male", "0"), ["n", "percent"]].tolist() == [2, pytest.approx(200 / 3)]
    assert table.loc[("a", "male", "0"), "n"] == 0
