"""A simulated atlas, and a cohort in which a few of its regions drive the score."""

import numpy as np

from neurodr.arrays import Array
from neurodr.cohort.cohort import Atlas
from neurodr.errors import InputError
from neurodr.simulate.brain import Brain
from neurodr.simulate.cohort import Simulation, make_clinical_table

_RELATIVE_RADIUS_RANGE = (
    0.75,
    1.35,
)  # relative radii, which spread the regions' volumes about tenfold
_EFFECTS = ("whole", "part", "both signs")
_PARTIAL_FRACTION = 0.3  # of a region's voxels
_R2_LIMIT = 0.7


def make_parcellation(brain: Brain, n_regions: int) -> Atlas:
    """Partition the mask into `n_regions` compact regions of unequal size, labelled from 1."""
    n_voxels = len(brain.positions)
    if not 1 <= n_regions <= n_voxels:
        raise InputError(f"A mask of {n_voxels} voxels cannot hold {n_regions} regions.")
    labels = np.zeros(n_voxels, np.int32)
    nearest = np.full(n_voxels, np.inf)
    centre = brain.rng.choice(n_voxels)
    for label, radius in enumerate(brain.rng.uniform(*_RELATIVE_RADIUS_RANGE, n_regions), start=1):
        distance = np.linalg.norm(brain.positions - brain.positions[centre], axis=1) / radius
        labels[distance < nearest] = label
        nearest = np.minimum(nearest, distance)
        # Centres are kept apart, so that no region is very thin.
        centre = brain.rng.choice(n_voxels, p=_normalize_weights(nearest**4))
    return Atlas(labels, {label: f"Region {label}" for label in range(1, n_regions + 1)})


def _normalize_weights(weights: Array) -> Array | None:
    return weights / weights.sum() if weights.any() else None


def make_effect_map(brain: Brain, inside: Array, effect: str) -> Array:
    """Return a (p,) map over all of the region `inside`, one end of it, or both halves."""
    depth = brain.positions[inside] @ brain.rng.standard_normal(3)
    quantile = np.argsort(np.argsort(depth)) / len(depth)
    halves = np.where(quantile < 0.5, 1, -1)
    shapes = {"whole": np.abs(halves), "part": quantile < _PARTIAL_FRACTION, "both signs": halves}
    values = np.zeros(len(inside))
    values[inside] = shapes[effect]
    return values


def simulate_regions(
    n_scans: int = 200,
    seed: int = 0,
    voxel_size: float = 4.0,
    n_regions: int = 80,
    loading: float = 0.6,
) -> Simulation:
    """Three regions, each with a factor and an effect of its own, drive the score equally.

    The seed also draws the atlas. A region's mean shows little of an effect in part of it, and
    nothing of an effect of both signs.
    """
    if n_regions < 2 * len(_EFFECTS):
        raise InputError(f"This design needs {2 * len(_EFFECTS)} regions or more.")
    rng = np.random.default_rng(seed)
    anatomy = Brain(voxel_size, rng)
    atlas = make_parcellation(anatomy, n_regions)
    sizes = np.bincount(atlas.labels)[1:]
    # Not the smallest tenth, where part of a region is a few voxels.
    true = 1 + rng.choice(np.argsort(sizes)[n_regions // 10 :], len(_EFFECTS), replace=False)
    effects = dict(zip(true.tolist(), _EFFECTS, strict=True))
    truth = np.array(
        [make_effect_map(anatomy, atlas.labels == k, kind) for k, kind in effects.items()]
    )
    maps = np.vstack([loading * truth, anatomy.draw_nuisance_maps()])
    factors = rng.standard_normal((n_scans, len(maps)))
    health = factors[:, : len(true)].sum(axis=1) * np.sqrt(_R2_LIMIT / len(true))
    table = make_clinical_table(
        -health - np.sqrt(1 - _R2_LIMIT) * rng.standard_normal(n_scans), seed
    )
    parameters = {
        "r2_limit": _R2_LIMIT,
        "loading": loading,
        "regions": list(effects),
        "effects": list(effects.values()),
    }
    return Simulation(
        anatomy.draw_scans(factors, maps), anatomy.space, table, truth, parameters, atlas
    )
