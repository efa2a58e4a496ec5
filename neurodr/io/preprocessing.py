"""The options that turn image files into the rows of a matrix."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from neurodr.errors import InputError
from neurodr.options import CohortOptions, to_path_list

MAX_WIDTH_MM = 100.0  # of --fwhm and --voxel-size


@dataclass(frozen=True)
class Preprocessing:
    """The masks, meshes, filters and thresholds of one measure. A pack fixes them."""

    masks: Sequence[Path] = ()
    meshes: Sequence[Path] = ()
    fwhm: float | None = None
    voxel_size: float | None = None
    min_mean: float | None = None
    min_overlap: int | None = None
    columns: Sequence[str] = ()  # patterns for the features of a regional table

    @classmethod
    def from_options(cls, options: CohortOptions) -> Preprocessing:
        """Select the fields of `options` that concern preprocessing."""
        return cls(
            to_path_list(options.mask),
            to_path_list(options.mesh),
            options.fwhm,
            options.voxel_size,
            options.min_mean,
            options.min_overlap,
            options.columns,
        )

    def __post_init__(self) -> None:
        if self.fwhm is not None and not 0 <= self.fwhm <= MAX_WIDTH_MM:
            raise InputError(f"--fwhm must be from 0 to {MAX_WIDTH_MM:g} mm, not {self.fwhm:g}.")
