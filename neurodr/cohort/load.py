"""Loading of scans and tables as one Cohort, for `fit`, `apply` and `check` alike."""

import hashlib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from neurodr.arrays import Array
from neurodr.cohort.clinical_tables import join_sources
from neurodr.cohort.cohort import Cohort
from neurodr.cohort.follow_up.baseline_scans import BaselineScanSelector
from neurodr.cohort.matching.inclusion import (
    InclusionRow,
    build_inclusion_table,
    describe_exclusions,
    list_inclusion_rows,
)
from neurodr.cohort.matching.join import JoinedTables
from neurodr.cohort.measures import pair_measures, read_measures
from neurodr.cohort.quality.screening import screen_scans
from neurodr.cohort.regions import load_regions
from neurodr.cohort.scan_columns import compute_scan_columns
from neurodr.cohort.sources import Source, find_sources
from neurodr.cohort.subject_groups import compute_group_codes, describe_subject_groups
from neurodr.errors import ErrorCollector, InputError
from neurodr.formatting import format_count
from neurodr.io.discovery import ScanList
from neurodr.io.exclusions import format_exclusion_counts
from neurodr.io.features.read import expand_feature_sources
from neurodr.io.scan_matrix import ScanMatrix
from neurodr.io.tables.read import compute_source_digest, expand_table_sources
from neurodr.options import CohortOptions, ImageSource, to_path_list
from neurodr.provenance import make_step
from neurodr.spaces.atlas import Atlas
from neurodr.spaces.base import Space

# Takes the scan count, the column count, and whether the scans are in a pack.
BeforeReadingCallback = Callable[[int, int, bool], None]


def load_cohort(
    images: ImageSource = (),
    *,
    space: Space | None = None,
    before_reading: BeforeReadingCallback | None = None,
    **options: Any,
) -> Cohort:
    """Read scans and join them to their rows, by ID and never by order.

    Parameters
    ----------
    images : str, Path or sequence of those, optional
        Volumes or surfaces: a directory, a glob, files, a text file that lists files, a stack
        (with `ids`) or a pack. Omit it to give `features` or `measure`.
    space : Space, optional
        A fitted model's space. The scans are then processed as the model's, and need no targets.
    before_reading : callable, optional
        Called with the numbers of scans and columns, and whether they are packed, before the
        matrix is allocated.
    **options : dict
        The fields of `CohortOptions`, which are the command line's options. `table` and
        `features` also take pandas DataFrames.

    Returns
    -------
    Cohort
        Its `X`, `targets`, `people` and `space` go to an estimator.

    Raises
    ------
    InputError
        With every problem that was found.

    See Also
    --------
    check_cohort : Describes the same cohort, collecting every error.

    Examples
    --------
    >>> cohort = load_cohort("thickness/", table="clinical.csv", target="MMSE")  # doctest: +SKIP
    >>> regional = load_cohort(features="aparc.tsv", table="clinical.csv")  # doctest: +SKIP
    """
    loader = CohortLoader(CohortOptions(**options), space)
    loader.run(images, before_reading, continue_on_error=False)
    loader.errors.raise_if_any()
    return loader.build_cohort()


@dataclass
class CohortLoader:
    """Runs each loading step whose inputs are available, so that errors are reported together."""

    options: CohortOptions
    space: Space | None = None  # a fitted model's
    errors: ErrorCollector = field(default_factory=ErrorCollector)
    sources: dict[str, Source] = field(default_factory=dict)  # by measure
    joins: dict[str, JoinedTables] = field(default_factory=dict)
    partners: dict[str, Array] = field(default_factory=dict)
    baseline_selector: BaselineScanSelector | None = None
    images: ScanMatrix | None = None
    atlas: Atlas | None = None
    atlas_notes: list[str] = field(default_factory=list)

    def run(
        self,
        images: ImageSource,
        before_reading: BeforeReadingCallback | None,
        continue_on_error: bool,
    ) -> None:
        """Load `images`. With `continue_on_error`, read them even if the tables have errors."""
        with self.errors.collect_errors():
            self.sources = find_sources(images, self.options, self.space)
            with self.errors.collect_errors():
                self._join_tables()
            self._read_images(before_reading, continue_on_error)
        with self.errors.collect_errors():
            self._read_atlas()

    @property
    def scans(self) -> ScanList | None:
        """The scans of the first measure, which index the cohort."""
        return next((source.scans for source in self.sources.values()), None)

    @property
    def joined_tables(self) -> JoinedTables | None:
        return next(iter(self.joins.values()), None)

    @property
    def used_scans(self) -> list[int]:
        records = self.joined_tables.records if self.joined_tables else []
        return [scan for scan, record in enumerate(records) if not record.exclusion]

    @cached_property
    def inclusion_rows(self) -> list[InclusionRow]:
        """The rows of cohort.csv, after `run`. Later measures list only their unpaired scans."""
        if not (self.scans and self.joined_tables):
            return []
        rows = list_inclusion_rows(self.scans, self.joined_tables)
        for name in list(self.partners)[1:]:
            scans, paired = self.sources[name].scans, set(self.partners[name].tolist())
            measure_rows = list_inclusion_rows(scans, self.joins[name])
            rows += [measure_rows[scan] for scan in range(len(scans)) if scan not in paired]
        return rows

    @cached_property
    def inclusion(self) -> pd.DataFrame:
        return build_inclusion_table(self.inclusion_rows)

    def build_cohort(self) -> Cohort:
        """Build the cohort of the included scans, after a `run` that read them."""
        assert self.scans and self.joined_tables and self.images
        joined, images, used = self.joined_tables, self.images, self.used_scans
        ids = np.array([joined.records[scan].id for scan in used], dtype=str)
        visits = np.array([joined.records[scan].visit or "" for scan in used], dtype=str)
        sites = joined.build_frame("site", used)
        exclusions = (row.exclusion for row in self.inclusion_rows if row.image)
        cohort = Cohort(
            matrix=images.matrix,
            rows=images.rows[used],
            space=images.space,
            mean_image=images.mean_image,
            ids=ids,
            visits=visits if len(set(ids)) < len(ids) else None,
            people=compute_group_codes(joined.records, images.duplicates, used),
            targets=joined.build_frame("target", used),
            covariates=joined.build_frame("covariate", used),
            sites=np.array(sites.iloc[:, 0].tolist(), dtype=str) if sites.shape[1] else None,
            group_columns=joined.group_columns,
            site_column=next(iter(sites.columns), None),
            atlas=self.atlas,
            inclusion=self.inclusion,
            digests=_compute_digests(self.scans, images, self.options),
            notes=self.collect_notes(),
            pack=self.scans.pack.path if self._is_packed and self.scans.pack else None,
            exclusion_counts=dict(Counter(x.reason.value for x in exclusions if x)),
            scan_steps=[*images.steps, *[make_step("tables.bilateral")] * self.options.bilateral],
        )
        selector = self.baseline_selector
        return selector.attach_follow_up(cohort, used) if selector else cohort

    def collect_notes(self) -> list[str]:
        notes: list[str] = []
        if joined := self.joined_tables:
            is_tabular = all(source.scans.kind == "features" for source in self.sources.values())
            scan_noun = "regional row" if is_tabular else "image"
            notes += [*joined.notes, *describe_exclusions(self.inclusion_rows, scan_noun)]
        if joined and self.images and (used := self.used_scans):
            notes += describe_subject_groups(joined.records, self.images.duplicates, used)
            if atypical_count := len(self.images.anomalies.keys() & used):
                scans = format_count(atypical_count, "scan")
                notes.append(f"Unlike the rest, but used: {scans}. See neurodr check.")
        return notes + (self.images.notes if self.images else []) + self.atlas_notes

    def _require_scans(self) -> None:
        if self.joined_tables and not self.used_scans:
            exclusions = filter(None, (record.exclusion for record in self.joined_tables.records))
            counts = format_exclusion_counts(exclusions)
            raise InputError(f"Every scan is excluded: {counts}. Check the table and the options.")

    @property
    def _is_packed(self) -> bool:
        return len(self.sources) == 1 and bool(self.scans and self.scans.pack)

    def _join_tables(self) -> None:
        self.joins = join_sources(self.sources, self.options, bool(self.space), self.errors)
        self.partners = pair_measures({name: join.records for name, join in self.joins.items()})
        if self.joined_tables and self.used_scans:
            self.baseline_selector = BaselineScanSelector(self.joined_tables)
            self.baseline_selector.derive_outcomes(self.errors)
        self._require_scans()

    def _read_images(
        self, before_reading: BeforeReadingCallback | None, continue_on_error: bool
    ) -> None:
        sources = self.sources.values()
        for source in sources:
            source.check()
        # Several measures can be concatenated only after their scans are paired.
        is_readable = len(sources) == 1 or (self.used_scans and self.partners)
        if self.errors and not (continue_on_error and is_readable):
            return
        keep = np.zeros(len(self.scans or ()), bool)
        keep[self.used_scans or slice(None)] = True
        if before_reading:
            column_count = sum(source.estimate_column_count() for source in sources)
            before_reading(int(keep.sum()), column_count, self._is_packed)
        self.images = screen_scans(
            read_measures(self.sources, self.partners, keep),
            keep_outliers=self.options.keep_outliers,
            has_model_space=bool(self.space),
        )
        if self.joined_tables:
            self._apply_scan_exclusions(self.joined_tables, self.images)

    def _apply_scan_exclusions(self, joined: JoinedTables, images: ScanMatrix) -> None:
        """Exclude the scans that failed in `images`, or fail a condition on a scan column."""
        selector = self.baseline_selector if self.used_scans else None
        for scan, exclusion in images.exclusions.items():
            joined.records[scan].exclude(exclusion)
        joined.set_scan_columns(compute_scan_columns(images, joined.scan_columns))
        if selector:
            selector.exclude_short_series()
            self._require_scans()

    def _read_atlas(self) -> None:
        if self.images:
            space, self.atlas, self.atlas_notes = load_regions(self.images.space, self.options)
            self.images = replace(self.images, space=self.space or space)


def _compute_digests(scans: ScanList, images: ScanMatrix, options: CohortOptions) -> dict[str, str]:
    """Hash each kind of input, and the scan names, because renaming a scan changes its row."""
    text = "\n".join(name + scans.get_declared_visit(scan) for scan, name in enumerate(scans.names))
    sources = {
        "tables": expand_table_sources(options.table),
        "features": expand_feature_sources(options.features),
        "atlas": to_path_list(options.atlas) + to_path_list(options.labels),
    }
    return {
        "images": images.digest,
        "names": hashlib.sha256(text.encode(errors="replace")).hexdigest(),
        **{kind: compute_source_digest(items) for kind, items in sources.items() if items},
    }
