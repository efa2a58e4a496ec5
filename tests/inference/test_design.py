import numpy as np
import pandas as pd
import pytest
from patsy import cr
from scipy.stats import norm, rankdata

from neurodr.errors import InputError
from neurodr.inference.covariates import Covariate
from neurodr.inference.design import Design

SCORE = np.arange(30.0) // 2


@pytest.fixture
def learn(make_cohort):
    def fit_design(targets, covariates=None, transform=(), sites=None, case=()):
        cohort = make_cohort(np.zeros((30, 144)), targets, covariates, sites)
        design = Design.from_json(
            Design.from_cohort(cohort, transform, case, combat=True).to_json()
        )
        return design, design.build_outcome_matrix(cohort.targets), cohort

    return fit_design


def test_design_encodes_two_classes_as_one_diagnosis(learn):
    design, values, _ = learn({"dx": ["AD", "CN", None] * 10})
    assert design.targets[0].positive == "AD"
    np.testing.assert_array_equal(values[:3, 0], [1, 0, np.nan])


def test_design_makes_one_target_per_class_for_three_classes(learn):
    design, values, _ = learn({"dx": ["AD", "CN", "MCI"] * 10})
    assert [target.name for target in design.targets] == ["dx=AD", "dx=CN", "dx=MCI"]
    np.testing.assert_array_equal(values[:3], np.eye(3))


def test_design_uses_case_option(learn):
    targets = {"dx": ["AD", "CN"] * 15, "code": [1.0, 2.0] * 15, "three": ["a", "b", "c"] * 10}
    design, values, _ = learn(targets, case=["DX=cn", "code=1", "three=c"])
    assert [target.name for target in design.targets] == ["dx", "code", "three=c"]
    np.testing.assert_array_equal(values[:3], [[0, 1, 0], [1, 0, 0], [0, 1, 1]])


def test_rank_transform_keeps_order_beyond_training_range(learn):
    design, _, _ = learn({"y": SCORE}, transform=["y=rank"])
    assert (np.diff(design.targets[0].encode(pd.Series(np.arange(-20.0, 40)))) > 0).all()


@pytest.mark.parametrize("seed", range(5))
def test_numeric_covariate_is_natural_spline_led_by_line(seed):
    values = pd.Series(np.random.default_rng(seed).lognormal(3, 0.2 + seed / 4, 200), name="x")
    covariate = Covariate.fit(values, np.arange(200), curve_count=3)
    terms, (low, *inner, high) = np.c_[np.ones(200), covariate.encode(values)], covariate.knots
    expected = np.asarray(cr(values, knots=inner, lower_bound=low, upper_bound=high))
    np.testing.assert_allclose(terms @ np.linalg.lstsq(terms, expected)[0], expected, atol=1e-8)
    np.testing.assert_allclose(terms.T @ terms / 200, np.eye(5), atol=0.01)
    edge, far = covariate.encode(pd.Series([high, 10 * high]))
    np.testing.assert_array_equal(far[1:], edge[1:])


def test_linear_transform_removes_curve_terms(learn):
    covariates = {"age": SCORE**2, "sex": SCORE % 2}
    designs = (learn({"y": SCORE}, covariates, item)[0] for item in ([], ["AGE=linear"]))
    assert [[len(c.curves) for c in item.covariates] for item in designs] == [[1, 0], [0, 0]]


@pytest.mark.parametrize(
    ("training", "new", "is_mismatch"),
    [
        (SCORE % 2 + 1, SCORE % 2, True),
        (SCORE % 2 + 1, [2.0], False),
        (1300 + 30 * SCORE, 1000 * (1300 + 30 * SCORE), True),
        (1300 + 30 * SCORE, [1.5], True),
        (SCORE**2, SCORE**2 / 1000, True),
        (SCORE**2, [0.1], False),
        (60 + 2 * SCORE, 12 * (60 + 2 * SCORE), True),
        (60 + 2 * SCORE, 45 + 2 * SCORE, False),
        (60 + 2 * SCORE, [97.0], False),
    ],
)
def test_describe_mismatch_separates_units_from_populations(learn, training, new, is_mismatch):
    [covariate] = learn({"y": SCORE}, {"x": training})[0].covariates
    assert bool(covariate.describe_mismatch(pd.Series(new))) == is_mismatch


def test_transforms_match_log_and_blom_scores(learn):
    _, values, _ = learn({"a": SCORE + 1, "b": SCORE}, transform=["A=log", "b=rank"])
    np.testing.assert_allclose(values[:, 0], np.log(SCORE + 1))
    np.testing.assert_allclose(values[:, 1], norm.ppf((rankdata(SCORE) - 0.375) / 30.25))


def test_category_of_one_subject_gets_no_term(learn):
    design, _, cohort = learn({"y": SCORE}, {"race": ["a"] * 9 + ["b"] * 20 + ["c"]})
    assert design.covariates[0].terms == ["race=a"]
    assert design.build_covariate_matrix(cohort.covariates).sum(axis=0).tolist() == [30, 9]
    assert "pooled" in next(design.iter_notes())
    with pytest.raises(InputError, match="knows only"):
        design.build_covariate_matrix(cohort.covariates.replace("c", "d"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"targets": {"y": np.ones(30)}}, "same for every scan"),
        ({"targets": {"y": np.where(SCORE < 4, SCORE, np.nan)}}, "Only 8 subjects"),
        ({"targets": {"y": ["a"] * 28 + ["b"] * 2}}, "Each class"),
        ({"targets": {"y": SCORE.astype(str)}}, "15 values"),
        ({"covariates": {"y": SCORE}}, "both a target and a covariate"),
        ({"covariates": {"years": SCORE, "months": 12 * SCORE}}, "'months' follows from"),
        ({"covariates": {"tesla": SCORE % 2}, "sites": SCORE % 4}, "'tesla' follows from"),
        ({"transform": ["y=log"]}, "no logarithm"),
        ({"transform": ["z=log"]}, "one of the columns"),
        ({"transform": ["y=linear"]}, "a target takes log or rank"),
        ({"case": ["y=3"]}, "is a score"),
        ({"targets": {"y": ["a", "b"] * 15}, "case": ["y=c"]}, "one of its classes"),
        ({"transform": ["log"]}, "NAME=VALUE"),
    ],
)
def test_design_raises_input_error_for_invalid_columns(learn, arguments, message):
    with pytest.raises(InputError, match=message):
        learn(**{"targets": {"y": SCORE}} | arguments)


@pytest.fixture
def fit_interactions(make_cohort):
    def fit_design(subject_count, names=("age", "sex", "education"), transform=()):
        rng = np.random.default_rng(0)
        columns = {
            "age": rng.uniform(20, 90, subject_count),
            "sex": rng.choice(["F", "M"], subject_count),
            "education": rng.normal(14, 3, subject_count),
            "rare": np.where(np.arange(subject_count) < 3, "yes", "no"),
        }
        covariates = {name: columns[name] for name in names}
        cohort = make_cohort(
            np.zeros((subject_count, 144)), {"y": rng.random(subject_count)}, covariates
        )
        design = Design.from_json(Design.from_cohort(cohort, transform).to_json())
        return design, cohort.covariates

    return fit_design


@pytest.mark.parametrize(
    ("subject_count", "expected"),
    [(49, []), (50, ["age × sex"]), (150, ["age × sex", "education × sex", "age × education"])],
)
def test_interactions_grow_with_cohort_in_any_order_of_covariates(
    fit_interactions, subject_count, expected
):
    for names in ("age", "sex", "education"), ("sex", "education", "age"):
        assert fit_interactions(subject_count, names)[0].interacting_pairs == expected


def test_interactions_span_products_and_leave_main_effects_unchanged(fit_interactions):
    design, table = fit_interactions(400, ["age", "sex"])
    terms = design.build_covariate_matrix(table)
    is_interaction = np.array(design.list_term_labels()) == "age × sex"
    main_terms, expected = terms[:, ~is_interaction], (table["sex"] == "M") * table["age"]
    assert is_interaction.sum() == 4
    np.testing.assert_allclose(terms @ np.linalg.lstsq(terms, expected)[0], expected, atol=1e-8)
    np.testing.assert_allclose(main_terms.T @ terms[:, is_interaction], 0, atol=1e-8)
    np.testing.assert_allclose(design.build_covariate_matrix(table[:1]), terms[:1])


def test_interactions_omit_rare_categories_and_linear_covariates(fit_interactions):
    assert not fit_interactions(400, ["age", "rare"])[0].interactions
    assert not fit_interactions(400, ["age", "sex"], ["age=linear"])[0].interactions
