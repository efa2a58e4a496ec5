"""One volume file: its header, validated against the file's size, and its values."""

import math
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Any

import deflate
import nibabel as nib
import numpy as np
from nibabel.arrayproxy import ArrayProxy
from nibabel.spatialimages import HeaderDataError

from neurodr.arrays import Array
from neurodr.errors import InputError
from neurodr.io.image_files import (
    CIFTI_SUFFIXES,
    COPY_AGAIN_HINT,
    GIFTI_SUFFIXES,
    MAX_METADATA_BYTES,
    MAX_SCANS,
    MGH_SUFFIXES,
    NIFTI_SUFFIXES,
    VOLUME_SUFFIXES,
    decode_values,
    has_suffix,
    is_gzip,
    iterate_frames,
    open_stream,
    prefix_errors_with_path,
    read_mgh_header,
    skip_bytes,
)
from neurodr.spaces.volume import ALIGNED, Grid

MAX_AXIS_LENGTH = 2048
MAX_VOXELS = 2**27  # 512³; a whole head at 0.5 mm has half as many

_TYPICAL_TRAILER_BYTES = 2**12  # an upper bound on data after the voxels, such as MGH's tags
_MAX_COORDINATE = 1e7  # ten metres, even in microns
_FSAVERAGE_VERTEX_COUNTS = {10 * 4**order + 2 for order in range(3, 8)}
_MM_PER_UNIT = {1: 1000.0, 3: 0.001}  # by NIfTI's codes for metres and microns
_SURFACE_ERROR = (
    "holds surface data, but a volume is needed here. A surface's name must say lh or rh."
)


@dataclass(frozen=True, eq=False)
class Header:
    """A validated volume header."""

    grid: Grid
    n_volumes: int
    xform_code: int  # 0 when the header does not say which side is left
    qform_distance: float  # the largest distance in mm between the qform's and the sform's corners
    proxy: Any  # nibabel's record of the offset, type and scaling of the values

    @property
    def volume_bytes(self) -> int:
        return self.grid.size * self.proxy.dtype.itemsize

    @property
    def end_offset(self) -> int:
        return self.proxy.offset + self.n_volumes * self.volume_bytes


@dataclass(frozen=True, eq=False)
class ImageFile(Header):
    """A volume file with a validated header."""

    path: Path
    voxel_file: Path  # differs from `path` for a pair of header and image files

    def read_volumes(self) -> Iterator[Array]:
        """Yield each 3-D volume, scaled, as float32 that may be read-only."""
        with prefix_errors_with_path(self.path):
            for content in self._read_frames():
                yield decode_values(content, self.proxy).reshape(self.grid.shape, order="F")

    def _read_frames(self) -> Iterable[bytes | memoryview]:
        offset = self.proxy.offset
        if self.n_volumes == 1 and (content := _decompress_file(self.voxel_file, self.end_offset)):
            return [content[offset : self.end_offset]]
        return iterate_frames(self.voxel_file, offset, self.volume_bytes, self.n_volumes)


def open_image(path: Path) -> ImageFile:
    """Validate the header and the size of the file at `path`, without storing its voxels."""
    with prefix_errors_with_path(path):
        _check_path(path)
        header, voxel_file = _read_header(path)
        if not _has_size(voxel_file, header.end_offset):
            raise InputError(
                f"is truncated: its header declares {header.end_offset:,} bytes. {COPY_AGAIN_HINT}"
            )
    return ImageFile(**vars(header), path=path, voxel_file=voxel_file)


def read_volume(path: Path, role: str) -> tuple[Array, ImageFile]:
    """Read the only volume at `path`. `role`, such as "a mask", is for the error message."""
    file = open_image(path)
    if file.n_volumes > 1:
        raise InputError(f"{path} has {file.n_volumes} volumes, but {role} must have one.")
    (volume,) = file.read_volumes()
    return volume, file


def _check_path(path: Path) -> None:
    if not path.exists():
        raise InputError("is a broken link." if path.is_symlink() else "does not exist.")
    if path.stat().st_size == 0:
        raise InputError(f"is empty. {COPY_AGAIN_HINT}")
    if has_suffix(path, GIFTI_SUFFIXES + CIFTI_SUFFIXES):
        raise InputError(_SURFACE_ERROR)
    if not has_suffix(path, VOLUME_SUFFIXES):
        raise InputError("is not a NIfTI, Analyze or MGH image. Convert it to NIfTI.")


def _read_header(path: Path) -> tuple[Header, Path]:
    """Return the header of the image at `path`, and the file that holds its voxels."""
    if has_suffix(path, MGH_SUFFIXES):
        header = read_mgh_header(path)
        return _validate_header(header, header.get_affine(), ArrayProxy("", header)), path
    if has_suffix(path, NIFTI_SUFFIXES):  # The common format avoids the cost of `nibabel.load`.
        with open_stream(path) as stream:
            block = stream.read(nib.Nifti1Header.sizeof_hdr)
        if block[344:] == b"n+1\0":
            return _parse_nifti1_header(block), path
    try:
        image: Any = nib.load(path)
    except MemoryError:
        raise InputError(f"has a header that claims an absurd size. {COPY_AGAIN_HINT}") from None
    if isinstance(image, nib.Cifti2Image):
        raise InputError(_SURFACE_ERROR)
    proxy = image.dataobj
    return _validate_header(image.header, image.affine, proxy), Path(proxy.file_like)


@lru_cache(maxsize=16)  # The scans that one pipeline wrote often have identical headers.
def _parse_nifti1_header(block: bytes) -> Header:
    header = nib.Nifti1Header(block)
    # The standard reads an unset offset as "directly after the header", and nibabel as byte 0.
    if not header.get_data_offset():
        header.set_data_offset(header.single_vox_offset)
    return _validate_header(header, header.get_best_affine(), ArrayProxy("", header))


def _validate_header(header: Any, affine: Array, proxy: Any) -> Header:
    shape, n_volumes = _validate_shape(proxy.shape)
    if proxy.dtype.kind not in "iuf":
        raise InputError("holds colours or complex numbers, not one real value a voxel.")
    if not 0 <= proxy.offset <= MAX_METADATA_BYTES:
        raise InputError(
            f"claims that its voxels start at byte {proxy.offset:,}. {COPY_AGAIN_HINT}"
        )
    affine, code = _validate_affine(header, affine)
    return Header(
        Grid(shape, affine), n_volumes, code, _measure_qform_distance(header, shape), proxy
    )


def _validate_shape(declared_shape: tuple[int, ...]) -> tuple[tuple[int, ...], int]:
    """Return the three axis lengths and the number of volumes in `declared_shape`."""
    lengths = (*map(int, declared_shape), 1, 1)
    shape, n_volumes = lengths[:3], math.prod(lengths[3:])
    n_voxels = math.prod(shape)
    # FreeSurfer folds its vertices into (27307, 1, 6) to fit a NIfTI header.
    if shape[1] == 1 and (
        n_voxels in _FSAVERAGE_VERTEX_COUNTS or n_voxels == shape[0] > MAX_AXIS_LENGTH
    ):
        raise InputError(_SURFACE_ERROR)
    if (
        min(lengths) < 1
        or max(shape) > MAX_AXIS_LENGTH
        or n_voxels > MAX_VOXELS
        or n_volumes > MAX_SCANS
    ):
        raise InputError(
            f"claims the shape {lengths[:-2]}. The limits are 1 to {MAX_AXIS_LENGTH:,} voxels per "
            f"axis, {MAX_VOXELS:,} per volume and {MAX_SCANS:,} volumes."
        )
    return shape, n_volumes


def _validate_affine(header: Any, declared_affine: Array) -> tuple[Array, int]:
    """Return `declared_affine` in mm, and the NIfTI code of its coordinate system."""
    affine = np.array(declared_affine, float)
    if not (np.abs(affine) < _MAX_COORDINATE).all() or np.linalg.matrix_rank(affine[:3, :3]) < 3:
        raise InputError("has an affine that places no 3-D grid. Repair its header.")
    if not isinstance(header, nib.Nifti1Header):
        return affine, ALIGNED if isinstance(header, nib.MGHImage.header_class) else 0
    sform_code, qform_code = int(header["sform_code"]), int(header["qform_code"])
    # A qform's handedness is the sign of pixdim[0].
    if sform_code and qform_code and np.linalg.det(affine) * header["pixdim"][0] < 0:
        raise InputError(
            "has a qform and an sform of opposite handedness, so tools disagree on which side "
            "is left. Copy the right one over the other, as with `fslorient -copysform2qform`."
        )
    affine[:3] *= _MM_PER_UNIT.get(int(header["xyzt_units"]) % 8, 1.0)
    return affine, sform_code or qform_code


def _measure_qform_distance(header: Any, shape: tuple[int, ...]) -> float:
    if not (isinstance(header, nib.Nifti1Header) and header["sform_code"] and header["qform_code"]):
        return 0.0
    try:
        difference = header.get_sform() - header.get_qform()
    except ValueError, HeaderDataError:  # A qform that is no rotation. The sform is what is used.
        return math.inf
    corners = np.array(list(product(*((0, length - 1) for length in shape), [1])))
    return float(np.linalg.norm(corners @ difference.T, axis=1).max())


def _has_size(path: Path, min_bytes: int) -> bool:
    """Return whether the file at `path` has at least `min_bytes` bytes after decompression."""
    if not is_gzip(path):
        return path.stat().st_size >= min_bytes
    with path.open("rb") as stream:
        stream.seek(-4, os.SEEK_END)
        declared_size = int.from_bytes(stream.read(4), "little")
    # A gzip file ends with the size of its last member; one with several members must be counted.
    if (declared_size - min_bytes) % 2**32 < _TYPICAL_TRAILER_BYTES:
        return True
    with open_stream(path) as stream:
        return skip_bytes(stream, min_bytes) >= min_bytes


def _decompress_file(path: Path, min_bytes: int) -> memoryview | None:
    """Decompress a valid single-member gzip file in one call; return None for any other file."""
    if is_gzip(path) and path.stat().st_size < 2 * min_bytes:
        compressed = path.read_bytes()
        declared_size = int.from_bytes(compressed[-4:], "little")
        with suppress(deflate.DeflateError, ValueError):
            if 0 <= declared_size - min_bytes < _TYPICAL_TRAILER_BYTES:
                content = deflate.gzip_decompress(compressed, declared_size)
                return memoryview(content) if len(content) == declared_size else None
    return None
