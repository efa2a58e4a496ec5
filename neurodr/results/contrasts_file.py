"""contrasts.npz: the maps from which `compare` tests whether a run's anatomy replicates."""

from pathlib import Path

import numpy as np

from neurodr.inference.anatomy import ContrastMaps

CONTRASTS_FILE = "contrasts.npz"


def save_contrasts(contrasts: ContrastMaps, directory: Path) -> None:
    np.savez(directory / CONTRASTS_FILE, observed=contrasts.observed, null=contrasts.null)


def load_contrasts(directory: Path, target_count: int, feature_count: int) -> ContrastMaps:
    """Read the maps in `directory`; raise `ValueError` unless their shapes match the counts."""
    with np.load(directory / CONTRASTS_FILE, allow_pickle=False) as arrays:
        observed, null = arrays["observed"], arrays["null"]
    if observed.shape != (target_count, feature_count) or null.shape[2:] != (feature_count,):
        raise ValueError(f"expected {target_count} maps of {feature_count} features")
    return ContrastMaps(observed, null)
