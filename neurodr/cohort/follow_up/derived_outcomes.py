"""Each scan's slope, later value or time to an event, from its subject's rows."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from shlex import quote

import numpy as np

from neurodr.arrays import Array
from neurodr.cohort.follow_up.competing import find_competing_conditions, find_matching_subjects
from neurodr.cohort.follow_up.scan_change import exclude_for_follow_up
from neurodr.cohort.follow_up.specs import FALSE_LABELS, TRUE_LABELS, OutcomeSpec
from neurodr.cohort.follow_up.timeline import Timelines
from neurodr.cohort.matching.join import JoinedTables
from neurodr.cohort.matching.variables import Variable, collect_variable
from neurodr.errors import InputError
from neurodr.formatting import format_count, format_truncated_list, join_with_and
from neurodr.io.exclusions import Exclusion, ExclusionReason
from neurodr.io.tables.conditions import Condition
from neurodr.io.tables.values import Column, Value
from neurodr.io.visit_codes import normalize_visit
from neurodr.outcomes.base import ObservedOutcome
from neurodr.outcomes.change import ChangeOutcome, compute_slope_weights, stack_visits
from neurodr.outcomes.survival import ConversionOutcome, SurvivalOutcome

History = Mapping[float, Value]  # by time since the scan, in order

_CENSORING_COLUMN = re.compile(r"(?i)censor|(?<![a-z])(cnsr|cens)(?![a-z])")
_exclude_for_event = partial(
    Exclusion, ExclusionReason.PRIOR_EVENT, "had the event by the time of the scan"
)


@dataclass
class DerivedOutcome:
    """One outcome of all the scans, including those that are excluded."""

    spec: OutcomeSpec  # with its columns as the tables spell them
    column: Column
    values: list[Value | None]
    baseline: list[Value | None] | None = None  # the column at the scan, if it is needed there
    missing_reasons: dict[int, Exclusion] = field(default_factory=dict)  # by scan without a value
    outcome: ObservedOutcome | None = None
    notes: list[str] = field(default_factory=list)

    def to_variable(self) -> Variable:
        return Variable(self.spec.name, "target", self.values, self.column)


def derive_outcome(spec: OutcomeSpec, tables: JoinedTables, timelines: Timelines) -> DerivedOutcome:
    """Derive the outcome `spec` for each scan of `tables` that is not excluded."""
    if spec.kind == "survival":
        return _read_survival_times(spec, tables)
    scans = [scan for scan, record in enumerate(tables.records) if not record.exclusion]
    name, columns = spec.column, tables.columns
    sources = {table for table in columns.tables if table.find_column(name)}
    cells = [cell for scan in scans for cell in timelines(scan).list_rows() if cell[0] in sources]
    if spec.is_event:
        column = columns.read_condition_column(spec.condition, name, cells)
    else:
        column = columns.read_variable(name, cells)
    histories: list[History] = [{} for _ in tables.records]
    for scan in scans:
        histories[scan] = timelines(scan).build_history(name, column.values)
    baseline = [history.get(0.0) for history in histories]
    derived = DerivedOutcome(spec, column, [None] * len(histories), baseline)
    derived.notes += column.describe_cells(name)
    if untimed := {x for scan in scans for x in timelines(scan).find_untimed_rows(column.values)}:
        count = format_count(len(untimed), "value")
        derived.notes.append(f"{name}: {count} had no time, and went unused.")
    if spec.is_event:
        _derive_conversions(derived, histories, tables)
    elif spec.kind == "slope":
        _derive_slopes(derived, histories, tables)
    else:
        _require_visit(spec, tables)
        times = {scan: timelines(scan).find_visit_time(spec.visit) for scan in scans}
        _derive_later_values(derived, histories, times, tables)
    return derived


def _list_visits_from_scan(history: History) -> Array:
    """Return the (2, m) times and scores from the scan on; one NaN if it has no score there."""
    pairs = [pair for pair in history.items() if pair[0] >= 0] if 0 in history else [(0, np.nan)]
    return np.array(pairs, float).T


def _derive_slopes(
    derived: DerivedOutcome, histories: Sequence[History], tables: JoinedTables
) -> None:
    name, distinct = derived.spec.column, set(derived.column.values.values())
    if any(isinstance(value, str) for value in distinct):
        raise InputError(
            f"--slope {name}: it holds classes. If they are a score, add --numeric {quote(name)}; "
            "for the time until a class is reached, use --conversion."
        )
    if len(distinct) == 2 < len(derived.column.values) and not tables.columns.is_inference:
        raise InputError(
            f"--slope {name}: it has only two values, which cannot separate a subject's level from "
            "their change. For the time until one is reached, use --conversion."
        )
    times, scores = zip(*map(_list_visits_from_scan, histories), strict=True)
    contrasts = [compute_slope_weights(x) if len(x) > 1 else x * np.nan for x in times]
    derived.outcome = ChangeOutcome.from_visits(times, scores, contrasts)
    for scan, value in enumerate(derived.outcome.values.tolist()):
        if np.isnan(value):
            detail = f"no value of {name} after the scan"
            derived.missing_reasons[scan] = exclude_for_follow_up(detail)
        else:
            derived.values[scan] = value


def _require_visit(spec: OutcomeSpec, tables: JoinedTables) -> None:
    joins = [join for join in tables.joins if join.table.find_column(spec.column)]
    visits = sorted({visit for join in joins for visit in join.visits if visit})
    if tables.columns.is_inference or normalize_visit(spec.visit) in map(normalize_visit, visits):
        return
    paths = format_truncated_list(join.table.path for join in joins)
    hint = f"It has {format_truncated_list(visits, 12)}."
    raise InputError(
        f"--later {spec.text}: {paths} has no such visit. "
        + (hint if visits else "Name them with --visit-column.")
    )


def _derive_later_values(
    derived: DerivedOutcome,
    histories: Sequence[History],
    later_times: Mapping[int, float],
    tables: JoinedTables,
) -> None:
    """Take each scan's value at its `later_times`. Only a score gets a model of its errors."""
    for scan, time in later_times.items():
        derived.values[scan] = histories[scan].get(time) if time > 0 else None
        if derived.values[scan] is None:
            detail = f"no {derived.spec.label} after the scan"
            derived.missing_reasons[scan] = exclude_for_follow_up(detail)
    distinct = set(derived.column.values.values())
    has_two_classes = len(distinct) <= 2 and not tables.columns.is_inference
    if has_two_classes or any(isinstance(value, str) for value in distinct):
        return
    series = []
    for scan, history in enumerate(histories):
        times, scores = _list_visits_from_scan(history)
        is_later = (times > 0) & (times == later_times.get(scan))
        # If visits have only an order, a line through them would count curvature as error.
        is_used = is_later | (times == 0) | bool(tables.visit_times.source)
        contrast = is_later * (1.0 if is_later.any() else np.nan)
        series.append((times[is_used], scores[is_used], contrast[is_used]))
    derived.outcome = ChangeOutcome.from_visits(*zip(*series, strict=True))


def _derive_conversions(
    derived: DerivedOutcome, histories: Sequence[History], tables: JoinedTables
) -> None:
    """Follow each scan to the first visit that records the event, or else to the last visit."""
    spec, condition = derived.spec, derived.spec.condition
    _require_event_values(spec, set(derived.column.values.values()), tables)
    conditions = find_competing_conditions(spec, tables)
    # A row that records the competing event is not an assessment.
    terminal = [x for x in conditions if x.column.casefold() == spec.column.casefold()]
    competing, events, visit_times = find_matching_subjects(conditions, tables), [], []
    for scan, history in enumerate(histories):
        times = [t for t, x in history.items() if not any(c.is_satisfied_by(x) for c in terminal)]
        onset = next((t for t in times if condition.is_satisfied_by(history[t])), np.inf)
        events.append(np.isfinite(onset))
        visit_times.append(np.array([0, *(time for time in times if 0 < time <= onset)]))
        if onset <= 0:
            derived.missing_reasons[scan] = _exclude_for_event(spec.text)
        elif 0 in times and (len(visit_times[-1]) > 1 or competing[scan]):
            derived.values[scan] = float(visit_times[-1][-1])
        else:
            detail = f"no value of {spec.column} after the scan"
            derived.missing_reasons[scan] = exclude_for_follow_up(detail)
    arrays = _build_event_arrays(derived, np.array(events), competing, conditions)
    derived.outcome = ConversionOutcome(*arrays, stack_visits(visit_times))


def _read_survival_times(spec: OutcomeSpec, tables: JoinedTables) -> DerivedOutcome:
    """Read the time and the event of `--survival` from each scan's own rows."""
    columns, rows, condition = tables.columns, (tables.joins, tables.records), spec.condition
    times = collect_variable(columns, spec.time_column, *rows, columns.read_numbers)
    read_events = partial(columns.read_condition_column, condition)
    events = collect_variable(columns, spec.column, *rows, read_events)
    _require_event_values(spec, set(events.column.values.values()), tables)
    derived = DerivedOutcome(spec, times.column, list(times.values))
    derived.notes += times.column.describe_cells(spec.time_column)
    has_event = np.array([condition.is_satisfied_by(value) for value in events.values])
    for scan, (time, event) in enumerate(zip(times.values, events.values, strict=True)):
        if time is None or event is None:
            summary = f"no value of {spec.time_column} or of {spec.column}"
            derived.missing_reasons[scan] = Exclusion(ExclusionReason.MISSING_VALUE, summary)
        elif float(time) <= 0:
            exclude = _exclude_for_event if has_event[scan] else exclude_for_follow_up
            derived.missing_reasons[scan] = exclude(f"{spec.time_column} is 0 or less")
        if scan in derived.missing_reasons:
            derived.values[scan] = None
    conditions = find_competing_conditions(spec, tables)
    competing = find_matching_subjects(conditions, tables)
    derived.outcome = SurvivalOutcome(
        *_build_event_arrays(derived, has_event, competing, conditions)
    )
    return derived


def _build_event_arrays(
    derived: DerivedOutcome, has_event: Array, competing: Array, conditions: Sequence[Condition]
) -> tuple[Array, Array, Array]:
    """Return the times, event flags and competing flags, and note which `conditions` compete."""
    times = np.array(derived.values, float)
    competing = competing & ~has_event & np.isfinite(times)
    if competing.any():
        derived.notes.append(
            f"{join_with_and(condition.text for condition in conditions)} competes with the event "
            f"of {derived.spec.name}. To treat it as censoring, use --competing none."
        )
    return times, has_event * 1.0, competing * 1.0


def _require_event_values(
    spec: OutcomeSpec, values: Collection[Value], tables: JoinedTables
) -> None:
    """Raise InputError unless `spec` shows which of the column's `values` are the event."""
    labels, condition = sorted(map(str, values)), spec.condition
    option, actual = f"--{spec.kind} {spec.text}", format_truncated_list(labels, 12)
    if not spec.comparison:
        is_flag = {label.casefold() for label in labels} <= {*TRUE_LABELS, *FALSE_LABELS}
        if labels and _CENSORING_COLUMN.search(spec.column):
            raise InputError(
                f"{option}: {spec.column} seems to mark censoring, not the event. It holds "
                f"{actual}. Give the value of the event, as "
                f"--survival {quote(f'{spec.text}={labels[0]}')}."
            )
        if not is_flag:
            raise InputError(
                f"{option}: {spec.column} holds {actual}, not 1 and 0. "
                f"Give the value of the event, as --survival {quote(f'{spec.text}={labels[-1]}')}."
            )
    elif not tables.columns.is_inference and (  # A frozen model may meet only first visits.
        condition.describe_absent_values(set(values))
        or not any(map(condition.is_satisfied_by, values))
    ):
        raise InputError(f"{option} names a value that no row has. {spec.column} holds {actual}.")
