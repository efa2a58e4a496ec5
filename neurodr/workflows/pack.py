"""The workflow of `neurodr pack`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO
from uuid import uuid4

import numpy as np

from neurodr.cohort.clinical_tables import join_sources
from neurodr.cohort.measures import pair_measures, read_measures
from neurodr.cohort.sources import (
    RowStream,
    Source,
    find_sources,
    stream_matrix_rows,
)
from neurodr.errors import ErrorCollector, InputError
from neurodr.io.discovery import ScanList
from neurodr.io.pack import Pack, compute_mask_digest, get_fixed_settings, open_pack
from neurodr.io.pack_format import PackOrigin, has_pack_magic, write_pack
from neurodr.io.preprocessing import Preprocessing
from neurodr.io.scan_matrix import ScanMetadata
from neurodr.options import CohortOptions, ImageSource
from neurodr.results.files import check_overwrite
from neurodr.workflows.finalize import log_warnings


def pack_images(
    images: ImageSource, output: str | Path, options: CohortOptions, overwrite: bool = False
) -> Pack:
    """Read a cohort's scans once, into one file that stands for them: `neurodr pack`.

    Parameters
    ----------
    images : str, Path or sequence of those
        As in `load_cohort`; empty when `options` give `features` or `measure`.
    output : str or Path
        The pack to write. It is written atomically.
    options : CohortOptions
        The mask and the processing, which are then fixed.
    overwrite : bool
        Whether to replace an earlier pack.

    Returns
    -------
    Pack
        The opened pack, whose `matrix` is mapped into memory.

    See Also
    --------
    load_cohort : Takes a pack in place of images.

    Examples
    --------
    >>> pack_images("thickness/", "thickness.pack", CohortOptions(fwhm=6))  # doctest: +SKIP
    """
    if options.where:
        raise InputError("A pack holds every scan. Give `where` when the pack is used.")
    output = Path(output)
    _check_output(output, overwrite)
    sources = find_sources(images, options)
    scans = next(iter(sources.values())).scans
    if scans.pack and len(sources) == 1:
        raise InputError(f"{scans.pack.path} is a pack already. Give the images themselves.")
    for source in sources.values():
        source.check()
    with _write_atomically(output, overwrite) as file:
        stream = sources[""].stream_rows() if "" in sources else _stream_measures(sources, options)
        origin = PackOrigin(
            [str(path) for path in scans.paths],
            scans.ids,
            scans.lines,
            get_fixed_settings(Preprocessing.from_options(options)),
            None if stream.user_mask is None else compute_mask_digest(stream.user_mask),
        )
        write_pack(file, stream.metadata, stream.rows, origin)
    log_warnings(_generate_notes(scans, stream.metadata))
    return open_pack(output)


def _stream_measures(sources: dict[str, Source], options: CohortOptions) -> RowStream:
    """Pair the scans of the measures in `sources`, and stream their concatenated rows."""
    problems = ErrorCollector()
    joins = join_sources(sources, options, True, problems)
    problems.raise_if_any()
    partners = pair_measures({name: join.records for name, join in joins.items()})
    is_complete = np.min(list(partners.values()), axis=0) >= 0
    return stream_matrix_rows(read_measures(sources, partners, is_complete))


def _generate_notes(scans: ScanList, metadata: ScanMetadata) -> Iterator[str]:
    yield from metadata.notes
    for path, reason in scans.skipped.items():
        yield f"{path} is not taken for a scan: {reason}."
    for scan, exclusion in metadata.exclusions.items():
        yield f"{scans.describe_scan(scan)} is excluded: {exclusion}."


def _check_output(output: Path, overwrite: bool) -> None:
    if not os.path.lexists(output):
        return
    if not (output.is_file() and has_pack_magic(output)):
        raise InputError(f"{output} exists and is not a pack. Choose another name for -o.")
    check_overwrite(output, overwrite)


@contextmanager
def _write_atomically(output: Path, overwrite: bool) -> Iterator[BinaryIO]:
    """Write to a temporary file, then rename it to `output`. Mappings of an old pack stay valid."""
    temporary_path = output.with_name(f".{output.name}.{uuid4().hex[:8]}.partial")
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        stream = temporary_path.open("xb")
    except OSError as error:
        raise InputError(f"{output} cannot be written: {error.strerror}.") from None
    try:
        with stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        _check_output(output, overwrite)  # Another job may have created it meanwhile.
        temporary_path.replace(output)
    finally:
        temporary_path.unlink(missing_ok=True)
