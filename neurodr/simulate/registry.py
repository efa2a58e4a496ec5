"""The registry of simulation designs, which are imported on demand so that `--help` is fast."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

# Name: the function, as module:name under neurodr.simulate, and what it makes.
DESIGNS = {
    "brain": ("brain:simulate_brain", "grey matter in which small atrophic foci drive the score"),
    "sample": (
        "sample:simulate_sample",
        "the same with MMSE, age, two clinics and an atlas: sample_data/",
    ),
    "regions": (
        "regions:simulate_regions",
        "grey matter in which a few regions of an atlas drive it",
    ),
    "lesions": (
        "lesions:simulate_lesions",
        "binary lesions, whose location and volume drive it",
    ),
    "cortex": (
        "cortex:simulate_cortex",
        "FreeSurfer thickness maps and tables, in which two parcels thin",
    ),
    "moving-patch": (
        "manifolds:simulate_moving_patch",
        "atrophy that moves and spreads along a path",
    ),
    "swiss-roll": ("manifolds:simulate_swiss_roll", "images that lie on a Swiss roll"),
    "patch": ("shapes:simulate_patch", "2-D shapes with a brightened patch that drives the score"),
    "ring": ("shapes:simulate_ring", "the same with a ring"),
    "cross": ("shapes:simulate_cross", "the same with a cross"),
    "scattered": ("shapes:simulate_scattered", "the same with scattered points"),
    "discs": ("discs:simulate_discs", "five discs that carry three factors"),
    "adni": ("adni:simulate_adni", "a cohort with ADNI's files, codes, visits and sites"),
    "nacc": ("adni:simulate_nacc", "a second, sicker cohort with NACC's"),
}


def get_simulator(name: str) -> Callable[..., Any]:
    """Import the design `name`: a function of `n_scans` and `seed` that returns a cohort."""
    module, function = DESIGNS[name][0].split(":")
    return getattr(import_module(f"neurodr.simulate.{module}"), function)
