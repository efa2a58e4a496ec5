"""Where `spca`, `associate` and hidimstat locate an effect whose true location is known.

`spca`'s map is the outcome's eigenimage, and the others' are the voxels that pass a family-wise
level of 5%. hidimstat runs the desparsified lasso on Ward's clusters, once (CluDL) and as an
ensemble (EnCluDL), which has 25 runs by default. It asks which locations add to all the others, as
`spca` does, whereas `associate` asks which go with the score at all.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import redirect_stderr
from functools import partial
from io import StringIO

import numpy as np
from scipy.ndimage import label
from scipy.spatial import KDTree
from sklearn.cluster import FeatureAgglomeration
from sklearn.feature_extraction.image import grid_to_graph
from sklearn.preprocessing import scale

from benchmarks import cohorts
from benchmarks.cohorts import Case
from benchmarks.harness import compute_dice, measure_cpu_seconds, run_association
from neurodr import SmoothSparsePCA
from neurodr.arrays import Array
from neurodr.spaces.volume import VolumeSpace

ALPHA = 0.05
CLUSTERS = 500
NEAR_MM = 12  # A cluster can place an effect no more finely than its own width.
DESIGNS: dict[str, Callable[[int], Case]] = {
    "Simulated brain, 200 scans": lambda seed: cohorts.simulate_design("brain", 200, seed),
    "Balls in 400 real lesions": cohorts.simulate_lesion_score,
    "4% atrophy in 196 real slices": partial(cohorts.simulate_focal_atrophy, plane="axial"),
}


def fit_spca_support(case: Case) -> Array:
    return SmoothSparsePCA(mask=case.mask).fit(case.X, case.y).components_[-1] != 0


def fit_association_support(case: Case, correction: str) -> Array:
    inside, affine = np.asarray(case.mask.dataobj) > 0, case.mask.affine
    space = VolumeSpace(inside, affine, inside.shape, affine)
    return run_association(case.X, case.y, 1000, space).find_significant(correction)


def fit_hidimstat_support(case: Case, n_bootstraps: int | None = None) -> Array:
    from hidimstat import CluDL, DesparsifiedLasso, EnCluDL

    inside = np.asarray(case.mask.dataobj) > 0
    ward = FeatureAgglomeration(CLUSTERS, connectivity=grid_to_graph(*inside.shape, mask=inside))
    ensemble = partial(EnCluDL, n_bootstraps=n_bootstraps) if n_bootstraps else CluDL
    with warnings.catch_warnings(action="ignore"), redirect_stderr(StringIO()):  # Progress bars.
        model = ensemble(clustering=ward, desparsified_lasso=DesparsifiedLasso(), random_state=0)
        model.fit_importance(scale(case.X.astype(float)), case.y - case.y.mean())
    return model.pvalues_ <= ALPHA / CLUSTERS


def score_support(case: Case, support: Array) -> tuple[float, float, float]:
    """Dice, the share of true foci that are touched, and the share of the map far from them."""
    inside, truth = np.asarray(case.mask.dataobj) > 0, np.zeros(case.mask.shape, bool)
    truth[inside] = case.truth
    foci, count = label(truth, np.ones((3, 3, 3)))
    touched = len(np.unique(foci[inside][support & case.truth])) / count
    distances = KDTree(case.positions[case.truth]).query(case.positions[support])[0]
    return (
        compute_dice(support, case.truth),
        touched,
        np.sum(distances > NEAR_MM) / max(support.sum(), 1),
    )


def run(
    seeds: int = 3, n_bootstraps: int = 5, designs: Sequence[str] = tuple(DESIGNS)
) -> Iterator[str]:
    """The seeds are ones that no default was chosen on."""
    methods = {
        "spca": fit_spca_support,
        "associate, maximum t": partial(fit_association_support, correction="fwe"),
        "associate, TFCE": partial(fit_association_support, correction="tfce"),
        "hidimstat CluDL": fit_hidimstat_support,
        f"hidimstat EnCluDL, {n_bootstraps} runs": partial(
            fit_hidimstat_support, n_bootstraps=n_bootstraps
        ),
    }
    far = f"Map over {NEAR_MM} mm from the truth"
    yield f"| Design | Method | Dice | Foci touched | {far} | CPU seconds |\n{'|---' * 6}|"
    for design in designs:
        cases = [DESIGNS[design](900 + seed) for seed in range(seeds)]
        (
            fit_spca_support(cases[0]),
            fit_association_support(cases[0], "tfce"),
        )  # Loads the compiled kernels.
        for name, method in methods.items():
            seconds, maps = zip(
                *(measure_cpu_seconds(partial(method, c)) for c in cases), strict=True
            )
            overlap, touched, distant_fraction = np.mean(
                list(map(score_support, cases, maps, strict=True)), axis=0
            )
            yield (
                f"| {design} | {name} | {overlap:.2f} | {touched:.0%} | "
                f"{distant_fraction:.1%} | {np.mean(seconds):.1f} |"
            )
