import numpy as np
import pytest

from neurodr.inference.rank_test import _compute_rank_terms, compute_rank_p_values


def draw_pair(rng, second_factor):
    """Both brain scores and both battery scores measure one factor, with unequal reliability."""
    factors = rng.standard_normal((200, 2))
    loadings = np.array([[1.0, 0.7], [0.0, second_factor]])
    return tuple(factors @ loadings + rng.standard_normal((200, 2)) for _ in range(2))


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_mean_term_is_determinant_of_cross_correlation(rank):
    brain, battery = np.random.default_rng(0).standard_normal((2, 50, rank))
    expected = np.linalg.det(np.corrcoef(brain.T, battery.T)[:rank, rank:])
    assert _compute_rank_terms(brain, battery).mean() == pytest.approx(expected)


def test_second_mode_holds_level_when_first_is_measured_with_error():
    rng = np.random.default_rng(0)
    p_values = np.array([compute_rank_p_values([draw_pair(rng, 0)]) for _ in range(1000)])
    assert (p_values[:, 0] < 0.05).all()
    assert 0.03 < np.mean(p_values[:, 1] < 0.05) < 0.07


def test_second_factor_is_detected():
    rng = np.random.default_rng(0)
    assert all(compute_rank_p_values([draw_pair(rng, 1.2)])[1] < 0.05 for _ in range(20))
