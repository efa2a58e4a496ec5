"""The sources of a cohort's scans: volumes, surfaces, regional tables or a pack."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from shlex import quote
from typing import Any, NamedTuple

import numpy as np

from neurodr.arrays import Array
from neurodr.cohort.follow_up.specs import list_follow_up_columns
from neurodr.cohort.matching.requested_columns import (
    get_key_columns,
    list_design_columns,
    list_requested_columns,
    read_clinical_tables,
)
from neurodr.cohort.pack_features import check_packed_features
from neurodr.errors import InputError
from neurodr.formatting import format_truncated_list, join_with_and
from neurodr.io.discovery import DiscoverySettings, ScanList, find_scans, is_table
from neurodr.io.features.columns import ColumnSelection, matches_pattern
from neurodr.io.features.read import (
    FeatureOptions,
    FeatureTable,
    expand_feature_sources,
    read_features,
)
from neurodr.io.features.subject_files import STATS_SUFFIX
from neurodr.io.preprocessing import Preprocessing
from neurodr.io.scan_matrix import ScanMatrix, ScanMetadata
from neurodr.io.surfaces.labels import is_surface_mask
from neurodr.io.surfaces.read import SurfaceMasker
from neurodr.io.tables.column_names import normalize_column_name
from neurodr.io.tables.conditions import parse_conditions
from neurodr.io.tables.read import TableSource, expand_table_sources
from neurodr.io.tables.table import Table
from neurodr.io.volumes.headers import read_headers
from neurodr.io.volumes.read import VolumeMasker
from neurodr.options import CohortOptions, ImageSource, to_path_list
from neurodr.spaces.base import Space
from neurodr.spaces.stacked import get_measure_spaces

_KIND_LABELS = {
    "volume": "volumes",
    "surface": "surfaces",
    "features": "a regional table",
    "stacked": "several measures",
}
# The options that apply to only some kinds of input.
_KINDS_BY_OPTION = {
    "mask": ("volume", "surface"),
    "fwhm": ("volume", "surface"),
    "min_mean": ("volume", "surface"),
    "min_overlap": ("volume", "surface"),
    "ids": ("volume", "surface"),
    "voxel_size": ("volume",),
    "mesh": ("surface", "features"),
    "columns": ("features",),
}


class RowStream(NamedTuple):
    """The rows of all scans in order, for writing a pack."""

    metadata: ScanMetadata
    rows: Iterator[Array]
    user_mask: Array | None = None


@dataclass
class Source:
    """One measure's scans. `model_space` is a fitted model's space of the same kind, or None."""

    scans: ScanList
    options: CohortOptions
    model_space: Any

    def check(self) -> None:
        """Raise the errors that can be detected before the scans are read."""

    def estimate_column_count(self) -> int:
        """Return the number of columns of the matrix, or an estimate of it."""
        raise NotImplementedError

    def read(self, keep: Array) -> ScanMatrix:
        """Read the scans in the (N,) mask `keep`."""
        raise NotImplementedError

    def stream_rows(self) -> RowStream:
        return stream_matrix_rows(self.read(np.ones(len(self.scans), bool)))


class _PackSource(Source):
    def estimate_column_count(self) -> int:
        assert self.scans.pack
        return (self.model_space or self.scans.pack.space).n_features

    def read(self, keep: Array) -> ScanMatrix:
        assert self.scans.pack
        pack, options = self.scans.pack, self.options
        if not self.model_space:
            pack.check_settings(Preprocessing.from_options(options), bool(options.measure))
            check_packed_features(pack, options)
        return pack.read(keep, self.model_space)


class _ImageSource(Source):
    """Volumes or surfaces."""

    @cached_property
    def _masker(self) -> VolumeMasker | SurfaceMasker:
        settings, space = Preprocessing.from_options(self.options), self.model_space
        if self.scans.hemispheres:
            return SurfaceMasker(self.scans.hemispheres, settings, space)
        return VolumeMasker(read_headers(self.scans.files, space), settings, space)

    def check(self) -> None:
        self.scans.check_volume_count(self._masker.n_scans)

    def estimate_column_count(self) -> int:
        return self._masker.estimate_column_count()

    def read(self, keep: Array) -> ScanMatrix:
        return self._masker.read(keep)

    def stream_rows(self) -> RowStream:
        masker = self._masker
        user_mask = masker.mask if isinstance(masker, VolumeMasker) else None
        return RowStream(masker.fit(), masker.read_rows([*range(masker.n_scans)]), user_mask)


@dataclass
class FeatureSource(Source):
    """Regional tables."""

    table: FeatureTable
    clinical_tables: list[Table]  # already read, to tell features from clinical columns

    def estimate_column_count(self) -> int:
        return len(self.table.names)

    def read(self, keep: Array) -> ScanMatrix:
        return self.table.build_matrix(keep, self.model_space, self.options.exclude_conflicts)


def find_sources(
    images: ImageSource | None, options: CohortOptions, model_space: Space | None = None
) -> dict[str, Source]:
    """Find the scans of each measure. A single measure has the name ""."""
    inputs = _group_inputs_by_measure(images, options)
    spaces = _get_model_spaces(list(inputs), model_space)
    sources = {name: _find_source(inputs[name], name, options, spaces[name]) for name in spaces}
    _require_applicable_options(options, sources)
    masks = to_path_list(options.mask)
    for source in sources.values():
        source.options = replace(
            options, mask=_select_masks(source.scans.kind, masks, len(sources))
        )
    return sources


def stream_matrix_rows(images: ScanMatrix) -> RowStream:
    """Stream the rows of `images`. An excluded scan gets an arbitrary row, which packs ignore."""
    return RowStream(images, (images.matrix[row] for row in images.rows))


def _group_inputs_by_measure(
    images: ImageSource | None, options: CohortOptions
) -> Mapping[str, Sequence[Any]]:
    """Return the paths or DataFrames of each measure, from IMAGES, --features or --measure."""
    if hasattr(images, "columns"):
        raise InputError("images is a DataFrame. Pass a table of regional measures as features.")
    paths = to_path_list(images)
    inputs = {"IMAGES": paths, "--features": options.features, "--measure": options.measure}
    used = [name for name, values in inputs.items() if values]
    if not used:
        raise InputError(
            "Give IMAGES (a directory, a quoted glob, a list of files, a stack or a pack), a "
            "regional table with --features, or several of these with --measure NAME=IMAGES."
        )
    if len(used) > 1:
        raise InputError(
            f"{join_with_and(used)} cannot be mixed. To analyse several kinds of input together, "
            "give each as --measure NAME=IMAGES. Quote a glob to prevent shell expansion."
        )
    if not options.measure:
        return {"": paths or options.features}
    measures = defaultdict(list)
    for text in options.measure:
        if not (parts := re.fullmatch(r"\s*([A-Za-z][\w-]{0,39})\s*=\s*(.+)", text, re.ASCII)):
            raise InputError(
                f"--measure {text!r} is not of the form NAME=IMAGES, as in fa=maps/. A name "
                "begins with a letter, and has only letters, digits, _ and -."
            )
        measures[parts[1]].append(Path(parts[2]).expanduser())
    if len({name.casefold() for name in measures}) < len(measures):
        names = format_truncated_list(measures)
        raise InputError(f"Two of the measures {names} differ only in case. Rename one.")
    return measures if len(measures) > 1 else {"": next(iter(measures.values()))}


def _get_model_spaces(names: list[str], model_space: Space | None) -> Mapping[str, Space | None]:
    """Return the model's space for each measure in `names`, in the model's order."""
    if not model_space or names == [""]:  # One pack may hold all of a model's measures.
        return dict.fromkeys(names, model_space)
    if {*names} != get_measure_spaces(model_space).keys():
        raise _build_kind_error(model_space, join_with_and(names))
    return get_measure_spaces(model_space)


def _find_source(
    inputs: Sequence[Any], measure: str, options: CohortOptions, model_space: Any
) -> Source:
    if options.features or (options.measure and _are_tables(inputs)):
        _require_model_kind("features", model_space, inputs)
        return _read_feature_source(expand_feature_sources(inputs), options, model_space)
    scans = find_scans(inputs, DiscoverySettings.from_options(options))
    _require_model_kind(scans.kind, model_space, inputs)
    if measure and scans.kind == "stacked":
        raise InputError(f"{inputs[0]} holds several measures already. Give it as IMAGES.")
    return (_PackSource if scans.pack else _ImageSource)(scans, options, model_space)


def _are_tables(paths: Sequence[Path]) -> bool:
    files = map(Path, expand_table_sources(paths))
    return all(path.suffix == STATS_SUFFIX or is_table(path) for path in files)


def _read_feature_source(
    inputs: Sequence[TableSource], options: CohortOptions, model_space: Any
) -> FeatureSource:
    clinical_tables = read_clinical_tables(options)
    conditions = parse_conditions(*options.where)
    column_lists = (
        [*list_design_columns(options), options.visit_column or ""],
        [*options.target, *list_follow_up_columns(options)],
        [condition.column for condition in conditions],
        [
            name
            for t in clinical_tables
            if not any(map(t.is_read_from, inputs))
            for name in t.header
        ],
    )
    selection = ColumnSelection(
        options.columns, *(set(map(normalize_column_name, names)) for names in column_lists)
    )
    keys, requested = get_key_columns(options), list_requested_columns(options)
    feature_options = FeatureOptions(selection, keys, requested, conditions, options.missing)
    table = read_features(inputs, feature_options, model_space)
    paths, line_numbers = zip(*table.origins, strict=True)
    scans = ScanList([*paths], table.ids, lines=[*line_numbers])
    return FeatureSource(scans, options, model_space, table, clinical_tables)


def _require_model_kind(kind: str, model_space: Space | None, inputs: Sequence[Any]) -> None:
    if model_space and model_space.kind != kind:
        names = ("a DataFrame" if hasattr(item, "columns") else item for item in inputs)
        description = f"{_KIND_LABELS[kind]} ({format_truncated_list(names, 2)})"
        raise _build_kind_error(model_space, description)


def _build_kind_error(model_space: Space, input_description: str) -> InputError:
    hints = {
        "features": "Give the table with --features.",
        "stacked": f"Give {join_with_and(f'--measure {name}=...' for name in model_space.blocks)}.",
    }
    hint = hints.get(model_space.kind, "Give the same kind of map as IMAGES.")
    return InputError(
        f"The model was fitted to {_KIND_LABELS[model_space.kind]}, not to {input_description}. "
        f"{hint}"
    )


def _require_applicable_options(options: CohortOptions, sources: Mapping[str, Source]) -> None:
    """Raise InputError for an option, or a --columns pattern, that has no effect on `sources`."""
    kinds = {source.scans.kind for source in sources.values()}
    for name, applicable_kinds in _KINDS_BY_OPTION.items():
        if getattr(options, name) and kinds.isdisjoint((*applicable_kinds, "stacked")):
            raise InputError(
                f"--{name.replace('_', '-')} does not apply to "
                f"{join_with_and(_KIND_LABELS[kind] for kind in sorted(kinds))}. Omit it."
            )
    fitted = [
        x.table for x in sources.values() if isinstance(x, FeatureSource) and not x.model_space
    ]
    features = [name for table in fitted for name in table.names]
    columns = [name for feature_table in fitted for t in feature_table.tables for name in t.header]
    for pattern in options.columns if fitted else ():
        names = columns if pattern.startswith("!") else features
        if not any(matches_pattern(name, pattern.removeprefix("!")) for name in names):
            raise InputError(
                f"--columns {quote(pattern)} matches no feature. In a pattern, * stands for any "
                "text; an ID, an outcome or a covariate is never a feature."
            )


def _select_masks(kind: str, masks: Sequence[Path], measure_count: int) -> Any:
    """Return the `masks` for scans of `kind`; among several measures, those of that kind."""
    if measure_count > 1:
        masks = [mask for mask in masks if is_surface_mask(mask) == (kind == "surface")]
    if kind == "volume" and len(masks) > 1:
        raise InputError(f"Volumes take one --mask, not {format_truncated_list(masks)}.")
    return masks[0] if len(masks) == 1 else masks or None
