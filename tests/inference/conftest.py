import pytest

from benchmarks.null_scenarios import SCENARIOS, build_cohort, draw_smooth_noise, run_method


@pytest.fixture(scope="session")
def smooth_noise():
    return draw_smooth_noise


@pytest.fixture(scope="session")
def make_cohort():
    return build_cohort


@pytest.fixture(scope="session")
def study():
    return run_method


@pytest.fixture(scope="session")
def draw_cohort():
    def draw_scenario(name, seed, effect=0.0, n=None):
        return SCENARIOS[name].draw_cohort(seed, effect, n)

    return draw_scenario
