import numpy as np
import pytest

from neurodr.spaces.atlas import Atlas
from neurodr.spaces.map_names import format_map_name

NAMES = ["Cuneus_L", "Cuneus_R", "ctx-lh-insula", "ctx-rh-insula", "Vermis_3"]
ATLAS = Atlas(np.arange(6), dict(enumerate(NAMES, 1)))


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([0, 1, 1, 1, 0, 0], "bilateral Cuneus"),
        ([2, 0, 0, 1, 0.1, 0], "left ctx insula"),
        ([9, 0, 0, 1, 0.1, 0], ""),
        ([0, 0, -1.1, 0, 1, 0.9], "right Cuneus, ctx insula"),
        ([0, 0, 0, 0, 0, 1], "Vermis_3"),
        ([1, 0, 0, 0, 0, 0], ""),
    ],
)
def test_format_map_name_lists_leading_regions_and_hemisphere(values, expected):
    assert format_map_name(np.array(values, float), ATLAS) == expected
