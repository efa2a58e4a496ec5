"""Whether the embeddings recover known manifolds and predict real outcomes, at their defaults.

The seeds here, and the outcomes marked as set aside, played no part in choosing the defaults.
"""

import warnings
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from scipy.stats import spearmanr
from sklearn import manifold
from sklearn.decomposition import PCA
from sklearn.metrics import r2_score
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.neighbors import KNeighborsRegressor
from sklearn.preprocessing import normalize

from benchmarks.bench_scoreboard import REAL, TABLES, compute_held_out_r2
from benchmarks.harness import Row, compute_dice, get_reference_directory
from neurodr import LocallyLinearEmbedding, SparseLLE
from neurodr.arrays import Array
from neurodr.simulate.brain import Brain
from neurodr.simulate.manifolds import simulate_moving_patch
from neurodr.spaces.base import Space

PATCHES = {
    "200 scans": ({}, range(8)),
    "100 scans": ({"n_scans": 100}, range(10, 13)),
    "400 scans": ({"n_scans": 400}, range(20, 23)),
    "a long thin path": ({"length": 120.0}, range(30, 40)),
    "a short path, spreading threefold": ({"length": 40.0, "spread": 2.0}, range(40, 43)),
    "faint networks": ({"nuisance": 0.12}, range(50, 53)),
    "strong networks": ({"nuisance": 1.0}, range(60, 63)),
    "strong networks, a shallow patch": ({"nuisance": 1.0, "loading": 0.95}, range(70, 73)),
}
SET_ASIDE = (
    "axial, CDR",
    "coronal, Age",
    "Rankin",
    "AOMIC, age",
    "atlas, age",
    "spinal tract, PASAT",
)
_MAX_R2_LOSS = {"lle": 0.03, "sparse-lle": 0.02}
PEER_NEIGHBOURS = (6, 12, 30)


def compute_rank_error(coordinates: np.ndarray, position: np.ndarray) -> float:
    return 1 - abs(spearmanr(coordinates[:, 0], position)[0])


def compute_pca_error(X: np.ndarray, position: np.ndarray) -> float:
    centred = X - X.mean(axis=0)
    return compute_rank_error(np.linalg.eigh(centred @ centred.T)[1][:, ::-1], position)


def measure_patch_errors(seed: int, design: dict) -> dict[str, float]:
    """Unless given, the depth is what gives PCA a rank correlation of 0.7, and at most 4."""
    cohort, empty = (
        simulate_moving_patch(seed=seed, **design | {"loading": loading}) for loading in (1.0, 0.0)
    )
    patch, position = cohort.X - empty.X, cohort.table["position"]
    low, high = 0.0, 4.0
    for _ in range(9):
        middle = (low + high) / 2
        is_too_weak = compute_pca_error(empty.X + middle * patch, position) > 0.3
        low, high = (middle, high) if is_too_weak else (low, middle)
    X = empty.X + design.get("loading", high) * patch
    model = SparseLLE(mask=cohort.space.build_mask_image()).fit(X)
    errors = {
        "sparse-lle": compute_rank_error(model.embedding_, position),
        "spca+lle": compute_rank_error(
            model.get_baselines()["spca+lle"].fit_transform(X), position
        ),
        "dice": compute_dice(model.components_.any(axis=0), cohort.truth),
        "PCA": compute_pca_error(X, position),
    }
    centred = X - X.mean(axis=0)
    values, vectors = np.linalg.eigh(centred @ centred.T)
    rotated = vectors * np.sqrt(np.maximum(values, 0))  # The same distances, in fewer columns.
    for name, peer in (("LLE", manifold.LocallyLinearEmbedding), ("Isomap", manifold.Isomap)):
        fits = (peer(n_neighbors=count).fit_transform(rotated) for count in PEER_NEIGHBOURS)
        errors[name] = min(compute_rank_error(coordinates, position) for coordinates in fits)
    return errors


def measure_patches(max_repeats: int) -> Iterator[Row]:
    for name, (design, all_seeds) in PATCHES.items():
        seeds = all_seeds[:max_repeats]
        mean = pd.DataFrame([measure_patch_errors(seed, design) for seed in seeds]).mean()
        label = f"Moving patch, {name}, {len(seeds)} seeds"
        peers = mean[["PCA", "LLE", "Isomap"]]
        for method in peers.index if not design else [peers.idxmin()]:
            yield Row(f"{label}: error of {method}", peers[method])
        yield Row(f"{label}: error of spca+lle", mean["spca+lle"])
        yield Row(f"{label}: error of sparse-lle", mean["sparse-lle"], max_value=peers.min() / 2)
        yield Row(f"{label}: Dice with the path", mean["dice"], min_value=0.6)


def simulate_straight_path(seed: int, n_scans: int = 400) -> tuple[Array, Array, Space]:
    """Move a Gaussian patch (σ 7 mm, depth 2.2) 75 mm through unit noise smoothed to 6 mm.

    Returns the scans of the grey matter at 4 mm, each scan's position, and their space.
    """
    rng = np.random.default_rng(seed)
    brain = Brain(4.0, rng)
    mask, coordinates = brain.space.mask, brain.positions
    sigma = 6 / np.sqrt(8 * np.log(2)) / 4
    noise = (rng.standard_normal(mask.shape, np.float32) for _ in range(n_scans))
    X = np.array([gaussian_filter(volume, sigma)[mask] for volume in noise])
    X /= X.std()
    directions = normalize(rng.standard_normal((200, 3)))
    steps = np.linspace(0, 75, 30)[:, None, None] * directions
    paths = rng.choice(coordinates, 200) + steps
    path = paths[:, KDTree(coordinates).query(paths)[0].mean(axis=0).argmin()]  # Most in the mask.
    position = rng.random(n_scans)
    centres = path[0] + position[:, None] * (path[-1] - path[0])
    X -= 2.2 * np.exp(-cdist(centres, coordinates, "sqeuclidean") / (2 * 7**2))
    return X, position, brain.space


def measure_straight_path(max_repeats: int) -> Iterator[Row]:
    seeds = range(100, 106)[:max_repeats]
    errors = [
        [compute_rank_error(SparseLLE(mask=space).fit_transform(X), t), compute_pca_error(X, t)]
        for X, t, space in map(simulate_straight_path, seeds)
    ]
    error, pca_error = np.mean(errors, axis=0)
    yield Row(f"Straight path, {len(seeds)} seeds: error of PCA", pca_error)
    yield Row(f"Straight path, {len(seeds)} seeds: error of sparse-lle", error)


def compute_factor_r2(coordinates: np.ndarray, factors: np.ndarray) -> float:
    """Return the mean held-out R² of light, pan and tilt, from five nearest neighbours."""
    folds = PredefinedSplit(np.arange(len(factors)) % 5)
    return r2_score(
        factors, cross_val_predict(KNeighborsRegressor(), coordinates, factors, cv=folds)
    )


def measure_faces(max_repeats: int) -> Iterator[Row]:
    data = np.load(get_reference_directory() / "faces" / "isomap_faces_32.npz")
    images = data["images"]
    factors = np.column_stack([data[name] for name in ("light", "pan", "tilt")])
    others = {
        "PCA": PCA(3, random_state=0),
        "Isomap": manifold.Isomap(n_neighbors=12, n_components=3),
        "lle": LocallyLinearEmbedding(),
    }
    for side, noise in ((32, 0.0), (48, 1.0), (64, 0.5), (96, 1.0)):
        label = f"Faces in a frame of {side}² pixels, noise {noise}" if noise else "Clean faces"
        face = np.pad(np.ones((32, 32), bool), (side - 32) // 2).ravel()
        results = []
        for seed in range(3)[:max_repeats]:
            X = np.random.default_rng(seed).normal(images.mean(), noise, (len(images), side**2))
            X[:, face] = images.reshape(len(images), -1)
            model = SparseLLE(mask=np.ones((side, side), bool), random_state=seed).fit(X)
            start = model.get_baselines()["spca+lle"]
            results.append(
                {
                    name: compute_factor_r2(estimator.fit_transform(X), factors)
                    for name, estimator in (others | {"spca+lle": start}).items()
                }
                | {"sparse-lle": compute_factor_r2(model.embedding_, factors)}
                | {"dice": compute_dice(model.components_.any(axis=0), face)}
            )
        mean = pd.DataFrame(results).mean()
        yield from (Row(f"{label}: R² of {name}", mean[name]) for name in (*others, "spca+lle"))
        yield Row(
            f"{label}: R² of sparse-lle", mean["sparse-lle"], min_value=0.8 if noise else 0.89
        )
        if noise:
            yield Row(f"{label}: Dice with the face", mean["dice"])


def measure_real_outcomes(max_repeats: int) -> Iterator[Row]:
    gains = []
    for name, (load_case, _) in (REAL | TABLES).items():
        case = load_case()
        repeats = min(2 if case.X.size < 5e6 else 1, max_repeats)
        ridge = compute_held_out_r2("ridge", case, repeats)[""]
        gain = {
            method: compute_held_out_r2(method, case, repeats)[""] - ridge
            for method in _MAX_R2_LOSS
        }
        gains.append(gain | {"aside": name.endswith(SET_ASIDE)})
        yield Row(f"{name}: R² of ridge", ridge)
        yield from (
            Row(f"{name}: R² of {method} minus ridge's", gain[method]) for method in _MAX_R2_LOSS
        )
    for aside, means in pd.DataFrame(gains).groupby("aside").mean().iterrows():
        label = "Mean of those set aside" if aside else "Mean of those used in the design"
        for method, max_loss in _MAX_R2_LOSS.items():
            yield Row(f"{label}: R² of {method} minus ridge's", means[method], min_value=-max_loss)


PARTS = {
    "patches": measure_patches,
    "straight": measure_straight_path,
    "faces": measure_faces,
    "real": measure_real_outcomes,
}


def run(parts: Sequence[str] = tuple(PARTS), max_repeats: int = 10) -> Iterator[Row]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The peers' graphs fall apart at six neighbours.
        for part in parts:
            yield from PARTS[part](max_repeats)
