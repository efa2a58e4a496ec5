"""Reading of FreeSurfer's `stats` files, with the names that its table tools give the values."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from neurodr.errors import InputError
from neurodr.io import conventions
from neurodr.io.tables.limits import require_within_limit
from neurodr.spaces.region_names import split_file_hemisphere


class RegionValue(NamedTuple):
    """One named value in a subject's file."""

    name: str
    text: str
    line_number: int
    is_optional: bool = False  # used only if --columns selects it
    is_listed: bool = True  # from a list of regions or a BIDS derivative, so known to be regional


def find_stats_files(directory: Path) -> list[Path]:
    """List the default stats files of a subjects directory, or of one subject's directory.

    Longitudinal runs supersede their cross-sectional time points and their base.
    """
    subjects = [directory, *sorted(directory.iterdir())]
    longitudinal = (conventions.FREESURFER_LONGITUDINAL_NAME.fullmatch(s.name) for s in subjects)
    superseded = {name for match in longitudinal if match for name in match.groups()}
    return [
        path
        for subject in subjects
        if subject.name not in superseded and not subject.name.startswith((".", "fsaverage"))
        for name in conventions.FREESURFER_DEFAULT_STATS
        if (path := subject / "stats" / name).is_file()
    ]


def read_stats_file(path: Path) -> Iterator[RegionValue]:
    """Yield the regional values and global measures of a parcellation or segmentation file."""
    try:
        require_within_limit(path, path.stat().st_size, "bytes")
        lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    prefix = {"L": "lh_", "R": "rh_", "": ""}[split_file_hemisphere(path.name)[0]]
    header: list[str] = []
    has_regions = False
    for line_number, line in enumerate(lines, start=1):
        fields = line.lstrip("# ").split()
        if not line.startswith("#") and fields and header:
            if len(fields) != len(header):
                raise InputError(
                    f"{path}, row {line_number} has {len(fields)} fields, but ColHeaders lists "
                    f"{len(header)}. The file may be truncated."
                )
            has_regions = True
            yield from _parse_region(dict(zip(header, fields, strict=True)), prefix, line_number)
        elif fields[:1] == ["ColHeaders"] and conventions.FREESURFER_NAME_FIELD in fields:
            header = fields[1:]
        elif fields[:1] == ["Measure"] and len(parts := line.split(",")) >= 5:
            # Measure STRUCTURE, NAME, DESCRIPTION, VALUE, UNIT
            name, text, unit = parts[1].strip(), parts[-2].strip(), parts[-1].strip()
            is_per_hemisphere = prefix and unit != "mm^3"
            yield RegionValue(prefix + name if is_per_hemisphere else name, text, line_number, True)
    if not has_regions:
        raise InputError(
            f"{path} lists no regions under a ColHeaders line. Give complete stats files of "
            "regions, such as lh.aparc.stats or aseg.stats."
        )


def _parse_region(row: dict[str, str], prefix: str, line_number: int) -> Iterator[RegionValue]:
    region = row[conventions.FREESURFER_NAME_FIELD]
    if volume := row.get(conventions.FREESURFER_VOLUME_FIELD):
        yield RegionValue(region, volume, line_number)
    for field, measure in conventions.FREESURFER_SURFACE_FIELDS.items():
        if field in row:
            is_optional = field != conventions.FREESURFER_DEFAULT_FIELD
            yield RegionValue(f"{prefix}{region}_{measure}", row[field], line_number, is_optional)
