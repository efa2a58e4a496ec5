"""What a surface file's name states: hemisphere, measure, smoothing width and template."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from shlex import quote

from neurodr.errors import InputError
from neurodr.formatting import format_truncated_list
from neurodr.spaces.region_names import split_file_hemisphere
from neurodr.spaces.surface import HEMISPHERES, MapKind

RESAMPLE_HINT = (
    "Resample each subject's maps to a template: `recon-all -s SUBJECT -qcache` writes "
    "surf/?h.thickness.fwhm10.fsaverage.mgh, and `mris_preproc --target fsaverage` a stack."
)

_FREESURFER_MAP = re.compile(r"[lr]h\.(?:.+\.fwhm\d+\.([^.]+)|.*(fsaverage[^.]*))\.mg[hz]")
_CAT12_JOINED = re.compile(r"(?:s\d+(?:mm)?\.)?mesh\.")
# Each must be a whole word, since a subject ID such as AREA01 or smooth_001 states nothing.
_MEASURE = re.compile(
    r"(?<![a-z0-9])((?:corr)?thickness|area(?:\.pial)?|volume|curv|sulc|jacobian|lgi|w-g\.pct"
    r"|(?:smoothed)?myelin|gyrification|(?:sqrtsulc)?depth|fractaldimension)(?:ature|map)?"
    r"(?![a-z0-9])"
)
_WIDTH = r"((?:0|[1-9]\d?)(?:\.\d)?|0\d)(?!\d)"
_SMOOTHING = re.compile(
    rf"(?<![a-z0-9]){_WIDTH}fwhm|(?:fwhm[-_]?|smooth(?:ed)?){_WIDTH}"
    rf"|^s{_WIDTH}(?:mm)?\..*\.resampled"
)
_TEMPLATE = re.compile(
    r"(?:space|tpl)-([a-z0-9]+)|(fs_?lr|civet(?!\d)|onavg|resampled_32k|fsaverage(?:\d|_?sym)?)"
)


def parse_path_hemisphere(path: Path) -> str:
    """Return "L" or "R" if the name of `path` or of its directory states one, and otherwise ""."""
    return _split_path(path)[0]


def has_joined_hemispheres(path: Path) -> bool:
    """Return whether `path` is named as CAT12 names the left and right hemispheres in one array."""
    return bool(_CAT12_JOINED.match(path.name)) and not parse_path_hemisphere(path)


def parse_template(path: Path) -> str:
    """Return the template that the name of `path` states, or ""."""
    match = _match_freesurfer_map(path) or _TEMPLATE.search(path.name.lower())
    return match[1] or match[2] if match else ""


def parse_map_kind(path: Path) -> MapKind:
    """Return the measure and the smoothing width that the name of `path` states."""
    name = path.name.lower()
    match = _SMOOTHING.search(name)
    width = f"{float(next(filter(None, match.groups()))):g} mm" if match else ""
    return MapKind(" ".join(_MEASURE.findall(name)), width)


def pair_hemispheres(files: Sequence[Path]) -> list[list[Path]]:
    """Group `files` by scan, the left hemisphere first. A file that names none stands alone."""
    _check_single_kind(files)
    scans: dict[Path, dict[str, Path]] = defaultdict(dict)
    for path in files:
        hemisphere, key = _split_path(path)
        if (other := scans[key].setdefault(hemisphere, path)) != path:
            raise InputError(f"{other} and {path} are the same hemisphere of one scan. Keep one.")
    if {*HEMISPHERES} <= {hemisphere for paths in scans.values() for hemisphere in paths}:
        incomplete = [paths for paths in scans.values() if paths.keys() < {*HEMISPHERES}]
        if incomplete:
            raise InputError(*(_describe_unpaired(*paths.popitem()) for paths in incomplete))
    return [[paths[hemisphere] for hemisphere in sorted(paths)] for paths in scans.values()]


def find_freesurfer_maps(subject_directory: Path) -> list[Path]:
    """List the maps on a template in `subject_directory`, or else its native thickness files."""
    surf = subject_directory / "surf"
    return sorted(surf.glob("[lr]h.*fsaverage*.mg[hz]")) or sorted(surf.glob("[lr]h.thickness"))


def make_unknown_hemisphere_error(path: Path) -> InputError:
    """Build the error for the file at `path`, whose hemisphere is needed but not stated."""
    return InputError(
        f"{path} does not say which hemisphere it is. Put lh or rh in its name; or, if it holds "
        "both hemispheres with the left first, begin its name with 'mesh.' as CAT12 does."
    )


def _match_freesurfer_map(path: Path) -> re.Match[str] | None:
    return _FREESURFER_MAP.fullmatch(path.name) if path.parent.name == "surf" else None


def _split_path(path: Path) -> tuple[str, Path]:
    """Return the hemisphere of `path`, and `path` with `*` in its place."""
    hemisphere, name = split_file_hemisphere(path.name)
    directory_hemisphere, directory_name = split_file_hemisphere(path.parent.name)
    if directory_name == "*" and hemisphere in ("", directory_hemisphere):
        return directory_hemisphere, path.parent.with_name(directory_name) / name
    return hemisphere, path.with_name(name)


def _describe_unpaired(hemisphere: str, path: Path) -> str:
    other = HEMISPHERES["R" if hemisphere == "L" else "L"]
    return (
        f"{path} has no {other} hemisphere beside it. Add that file, leave this one out, or "
        "analyse one hemisphere alone, with a quoted glob that matches only its files."
    )


def _check_single_kind(files: Sequence[Path]) -> None:
    """Require that the names of `files` state one measure, one smoothing width and one template."""
    # In a FreeSurfer subjects directory, the whole file name is the kind of map.
    by_name = {f"?{path.stem[1:]}": path for path in files if _match_freesurfer_map(path)}
    if len(by_name) > 1:
        name = max(by_name, key=lambda name: (".thickness." in name, ".fwhm10." in name))
        path = by_name[name]
        pattern = path.parents[2] / "*" / "surf" / f"{name}{path.suffix}"
        raise InputError(
            f"{path.parents[2]} holds several kinds of map: {format_truncated_list(by_name, 4)}. "
            f"Choose one with a quoted glob, such as {quote(str(pattern))}."
        )
    examples: dict[str, dict[str, Path]] = defaultdict(dict)
    for path in files:
        kind = parse_map_kind(path)
        for quantity, value in (
            ("measures", kind.measure),
            ("smoothing widths", kind.smoothing or "0 mm"),
            ("templates", parse_template(path).replace("_", "")),
        ):
            if value:
                examples[quantity].setdefault(value, path)
    for quantity, paths in examples.items():
        if len(paths) > 1:
            listing = format_truncated_list(f"{value} ({path})" for value, path in paths.items())
            raise InputError(
                f"The file names state different {quantity}: {listing}. Choose one kind of map "
                "with a quoted glob, or give each kind as --measure NAME=IMAGES."
            )
