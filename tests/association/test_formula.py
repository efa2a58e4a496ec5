import numpy as np
import pandas as pd
import pytest

from neurodr.association.contrasts import parse_contrasts
from neurodr.association.formula import ModelFormula
from neurodr.errors import InputError

TABLE = pd.DataFrame(
    {
        "dx": np.resize(["AD", "CN", "MCI"], 30),
        "Age": np.arange(30.0),
        "M/F": np.resize(["F", "M"], 30),
        "arm": np.resize([1.0, 1, 2, 2, 3], 30),
    }
)


def build_contrast(formula, test, cases=None):
    design = ModelFormula.parse(formula).build_design(TABLE, cases or {})
    return parse_contrasts(design, *(([], [test]) if "=" in test else ([test], [])))[0]


def build_hypothesis(*arguments):
    return build_contrast(*arguments).build_hypothesis(np.empty((30, 0)), np.arange(30))


@pytest.mark.parametrize(
    "template",
    [
        "open('{}', 'w')",
        "I(open('{}', 'w'))",
        "{{__import__('pathlib').Path('{}').touch()}}",
        "I(age.to_csv('{}'))",
        "np.savetxt('{}', age)",
        "bs(age, df=age.to_csv('{}'))",
        "I([open('{}', 'w') for x in age])",
        "I((lambda: open('{}', 'w'))())",
        "C(age, contr.treatment.__init__.__globals__['{}'])",
        "I(f\"{{open('{}', 'w')}}\")",
    ],
)
def test_parse_rejects_code_without_running_it(template, tmp_path):
    with pytest.raises(InputError, match="--formula"):
        ModelFormula.parse(template.format(tmp_path / "written"))
    assert not list(tmp_path.iterdir())


def test_variables_include_quoted_and_transformed_columns():
    formula = ModelFormula.parse("C(dx, Treatment('CN')) * log(`a b` + 1) + `M/F` + I(age > 65)")
    assert sorted(formula.variables) == ["M/F", "a b", "age", "dx"]


@pytest.mark.parametrize(
    ("formula", "test", "message"),
    [
        ("y ~ age", "age", "right side alone"),
        ("age + (1 | dx)", "age", "--formula"),
        ("age +* dx", "age", "cannot be read"),
        ("I(age * 9**9**9)", "age", "as a number"),
        ("log(age)", "age", "'log\\(age\\)' of --formula is infinite"),
        ("log(dx)", "dx", "cannot be evaluated"),
        ("bs(age, df=1)", "age", "cannot be evaluated"),
        ("age + I(2 * age)", "age", "rank-deficient at the term 'I\\(2 \\* age\\)'"),
        ("C(age) * dx", "dx", "rank-deficient at the term 'dx'"),
        ("age", "dx", "one of the terms of --formula: Intercept, age"),
        ("dx", "x=dx[T.AD]", "is unknown.*dx\\[T.CN\\]"),
        ("dx", "x=dx[T.CN] - dx[T.CN]", "is zero"),
        ("dx", "x=dx[T.CN] + 1", "no constant term"),
        ("dx", "x=dx[T.CN] * dx[T.MCI]", "linear combination"),
        ("dx", "x=dx[T.CN] -", "linear combination"),
        ("dx", "=dx[T.CN]", "NAME=EXPRESSION"),
    ],
)
def test_invalid_design_raises_input_error(formula, test, message):
    with pytest.raises(InputError, match=message):
        build_hypothesis(formula, test)


@pytest.mark.parametrize(
    ("formula", "test", "cases", "expected"),
    [
        ("`M/F`", "M/F", {}, "higher in M/F = M than in F"),
        ("`M/F`", "M/F", {"M/F": "F"}, "higher in M/F = F than in M"),
        ("dx", "x=dx[T.CN] - dx[T.MCI]", {}, "higher in dx = CN than in MCI"),
        ("dx", "x=-dx[T.CN]", {}, "higher in dx = AD than in CN"),
        ("C(arm)", "x=C(arm)[T.3]", {}, "higher in arm = 3 than in 1"),
        ("age", "x=-age", {}, "positive for x"),
        ("log(age + 1)", "age", {}, "higher at a higher log(age + 1)"),
        (
            "C(`M/F`, contr.sum) * age",
            "M/F:age",
            {},
            "linked with a more negative slope on age in M/F = M than in F",
        ),
    ],
)
def test_effect_describes_sign_of_contrast(formula, test, cases, expected):
    assert build_hypothesis(formula, test, cases).effect.positive == expected


def test_main_effect_under_interaction_has_note_unless_centered():
    [note] = build_contrast("dx * age", "dx").generate_notes()
    assert note.startswith("dx is tested with age at 0")
    assert not list(build_contrast("dx * center(age)", "dx").generate_notes())
