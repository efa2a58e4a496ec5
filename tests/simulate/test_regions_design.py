import numpy as np
import pytest

from neurodr import GreedyRegions
from neurodr.errors import InputError
from neurodr.simulate.regions import simulate_regions


@pytest.fixture(scope="module")
def simulation():
    return simulate_regions(n_scans=200, seed=0, voxel_size=6.0, n_regions=30)


def test_unequal_regions_fill_the_mask(simulation):
    sizes = np.bincount(simulation.atlas.labels)
    assert sizes[0] == 0 and sizes[1:].all()
    assert sizes.max() > 3 * sizes[1:].min()
    assert list(simulation.atlas.names) == list(range(1, 31))


def test_effects_fill_a_region_part_of_one_and_both_halves(simulation):
    inside = [simulation.atlas.labels == label for label in simulation.parameters["regions"]]
    assert not simulation.truth[~np.array(inside)].any()
    whole, part, both = (
        effect_map[rows] for effect_map, rows in zip(simulation.truth, inside, strict=True)
    )
    assert (whole == 1).all()
    assert part.mean() == pytest.approx(0.3, abs=0.03)
    assert both.all() and abs(both.sum()) <= 1


def test_true_regions_drive_score(simulation):
    fitted = GreedyRegions(simulation.atlas.labels).fit(simulation.X, simulation.table["score"])
    assert set(fitted.details_["selected"]["score"]) == set(simulation.parameters["regions"])


def test_too_few_regions_raise_input_error():
    with pytest.raises(InputError, match="6 regions or more"):
        simulate_regions(n_regions=3)
