import json
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest

from neurodr import AssociationOptions, CohortOptions, InputError, RunOptions, StudyOptions


@pytest.mark.parametrize(
    "value", ["MMSE", ["MMSE"], pd.Index(["MMSE"]), pd.Series(["MMSE"]), np.array(["MMSE"])]
)
def test_repeatable_option_becomes_list(value):
    assert CohortOptions(target=value).target == ["MMSE"]


def test_single_transform_is_not_split_into_characters():
    assert StudyOptions(transform="MMSE=rank").transform == ["MMSE=rank"]


def test_dataframe_is_one_table():
    table = pd.DataFrame({"id": [1], "MMSE": [30]})
    [stored] = CohortOptions(table=table).table
    assert stored is table


@pytest.mark.parametrize(
    ("record", "name", "value"),
    [
        (StudyOptions, "permutations", -5),
        (StudyOptions, "bootstraps", 2.5),
        (StudyOptions, "seed", 2**32),
        (StudyOptions, "folds", "five"),
        (AssociationOptions, "permutations", 0),
        (CohortOptions, "fwhm", float("nan")),
        (CohortOptions, "min_mean", float("inf")),
        (CohortOptions, "voxel_size", 0),
        (RunOptions, "jobs", 0),
    ],
)
def test_out_of_range_number_raises_input_error(record, name, value):
    with pytest.raises(InputError, match=f"^{name} must be .*, got {value!r}"):
        record(**{name: value})


def test_numpy_numbers_are_json_serialisable():
    options = StudyOptions(folds=np.int64(3), seed=np.uint8(7))
    assert json.loads(json.dumps(asdict(options)))["seed"] == 7
