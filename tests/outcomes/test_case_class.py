import pytest

from neurodr.errors import InputError
from neurodr.outcomes.case_class import infer_case


@pytest.mark.parametrize(
    ("case", "other"),
    [
        *[("AD", other) for other in ("CN", "CU", "MCI", "Cognitively normal", "non-AD", "LMCI")],
        *[(2.0, 1.0), ("10", "9"), ("M", "F"), ("yes", "no"), ("A+", "A-"), ("MCI", "SCD")],
        *[("Demented", "Nondemented"), ("Case", "Healthy_control"), ("pMCI", "sMCI")],
        *[("Impaired", "Unimpaired"), ("Abnormal", "Normal"), ("Converter", "Stable")],
        *[("Typical AD", "control"), ("Normal pressure hydrocephalus", "control")],
        *[("Non-fluent", "Healthy"), ("ASD", "TD"), ("Alzheimer's disease", "MCI")],
        *[("amyloid positive", "amyloid negative"), ("patient", "HC"), ("case", "control")],
        *[(1.0, 0.0), ("man", "woman"), ("Y", "N")],
    ],
)
def test_infer_case_returns_more_affected_class(case, other):
    assert infer_case([case, other], "DX") == infer_case([other, case], "DX") == case


@pytest.mark.parametrize(
    "classes",
    [
        ("MCI", "Non-AD dementia"),
        ("Typical AD", "Atypical AD"),
        ("Control", "Healthy"),
        ("left", "right"),
        ("Stable", "Dementia with Lewy bodies"),
        ("Kontrolle", "Patient"),
    ],
)
def test_infer_case_raises_input_error_for_ambiguous_labels(classes):
    with pytest.raises(InputError, match=f"--case '?DX={classes[0]}"):
        infer_case(classes, "DX")
