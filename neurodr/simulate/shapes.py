"""Pictures of a shape that varies in size, with a brightened patch whose strength is the score."""

import numpy as np
import pandas as pd
from scipy.special import expit

from neurodr.arrays import Array
from neurodr.simulate.cohort import (
    HIGH_RELIABILITY,
    Simulation,
    add_measurement_noise,
    make_participant_ids,
)
from neurodr.spaces.volume import VolumeSpace

_SIDE = 64
_X, _Y = np.indices((_SIDE, _SIDE)) - (_SIDE - 1) / 2
_NOISE_SD = 0.1  # the shape's own brightness is 1
_PATCH_SD = 0.06
_POINTS = 40


def simulate_patch(n_scans: int = 200, seed: int = 0) -> Simulation:
    """Simulate shapes with a square patch."""
    return _simulate_shapes((abs(_X - 6) < 5) & (abs(_Y + 4) < 5), n_scans, seed)


def simulate_ring(n_scans: int = 200, seed: int = 0) -> Simulation:
    """Simulate shapes with a ring that is three pixels wide."""
    return _simulate_shapes(abs(np.hypot(_X - 2, _Y) - 9) < 1.5, n_scans, seed)


def simulate_cross(n_scans: int = 200, seed: int = 0) -> Simulation:
    """Simulate shapes with a cross whose arms are four pixels wide."""
    across, along = np.minimum(abs(_X), abs(_Y)), np.maximum(abs(_X), abs(_Y))
    return _simulate_shapes((across < 2) & (along < 11), n_scans, seed)


def simulate_scattered(n_scans: int = 200, seed: int = 0) -> Simulation:
    """Simulate shapes with isolated pixels, which are the same for every seed."""
    inside = np.flatnonzero(np.hypot(_X, _Y) < 16)
    points = np.zeros((_SIDE, _SIDE), bool)
    points.flat[np.random.default_rng(0).choice(inside, _POINTS, replace=False)] = True
    return _simulate_shapes(points, n_scans, seed)


def _simulate_shapes(brightened: Array, n_scans: int, seed: int) -> Simulation:
    """Simulate ellipses whose axes and intensity vary far more than the `brightened` pixels."""
    rng = np.random.default_rng(seed)
    width, height, brightness, strength = rng.standard_normal((4, n_scans, 1, 1))
    radius = np.hypot(_X / (26 + width), _Y / (22 + height))
    images = expit((1 - radius) * 24) * (1 + 0.05 * brightness)
    images += brightened * _PATCH_SD * (4 + strength) + rng.normal(0, _NOISE_SD, images.shape)
    table = pd.DataFrame(
        {
            "id": make_participant_ids(n_scans, seed),
            "score": add_measurement_noise(strength.ravel(), rng, HIGH_RELIABILITY).round(3),
            "strength": strength.ravel().round(4),
        }
    )
    mask = np.ones((_SIDE, _SIDE, 1), bool)
    return Simulation(
        images.reshape(n_scans, -1).astype(np.float32),
        VolumeSpace(mask, np.eye(4), mask.shape, np.eye(4)),
        table,
        brightened.ravel() * 1.0,
        {"r2_limit": round(HIGH_RELIABILITY**2, 2)},
    )
