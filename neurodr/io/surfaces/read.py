"""Reading of surface files into rows: one pass determines the mask, and a second extracts it."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import batched
from pathlib import Path

import numpy as np

from neurodr.arrays import Array
from neurodr.errors import InputError
from neurodr.formatting import format_count
from neurodr.io.exclusions import Exclusion, ExclusionReason
from neurodr.io.image_files import (
    CIFTI_SUFFIXES,
    has_suffix,
    map_collecting_errors,
    map_deferring_errors,
)
from neurodr.io.masking import (
    MAX_UNMEASURED_FRACTION,
    MIN_CORTEX_COVERAGE,
    MaskRule,
    choose_automatic_rule,
    compute_automatic_mask,
    record_steps,
    refine_mask,
)
from neurodr.io.preprocessing import Preprocessing
from neurodr.io.scan_matrix import ScanMatrix, ScanMetadata
from neurodr.io.scan_statistics import (
    VoxelStatistics,
    compress_mask,
    decompress_mask,
    summarize_scan,
)
from neurodr.io.surfaces.file_names import (
    RESAMPLE_HINT,
    make_unknown_hemisphere_error,
    parse_map_kind,
    parse_template,
)
from neurodr.io.surfaces.formats import SurfaceFile, open_surface
from neurodr.io.surfaces.labels import read_surface_mask
from neurodr.io.surfaces.meshes import load_template_mesh, read_meshes, select_user_meshes
from neurodr.io.surfaces.smoothing import SurfaceFilter
from neurodr.messages import Message
from neurodr.parallel.threads import get_thread_count, map_in_threads
from neurodr.progress import track_progress
from neurodr.spaces.mesh import FSAVERAGE
from neurodr.spaces.surface import HEMISPHERES, VOXELS, SurfaceSpace

_SAMPLE_SIZE = 5  # scans whose vertex counts are compared before a mesh is searched for
_SMOOTHING_BATCH_SIZE = 16


class SurfaceMasker:
    """Converts surface files to rows, as `settings` or a `model_space` specifies.

    Each of `groups` holds the files of one scan; a single group may instead hold stacks.
    """

    def __init__(
        self,
        groups: Sequence[Sequence[Path]],
        settings: Preprocessing,
        model_space: SurfaceSpace | None = None,
    ) -> None:
        self._groups, self._settings, self._model_space = groups, settings, model_space
        self._reference = "the model" if model_space else "the cohort"
        self._has_cortex_label = False
        self._mesh_sizes = model_space.mesh_sizes if model_space else _read_mesh_sizes(settings)
        sample = groups[:: -(-len(groups) // _SAMPLE_SIZE)]
        files = self._open_typical_scan(sample) or self._open_typical_scan(groups)
        self.n_scans = len(groups) if len(groups) > 1 else files[0].n_maps
        self._notes: list[str] = []
        self.space = model_space or self._build_space(files)
        self._check_files(files)
        if conflict := parse_map_kind(files[0].path).describe_conflict(self.space.map_kind):
            raise InputError(
                f"The name of {files[0].path} {conflict}. Give the model's kind of map, or rename "
                "the files if they are that kind."
            )

    def estimate_column_count(self) -> int:
        """Return the size of the mask, or an upper bound before `fit`."""
        return self.space.n_features

    def read(self, keep: Array) -> ScanMatrix:
        """Read the scans in the (N,) mask `keep`. All N scans determine the mask."""
        metadata = self.fit(keep)
        scans = metadata.select_usable_scans(keep)
        matrix = np.empty((len(scans), self.space.n_features), np.float32)
        for row, values in enumerate(self.read_rows(scans)):
            matrix[row] = values
        return metadata.attach_matrix(scans, matrix)

    def fit(self, keep: Array | None = None) -> ScanMetadata:
        """Read every scan and determine the mask. Those in `keep` count towards `--min-overlap`."""
        size = len(self.space.mask)
        statistics, nonzero_counts = VoxelStatistics(size, self.n_scans), np.zeros(size, np.int32)
        zero_masks = []  # compressed; which zeros matter is known only with the final mask
        scans = self._map_scans(summarize_scan, range(self.n_scans))
        for scan, values in enumerate(track_progress(scans, "Reading images", self.n_scans)):
            statistics.add_scan(values, keep is None or keep[scan])
            nonzero_counts += (is_nonzero := values.values != 0)
            zero_masks.append(compress_mask(~is_nonzero))
        notes = list(self._notes)
        if fwhm := self.space.fwhm:
            notes.append(
                Message.info(f"Maps were smoothed along the surface, at {fwhm:g} mm FWHM.")
            )
        if self._model_space:
            rule, nonfinite_counts = None, statistics.count_nonfinite(self.space.mask)
        else:
            is_focal = statistics.detect_lesions()
            rule, mask = self._select_vertices(statistics, nonzero_counts, is_focal)
            mask, nonfinite_counts, mask_notes = refine_mask(mask, statistics, rule, "vertices")
            self.space, notes = replace(self.space, mask=mask, focal=is_focal), notes + mask_notes
        steps = record_steps(self.space, rule)
        metadata = ScanMetadata.from_statistics(
            statistics, self.space, nonfinite_counts, notes, steps
        )
        exclusions = self._exclude_unmeasured_scans(zero_masks) | metadata.exclusions
        return replace(metadata, exclusions=exclusions)

    def read_rows(self, scans: Sequence[int]) -> Iterator[Array]:
        """Read `scans` as rows, after `fit`. The medial wall is masked before smoothing."""
        mask, fwhm = self.space.mask, self.space.fwhm
        rows = self._map_scans(lambda flat: np.nan_to_num(flat[mask], posinf=0, neginf=0), scans)
        if fwhm:
            rows = _smooth_rows(rows, SurfaceFilter(self.space, fwhm))
        return track_progress(rows, "Masking images", len(scans))

    def _select_vertices(
        self, statistics: VoxelStatistics, nonzero_counts: Array, is_focal: bool
    ) -> tuple[MaskRule, Array]:
        """Return the mask rule and its flat mask, given the scans' `nonzero_counts` by vertex."""
        settings, mask = self._settings, self.space.mask
        if is_focal and mask.all():
            rule = choose_automatic_rule(statistics, is_focal, settings, is_volume=False)
            return rule, compute_automatic_mask(statistics, rule)
        coverage = 0.0 if is_focal else MIN_CORTEX_COVERAGE
        # Each structure has its own maximum, so that empty hemispheres cost scans and not vertices.
        counts = (nonzero_counts[span] for span in self.space.spans.values())
        is_covered = np.concatenate([part >= max(1, coverage * part.max()) for part in counts])
        rule = MaskRule(
            has_user_mask=bool(settings.masks),
            has_cortex_label=self._has_cortex_label,
            min_nonzero_coverage=coverage,
            min_mean=settings.min_mean,
            min_overlap=settings.min_overlap,
        )
        return rule, mask & is_covered

    def _exclude_unmeasured_scans(self, zero_masks: list[bytes]) -> dict[int, Exclusion]:
        """Exclude the scans whose compressed `zero_masks` cover much of a structure's mask.

        Pipelines write zero where they could not measure. In lesion maps, zero is a measurement.
        """
        space = self.space
        spans = {key: span for key, span in space.spans.items() if space.mask[span].any()}
        if space.focal:
            return {}
        masks = (decompress_mask(content, len(space.mask)) & space.mask for content in zero_masks)
        counts = np.array(
            [[np.count_nonzero(mask[span]) for span in spans.values()] for mask in masks]
        )
        fractions = counts / [np.count_nonzero(space.mask[span]) for span in spans.values()]
        # A model's mask was measured in its training scans, so the new ones set no baseline.
        baseline = 0 if self._model_space else np.median(fractions, axis=0)
        limits = np.maximum(MAX_UNMEASURED_FRACTION, 3 * baseline)
        names = [
            f"{HEMISPHERES[key]} hemisphere" if key != VOXELS else "subcortex" for key in spans
        ]
        return {
            scan: Exclusion(
                ExclusionReason.INCOMPLETE_SCAN,
                "part of the image is empty",
                f"{fractions[scan, index]:.0%} of the {names[index]}",
            )
            for scan, index in np.argwhere((fractions > limits) | (fractions == 1)).tolist()
        }

    def _map_scans[R](self, function: Callable[[Array], R], scans: Sequence[int]) -> Iterator[R]:
        """Yield `function(flat_map)` for the increasing `scans`; report bad files together."""
        if len(self._groups) == 1:
            requested_scans, maps = set(scans), self._read_flat_maps(self._groups[0])
            return (function(flat) for scan, flat in enumerate(maps) if scan in requested_scans)
        return map_deferring_errors(
            lambda scan: function(*self._read_flat_maps(self._groups[scan])), scans
        )

    def _open_files(self, paths: Sequence[Path]) -> list[SurfaceFile]:
        return [open_surface(path, self._mesh_sizes) for path in paths]

    def _read_flat_maps(self, paths: Sequence[Path]) -> Iterator[Array]:
        """Yield each map in the files at `paths`, with the structures concatenated."""
        files = self._open_files(paths)
        self._check_files(files)
        voxel_indices = self._match_voxels(files)
        for maps in zip(*(file.read_maps() for file in files), strict=True):
            parts = {key: values for file_map in maps for key, values in file_map.items()}
            if voxel_indices is not None:
                parts[VOXELS] = parts[VOXELS][voxel_indices]
            yield np.concatenate([parts.get(key, parts.get("")) for key in self.space.structures])

    def _match_voxels(self, files: list[SurfaceFile]) -> Array | None:
        """Return the index in `files` of each subcortical voxel of the space, if it has any."""
        if not self.space.subcortex:
            return None
        subcortex = next(filter(None, (file.layout.subcortex for file in files)), None)
        if not subcortex or (indices := self.space.subcortex.match_voxels(subcortex)).min() < 0:
            raise InputError(
                f"{files[0].path} lacks subcortical voxels that {self._reference} has. Bring it to "
                "the same grayordinates with `wb_command -cifti-resample`."
            )
        return indices

    def _open_typical_scan(self, groups: Sequence[Sequence[Path]]) -> list[SurfaceFile]:
        """Open one of `groups` with the modal sizes; return [] if they are a sample and differ."""

        def read_sizes(paths: Sequence[Path]) -> tuple[Sequence[Path], tuple[tuple[str, int], ...]]:
            files = self._open_files(paths)
            return paths, tuple(item for file in files for item in file.layout.sizes.items())

        problems: list[str] = []
        results = list(map_collecting_errors(read_sizes, groups, problems))
        counts = Counter(sizes for _, sizes in results)
        if len(groups) < len(self._groups) and (problems or len(counts) > 1):
            return []
        if problems:
            raise InputError(*problems)
        modal_sizes, count = counts.most_common(1)[0]
        if len(counts) > 1 and 2 * count <= len(results):
            raise InputError(
                f"{groups[0][0]} and the other maps have {len(counts):,} different numbers of "
                f"vertices, so they are in native space. {RESAMPLE_HINT}"
            )
        return self._open_files(next(paths for paths, sizes in results if sizes == modal_sizes))

    def _check_files(self, files: list[SurfaceFile]) -> None:
        """Require that the `files` of one scan or stack cover each mesh of the space once."""
        expected_count = files[0].n_maps if len(self._groups) == 1 else 1
        for file in files:
            if file.n_maps != expected_count:
                raise InputError(
                    f"{file.path} holds {format_count(file.n_maps, 'map')}, not {expected_count}. "
                    "Give one map a file, or a single stack for each hemisphere with --ids."
                )
        files_by_structure = _index_by_structure(files)
        for hemisphere, mesh in self.space.meshes.items():
            if "" in files_by_structure and len(self.space.meshes) > 1:
                raise make_unknown_hemisphere_error(files_by_structure[""].path)
            key = hemisphere if hemisphere in files_by_structure else ""
            if key not in files_by_structure:
                raise InputError(
                    f"{files[0].path} comes without the {HEMISPHERES[hemisphere]} hemisphere, "
                    f"which {self._reference} has. Give both hemispheres' files."
                )
            file = files_by_structure[key]
            if (size := file.layout.sizes[key]) != len(mesh):
                raise InputError(
                    f"{file.path} has {size:,} vertices, but {self._reference} has {len(mesh):,}: "
                    f"it is on another template, or in native space. {RESAMPLE_HINT}"
                )

    def _build_space(self, files: list[SurfaceFile]) -> SurfaceSpace:
        """Build the space of one scan's `files`, masked by `--mask` and any cortex label."""
        settings, files_by_structure = self._settings, _index_by_structure(files)
        subcortex = next(filter(None, (file.layout.subcortex for file in files)), None)
        sizes = {
            key: file.layout.sizes[key] for key, file in files_by_structure.items() if key != VOXELS
        }
        cortex_masks = {}
        if paths := settings.meshes or [file.path for file in files if file.has_mesh]:
            meshes = select_user_meshes(paths, sizes, files[0].path)
            mesh_name = " and ".join(path.name for path in paths)
        else:
            meshes = {}
            for key, size in sizes.items():
                path = files_by_structure[key].path
                meshes[key], cortex_masks[key] = load_template_mesh(key, size, path)
            mesh_name = parse_template(path) or FSAVERAGE.get(size, "the template")
        fwhm, kind = settings.fwhm or None, parse_map_kind(files[0].path)
        space = SurfaceSpace(meshes, np.empty(0), subcortex, fwhm=fwhm, map_kind=kind)
        mask = np.concatenate(
            [
                cortex_masks.get(key, np.ones(len(part), bool))
                for key, part in space.structures.items()
            ]
        )
        self._has_cortex_label = not mask.all()
        self._notes = [Message.info(f"The mesh is that of {mesh_name}."), *_describe_meshes(space)]
        if settings.masks:
            mask &= read_surface_mask(settings.masks, space)
        if not all(has_suffix(file.path, CIFTI_SUFFIXES) for file in files):
            return replace(space, mask=mask)
        grayordinates = np.concatenate(
            [files_by_structure[key].layout.compute_listed_mask(key) for key in space.structures]
        )
        return replace(space, mask=mask & grayordinates, grayordinates=grayordinates)


def _read_mesh_sizes(settings: Preprocessing) -> dict[str, int]:
    return {key: len(mesh) for path in settings.meshes for key, mesh in read_meshes(path).items()}


def _index_by_structure(files: list[SurfaceFile]) -> dict[str, SurfaceFile]:
    """Map each structure to the only one of a scan's `files` that holds it."""
    files_by_structure: dict[str, SurfaceFile] = {}
    for file in files:
        for key in file.layout.sizes:
            if (other := files_by_structure.setdefault(key, file)) is not file:
                raise InputError(
                    f"{other.path} and {file.path} are named as one scan's two hemispheres, but "
                    "hold the same structure. Give one of them, with a quoted glob."
                )
    return files_by_structure


def _describe_meshes(space: SurfaceSpace) -> Iterator[str]:
    if len(space.meshes) == 1:
        yield f"Only the {HEMISPHERES[min(space.meshes)]} hemisphere was given, and is analysed."
    if any(mesh.is_sphere for mesh in space.meshes.values()):
        yield (
            "The mesh is a sphere, so areas, widths and coordinates are not the cortex's. "
            "For those, give the white or midthickness surface as --mesh."
        )


def _smooth_rows(rows: Iterator[Array], surface_filter: SurfaceFilter) -> Iterator[Array]:
    blocks = map(np.array, batched(rows, _SMOOTHING_BATCH_SIZE, strict=False))
    for batch in batched(blocks, min(get_thread_count(), 4), strict=False):
        for block in map_in_threads(surface_filter, batch):
            yield from block
