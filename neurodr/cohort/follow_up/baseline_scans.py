"""Selection of each subject's baseline scan, with its derived outcomes and any later scans.

The baseline is the first usable scan. A later scan would contain part of the outcome, and its
existence reveals who stayed in the study.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from neurodr.cohort.cohort import Cohort
from neurodr.cohort.follow_up.derived_outcomes import DerivedOutcome, derive_outcome
from neurodr.cohort.follow_up.record import FollowUp
from neurodr.cohort.follow_up.scan_change import (
    ScanTimes,
    compute_annual_change,
    compute_rate_variances,
    find_short_follow_ups,
)
from neurodr.cohort.follow_up.specs import OutcomeSpec, parse_outcome_specs
from neurodr.cohort.follow_up.steps import iter_derivation_steps
from neurodr.cohort.follow_up.timeline import Timelines
from neurodr.cohort.matching.join import JoinedTables
from neurodr.cohort.matching.nearest_visit import NOT_NEAREST
from neurodr.cohort.matching.variables import Variable
from neurodr.cohort.matching.visit_rows import OTHER_VISIT
from neurodr.cohort.reference import Reference
from neurodr.errors import ErrorCollector, InputError
from neurodr.formatting import format_truncated_list, join_with_and
from neurodr.io.exclusions import CONFLICTING_ROWS, Exclusion, ExclusionReason
from neurodr.io.tables.table import require_column
from neurodr.outcomes.change import ChangeOutcome

_NOT_BASELINE = Exclusion(
    ExclusionReason.NOT_BASELINE_SCAN, "not the scan that its person is followed from"
)
_UNKNOWN_TIME = Exclusion(
    ExclusionReason.UNKNOWN_TIME, "the time since its person's first scan is not known"
)
_SITE_CHANGE = Exclusion(
    ExclusionReason.SITE_CHANGE, "at another site than its person's first scan"
)


@dataclass
class BaselineScanSelector:
    """Derives the longitudinal outcomes, and excludes the scans that are not baselines."""

    joined_tables: JoinedTables
    outcomes: list[DerivedOutcome] = field(default_factory=list)
    series: dict[int, ScanTimes] = field(default_factory=dict)  # by first scan, for --scan-change
    reference: Reference | None = None

    @cached_property
    def _timelines(self) -> Timelines:
        return Timelines(self.joined_tables.visit_times)

    def derive_outcomes(self, errors: ErrorCollector) -> None:
        """Append the derived outcomes to the variables, and exclude the scans that have none."""
        joined, options = self.joined_tables, self.joined_tables.columns.options
        with errors.collect_errors():
            self.reference = Reference.read(joined)
        specs = list(self._iter_specs())
        if not (specs or options.scan_change):
            return
        self._require_time(specs)
        scans_by_subject = defaultdict(list)
        for scan, record in enumerate(joined.records):
            scans_by_subject[record.subject].append(scan)
        subjects = list(scans_by_subject.values())
        self._derive_at_candidate_scans(specs, subjects, errors)
        for scans in subjects:
            self._select_baseline(scans)
        self._exclude_without_outcome()
        self.exclude_short_series()
        for outcome in self.outcomes:
            joined.variables.append(outcome.to_variable())
            joined.notes.extend(outcome.notes)
            if not joined.columns.is_inference and not outcome.spec.is_event:
                self._adjust_for_baseline(outcome)

    def _derive_at_candidate_scans(
        self, specs: list[OutcomeSpec], subjects: list[list[int]], errors: ErrorCollector
    ) -> None:
        """Derive `specs` at each subject's first scan, and at later ones only if that fails.

        This keeps the time linear in the scans per subject. A fitted model predicts every scan.
        """
        records = self.joined_tables.records
        later_scans = {}
        for scans in () if self.joined_tables.columns.is_inference else subjects:
            if usable := [scan for scan in scans if not records[scan].exclusion]:
                first = self._find_earliest_scan(usable)
                later_scans[first] = [scan for scan in usable if scan != first]
                for scan in later_scans[first]:
                    records[scan].exclude(_NOT_BASELINE)
        self._derive_specs(specs, errors)
        retried = [
            scan
            for first, scans in later_scans.items()
            if records[first].exclusion not in (None, CONFLICTING_ROWS)
            for scan in scans
        ]
        for scan in retried:
            records[scan].exclusion = None
        if retried:
            self._derive_specs(specs, errors)

    def _derive_specs(self, specs: list[OutcomeSpec], errors: ErrorCollector) -> None:
        self.outcomes = []
        for spec in specs:
            with errors.collect_errors():
                self.outcomes.append(derive_outcome(spec, self.joined_tables, self._timelines))
        self._exclude_without_baseline()

    def exclude_short_series(self) -> None:
        """Remove excluded scans from `series`, and exclude each series that is then too short."""
        records = self.joined_tables.records
        for first, times in list(self.series.items()):
            self.series[first] = {
                scan: times[scan] for scan in times if not records[scan].exclusion
            }
        short = find_short_follow_ups(self.series)
        for first in list(self.series):
            if exclusion := records[first].exclusion or short.get(first):
                for scan in self.series.pop(first):
                    records[scan].exclusion = exclusion

    def attach_follow_up(self, cohort: Cohort, used: Sequence[int]) -> Cohort:
        """Add the follow-up to `cohort`, of the `used` scans; for --scan-change, compute rates."""
        is_scan_change = self.joined_tables.columns.options.scan_change
        specs = {outcome.spec.name: outcome.spec for outcome in self.outcomes}
        outcomes = {
            outcome.spec.name: outcome.outcome for outcome in self.outcomes if outcome.outcome
        }
        steps = list(iter_derivation_steps(list(specs.values()), self.joined_tables))
        follow_up = FollowUp(specs, outcomes, is_scan_change, steps).take(np.array(used, int))
        cohort = replace(
            cohort, follow_up=follow_up, reference=self.reference and self.reference.take(used)
        )
        if not is_scan_change:
            return cohort
        index_by_scan = {scan: index for index, scan in enumerate(used)}
        first_scans = sorted(self.series)
        rows = [
            {cohort.rows[index_by_scan[s]]: t for s, t in self.series[x].items()}
            for x in first_scans
        ]
        cohort = cohort.take(np.array([index_by_scan[first] for first in first_scans]))
        return replace(
            cohort,
            follow_up=replace(cohort.follow_up, rate_variances=compute_rate_variances(rows)),
            visits=None,
            matrix=compute_annual_change(cohort.matrix, rows),
            rows=np.arange(len(first_scans)),
            pack=None,
        )

    def _iter_specs(self) -> Iterator[OutcomeSpec]:
        """Yield the outcome specs whose columns exist, spelled as in the tables."""
        columns = self.joined_tables.columns
        names = set(columns.roles)
        for spec in parse_outcome_specs(columns.options):
            if all(map(columns.find_tables_with_column, spec.columns)):
                spec = spec.rename_columns(lambda name: require_column(columns.tables, name, ""))
                if spec.name in names:
                    raise InputError(
                        f"--{spec.kind} {spec.text} makes the target {spec.name}, which "
                        "another option names too. Leave one out."
                    )
                names.add(spec.name)
                yield spec

    def _require_time(self, specs: list[OutcomeSpec]) -> None:
        joins, columns = self.joined_tables.joins, self.joined_tables.columns
        scans = range(len(self.joined_tables.records))
        flags = [f"--{spec.kind}" for spec in specs if spec.kind in ("slope", "conversion")]
        if columns.is_inference and all(
            len(x.get_subject_rows(scan)) < 2 for x in joins for scan in scans
        ):
            flags = []
        flags += ["--scan-change"] * columns.options.scan_change
        if flags:
            self.joined_tables.notes.extend(self.joined_tables.visit_times.describe_unused_times())
        if flags and not self.joined_tables.visit_times.source:
            raise InputError(
                f"{flags[0]} needs the time of each visit, but no table has a known column of "
                "dates or times, or visit codes such as m06. Give a table with a row for each "
                "visit, and name its column of times, as --time DATE or --time TIME=months."
            )

    def _exclude_without_baseline(self) -> None:
        is_inference = self.joined_tables.columns.is_inference
        for outcome in self.outcomes:
            if outcome.baseline and (
                not is_inference or isinstance(outcome.outcome, ChangeOutcome)
            ):
                for record, value in zip(self.joined_tables.records, outcome.baseline, strict=True):
                    if value is None:
                        summary = f"no value of {outcome.spec.column} at the scan"
                        record.exclude(Exclusion(ExclusionReason.MISSING_VALUE, summary))

    def _select_baseline(self, scans: list[int]) -> None:
        """Keep the earliest usable of one subject's `scans`, and record its later scans."""
        records, columns = self.joined_tables.records, self.joined_tables.columns
        if not (usable := [scan for scan in scans if not records[scan].exclusion]):
            return
        first = self._find_earliest_scan(usable)
        for scan in set(usable) - {first}:
            for outcome in self.outcomes:
                outcome.values[scan] = None
            if columns.options.scan_change or not columns.is_inference:
                records[scan].exclude(_NOT_BASELINE)
        if columns.options.scan_change:
            self.series[first] = {first: 0.0} | dict(self._iter_later_scans(first, scans))

    def _find_earliest_scan(self, scans: list[int]) -> int:
        """Return the earliest of one subject's `scans`; raise InputError if none can be ordered."""
        earliest, is_ordered = scans[0], len(scans) == 1
        for scan in scans[1:]:
            interval = self._timelines(earliest).compute_time_until(self._timelines(scan))
            if interval < 0 or (math.isnan(interval) and not is_ordered and self._has_time(scan)):
                earliest = scan
            is_ordered = is_ordered or math.isfinite(interval)
        if not is_ordered:
            records = self.joined_tables.records
            visits = format_truncated_list(repr(records[scan].visit) for scan in scans)
            raise InputError(
                f"{records[scans[0]].id} has scans at {visits}, and which came first is not known. "
                "Name the column of times with --time, or select one visit with --visit."
            )
        return earliest

    def _has_time(self, scan: int) -> bool:
        return math.isfinite(self._timelines(scan).compute_time_until(self._timelines(scan)))

    def _iter_later_scans(self, first: int, scans: list[int]) -> Iterator[tuple[int, float]]:
        """Yield those of `scans` that follow `first`, with the years since it.

        They need no row and no `--where` condition, because either would select by outcome.
        """
        joined = self.joined_tables
        sites = [variable.values for variable in joined.variables if variable.role == "site"]
        for scan in scans:
            record = joined.records[scan]
            is_deselected = record.exclusion in (OTHER_VISIT, NOT_NEAREST) or any(
                excluded.by_visit.intersection(rows)
                for excluded, rows in zip(joined.row_exclusions, record.visit_rows, strict=True)
            )
            years = self._timelines(first).compute_time_until(self._timelines(scan))
            if scan == first or is_deselected or years <= 0:
                continue
            if math.isnan(years):
                record.exclusion = _UNKNOWN_TIME
            elif any(site[scan] not in (None, site[first]) for site in sites):
                record.exclusion = _SITE_CHANGE
            else:
                record.exclusion = None
                yield scan, years

    def _exclude_without_outcome(self) -> None:
        if self.joined_tables.columns.is_inference or not self.outcomes:
            return
        targets = [v for v in self.joined_tables.variables if v.role == "target"]
        columns = [v.values for v in targets] + [outcome.values for outcome in self.outcomes]
        if any(self.joined_tables.columns.is_scan_column(v.name) for v in targets):
            return
        later = {scan for first, times in self.series.items() for scan in times if scan != first}
        for scan, record in enumerate(self.joined_tables.records):
            if record.exclusion or scan in later:
                continue
            if all(values[scan] is None for values in columns):
                record.exclusion = self.outcomes[0].missing_reasons[scan]

    def _adjust_for_baseline(self, outcome: DerivedOutcome) -> None:
        """Make a class at baseline a covariate; remove a baseline score, which the model has."""
        variables, records = self.joined_tables.variables, self.joined_tables.records
        name, baseline = outcome.spec.column, outcome.baseline or []
        scans = list(self.series) or [scan for scan, x in enumerate(records) if not x.exclusion]
        copies = [
            variable
            for variable in variables
            if variable.role == "covariate"
            and all(variable.values[scan] == baseline[scan] for scan in scans)
        ]
        if not outcome.outcome:
            if not copies and len({baseline[scan] for scan in scans}) > 1:
                variables.append(Variable(name, "covariate", baseline, outcome.column))
            return
        others = [other.spec.name for other in self.outcomes if other.spec.column != name]
        others += [
            key for key, role in self.joined_tables.columns.roles.items() if role == "target"
        ]
        for copy in copies if scans else ():
            if others:
                raise InputError(
                    f"{outcome.spec.name} is adjusted for {name} at the scan already, and for its "
                    f"measurement error, which --covariate {copy.name} would undo. Omit that "
                    f"option, or fit {join_with_and(others)} in another run."
                )
            variables.remove(copy)
