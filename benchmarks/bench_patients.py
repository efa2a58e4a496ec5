"""Coverage and width of the prediction intervals on real cohorts, against MAPIE's CV+."""

import numpy as np
from mapie.regression import CrossConformalRegressor
from scipy.stats import rankdata
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.model_selection import KFold, RepeatedKFold, cross_val_predict

from benchmarks import cohorts
from benchmarks.harness import Row
from neurodr.inference.calibration import fit_conformal_interval
from neurodr.parallel.threads import limit_threads

UNBOUNDED = -np.inf, np.inf
CASES = {
    "cortex, age": (lambda: cohorts.load_cortex("age"), UNBOUNDED),
    "cortex, episodic memory": (lambda: cohorts.load_cortex("episodic_index"), UNBOUNDED),
    "IXI, age": (cohorts.load_ixi, UNBOUNDED),
    "coronal slices, MMSE": (lambda: cohorts.load_oasis("coronal", "MMSE"), (0, 30)),
    "chronic lesions, WAB-AQ": (cohorts.load_arc, (0, 100)),
}


def compute_principal_scores(X):
    """Rotate the (n, p) `X` to at most n columns, which leaves ridge regression unchanged."""
    centred = X - X.mean(axis=0)
    eigenvalues, eigenvectors = np.linalg.eigh((centred @ centred.T).astype(float))
    is_positive = eigenvalues > 1e-6 * eigenvalues[-1]
    return eigenvectors[:, is_positive] * np.sqrt(eigenvalues[is_positive] / eigenvalues.mean())


def predict_intervals(X, y, X_new, bounds):
    """Return the prediction, neurodr's limits and MAPIE's, from one ridge model and five folds."""
    model = Ridge(RidgeCV(np.logspace(-2, 2, 9)).fit(X, y).alpha_)
    folds = KFold(5, shuffle=True, random_state=0)
    held_out = cross_val_predict(model, X, y, cv=folds).clip(*bounds)
    predicted = model.fit(X, y).predict(X_new).clip(*bounds)
    calibration = fit_conformal_interval(y, held_out, np.ones(len(y)))
    peer = CrossConformalRegressor(model, confidence_level=0.95, cv=folds).fit_conformalize(X, y)
    limits = *calibration.build_columns(predicted).values(), *peer.predict_interval(X_new)[1].T[0]
    return np.clip([predicted, *limits], *bounds)


def run(repeats=3):
    with limit_threads(1):
        for label, (load_case, bounds) in CASES.items():
            case = load_case()
            X, y = compute_principal_scores(case.X), case.y
            splits = list(RepeatedKFold(n_splits=5, n_repeats=repeats, random_state=0).split(X))
            predicted, low, high, peer_low, peer_high = np.hstack(
                [predict_intervals(X[train], y[train], X[test], bounds) for train, test in splits]
            )
            observed = np.concatenate([y[test] for _, test in splits])
            is_covered = (low <= observed) & (observed <= high)
            thirds = 3 * (rankdata(predicted, "ordinal").astype(int) - 1) // len(predicted)
            by_third = np.bincount(thirds, is_covered) / np.bincount(thirds)
            width_ratio = np.mean(high - low) / np.mean(peer_high - peer_low)
            yield Row(f"{label}: coverage", is_covered.mean(), 0.93, 0.97)
            yield Row(f"{label}: coverage in the worst third", by_third.min(), min_value=0.9)
            yield Row(f"{label}: width over MAPIE's", width_ratio)
