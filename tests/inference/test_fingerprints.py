from types import SimpleNamespace

import numpy as np
import pytest

from neurodr.inference.fingerprints import Fingerprints, _format_1_sketches
from neurodr.spaces.features import FeatureSpace

NAMES = [f"sub-{number:03d}" for number in range(60)]


def make_cohort(scans, ids):
    space = FeatureSpace(tuple(f"roi{column}" for column in range(scans.shape[1])))
    matrix = (2.5 + 0.1 * scans).astype(np.float32)
    return SimpleNamespace(matrix=matrix, rows=np.arange(len(ids)), ids=ids, space=space)


def draw_noise(seed, n_columns=600):
    return np.random.default_rng(seed).standard_normal((60, n_columns))


@pytest.fixture(params=["format 1", "format 2"])
def stored(request):
    def store_fingerprints(training):
        arrays = Fingerprints.from_cohort(training).to_arrays()
        if request.param == "format 1":
            sketches = _format_1_sketches(training.matrix, training.rows)
            arrays = {"ids": arrays["ids"], "levels": arrays["levels"], "sketches": sketches}
        return Fingerprints.from_arrays(arrays)

    return store_fingerprints


def match_training(training, new):
    fingerprints = training.project_cohort(new)
    return training.match_scans(fingerprints) | training.match_subjects(fingerprints)


def test_match_subjects_finds_rescans_under_other_ids_and_scanner(stored):
    training = stored(make_cohort(draw_noise(0), NAMES))
    scans = (
        np.vstack([draw_noise(0)[:20], draw_noise(1)[:20]])
        + 0.2 * draw_noise(2)[:40]
        + draw_noise(3)[0]
    )
    ids = [f"new{number}" for number in range(40)]
    matches = match_training(training, make_cohort(scans, ids))
    # Format 1 kept only 32 sums of each scan.
    assert matches[:20].sum() >= (20 if training.projection else 15) and not matches[20:].any()
    assert match_training(
        training, make_cohort(draw_noise(0)[:1] + 0.1 * draw_noise(2)[:1], ["alone"])
    ).all()


def test_match_subjects_ignores_colliding_ids(stored):
    atrophy = 0.6 * (np.arange(60)[:, None] >= 30) * (1 + draw_noise(4)[0])
    training = stored(make_cohort(draw_noise(0) - atrophy, NAMES))
    assert not match_training(training, make_cohort(draw_noise(1) - atrophy, NAMES)).any()


def test_match_subjects_trusts_ids_given_weak_similarity(stored):
    training = stored(make_cohort(draw_noise(0), NAMES))
    assert match_training(training, make_cohort(0.5 * draw_noise(0) + draw_noise(1), NAMES)).all()


def test_sketch_is_underdetermined_but_matches_copies():
    training = Fingerprints.from_cohort(make_cohort(draw_noise(0, 8), NAMES))
    assert training.sketches.shape == (60, 4)
    assert match_training(training, make_cohort(draw_noise(0, 8)[:3], ["a", "b", "c"])).all()


def test_unit_mismatch_names_column_despite_missing_values():
    training, new = make_cohort(draw_noise(0, 30), NAMES), make_cohort(draw_noise(1, 30), NAMES)
    training.matrix[3, 2] = new.matrix[5, 7] = np.nan
    stored = Fingerprints.from_arrays(Fingerprints.from_cohort(training).to_arrays())
    assert stored.describe_unit_mismatch(stored.project_cohort(new)) is None
    new.matrix[:, 4] /= 10
    assert "the values of roi4 are 0.1" in stored.describe_unit_mismatch(stored.project_cohort(new))
