import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy.ndimage import gaussian_filter1d

from neurodr.io.similarity import CountSketch, find_near_duplicates


def find_pairs(matrix, focal=False):
    rows = np.arange(len(matrix))
    sketches = CountSketch.fit(matrix, rows, focal).transform(matrix, rows)
    return find_near_duplicates(sketches, focal)


def make_smooth_noise(rng, n_scans, n_columns=600):
    noise = gaussian_filter1d(rng.standard_normal((n_scans, n_columns)), 1)
    return noise / noise.std()


@pytest.mark.parametrize(("n_subjects", "n_visits"), [(8, 2), (100, 2), (12, 6)])
def test_find_near_duplicates_finds_every_rescan_despite_shared_variation(n_subjects, n_visits):
    rng = np.random.default_rng(0)
    subjects = np.arange(n_subjects).repeat(n_visits)
    scans = make_smooth_noise(rng, n_subjects)[subjects] + 0.4 * make_smooth_noise(
        rng, len(subjects)
    )
    scans += 0.5 * rng.standard_normal((len(subjects), 1))  # a session's own level
    actual_pairs = find_pairs(scans * np.logspace(0, 5, 600))
    assert (subjects[actual_pairs[:, 0]] == subjects[actual_pairs[:, 1]]).all()
    assert set(actual_pairs.ravel()) == set(range(len(subjects)))


@pytest.mark.parametrize("kind", ["plain", "sites", "diagnosis", "three factors", "heavy tails"])
def test_find_near_duplicates_ignores_unrelated_scans(kind):
    rng = np.random.default_rng(1)
    for n_scans, n_columns in (12, 600), (30, 20), (60, 70), (300, 600), (300, 12):
        scans = make_smooth_noise(rng, n_scans, n_columns)
        shared = make_smooth_noise(rng, 5, n_columns)
        scans += {
            "plain": 0,
            "sites": 2 * shared[np.arange(n_scans) % (2 + n_scans // 100)],
            "diagnosis": 3 * (np.arange(n_scans)[:, None] % 4 == 0) * (shared[0] > 1),
            "three factors": 10 * rng.standard_normal((n_scans, 3)) @ shared[:3],
            "heavy tails": rng.standard_t(2, scans.shape),
        }[kind]
        assert not len(find_pairs(scans))


def test_find_near_duplicates_ignores_empty_maps_and_missing_values():
    scans = make_smooth_noise(np.random.default_rng(0), 40)
    scans[:3], scans[5:8, :300] = 0, np.nan
    scans[9] = scans[10] + 0.01
    assert find_pairs(scans).tolist() == [[10, 9]]


def test_find_near_duplicates_ignores_real_unrelated_subjects(reference_data):
    for path in *reference_data.glob("ixi_tables/*.tsv"), *reference_data.glob("aomic_*/data*"):
        assert not len(find_pairs(pd.read_csv(path, sep="\t", index_col=0).to_numpy(float)))
    tracts = pd.read_csv(reference_data / "ms_tracts/cca.csv")
    first, second = tracts["ID"].to_numpy()[find_pairs(tracts.iloc[:, 2:].to_numpy())].T
    assert (first == second).all()


def test_find_near_duplicates_uses_linear_memory():
    scans = np.random.default_rng(0).standard_normal((6000, 48))
    scans[-1] = scans[17] * 1.01
    tracemalloc.start()
    try:
        actual_pairs = find_pairs(scans)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert actual_pairs.tolist() == [[5999, 17]] and peak < 6000**2
