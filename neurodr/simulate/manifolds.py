"""Cohorts whose scans lie along a known curve or sheet."""

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from neurodr.arrays import Array
from neurodr.simulate.brain import NOISE_SD, Brain
from neurodr.simulate.cohort import (
    HIGH_RELIABILITY,
    Simulation,
    add_measurement_noise,
    make_clinical_table,
)
from neurodr.spaces.volume import VolumeSpace

_ROLL_SIDE = 24
_ROLL_NOISE = 0.002
_PATH_FRACTION = 0.02
_PATH_STEPS = 60
_PATH_ATTEMPTS = 200


def simulate_swiss_roll(n_scans: int = 1000, seed: int = 0) -> Simulation:
    """Simulate slices in which three squares' intensities lie on a Swiss roll."""
    rng = np.random.default_rng(seed)
    angle = 1.5 * np.pi * (1 + 2 * rng.random(n_scans))
    height = 21 * rng.random(n_scans)
    points = np.column_stack([angle * np.cos(angle), height, angle * np.sin(angle)])
    squares = np.zeros((3, _ROLL_SIDE, _ROLL_SIDE, 1))
    for square, corner in zip(squares, (2, 9, 16), strict=True):
        square[corner : corner + 6, corner : corner + 6] = 1
    mask = np.ones(squares.shape[1:], bool)
    maps = squares[:, mask]
    X = 1 + points @ maps / 50 + _ROLL_NOISE * rng.standard_normal((n_scans, mask.size))
    table = _build_table(angle, rng, seed).assign(height=height.round(4))
    space = VolumeSpace(mask, np.eye(4), mask.shape, np.eye(4))
    return Simulation(X.astype(np.float32), space, table, maps, {"dimensions": 2})


def simulate_moving_patch(
    n_scans: int = 200,
    seed: int = 0,
    voxel_size: float = 4.0,
    loading: float = 0.95,
    length: float = 60.0,
    spread: float = 0.5,
    nuisance: float = 0.0,
) -> Simulation:
    """A patch of atrophy that moves and spreads along a path through 2% of the grey matter.

    `loading` is its depth in units of the noise, `length` the path's in mm, and `spread` how much
    wider it ends than it starts. `nuisance` scales the brain design's whole-brain factor and
    networks. The seed also lays the path.
    """
    rng = np.random.default_rng(seed)
    anatomy = Brain(voxel_size, rng)
    tube, along = _select_tube(anatomy.positions, _draw_path(anatomy, length))
    position = rng.random(n_scans)
    width = 0.15 * (1 + spread * position[:, None])
    patches = np.exp(-0.5 * ((along - position[:, None]) / width) ** 2)
    background = nuisance * anatomy.draw_nuisance_maps()
    X = anatomy.draw_scans(rng.standard_normal((n_scans, len(background))), background)
    X[:, tube] -= (NOISE_SD * loading * patches).astype(X.dtype)
    truth = np.zeros(X.shape[1])
    truth[tube] = 1
    parameters = {"dimensions": 1, "loading": loading, "nuisance": nuisance}
    return Simulation(X, anatomy.space, _build_table(position, rng, seed), truth, parameters)


def _draw_path(anatomy: Brain, length: float) -> Array:
    """Return (steps, 3) points in mm: the random arc of `length` that is closest to the mask."""
    rng = anatomy.rng
    tree = KDTree(anatomy.positions)

    def draw_arc() -> Array:
        turn = rng.uniform(0.5, 2.5)
        angles = np.linspace(0, turn, _PATH_STEPS)
        plane = np.linalg.qr(rng.standard_normal((3, 2)))[0].T
        flat = np.column_stack([np.sin(angles), 1 - np.cos(angles)])
        return rng.choice(anatomy.positions) + length / turn * flat @ plane

    return min(
        (draw_arc() for _ in range(_PATH_ATTEMPTS)), key=lambda path: tree.query(path)[0].mean()
    )


def _select_tube(positions: Array, path: Array) -> tuple[Array, Array]:
    """Return the indices of the voxels nearest to `path`, and their positions on it in [0, 1]."""
    distances, steps = KDTree(path).query(positions)
    tube = np.argsort(distances, kind="stable")[: round(_PATH_FRACTION * len(positions))]
    return tube, steps[tube] / (len(path) - 1)


def _build_table(position: Array, rng: np.random.Generator, seed: int) -> pd.DataFrame:
    standard = (position - position.mean()) / position.std()
    return make_clinical_table(
        add_measurement_noise(standard, rng, HIGH_RELIABILITY), seed, position=position
    )
