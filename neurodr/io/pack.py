"""Packs: a cohort's scans, read once into a file whose matrix is mapped into memory."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from isal import isal_zlib

from neurodr.arrays import Array
from neurodr.errors import InputError
from neurodr.formatting import join_with_and
from neurodr.io.image_files import prefix_errors_with_path
from neurodr.io.pack_format import PACK_AGAIN_HINT, PackOrigin, has_pack_magic, read_pack
from neurodr.io.preprocessing import Preprocessing
from neurodr.io.scan_matrix import ScanMatrix, ScanMetadata
from neurodr.io.volumes.mask import read_mask
from neurodr.io.volumes.resample import VolumeFilter
from neurodr.parallel.threads import map_in_threads
from neurodr.spaces.base import Space
from neurodr.spaces.stacked import get_measure_spaces
from neurodr.spaces.surface import SurfaceSpace
from neurodr.spaces.volume import VolumeSpace, build_nifti_image, reorient_volume


@dataclass(frozen=True, eq=False)
class Pack:
    """An opened pack."""

    path: Path
    matrix: np.memmap  # (N, p), read-only; an excluded scan has a row of zeros
    metadata: ScanMetadata
    origin: PackOrigin
    checksums: list[int]  # of the rows

    def __len__(self) -> int:
        return len(self.matrix)

    @property
    def space(self) -> Space:
        return self.metadata.space

    def read(self, keep: Array, model_space: Space | None = None) -> ScanMatrix:
        """Return the scans in the (N,) mask `keep`, at the columns of `model_space` if given."""
        if model_space:
            self._check_model(model_space)
        scans = self.metadata.select_usable_scans(keep)
        self._verify_rows(scans)
        rows = np.full(len(self), -1)
        rows[scans] = scans
        images = ScanMatrix(**vars(self.metadata), matrix=self.matrix, rows=rows)
        return self._select_columns(images, scans, model_space) if model_space else images

    def check_settings(self, settings: Preprocessing, has_other_measures: bool) -> None:
        """Require that `settings` agree with the pack's.

        If `has_other_measures`, options that the pack was made without are for those measures.
        """
        space, packed = self.space, self.origin.settings
        requested = get_fixed_settings(settings)
        conflicts = [key for key in requested if requested[key] != ({"fwhm": 0} | packed).get(key)]
        if isinstance(space, VolumeSpace):  # Other sizes and other files can give the same voxels.
            conflicts = [key for key in conflicts if key not in ("mask", "voxel-size")]
            conflicts += self._find_grid_conflicts(space, settings)
        if has_other_measures and space.kind != "stacked":
            conflicts = [key for key in conflicts if key in packed]
        if conflicts:
            options = join_with_and(f"--{key}" for key in conflicts)
            raise InputError(
                f"{self.path} was packed with another {options} ({_describe_space(space)}). Drop "
                "the option, or pack the images again with it."
            )

    def _find_grid_conflicts(self, space: VolumeSpace, settings: Preprocessing) -> Iterator[str]:
        voxel_size = settings.voxel_size or space.voxel_size
        volume_filter = VolumeFilter(space.source_grid, space.fwhm, voxel_size)
        if volume_filter.grid.describe_difference(space.grid):
            yield "voxel-size"
        elif settings.masks:
            digest = compute_mask_digest(read_mask(settings.masks[0], volume_filter)[0])
            if digest not in (self.origin.mask_digest, compute_mask_digest(space.mask)):
                yield "mask"

    def _check_model(self, model_space: Space) -> None:
        parts = get_measure_spaces(self.space)
        if parts.keys() != model_space.blocks.keys():
            raise InputError(
                f"{self.path} holds {join_with_and(parts)}, but the model has "
                f"{join_with_and(model_space.blocks)}. {PACK_AGAIN_HINT} with the model's measures."
            )
        for name, model_part in get_measure_spaces(model_space).items():
            if problem := _describe_mismatch(parts[name], model_part):
                mask = "--mask RUN/mask.nii.gz" if model_space.kind == "volume" else "mask"
                raise InputError(
                    f"{self.path} {problem}. Give the images themselves, or pack them with the "
                    f"model's settings and {mask}."
                )

    def _verify_rows(self, scans: list[int]) -> None:
        def verify_batch(batch: Array) -> bool:
            return all(isal_zlib.crc32(self.matrix[scan]) == self.checksums[scan] for scan in batch)

        if not all(map_in_threads(verify_batch, np.array_split(np.array(scans, int), 64))):
            raise InputError(
                f"{self.path} is damaged: a scan fails its checksum. {PACK_AGAIN_HINT}."
            )

    def _select_columns(self, images: ScanMatrix, scans: list[int], target: Space) -> ScanMatrix:
        """Restrict the `scans` of `images` to the space `target`, all of which is in the pack."""
        space, columns = self.space, target.match_columns(self.space)
        steps = [step for step in images.steps if step["identifier"] != "scans.mask"]
        images = replace(images, space=target, steps=steps)
        if images.mean_image and isinstance(space, VolumeSpace) and isinstance(target, VolumeSpace):
            mean = reorient_volume(np.asarray(images.mean_image.dataobj), space.grid, target.grid)
            mean_image = build_nifti_image(mean, target.affine, target.xform_code)
            images = replace(images, mean_image=mean_image)
        if np.array_equal(columns, np.arange(self.matrix.shape[1])):
            return images
        matrix = np.empty((len(scans), len(columns)), np.float32)
        for row, scan in enumerate(scans):
            matrix[row] = self.matrix[scan, columns]
        return images.attach_matrix(scans, matrix)


def open_pack(path: str | Path) -> Pack:
    """Validate the pack at `path` and map its matrix, without reading it."""
    return Pack(Path(path), *read_pack(Path(path)))


def is_pack(path: Path) -> bool:
    """Return whether the file at `path` is a pack, or is named as one."""
    return path.is_file() and (path.suffix == ".pack" or has_pack_magic(path))


def get_fixed_settings(settings: Preprocessing) -> dict[str, Any]:
    """Return the `settings` that are set and that a pack fixes, by option name."""
    mask_digests = []
    for path in settings.masks:
        with prefix_errors_with_path(path, "a mask"):
            mask_digests.append(hashlib.sha256(path.read_bytes()).hexdigest())
    values = {
        "fwhm": settings.fwhm,
        "voxel-size": settings.voxel_size,
        "min-mean": settings.min_mean,
        "min-overlap": settings.min_overlap,
        "mask": sorted(mask_digests) or None,
        "columns": sorted(settings.columns) or None,
    }
    return {name: value for name, value in values.items() if value is not None}


def compute_mask_digest(mask: Array) -> str:
    """Hash the boolean array `mask`."""
    return hashlib.sha256(mask.tobytes()).hexdigest()


def _describe_mismatch(space: Space, model_space: Space) -> str | None:
    """Explain why one measure's rows in `space` do not suit `model_space`, or return None."""
    if (
        isinstance(space, SurfaceSpace)
        and isinstance(model_space, SurfaceSpace)
        and (conflict := space.map_kind.describe_conflict(model_space.map_kind))
    ):
        return f"was packed from files whose name {conflict}"
    if isinstance(space, VolumeSpace) and isinstance(model_space, VolumeSpace):
        if difference := space.source_grid.describe_difference(model_space.source_grid):
            return f"holds scans that are not on the grid of the model: each {difference}"
        is_compatible = not space.grid.describe_difference(model_space.grid)
    else:  # A surface is smoothed within its mask, so a larger mask gives other values.
        is_compatible = not space.fwhm or space.n_features <= model_space.n_features
    if space.fwhm != model_space.fwhm or not is_compatible:
        return (
            f"was packed with {_describe_space(space)}, but the model has "
            f"{_describe_space(model_space)}"
        )
    if missing_count := np.count_nonzero(model_space.match_columns(space) < 0):
        return f"lacks {missing_count:,} of the model's {model_space.nouns[1]}"
    return None


def _describe_space(space: Space) -> str:
    smoothing = f"--fwhm {space.fwhm:g}" if space.fwhm else "no smoothing"
    if isinstance(space, VolumeSpace):
        return f"{smoothing} and {space.grid}"
    return f"{smoothing} and {space.n_features:,} {space.nouns[1]}"
