"""The maps of a run, and the description of its eigenimages."""

from pathlib import Path

import numpy as np
import pandas as pd

from neurodr.arrays import Array
from neurodr.association.clusters import compute_hemisphere_codes, format_region_overlap
from neurodr.cohort.cohort import Cohort, compute_column_means
from neurodr.cohort.scan_columns import count_lesioned_subjects
from neurodr.inference.anatomy import ContrastMaps
from neurodr.inference.dataset import Dataset
from neurodr.inference.study import Study
from neurodr.methods.model import LinearModel
from neurodr.results.contrasts_file import save_contrasts
from neurodr.results.files import ATLAS, AXES, EIGENIMAGES, MEAN, OVERLAP, STABILITY, STABILITY_SIGN
from neurodr.results.run_directory import Staging
from neurodr.results.writer import write_maps
from neurodr.solvers.linalg import compute_adjusted_variance
from neurodr.solvers.view import View
from neurodr.spaces.atlas import Atlas
from neurodr.spaces.base import Space
from neurodr.spaces.map_names import format_map_name
from neurodr.spaces.volume import save_image


def write_cohort_maps(staging: Staging, cohort: Cohort) -> None:
    """Stage the space, mean, atlas and lesion overlap of `cohort`.

    Raises `InputError` at once if one of these files would replace a user's file.
    """
    space, maps = cohort.space, {}
    space.write(staging.path)
    if cohort.mean_image is None:
        maps[MEAN] = compute_column_means(cohort.matrix, cohort.rows)
    else:
        save_image(cohort.mean_image, staging.path / space.list_map_files(MEAN)[0])
    if cohort.atlas:
        maps[ATLAS] = cohort.atlas.labels
    if space.focal:
        maps[OVERLAP] = count_lesioned_subjects(cohort.matrix, cohort.rows, cohort.people)
    write_maps(staging.path, space, maps)
    staging.require_no_conflicts(sorted(path.name for path in staging.path.iterdir()))


def write_contrast_maps(directory: Path, dataset: Dataset, seed: int) -> None:
    """Write the maps of `dataset` that `compare` needs to test replication, if it has targets."""
    if dataset.targets:
        save_contrasts(ContrastMaps.from_dataset(dataset, seed), directory)


def compute_target_maps(study: Study) -> dict[str, Array]:
    """Return the (t, p) maps of `study`, by kind."""
    model, view = study.fit.model, study.training.view
    weights = {"weights": model.weights} if isinstance(model, LinearModel) else {}
    return (
        weights | {"pattern": compute_forward_patterns(view, model.predict(view))} | study.fit.maps
    )


def compute_shared_maps(study: Study) -> dict[str, Array]:
    """Return the maps of `study` that belong to no single target, by file stem."""
    model = study.fit.model
    maps = {EIGENIMAGES: model.eigenimages}
    if not isinstance(model, LinearModel):
        maps[AXES] = compute_axis_contrasts(study.training.view, study.scores.to_numpy())
    if study.stability:
        maps |= {STABILITY: study.stability.frequency, STABILITY_SIGN: study.stability.sign}
    return maps


def compute_forward_patterns(view: View, predicted: Array) -> Array:
    """Return the (t, p) slope of each feature on the (n, t) `predicted` (Haufe et al. 2014)."""
    centred = predicted - predicted.mean(axis=0)
    squares = np.sum(centred**2, axis=0)
    varies = squares > 1e-20 * np.sum(predicted**2, axis=0)
    return view.tdot(centred / np.where(varies, squares, np.inf))


def compute_axis_contrasts(view: View, embedding: Array) -> Array:
    """Return the (r, p) mean scan of the top third of each axis minus that of the bottom third."""
    ranks = embedding.argsort(axis=0).argsort(axis=0)
    third = max(len(ranks) // 3, 1)
    return view.tdot(((ranks >= len(ranks) - third) * 1.0 - (ranks < third)) / third)


def describe_eigenimages(
    eigenimages: Array, view: View, space: Space, atlas: Atlas | None
) -> pd.DataFrame:
    """Tabulate each eigenimage's size, adjusted fraction of variance, peak and regions."""
    sizes = np.count_nonzero(eigenimages, axis=1)
    total = float(view.compute_sums_of_squares().sum())
    peaks = space.locate_columns(np.abs(eigenimages).argmax(axis=1)).add_prefix("peak_")
    hemispheres = compute_hemisphere_codes(space)
    return pd.DataFrame(
        {
            "n_voxels": sizes,
            "mask_fraction": sizes / eigenimages.shape[1],
            **{name: (eigenimages != 0) @ extent for name, extent in space.extents.items()},
            "variance_explained": compute_adjusted_variance(view.project(eigenimages), total),
            **peaks[sizes > 0].reindex(peaks.index),
            "name": [format_map_name(row, atlas) if atlas else "" for row in eigenimages],
            "regions": [
                format_region_overlap(
                    np.flatnonzero(eigenimage),
                    eigenimage[eigenimage != 0].astype(float) ** 2,
                    atlas,
                    hemispheres,
                )
                for eigenimage in eigenimages
            ],
        }
    )
