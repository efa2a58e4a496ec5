"""Observed statistics and effect sizes against statsmodels and SciPy."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats.anova import AnovaRM

from neurodr.association.regions import RegionMeans, compute_region_effects
from neurodr.errors import InputError


def get_statistic(context):
    return context.test.estimates[0]


def simulate_table(rng, n=60):
    columns = {
        "dx": rng.permutation(np.resize(["a", "b", "c", "c"], n)),
        "age": rng.normal(70, 8, n),
    }
    return pd.DataFrame(columns | {"sex": rng.permutation(np.resize(["f", "m"], n))})


def fit_ols(formula, table, X):
    return [smf.ols(f"y ~ {formula}", table.assign(y=y)).fit() for y in X.T]


@settings(max_examples=5, deadline=None)
@given(st.integers(0, 10**6))
def test_t_and_f_match_statsmodels(build_context, seed):
    rng, formula = np.random.default_rng(seed), "dx * age + sex"
    table = simulate_table(rng)
    X = 3 + rng.standard_normal((60, 2)) + np.outer(table["age"] * (table["dx"] == "b"), [0, 0.1])
    fits = fit_ols(formula, table, X)
    expected = {
        "sex": [fit.tvalues["sex[T.m]"] for fit in fits],
        "age:dx": [fit.f_test("dx[T.b]:age, dx[T.c]:age").fvalue for fit in fits],
        "x=dx[T.b]:age - dx[T.c]:age / 2": [
            fit.t_test("dx[T.b]:age - 0.5 * dx[T.c]:age").tvalue.item() for fit in fits
        ],
        "x=age, sex[T.m]": [fit.f_test("age, sex[T.m]").fvalue for fit in fits],
    }
    for test, values in expected.items():
        context = build_context(X, formula, test, table)
        np.testing.assert_allclose(get_statistic(context), values, rtol=1e-3, atol=1e-4)
        assert context.test.model.df == fits[0].df_resid


@pytest.mark.parametrize(
    ("spline", "reference"),
    [
        ("bs(age, df=4)", "bs(age, df=4)"),
        ("poly(age, 2)", "age + I(age**2)"),
        ("cr(age, df=4)", "cr(age, df=3, constraints='center')"),
    ],
)
def test_spline_statistic_matches_nested_model_comparison(build_context, spline, reference):
    rng = np.random.default_rng(0)
    table, X = simulate_table(rng), rng.standard_normal((60, 1))
    [full], [reduced] = fit_ols(f"sex + {reference}", table, X), fit_ols("sex", table, X)
    context = build_context(X, f"sex + {spline}", "age", table)
    assert get_statistic(context)[0] == pytest.approx(full.compare_f_test(reduced)[0], rel=1e-4)


def test_intercept_matches_one_sample_t_test(build_context):
    X = np.random.default_rng(0).normal(0.3, 1, (20, 4))
    context = build_context(X, "1", "Intercept", {})
    np.testing.assert_allclose(get_statistic(context), stats.ttest_1samp(X, 0).statistic, 1e-4)


@pytest.mark.parametrize(
    ("formula", "test"),
    [("dx", "dx"), ("C(dx, contr.sum)", "x=-C(dx, contr.sum)[S.a]"), ("0 + dx", "x=dx[b] - dx[a]")],
)
def test_cohens_d_uses_pooled_sd_in_any_coding(build_context, formula, test):
    X, is_case = np.random.default_rng(0).standard_normal((30, 3)), np.arange(30) < 10
    context = build_context(X, formula, test, {"dx": np.where(is_case, "b", "a")})
    pooled_sd = np.sqrt((9 * X[:10].var(0, ddof=1) + 19 * X[10:].var(0, ddof=1)) / 28)
    expected = (X[:10].mean(0) - X[10:].mean(0)) / pooled_sd
    np.testing.assert_allclose(context.test.estimates[1], expected, 1e-4)
    assert context.test.model.hypothesis.effect.positive == "higher in dx = b than in a"


@pytest.fixture(scope="module")
def visits():
    """Three visits of 8 + 16 subjects with large random intercepts, and each subject's slopes."""
    rng, subject = np.random.default_rng(0), np.repeat(np.arange(24), 3)
    table = pd.DataFrame({"subject": subject, "time": np.tile([0.0, 1, 3], 24)})
    table["dx"] = np.where(subject < 8, "b", "a")
    X = 5 * rng.standard_normal((24, 3))[subject] + rng.standard_normal((72, 3))
    slopes = np.array([np.polyfit([0, 1, 3], scans, 1)[0] for scans in X.reshape(24, 3, 3)])
    return table, X, slopes


def test_within_subject_slope_matches_t_test_of_slopes(build_context, visits):
    table, X, slopes = visits
    context = build_context(X, "time", "time", table)
    np.testing.assert_allclose(get_statistic(context), stats.ttest_1samp(slopes, 0).statistic, 1e-4)
    assert (context.test.model.within, context.test.model.df) == ("subject", 23)


def test_group_by_time_matches_two_sample_t_test_of_slopes(build_context, visits):
    table, X, slopes = visits
    context = build_context(X, "dx * time", "dx:time", table)
    expected = stats.ttest_ind(slopes[:8], slopes[8:]).statistic
    np.testing.assert_allclose(get_statistic(context), expected, 1e-4)
    description = context.test.model.hypothesis.effect.positive
    assert description == "linked with a more positive slope on time in dx = b than in a"


def test_within_subject_factor_matches_repeated_measures_anova(build_context, visits):
    table, X, _ = visits
    expected = AnovaRM(table.assign(y=X[:, 0]), "y", "subject", ["time"]).fit().anova_table.iloc[0]
    context = build_context(X, "C(time)", "time", table)
    assert get_statistic(context)[0] == pytest.approx(expected["F Value"], rel=1e-4)
    assert context.test.model.df == expected["Den DF"]


def test_between_subject_term_matches_t_test_of_means_with_unequal_visits(build_context, visits):
    table, X, _ = visits
    is_kept = (table["time"] <= table["subject"] % 4).to_numpy()
    table, X = table[is_kept].reset_index(drop=True), X[is_kept]
    means = pd.DataFrame(X).groupby(table["subject"]).mean()
    context = build_context(X, "dx", "dx", table)
    expected = stats.ttest_ind(means[:8], means[8:]).statistic
    np.testing.assert_allclose(get_statistic(context), expected, 1e-4)
    assert context.test.model.within is None


def test_discordant_siblings_match_paired_t_test(build_context):
    rng, family = np.random.default_rng(0), np.repeat(np.arange(30), 2)
    dx = np.r_[np.zeros(4), np.ones(4), np.tile([1, 0], 26)]
    X = rng.standard_normal((30, 3))[family] + rng.standard_normal((60, 3))
    context = build_context(X, "dx", "dx", {"dx": dx, "family": family})
    expected = stats.ttest_rel(X[8::2], X[9::2]).statistic
    np.testing.assert_allclose(get_statistic(context), expected, 1e-4)


def test_score_is_compared_between_subjects_if_it_varies_mostly_there(build_context, visits):
    table, X, _ = visits
    rng = np.random.default_rng(1)
    score = X[:, 0] + 2 * rng.standard_normal(72)
    context = build_context(X, "score", "score", table.assign(score=score))
    assert context.test.model.within is None
    assert get_statistic(context)[0] > 8


def test_missing_values_and_constant_features_add_no_effect(build_context, visits):
    """The highest subjects drop out, so the column's mean would impute a steep decline."""
    table, X, _ = visits
    X = np.column_stack([X[:, 0], np.full(72, 2.7), table["subject"], np.full(72, np.nan)])
    is_complete = X[table["subject"] * 3, 0] < 0
    X[~is_complete & (table["time"] > 0), 0] = np.nan
    expected = build_context(X[is_complete, :1], "time", "time", table[is_complete].reset_index())
    actual = build_context(X, "time", "time", table)
    np.testing.assert_allclose(actual.test.estimates[:, :1], expected.test.estimates, 1e-4)
    assert not get_statistic(actual)[1:].any()


def test_model_raises_input_error_for_too_few_families(build_context):
    columns = {"x": np.arange(40.0) // 10, "family": np.arange(40) // 10}
    with pytest.raises(InputError, match="'x' cannot be tested: 4 independent"):
        build_context(np.ones((40, 1)), "x", "x", columns)


def test_adjusted_values_are_partial_residuals_of_tested_variables(build_context):
    rng = np.random.default_rng(0)
    table, X = simulate_table(rng), rng.standard_normal((60, 2))
    X[:5, 1] = np.nan
    model = build_context(X, "dx * age + sex", "dx:age", table).test.model
    is_male = (table["sex"] == "m").to_numpy()
    fits = fit_ols("dx * age + sex", table, X)
    for actual, y, fit in zip(model.compute_adjusted_values(X).T, X.T, fits, strict=True):
        expected = y - fit.params["sex[T.m]"] * (is_male - is_male[~np.isnan(y)].mean())
        np.testing.assert_allclose(actual, expected)


def test_visit_label_is_tested_within_subjects_despite_dropout(build_context):
    subject = np.r_[np.arange(40), np.arange(10)]
    columns = {"subject": subject, "visit": np.repeat(["pre", "post"], [40, 10])}
    X = np.random.default_rng(0).standard_normal((50, 2))
    expected = stats.ttest_rel(X[:10], X[40:]).statistic
    np.testing.assert_allclose(
        get_statistic(build_context(X, "visit", "visit", columns)), expected, 1e-4
    )


def test_visit_is_tested_within_subjects_if_some_have_no_baseline(build_context):
    subject = np.r_[np.arange(60), np.arange(30), np.arange(60, 70)]
    columns = {"subject": subject, "time": np.repeat([0, 1], [60, 40])}
    X = np.random.default_rng(0).standard_normal((100, 2))
    expected = stats.ttest_rel(X[60:90], X[:30]).statistic
    actual = get_statistic(build_context(X, "time", "time", columns))
    np.testing.assert_allclose(actual, expected, 1e-4)


def test_region_effects_of_incomplete_columns_match_complete_cases(build_context):
    rng = np.random.default_rng(0)
    table = simulate_table(rng)
    X = rng.standard_normal((60, 3)) + table[["age"]].to_numpy() / 8
    X[:20, 0] = X[50:, 2] = np.nan
    means = RegionMeans(pd.DataFrame({"label": [1, 2, 3]}), X)
    contexts = [build_context(X, "age + dx", "age", table)]
    actual = compute_region_effects(means, contexts, 19, 0)["age"].sort_index()
    fits = fit_ols("age + dx", table, X)
    t, df = np.array([(fit.tvalues["age"], fit.df_resid) for fit in fits]).T
    np.testing.assert_allclose(actual["t"], t, 1e-4)
    np.testing.assert_allclose(actual["r"], t / np.sqrt(t**2 + df), 1e-4)
    assert actual["n_people"].tolist() == [40, 60, 50]


def test_power_of_integer_column_does_not_overflow(build_context):
    rng = np.random.default_rng(0)
    X, volume = rng.standard_normal((30, 1)), rng.integers(20_000, 30_000, 30).astype(float)
    context = build_context(X, "I(volume**5)", "volume", {"volume": volume})
    expected = stats.pearsonr(volume**5, X[:, 0]).statistic
    assert context.test.estimates[1, 0] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("formula", "test", "message"),
    [
        ("age + age**2", "age", "is not a power"),
        ("dx + age^2", "dx", "is not a power"),
        ("dx + age-sex", "dx", "subtracts the term 'sex'"),
        ("C(dx, levels=['b', 'a'])", "dx", "must list every category"),
        ("sex * smoker", "sex:smoker", "sex = m with smoker = 1 has 2 subjects"),
    ],
)
def test_misleading_formula_raises_input_error(build_context, formula, test, message):
    table = simulate_table(np.random.default_rng(0)).sort_values("sex", ignore_index=True)
    table["smoker"] = np.repeat([1, 0, 1], [10, 48, 2])
    with pytest.raises(InputError, match=message):
        build_context(np.ones((60, 1)), formula, test, table)
