"""File names, byte streams and error messages that the volume and surface readers share."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
from isal import igzip
from nibabel.freesurfer.mghformat import DATA_OFFSET, MGHHeader

from neurodr.arrays import Array
from neurodr.errors import ErrorCollector, InputError
from neurodr.parallel.threads import map_in_threads

NIFTI_SUFFIXES = (".nii", ".nii.gz")
MGH_SUFFIXES = (".mgz", ".mgh")
VOLUME_SUFFIXES = (*NIFTI_SUFFIXES, ".hdr", ".img", ".hdr.gz", ".img.gz", *MGH_SUFFIXES)
GIFTI_SUFFIXES = (".gii", ".gii.gz")
CIFTI_SUFFIXES = (".dscalar.nii", ".dtseries.nii", ".dlabel.nii")

MAX_SCANS = 200_000
MAX_CONCURRENT_IMAGES = 16  # in memory at once, whatever the number of threads
MAX_METADATA_BYTES = 2**26  # before or after the values
COPY_AGAIN_HINT = "Copy or compute it again, or leave it out."


def has_suffix(path: Path, suffixes: tuple[str, ...]) -> bool:
    """Return whether the name of `path` ends in one of the lower-case `suffixes`, in any case."""
    return path.name.lower().endswith(suffixes)


def is_gzip(path: Path) -> bool:
    """Return whether the suffix of `path` implies gzip compression."""
    return has_suffix(path, (".gz", ".mgz"))


def open_stream(path: Path) -> Any:
    """Open `path` for binary reading, decompressing it if necessary."""
    return igzip.open(path) if is_gzip(path) else path.open("rb")


def skip_bytes(stream: Any, limit: int) -> int:
    """Read `stream` to its end, or until `limit` bytes are passed, and return the byte count."""
    count = 0
    while count < limit and (block := stream.read(2**16)):
        count += len(block)
    return count


def iterate_frames(path: Path, offset: int, frame_bytes: int, frame_count: int) -> Iterator[bytes]:
    """Yield consecutive frames of `path` from byte `offset`, and verify any gzip checksum."""
    with open_stream(path) as stream:
        stream.seek(offset)
        for remaining_count in reversed(range(frame_count)):
            content = stream.read(frame_bytes)
            if len(content) < frame_bytes:
                raise EOFError
            if not remaining_count:
                skip_bytes(stream, MAX_METADATA_BYTES)  # The checksum is at the end of the file.
            yield content


def decode_values(content: bytes | memoryview, proxy: Any) -> Array:
    """Decode `content` to flat float32, with the type and scaling of the nibabel array `proxy`."""
    values = np.frombuffer(content, proxy.dtype)
    with np.errstate(over="ignore", invalid="ignore"):  # Such values are counted as non-finite.
        if (proxy.slope, proxy.inter) != (1, 0):
            values = values * np.float64(proxy.slope) + np.float64(proxy.inter)
        return values.astype(np.float32, copy=False)


def read_mgh_header(path: Path) -> Any:
    """Read the header of an MGH or MGZ file, without decompressing the rest."""
    with open_stream(path) as stream:
        block = stream.read(DATA_OFFSET)
    if len(block) < DATA_OFFSET:
        raise EOFError
    header = MGHHeader(block, check=False)
    # Recent FreeSurfer versions store an intent code above the lowest byte of this field.
    if (version := int(header["version"]) & 0xFF) != 1:
        raise ValueError(f"its MGH version is {version}, not 1")
    return header


@contextmanager
def prefix_errors_with_path(path: Path, kind: str = "an image") -> Iterator[None]:
    """Convert any error to an `InputError` that starts with `path`, a file of this `kind`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path} {error}") from None
    except EOFError:
        raise InputError(f"{path} is truncated. {COPY_AGAIN_HINT}") from None
    except MemoryError:
        raise
    except Exception as error:  # A damaged header can make nibabel raise almost anything.
        cause = str(error).partition("\n")[0] or type(error).__name__
        raise InputError(f"{path} cannot be read as {kind} ({cause}). {COPY_AGAIN_HINT}") from None


def map_collecting_errors[T, R](
    function: Callable[[T], R], items: Iterable[T], problems: list[str]
) -> Iterator[R]:
    """Map `function` over `items` on threads; append each `InputError` to `problems`."""

    def call_catching_error(item: T) -> R | InputError:
        try:
            return function(item)
        except InputError as error:
            return InputError(*error.problems)  # Without the traceback, which holds a volume.

    for batch in batched(items, MAX_CONCURRENT_IMAGES, strict=False):
        for result in map_in_threads(call_catching_error, batch):
            if isinstance(result, InputError):
                problems.extend(result.problems)
            else:
                yield result


def map_deferring_errors[T, R](function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Map `function` over `items` on threads; raise all input errors together at the end."""
    problems = ErrorCollector()
    yield from map_collecting_errors(function, items, problems)
    problems.raise_if_any()
