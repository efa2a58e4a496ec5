import numpy as np
from scipy.stats import spearmanr

from neurodr import LocallyLinearEmbedding
from neurodr.simulate.manifolds import simulate_moving_patch, simulate_swiss_roll


def test_swiss_roll_is_recovered_by_lle_but_not_linearly():
    roll = simulate_swiss_roll()
    position = roll.table["position"]
    assert abs(spearmanr(LocallyLinearEmbedding().fit_transform(roll.X)[:, 0], position)[0]) > 0.98
    design = np.column_stack([np.ones(len(position)), roll.X @ roll.truth.T])
    straight = design @ np.linalg.lstsq(design, position, rcond=None)[0]
    assert spearmanr(straight, position)[0] < 0.5


def test_moving_patch_moves_and_spreads_inside_path():
    patch, noise = (
        simulate_moving_patch(60, voxel_size=8.0, loading=loading) for loading in (1.0, 0.0)
    )
    loss = (noise.X - patch.X)[np.argsort(patch.table["position"])]
    assert abs(patch.truth.mean() - 0.02) < 0.001
    assert (loss >= 0).all()
    assert (loss.any(axis=0) == patch.truth).all()
    assert np.corrcoef(loss[:, patch.truth > 0])[0, -1] < 0
    assert loss[-10:].sum() > loss[:10].sum()
    assert spearmanr(patch.table["score"], patch.table["position"])[0] < -0.7
