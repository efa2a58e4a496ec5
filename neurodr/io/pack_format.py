r"""Serialisation of packs.

Numbers are little-endian, and nothing is pickled. Format 2 has this layout:

======  ================================================================================
Offset  Content
======  ================================================================================
0       the 16 bytes ``\x89neurodr pack\r\n\x1a``
16      uint32: the format, and the CRC-32 of everything after the matrix
24      uint64: the numbers of scans N and columns p, and the bytes of arrays and of JSON
4096    N rows of p float32; zeros for an excluded scan, and NaN for a missing cell
then    JSON: `kind`, `settings`, `steps`, `notes`, and each scan's path, ID, digest and
        CRC-32
then    the arrays that the JSON's `arrays` lists, in C order: `space.*`, `duplicates`,
        and for volumes `mean` and `totals`
======  ================================================================================

Format 1 is still read. It lacks `totals`, and therefore the column `scan_volume`. Nothing is
allocated until the file's size agrees with its header.
"""

import json
import math
import os
import struct
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from isal import isal_zlib

from neurodr.arrays import Array, Arrays
from neurodr.errors import InputError
from neurodr.io.exclusions import Exclusion, ExclusionReason
from neurodr.io.image_files import MAX_SCANS
from neurodr.io.pack_migrations import add_missing_keys, count_array_bytes, upgrade_format_1
from neurodr.io.scan_matrix import ScanMetadata
from neurodr.io.volumes.nifti import MAX_VOXELS
from neurodr.messages import Message, is_info
from neurodr.spaces.base import Space, prefix_keys, select_prefixed
from neurodr.spaces.registry import SPACES
from neurodr.spaces.volume import VolumeSpace, build_nifti_image

VERSION = 2
PACK_AGAIN_HINT = "Run `neurodr pack` again"

_MAGIC = b"\x89neurodr pack\r\n\x1a"
# Magic, version, the trailer's CRC-32, scans, columns, bytes of arrays, bytes of JSON.
_HEADER = struct.Struct("<16sIIQQQQ")
_MATRIX_OFFSET = 4096
_MAX_JSON_BYTES = 2**27
_MAX_ARRAY_BYTES = 8 * MAX_VOXELS


@dataclass(frozen=True)
class PackOrigin:
    """The location of the scans, and the options that determined their rows."""

    paths: list[str]
    ids: list[str] | None  # from --ids, or from a regional table
    lines: list[int] | None  # in a regional table
    settings: dict[str, Any]  # from `get_fixed_settings`
    mask_digest: str | None  # of a volume's --mask, before its non-finite voxels were removed


def has_pack_magic(path: Path) -> bool:
    """Return whether the file at `path` starts with a pack's signature."""
    try:
        with path.open("rb") as stream:
            return stream.read(len(_MAGIC)) == _MAGIC
    except OSError:
        return False


def read_pack(path: Path) -> tuple[np.memmap, ScanMetadata, PackOrigin, list[int]]:
    """Validate the pack at `path`; return its mapped matrix, records and row checksums."""
    try:
        with path.resolve().open("rb") as stream:
            version, checksum, n_scans, n_columns, json_bytes = _read_header(stream, path)
            stream.seek(_MATRIX_OFFSET + 4 * n_scans * n_columns)
            trailer = stream.read()
            matrix = np.memmap(stream, "<f4", "r", _MATRIX_OFFSET, (n_scans, n_columns))
        if isal_zlib.crc32(trailer) != checksum:
            raise ValueError("its checksum is wrong")
        record, content = json.loads(trailer[:json_bytes]), trailer[json_bytes:]
        if version == 1:
            record, content = upgrade_format_1(record, content)
        arrays = _decode_arrays(record["arrays"], content)
        space = SPACES[record["kind"]].from_arrays(select_prefixed("space", arrays))
        record = add_missing_keys(record, space)
        metadata = _decode_metadata(record, arrays, space)
        lists = record["paths"], record["checksums"], metadata.digests, metadata.duplicates
        if space.n_features != n_columns or {*map(len, lists)} != {n_scans}:
            raise ValueError("its parts disagree in size")
        origin = PackOrigin(
            paths=record["paths"],
            ids=record["ids"],
            lines=record["lines"],
            settings=record["settings"],
            mask_digest=record["mask_digest"],
        )
        return matrix, metadata, origin, record["checksums"]
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{path} cannot be opened: {error.strerror}.") from None
    except (ValueError, LookupError, TypeError, OverflowError, RecursionError) as error:
        raise InputError(f"{path} is damaged ({error}). {PACK_AGAIN_HINT}.") from None


def write_pack(
    stream: BinaryIO, metadata: ScanMetadata, rows: Iterable[Array], origin: PackOrigin
) -> None:
    """Write the `rows` of all scans to `stream`, then the trailer, and finally the header."""
    stream.seek(_MATRIX_OFFSET)
    checksums = []
    for scan, row in enumerate(rows):
        content = bytes(row.nbytes) if scan in metadata.exclusions else row.astype("<f4").tobytes()
        stream.write(content)
        checksums.append(isal_zlib.crc32(content))
    record, arrays = _encode_metadata(metadata)
    record |= {
        "paths": origin.paths,
        "ids": origin.ids,
        "lines": origin.lines,
        "settings": origin.settings,
        "mask_digest": origin.mask_digest,
        "checksums": checksums,
        "arrays": {name: [array.dtype.str, array.shape] for name, array in arrays.items()},
    }
    text, content = json.dumps(record).encode(), b"".join(map(np.ndarray.tobytes, arrays.values()))
    stream.write(trailer := text + content)
    stream.seek(0)
    sizes = len(checksums), metadata.space.n_features, len(content), len(text)
    stream.write(_HEADER.pack(_MAGIC, VERSION, isal_zlib.crc32(trailer), *sizes))


def _read_header(stream: BinaryIO, path: Path) -> tuple[int, ...]:
    """Return the version, trailer checksum, scan count, column count and JSON size in `stream`."""
    header = stream.read(_HEADER.size)
    if not header.startswith(_MAGIC):
        raise InputError(f"{path} is not a neurodr pack. `neurodr pack` makes one from images.")
    if len(header) < _HEADER.size:
        raise InputError(f"{path} is truncated. Copy it again.")
    _, version, checksum, n_scans, n_columns, array_size, json_bytes = _HEADER.unpack(header)
    if version > VERSION:
        raise InputError(
            f"{path} has pack format {version}, and this neurodr reads up to {VERSION}. "
            "Upgrade neurodr, or pack the images again."
        )
    array_bytes = count_array_bytes(version, array_size)
    is_possible = 0 < n_scans <= MAX_SCANS and 0 < n_columns <= array_bytes <= _MAX_ARRAY_BYTES
    if not is_possible or json_bytes > _MAX_JSON_BYTES:
        raise ValueError(f"it claims an impossible size, {n_scans:,} by {n_columns:,}")
    expected_size = _MATRIX_OFFSET + 4 * n_scans * n_columns + json_bytes + array_bytes
    if (size := os.fstat(stream.fileno()).st_size) != expected_size:
        state = "truncated" if size < expected_size else "damaged"
        raise InputError(
            f"{path} is {state}: {size:,} bytes, not {expected_size:,}. Copy it again."
        )
    return version, checksum, n_scans, n_columns, json_bytes


def _decode_arrays(layout: dict[str, Any], content: bytes) -> Arrays:
    """Split `content` into the arrays whose type and shape `layout` lists by name."""
    arrays, offset = {}, 0
    for name, (dtype, shape) in layout.items():
        arrays[name] = np.frombuffer(content, dtype, math.prod(shape), offset).reshape(shape).copy()
        offset += arrays[name].nbytes
    return arrays


def _encode_metadata(metadata: ScanMetadata) -> tuple[dict[str, Any], Arrays]:
    exclusions = metadata.exclusions.items()
    record = {
        "kind": metadata.space.kind,
        "left_out": {scan: str(exclusion) for scan, exclusion in exclusions},
        "exclusion_reasons": {scan: exclusion.reason for scan, exclusion in exclusions},
        "digests": metadata.digests,
        "notes": metadata.notes,
        "routine": list(filter(is_info, metadata.notes)),
        "steps": metadata.steps,
    }
    arrays = prefix_keys("space", metadata.space.to_arrays()) | {"duplicates": metadata.duplicates}
    if metadata.mean_image:
        arrays["mean"] = np.asarray(metadata.mean_image.dataobj, np.float32)
    if metadata.totals is not None:
        arrays["totals"] = metadata.totals
    return record, arrays


def _decode_metadata(record: dict[str, Any], arrays: Arrays, space: Space) -> ScanMetadata:
    mean_image = None
    if isinstance(space, VolumeSpace):
        mean_image = build_nifti_image(arrays["mean"], space.affine, space.xform_code)
    reasons = record["exclusion_reasons"]
    return ScanMetadata(
        space,
        mean_image,
        {
            int(scan): Exclusion(ExclusionReason(reasons[scan]), *text.split(": ", 1))
            for scan, text in record["left_out"].items()
        },
        {},
        arrays["duplicates"],
        record["digests"],
        [Message.info(note) if note in record["routine"] else note for note in record["notes"]],
        totals=arrays.get("totals"),
        steps=record["steps"],
    )
