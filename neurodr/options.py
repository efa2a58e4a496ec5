"""The options of each command, as validated records. The command line maps onto them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields
from math import inf
from numbers import Integral, Real
from os import PathLike
from pathlib import Path
from typing import Any

from neurodr.errors import InputError

# A directory, a glob, a list of files, a 4-D image or a pack.
ImageSource = str | Path | Sequence[str | Path]
# One file, or one for each hemisphere or measure.
Files = str | Path | Sequence[str | Path] | None

TAILS = ("both", "positive", "negative")
CORRECTIONS = ("tfce", "max-t", "fdr")
CONNECTIVITIES = (6, 18, 26)


def _declare_number(
    default: float | None, kind: type, minimum: float = -inf, maximum: float = inf
) -> Any:
    """Declare a field whose value is a finite `kind` from `minimum` to `maximum`."""
    return field(default=default, metadata={"range": (kind, minimum, maximum)})


def _to_list(value: Any) -> list[Any]:
    """Return a repeatable option as a list. A string, path, dict or DataFrame is one item."""
    if value is None:
        return []
    is_single = isinstance(value, str | PathLike | dict) or hasattr(value, "columns")
    return [value] if is_single or not isinstance(value, Iterable) else list(value)


@dataclass(frozen=True)
class _Options:
    """Validates numeric fields, and stores each repeatable field as a list or a tuple."""

    def __post_init__(self) -> None:
        for option in fields(self):
            value = getattr(self, option.name)
            if option.default == () and not isinstance(value, list | tuple):
                object.__setattr__(self, option.name, value := _to_list(value))
            if (choices := option.metadata.get("choices")) and value not in choices:
                raise InputError(f"{option.name} must be one of {choices}, got {value!r}.")
            _validate_text(option.name, value, option.type)
            if "range" in option.metadata and value is not option.default:
                number = _validate_number(option.name, value, *option.metadata["range"])
                object.__setattr__(self, option.name, number)

    def to_record(self) -> dict[str, Any]:
        """Return the options as run.json stores them. A DataFrame is named, and not stored."""
        return {
            name: ["<DataFrame>" if hasattr(item, "columns") else item for item in value]
            if isinstance(value, list | tuple)
            else value
            for name, value in vars(self).items()
        }


def _validate_text(name: str, value: Any, annotation: Any) -> None:
    """Raise `InputError` if `value` does not fit the `annotation` of a text or path field."""
    if annotation in (Sequence[str], str | None, str | Path | None) and value is not None:
        for item in value if annotation == Sequence[str] else [value]:
            if not isinstance(item, str | PathLike):
                expected = "a path" if annotation == str | Path | None else "text"
                raise InputError(f"{name} must be {expected}, got {type(item).__name__}.")


def _validate_number(name: str, value: Any, kind: type, minimum: float, maximum: float) -> float:
    """Return `value` as the built-in `kind`, or raise `InputError` if it is out of range."""
    is_number = isinstance(value, Integral if kind is int else Real)
    if is_number and minimum <= value <= maximum and abs(value) < inf:
        return kind(value)
    bounds = [f" >= {minimum}"] * (minimum > -inf) + [f" <= {maximum}"] * (maximum < inf)
    expected = ("an integer" if kind is int else "a finite number") + " and".join(bounds)
    raise InputError(f"{name} must be {expected}, got {value!r}.")


@dataclass(frozen=True)
class CohortOptions(_Options):
    """Which scans, rows and voxels make the cohort.

    Each parameter is the command's option of that name, which docs/commands.md describes.

    Parameters
    ----------
    table : sequence of path-like
        Clinical tables.
    target, covariate, categorical : sequence of str
        Columns to predict, to adjust for, and to read as categories.
    site, id_column, id_pattern, image_column : str, optional
        The column of sites, and how scans find their rows.
    ids : path-like, optional
        The IDs of a stack of maps.
    visit : sequence of str
        The visits to use.
    visit_column : str, optional
        The column that names visits.
    where, missing : sequence of str
        Conditions on rows, and codes that mean missing.
    mask : path-like or sequence of path-like, optional
        The voxels or vertices to use.
    fwhm, voxel_size : float, optional
        Smoothing and resampling, in mm.
    atlas, labels : path-like or sequence of path-like, optional
        Regions and their names.
    group : str, optional
        The column that names families or the like.
    keep_outliers : bool
        Whether to use scans that would be excluded as corrupt.
    min_mean, min_overlap : float, optional
        The minimum mean, or number of lesions, at a voxel of the mask.
    mesh, features : sequence of path-like
        Surfaces, and tables of regional measures.
    columns, measure : sequence of str
        Patterns for the columns of `features`, and several measures as ``NAME=IMAGES``.
    numeric : sequence of str
        Columns to read as scores, though their names suggest classes.
    bilateral : bool
        Whether a region's left and right halves form one region.
    time : str, optional
        The column of dates, or of numbers with their unit.
    window : float, optional
        The maximum number of days between a dated scan and the visit that it matches.
    slope, later, conversion, survival : sequence of str
        Outcomes made from later visits: ``COLUMN``, ``COLUMN=VISIT``, ``COLUMN=CLASS`` and
        ``TIME,EVENT``.
    scan_change : bool
        Whether each subject's scans become one map of change per year.
    reference : sequence of str
        Conditions on the subjects that the model is fitted to.
    competing : str, optional
        An event that precludes the one of interest, as ``COLUMN=CLASS``, or ``none``.
    exclude_conflicts : bool
        Whether to exclude scans whose table rows conflict, instead of raising an error.

    Examples
    --------
    >>> CohortOptions(table=["clinical.csv"], target=["MMSE"], where=["age>=65"]).target
    ['MMSE']
    """

    table: Sequence[str | Path] = ()
    target: Sequence[str] = ()
    covariate: Sequence[str] = ()
    categorical: Sequence[str] = ()
    site: str | None = None
    id_column: str | None = None
    id_pattern: str | None = None
    image_column: str | None = None
    ids: str | Path | None = None
    visit: Sequence[str] = ()
    visit_column: str | None = None
    where: Sequence[str] = ()
    missing: Sequence[str] = ()
    mask: Files = None
    fwhm: float | None = _declare_number(None, float, 0)
    voxel_size: float | None = _declare_number(None, float, 0.001)
    atlas: Files = None
    labels: Files = None
    group: str | None = None
    keep_outliers: bool = False
    min_mean: float | None = _declare_number(None, float)
    min_overlap: int | None = _declare_number(None, int, 1)
    mesh: Sequence[str | Path] = ()
    features: Sequence[str | Path] = ()
    columns: Sequence[str] = ()
    measure: Sequence[str] = ()
    numeric: Sequence[str] = ()
    bilateral: bool = False
    time: str | None = None
    window: float | None = _declare_number(None, float, 0)
    slope: Sequence[str] = ()
    later: Sequence[str] = ()
    conversion: Sequence[str] = ()
    survival: Sequence[str] = ()
    scan_change: bool = False
    reference: Sequence[str] = ()
    competing: str | None = None
    exclude_conflicts: bool = False

    @property
    def outcomes(self) -> list[str]:
        """The values of all options that define a target."""
        return [*self.target, *self.slope, *self.later, *self.conversion, *self.survival]


@dataclass(frozen=True)
class StudyOptions(_Options):
    """How a fit is validated.

    Parameters
    ----------
    folds : int or "site"
        The number of held-out folds, or one for each site.
    permutations, bootstraps : int
        How many times to permute the outcomes, and to resample the subjects.
    seed : int
        The seed of the folds, permutations and bootstraps.
    transform : sequence of str
        ``COLUMN=log`` or ``COLUMN=rank`` for a score, and ``COLUMN=linear`` for a covariate.
    combat : bool
        Whether sites that were asked for are harmonised by ComBat.
    case : sequence of str
        The case of a diagnosis, as ``COLUMN=CLASS``.

    Examples
    --------
    >>> StudyOptions(permutations=999).folds
    5
    """

    folds: int | str = 5
    permutations: int = _declare_number(0, int, 0)
    bootstraps: int = _declare_number(0, int, 0)
    seed: int = _declare_number(0, int, 0, 2**32 - 1)
    transform: Sequence[str] = ()
    combat: bool = True
    case: Sequence[str] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.folds != "site":
            object.__setattr__(self, "folds", _validate_number("folds", self.folds, int, 0, inf))


@dataclass(frozen=True)
class AssociationOptions(_Options):
    """What `associate` tests, and how it corrects the p-values.

    Parameters
    ----------
    permutations, seed : int
        The number of resamples of each test, and their seed.
    transform, case : sequence of str
        As in `StudyOptions`.
    formula : str, optional
        The right side of a Wilkinson formula, in place of targets.
    test, contrast : sequence of str
        Terms of `formula`, and linear combinations of its coefficients as ``NAME=EXPRESSION``.
    tail : {"both", "positive", "negative"}
        The alternative hypothesis.
    correction : {"tfce", "max-t", "fdr"}
        The correction that defines the clusters.
    connectivity : {6, 18, 26}, optional
        The number of neighbours of a voxel; 6 unless `skeleton` is set.
    skeleton : bool
        Whether to use FSL's TFCE settings for TBSS.

    Examples
    --------
    >>> AssociationOptions(formula="dx * age", test=["dx:age"]).permutations
    5000
    """

    permutations: int = _declare_number(5000, int, 1)
    seed: int = _declare_number(0, int, 0, 2**32 - 1)
    transform: Sequence[str] = ()
    case: Sequence[str] = ()
    formula: str | None = None
    test: Sequence[str] = ()
    contrast: Sequence[str] = ()
    tail: str = field(default="both", metadata={"choices": TAILS})
    correction: str = field(default="tfce", metadata={"choices": CORRECTIONS})
    connectivity: int | None = field(default=None, metadata={"choices": (None, *CONNECTIVITIES)})
    skeleton: bool = False


@dataclass(frozen=True)
class RunOptions(_Options):
    """How the work is carried out. None of these changes a number.

    Parameters
    ----------
    jobs : int, optional
        Threads; by default all that are allowed.
    scheduler : str, optional
        The address of a Dask scheduler.
    report, overwrite : bool
        Whether to draw the report, and to replace an earlier run.
    command : sequence of str, optional
        The command line to record in run.json.
    underlay : path-like, optional
        The anatomy that maps are drawn on.
    display_name : sequence of str
        A column's name in figures and reports, as ``COLUMN=TEXT``.

    Examples
    --------
    >>> RunOptions(jobs=4).report
    True
    """

    jobs: int | None = _declare_number(None, int, 1)
    scheduler: str | None = None
    report: bool = True
    overwrite: bool = False
    command: Sequence[str] | None = None
    underlay: str | Path | None = None
    display_name: Sequence[str] = ()


@dataclass(frozen=True)
class ApplyOptions(_Options):
    """How a second cohort differs from the one that a model was fitted to.

    Parameters
    ----------
    rename, recode : sequence of str
        Columns as ``OLD=NEW``, and categories as ``COLUMN:VALUE=CLASS``.
    new_sites : bool
        Whether no site is one of the model's, whatever its name.
    ignore_units : bool
        Whether to go on although the new cohort seems to be in other units.

    Examples
    --------
    >>> ApplyOptions(rename=["MMSE=NACCMMSE"]).new_sites
    False
    """

    rename: Sequence[str] = ()
    recode: Sequence[str] = ()
    new_sites: bool = False
    ignore_units: bool = False


def to_path_list(files: Files) -> list[Path]:
    """Return `files`, which is None, one path or several, as a list."""
    return [Path(path) for path in _to_list(files)]


def parse_pairs(values: Sequence[str], flag: str) -> dict[str, str]:
    """Parse the `values` of the repeatable option `flag`, each of the form NAME=VALUE."""
    split = [[part.strip() for part in text.rsplit("=", 1)] for text in values]
    for text, parts in zip(values, split, strict=True):
        if len(parts) != 2 or not all(parts):
            raise InputError(f"{flag} {text!r} is not of the form NAME=VALUE.")
    return {parts[0]: parts[1] for parts in split}
