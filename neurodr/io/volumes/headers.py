"""Validation of every scan's header before any voxel is read, and iteration over the volumes."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import batched, islice
from pathlib import Path

import nibabel as nib

from neurodr.arrays import Array
from neurodr.errors import InputError
from neurodr.io.image_files import (
    MAX_CONCURRENT_IMAGES,
    MAX_SCANS,
    map_collecting_errors,
    map_deferring_errors,
)
from neurodr.io.volumes.nifti import ImageFile, open_image
from neurodr.messages import Message
from neurodr.parallel.threads import get_thread_count, map_in_threads
from neurodr.spaces.volume import ALIGNED, Grid, VolumeSpace, reorient_volume


@dataclass(frozen=True, eq=False)
class VolumeSource:
    """Scans on one grid: a file each, or the volumes of one 4-D file."""

    files: list[ImageFile]
    grid: Grid  # volumes are reoriented to this storage order
    notes: list[str]

    def __len__(self) -> int:
        return len(self.files) * self.files[0].n_volumes

    @property
    def xform_code(self) -> int:
        codes = {file.xform_code or ALIGNED for file in self.files}
        return codes.pop() if len(codes) == 1 else ALIGNED

    def sample_indices(self, count: int) -> range:
        """Choose up to `count` scans: evenly over the files, or the first of a 4-D file."""
        return range(0, len(self), max(1, len(self.files) // count))[:count]

    def map_volumes[R](
        self, function: Callable[[int, Array], R], scans: Sequence[int]
    ) -> Iterator[R]:
        """Yield `function(scan, volume)`, computed on threads, for the increasing `scans`.

        Damaged files are reported in one `InputError`, after the others have been read.
        """
        if self.files[0].n_volumes > 1:
            return self._map_series(function, scans)
        return self._map_files(function, scans)

    def _map_files[R](
        self, function: Callable[[int, Array], R], scans: Sequence[int]
    ) -> Iterator[R]:
        def process_file(scan: int) -> R:
            (volume,) = self.files[scan].read_volumes()
            return function(scan, reorient_volume(volume, self.files[scan].grid, self.grid))

        return map_deferring_errors(process_file, scans)

    def _map_series[R](
        self, function: Callable[[int, Array], R], scans: Sequence[int]
    ) -> Iterator[R]:
        file, requested_scans = self.files[0], set(scans)
        volumes = (
            (scan, reorient_volume(volume, file.grid, self.grid))
            for scan, volume in enumerate(islice(file.read_volumes(), max(scans, default=-1) + 1))
            if scan in requested_scans
        )
        for batch in batched(volumes, min(get_thread_count(), MAX_CONCURRENT_IMAGES), strict=False):
            yield from map_in_threads(lambda pair: function(*pair), batch)


def read_headers(paths: Sequence[Path], space: VolumeSpace | None = None) -> VolumeSource:
    """Check that `paths` are complete images on one grid, which is that of `space` if given."""
    if not 0 < len(paths) <= MAX_SCANS:
        raise InputError(f"There are {len(paths):,} images; the limits are 1 to {MAX_SCANS:,}.")
    problems: list[str] = []
    files = list(map_collecting_errors(open_image, map(Path, paths), problems))
    if not files:
        raise InputError(*problems)
    grid = space.source_grid if space else _find_modal_grid(files)
    problems += _describe_grid_mismatches(files, grid, "the model" if space else "the other scans")
    problems += [
        f"{file.path} has {file.n_volumes} volumes. Give one volume a file, or a single 4-D "
        "file with --ids."
        for file in files
        if file.n_volumes > 1 and len(paths) > 1
    ]
    if problems:
        raise InputError(*problems)
    return VolumeSource(files, grid, _describe_orientations(files, grid))


def _find_modal_grid(files: list[ImageFile]) -> Grid:
    """Find the grid and storage order that most `files` have, independently of their order."""
    counts = Counter(file.grid.key for file in files)
    grids = {file.grid.key: file.grid for file in files}
    ranked = sorted(grids, key=lambda key: (counts[key], key), reverse=True)

    def count_matching_files(candidate: Grid) -> int:
        return sum(counts[key] for key in grids if not grids[key].describe_difference(candidate))

    # Rounding can split the majority over several keys, so the top five are compared.
    return max((grids[key] for key in ranked[:5]), key=count_matching_files)


def _describe_grid_mismatches(files: list[ImageFile], grid: Grid, reference: str) -> Iterator[str]:
    """Yield an error message for each of `files` that is not on the `grid` of `reference`."""
    for file in files:
        if file.grid.key == grid.key:
            continue
        if difference := file.grid.describe_difference(grid):
            yield (
                f"{file.path} is not on the grid of {reference}: it {difference}. "
                "Register and resample it to the same template."
            )
        elif not file.xform_code and not file.grid.has_same_orientation(grid):
            yield (
                f"{file.path} does not record which side is left, and may be a mirror image of "
                f"{reference}. Save it as NIfTI with a qform or sform."
            )


def _describe_orientations(files: list[ImageFile], grid: Grid) -> list[str]:
    notes: list[str] = []
    axes = "".join(nib.aff2axcodes(grid.affine))
    reoriented_count = sum(
        file.grid.key != grid.key and not file.grid.has_same_orientation(grid) for file in files
    )
    if reoriented_count:
        notes.append(
            Message.info(f"Image files reoriented to {axes}, without loss: {reoriented_count:,}.")
        )
    if unoriented_count := sum(not file.xform_code for file in files):
        notes.append(
            f"Image files that record no orientation, and were taken as {axes}: "
            f"{unoriented_count:,}. Check left and right."
        )
    if distances := [
        file.qform_distance for file in files if file.qform_distance > grid.spacing.min() / 2
    ]:
        notes.append(
            f"Image files whose qform and sform disagree, by up to {max(distances):.3g} mm: "
            f"{len(distances):,}. The sform was used, as in SPM and FSL; ANTs may use the qform."
        )
    return notes
