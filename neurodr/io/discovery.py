"""Expansion of IMAGES to an ordered list of scans, without masks, atlases and other files."""

import glob
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path

from neurodr.errors import ErrorCollector, InputError
from neurodr.formatting import format_count, format_truncated_list
from neurodr.io.filenames import VISIT_SEPARATOR, format_scan_name, parse_standard_id
from neurodr.io.image_files import CIFTI_SUFFIXES, GIFTI_SUFFIXES, VOLUME_SUFFIXES, has_suffix
from neurodr.io.pack import Pack, is_pack, open_pack
from neurodr.io.run_record import RECORD_FILE, parse_record
from neurodr.io.surfaces.file_names import find_freesurfer_maps, pair_hemispheres
from neurodr.io.surfaces.formats import NON_SCAN_SUFFIXES, is_curv, is_surface_file
from neurodr.io.tables.read import Row, Table, is_id_column, read_rows
from neurodr.options import CohortOptions, ImageSource, to_path_list

_LIST_SUFFIXES = (".txt", ".lst", ".list", ".csv", ".tsv")
_TABLE_SUFFIXES = (".txt", ".csv", ".tsv", ".xlsx", ".xlsm", ".xls", ".ods", ".dat", ".table")
_SCAN_SUFFIXES = (*VOLUME_SUFFIXES, ".gii", ".dscalar.nii")
_IMAGE_SUFFIXES = tuple(
    sorted((*VOLUME_SUFFIXES, *GIFTI_SUFFIXES, *CIFTI_SUFFIXES), key=len, reverse=True)
)
_NOT_A_SUBJECT = re.compile(
    r"mask|atlas|template|parcellation|eigenimages|^(weights|pattern)_|^(axes|stability)$"
    r"|(?<![a-z])(truth|mean|average|avg|labels|dseg|aal|tpm|mni152|icbm)(?![a-z])"
)


@dataclass(frozen=True)
class DiscoverySettings:
    """The options that decide which files are scans, and what they are called."""

    ids_path: Path | None = None
    auxiliary_files: Mapping[Path, str] = field(default_factory=dict)  # with their roles
    has_other_measures: bool = False  # which `ids_path` may belong to

    @classmethod
    def from_options(cls, options: CohortOptions) -> DiscoverySettings:
        """Select the fields of `options` that concern discovery."""
        files = {"the mask": options.mask, "the atlas": options.atlas, "the mesh": options.mesh}
        return cls(
            Path(options.ids) if options.ids else None,
            {path: role for role in files for path in to_path_list(files[role])},
            bool(options.measure),
        )


@dataclass(frozen=True, eq=False)
class ScanList:
    """The scans that were found, in a fixed order."""

    paths: list[Path]  # one for each scan, absolute; the scans of a stack or a table repeat it
    ids: list[str] | None = None  # from --ids, or from a regional table
    skipped: dict[Path, str] = field(default_factory=dict)  # images that are not subjects, and why
    pack: Pack | None = None
    hemispheres: Sequence[Sequence[Path]] = ()  # of surfaces: the files of each scan or stack
    lines: list[int] | None = None  # of a regional table: each scan's line number

    def __len__(self) -> int:
        return len(self.paths)

    @property
    def kind(self) -> str:
        """The kind of the space that the scans will have."""
        if self.pack:
            return self.pack.space.kind
        return "features" if self.lines else "surface" if self.hemispheres else "volume"

    @property
    def files(self) -> list[Path]:
        return list(dict.fromkeys(self.paths))

    @cached_property
    def root(self) -> Path:
        # `Path.parent` is ten times slower, which matters for a biobank.
        return Path(os.path.commonpath(list(set(map(os.path.dirname, self.files)))))

    @cached_property
    def names(self) -> list[str]:
        """The text to search for each ID: the path below `root`, without its suffix."""
        if self.ids:
            return [strip_image_suffix(name.partition(VISIT_SEPARATOR)[0]) for name in self.ids]
        # A single scan's ID may be in a directory, as in FreeSurfer's ID/mri/.
        depth = len(self.root.parts) if len(self) > 1 else max(1, len(self.root.parts) - 3)
        names = (strip_image_suffix("/".join(path.parts[depth:])) for path in self.paths)
        return [unicodedata.normalize("NFC", name) for name in names]  # macOS splits accents off

    def get_declared_visit(self, scan: int) -> str:
        """Return the visit that a table of IDs gives for `scan`, or ""."""
        return self.ids[scan].partition(VISIT_SEPARATOR)[2] if self.ids else ""

    def describe_scan(self, scan: int) -> str:
        """Return the file of `scan`, with its row or volume number, for a message."""
        if self.lines:
            return f"{self.paths[scan]} row {self.lines[scan]}"
        return f"{self.paths[scan]}{f' volume {scan + 1}' if self.ids else ''}"

    def check_volume_count(self, volume_count: int) -> None:
        """Require one ID for each of the `volume_count` volumes in the headers."""
        if volume_count != len(self):
            id_summary = (
                f"--ids lists {format_count(len(self), 'ID')}" if self.ids else "there is no --ids"
            )
            raise InputError(
                f"{self.paths[0]} has {format_count(volume_count, 'volume')}, but {id_summary}. "
                "Give --ids a file with one ID a line, in the order of the volumes."
            )


def strip_image_suffix(name: str) -> str:
    suffix = next((suffix for suffix in _IMAGE_SUFFIXES if name.lower().endswith(suffix)), "")
    return name[: len(name) - len(suffix)]


def find_scans(images: ImageSource, settings: DiscoverySettings) -> ScanList:
    """Find the scans in `images`: directories, globs, files, lists of files, a stack or a pack."""
    sources = to_path_list(images)
    ids = read_ids(settings.ids_path) if settings.ids_path else None
    if pack_path := next(filter(is_pack, sources), None):
        if len(sources) > 1:
            raise InputError(
                f"{pack_path} is a pack, which must be the only IMAGES. Pack all the scans "
                "together, or give each measure as --measure NAME=PACK."
            )
        return _list_packed_scans(sources[0], None if settings.has_other_measures else ids)
    files = _find_image_files(sources)
    skipped = _find_non_subjects(files, settings.auxiliary_files)
    files = [path for path in files if path not in skipped]
    if not files:
        raise InputError(
            f"There are no scans in {format_truncated_list(sources)}. They end in "
            f"{format_truncated_list(_SCAN_SUFFIXES, 12)}, or are FreeSurfer's curv files. "
            "Give a regional table with --features."
        )
    hemispheres = pair_hemispheres(files) if _detect_surface_files(files) else []
    files = [pair[0] for pair in hemispheres] or files
    if ids and len(files) > 1:
        if not settings.has_other_measures:
            raise InputError(
                f"--ids names the volumes of one 4-D image, but IMAGES has {len(files)} files. "
                "Separate files are matched by their names, or by --image-column."
            )
        ids = None  # They are another measure's.
    return ScanList(files * len(ids) if ids else files, ids, skipped, hemispheres=hemispheres)


def is_table(path: Path) -> bool:
    """Return whether `path` is a table of values rather than a list of images."""
    if not path.is_file() or path.suffix.lower() not in _TABLE_SUFFIXES:
        return False
    rows = [cells for _, cells in islice(read_rows(path, split_on_spaces=True), 20)]
    lists_images = any(_is_image(path.parent / ",".join(cells).strip()) for cells in rows)
    return not lists_images and max(map(len, rows), default=0) > 1


def read_ids(path: Path) -> list[str]:
    """Read one ID per line from `path`, or a table with an ID column and an optional visit."""
    rows = [(line, [cell.strip() for cell in cells]) for line, cells in read_rows(path)]
    rows = [(line, cells) for line, cells in rows if not cells[0].startswith("#")]
    header_index = next(
        (index for index, (_, cells) in enumerate(rows) if any(map(is_id_column, cells))), None
    )
    if header_index is None:
        ids = [_get_single_cell(path, line, cells) for line, cells in rows]
    else:
        ids = _read_id_table(path, rows[header_index][1], rows[header_index + 1 :])
    if not ids:
        raise InputError(f"{path} lists no IDs. Give one a line, in the order of the volumes.")
    return ids


def _get_single_cell(path: Path, line: int, cells: list[str]) -> str:
    if any(cells[1:]):
        raise InputError(
            f"{path}, row {line} has several cells. Give one ID a line, or a header that calls "
            "one column 'id'."
        )
    return cells[0]


def _read_id_table(path: Path, header: list[str], rows: list[Row]) -> list[str]:
    columns = {
        name: ["".join(cells[index : index + 1]) for _, cells in rows]
        for index, name in enumerate(header)
    }
    table = Table(path, header, columns, [line for line, _ in rows], False)
    column = next(
        name for name in header if is_id_column(name) and not table.is_record_number_column(name)
    )
    return list(map(format_scan_name, *table.read_ids_and_visits(column, None), strict=True))


def _list_packed_scans(path: Path, ids: list[str] | None) -> ScanList:
    pack = open_pack(path)
    origin = pack.origin
    if ids and ids != origin.ids:
        raise InputError(f"{path} keeps the IDs that it was packed with. Leave out --ids.")
    return ScanList(
        [Path(name) for name in origin.paths], origin.ids, pack=pack, lines=origin.lines
    )


def _find_image_files(sources: list[Path]) -> list[Path]:
    problems = ErrorCollector()
    paths: set[Path] = set()
    for source in sources:
        with problems.collect_errors():
            # Links are not followed: a scan's name is the one that the user sees.
            matches = _expand_source(source, len(sources) == 1)
            paths.update(Path(os.path.abspath(path)) for path in matches)  # noqa: PTH100
    problems.raise_if_any()
    return sorted((path for path in paths if not _has_header(path, paths)), key=str)


def _detect_surface_files(files: list[Path]) -> bool:
    first = {is_surface_file(path): path for path in reversed(files)}
    if True in first and False in first:
        raise InputError(
            f"{first[False]} is a volume, but {first[True]} holds a surface's values. Choose one "
            "kind with a quoted glob, or give each kind as --measure NAME=IMAGES."
        )
    return True in first


def _has_header(path: Path, paths: set[Path]) -> bool:
    """Return whether `path` is the .img file of a pair whose .hdr file is in `paths`."""
    header = re.sub(r"\.img(?=(\.gz)?$)", ".hdr", re.sub(r"\.IMG$", ".HDR", path.name))
    return header != path.name and path.with_name(header) in paths


def _is_image(path: Path) -> bool:
    return not path.name.startswith(".") and (has_suffix(path, _IMAGE_SUFFIXES) or is_curv(path))


def _expand_source(source: Path, is_only_source: bool) -> Iterator[Path]:
    source = source.expanduser()
    if source.is_dir():
        yield from _walk_directory(source)
    elif os.path.lexists(source):
        if _is_image(source):
            yield source
        elif is_only_source and is_table(source):
            raise InputError(
                f"{source} is a table, not images or a list of them. Give regional measures with "
                "--features, and clinical data with --table."
            )
        elif is_only_source and source.suffix.lower() in _LIST_SUFFIXES:
            yield from _read_path_list(source)
        elif is_only_source:
            raise InputError(f"{source} is not an image, a pack, or a .txt list of images.")
    elif matches := glob.glob(str(source), recursive=True):  # noqa: PTH207
        for match in map(Path, matches):
            yield from _walk_directory(match) if match.is_dir() else filter(_is_image, [match])
    else:
        raise InputError(f"{source} does not exist, and as a glob it matches nothing.")


def _walk_directory(root: Path) -> Iterator[Path]:
    """Yield the images at any depth below `root`, except hidden ones and a run's outputs."""

    def raise_input_error(error: OSError) -> None:
        raise InputError(f"{error.filename} cannot be listed: {error.strerror}.")

    visited: set[Path] = set()
    output_paths: set[Path] = set()
    for name, subdirectories, files in os.walk(root, onerror=raise_input_error, followlinks=True):
        directory = Path(name)
        maps = find_freesurfer_maps(directory) if "surf" in subdirectories else []
        if maps or directory.resolve() in visited:
            yield from () if directory.name.startswith("fsaverage") else maps
            subdirectories.clear()
            continue
        visited.add(directory.resolve())
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
        output_paths.update(_list_run_outputs(directory) if RECORD_FILE in files else ())
        yield from (
            path
            for file in files
            if _is_image(path := directory / file) and path not in output_paths
        )


def _list_run_outputs(directory: Path) -> list[Path]:
    """List the files of the run in `directory`. Those of a simulated cohort are scans."""
    with suppress(InputError):
        record = parse_record(directory)
        if record.get("kind") != "simulate":
            return [directory / name for name in record["files"]]
    return []


def _read_path_list(listing: Path) -> Iterator[Path]:
    """Yield the paths in `listing`, relative to it or else to the working directory."""
    absent = []
    for line, cells in read_rows(listing):
        name = ",".join(cells).strip()
        if name.startswith("#"):
            continue
        candidates = (listing.parent / Path(name).expanduser(), Path(name))
        if path := next((p for p in candidates if _is_image(p) and os.path.lexists(p)), None):
            yield path
        else:
            absent.append(f"{name[:200]!r} (row {line})")
    if absent:
        raise InputError(
            f"{listing} should list one image a line, but there is no image "
            f"{format_truncated_list(absent)}."
        )


def _find_non_subjects(files: list[Path], auxiliary_files: Mapping[Path, str]) -> dict[Path, str]:
    """Map each of `files` that is not a subject's scan to the reason.

    A word such as "mask" in a name counts only if most scans are not named in that way.
    """
    roles = {path.resolve(): role for path, role in auxiliary_files.items()}
    skipped = {path: role for path in files if roles and (role := roles.get(path.resolve()))}
    skipped |= {path: "a mesh or an atlas" for path in files if has_suffix(path, NON_SCAN_SUFFIXES)}
    stems = {path: strip_image_suffix(path.name).lower() for path in files if path not in skipped}
    pattern_counts = Counter(re.sub(r"\d+", "0", stem) for stem in stems.values())
    words = {path: _NOT_A_SUBJECT.search(stem) for path, stem in stems.items()}
    word_counts = Counter(word[0] for word in words.values() if word)
    for path, word in words.items():
        if word and len(stems) > 1 and not parse_standard_id(f"{path.parent.name}/{path.name}"):
            has_unique_pattern = (
                pattern_counts[re.sub(r"\d+", "0", stems[path])] == 1
                and max(pattern_counts.values()) > 1
            )
            if (
                has_unique_pattern
                or word_counts[word[0]] == 1
                or word_counts[word[0]] < len(stems) / 4
            ):
                skipped[path] = f"its name has {word[0].strip('_')!r}"
    return skipped
