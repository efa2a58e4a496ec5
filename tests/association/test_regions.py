import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.model_selection import PredefinedSplit, cross_val_predict

from neurodr.association.regions import RegionMeans, compute_region_accuracy, compute_region_effects
from neurodr.inference.dataset import Dataset
from neurodr.outcomes.targets import Target
from neurodr.solvers.view import Scans

FOLDS = np.arange(200) % 5


def make_region_means(values):
    return RegionMeans(pd.DataFrame({"label": 1 + np.arange(values.shape[1])}), values)


def compute_accuracy(values, outcome, covariates=()):
    target = Target("y", "y", positive=1.0 if len(set(outcome)) == 2 else None)
    design = np.column_stack([np.ones(200), *covariates])
    dataset = Dataset(Scans(values), np.arange(200), [target], outcome[:, None], design)
    return compute_region_accuracy(make_region_means(values), dataset, FOLDS)[0]


def predict_held_out(model, X, outcome, method="predict"):
    return cross_val_predict(model, X, outcome, cv=PredefinedSplit(FOLDS), method=method)


def test_effects_match_pearson_and_are_empty_for_constant_region(build_context):
    rng = np.random.default_rng(0)
    values = np.column_stack([np.ones(200), rng.standard_normal((200, 2))])
    outcome = rng.standard_normal(200) - values[:, 2]
    context = build_context(values, "y", "y", {"y": outcome})
    table = compute_region_effects(make_region_means(values), [context], 999, 0)["y"]
    assert table["label"].tolist() == [3, 2, 1]
    for row in list(table.itertuples())[:2]:
        expected = stats.pearsonr(values[:, row.label - 1], outcome)
        assert row.r == pytest.approx(expected.statistic)
        assert (row.r_low, row.r_high) == pytest.approx(expected.confidence_interval(), abs=0.02)
        assert row.p_value == pytest.approx(expected.pvalue, abs=0.05)
    assert table.loc[0, "r":].isna().all()


@pytest.mark.parametrize("slope_std", [0, 0.5])
def test_within_subject_interval_has_nominal_coverage(build_context, slope_std):
    """Each of 600 regions is a replicate: 30 subjects, with six scans and a slope of their own."""
    rng, subjects = np.random.default_rng(0), np.arange(180) // 6
    time = (np.arange(180) % 6 - 2.5) / np.arange(6).std()
    slopes, offsets = rng.standard_normal((2, 30, 600))[:, subjects]
    values = (0.3 + slope_std * slopes) * time[:, None] + 3 * offsets
    values += rng.standard_normal(values.shape)
    context = build_context(values, "time", "time", {"time": time, "subject": subjects})
    table = compute_region_effects(make_region_means(values), [context], 19, 0)["time"]
    expected = 0.3 / np.sqrt(0.3**2 + slope_std**2 + 5 / 6)
    assert 0.92 < np.mean((table["r_low"] < expected) & (expected < table["r_high"])) < 0.985


def test_added_r2_matches_scikit_learn():
    rng = np.random.default_rng(1)
    age = rng.standard_normal(200)
    values = rng.standard_normal((200, 2)) + age[:, None]
    outcome = values[:, 0] + age + rng.standard_normal(200)
    table = compute_accuracy(values, outcome, [age])
    designs = [np.c_[age, values[:, 0]], np.c_[age, values[:, 1]], age[:, None]]
    *r2, baseline = [
        r2_score(outcome, predict_held_out(LinearRegression(), X, outcome)) for X in designs
    ]
    np.testing.assert_allclose(
        table[["r2", "r2_added"]].T, [r2, np.array(r2) - baseline], atol=1e-6
    )


def test_auc_matches_scikit_learn():
    rng = np.random.default_rng(2)
    values = rng.standard_normal((200, 1))
    outcome = 1.0 * (values[:, 0] + rng.standard_normal(200) > 1)
    predicted = predict_held_out(LogisticRegression(alpha=0), values, outcome, "predict_proba")[
        :, 1
    ]
    aucs = [roc_auc_score(outcome[k::5], predicted[k::5]) for k in range(5)]
    pairs = [outcome[k::5].var() for k in range(5)]
    expected = np.average(aucs, weights=pairs)
    assert compute_accuracy(values, outcome)["auc"][0] == pytest.approx(expected)
