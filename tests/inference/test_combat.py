import numpy as np
import pandas as pd
import pytest
from neuroCombat import neuroCombat

from neurodr.inference.harmonise import ComBat
from neurodr.solvers.view import Scans

ALL = slice(None)


def simulate_sites(sizes):
    rng = np.random.default_rng(0)
    site = np.repeat(np.arange(len(sizes)), sizes)
    age = rng.standard_normal(len(site)) + site / 3
    X = rng.standard_normal((len(site), 300)) * rng.uniform(0.5, 2, (len(sizes), 300))[site]
    X += 3 + rng.standard_normal((len(sizes), 300))[site] + np.outer(age, rng.random(300))
    return X, np.column_stack([np.ones(len(site)), age]), site.astype(str).astype(object)


def fit_combat(X, covariates, sites):
    rows = np.arange(len(X))
    return ComBat.fit(Scans(X), rows, covariates, sites, rows)


def harmonise_scans(combat, X, covariates, sites):
    residuals = combat.correct_scans(Scans(X), covariates, sites).read_block(ALL, ALL)
    return residuals + covariates @ combat.offsets[:2]


def test_combat_matches_neurocombat():
    X, covariates, sites = simulate_sites([30, 12, 5])
    table = pd.DataFrame({"site": sites, "age": covariates[:, 1]})
    expected = neuroCombat(X.T, table, "site", continuous_cols=["age"])["data"].T
    actual = harmonise_scans(fit_combat(X, covariates, sites), X, covariates, sites)
    np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_combat_leaves_tiny_sites_unseen_sites_and_constant_voxels_unchanged():
    X, covariates, sites = simulate_sites([30, 12, 2, 1])
    X[:, 0], X[:, 1] = 0, 7
    combat = fit_combat(X, covariates, sites)
    assert list(combat.sites) == ["0", "1"]
    sites[0] = "never seen"
    actual = harmonise_scans(combat, X, covariates, sites)
    assert actual[[0, -3, -2, -1]] == pytest.approx(X[[0, -3, -2, -1]])
    assert actual[:, :2] == pytest.approx(X[:, :2])
    assert actual[1] != pytest.approx(X[1], abs=0.1)
