import pytest

from neurodr.cohort.follow_up.specs import OutcomeSpec


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("DX=AD", "DX_to_AD"),
        ("CDR>=1", "CDR_to_1"),
        ("CDR>0", "CDR_to_above_0"),
        ("MMSE<24", "MMSE_to_below_24"),
        ("DX!=CN", "DX_to_not_CN"),
    ],
)
def test_conversion_name_keeps_strict_comparison(text, expected):
    assert OutcomeSpec.parse("conversion", text).name == expected
