"""Identification of each scan's subject, and the check that a subject has one scan per visit."""

import glob
import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from shlex import quote

from neurodr.cohort.matching.ids import find_subject_columns
from neurodr.cohort.matching.table_join import TableJoin, collect_table_visits
from neurodr.errors import InputError
from neurodr.formatting import format_count
from neurodr.io.conventions import FREESURFER_LONGITUDINAL_NAME
from neurodr.io.discovery import ScanList
from neurodr.io.exclusions import Exclusion
from neurodr.io.filenames import (
    compute_subject_keys,
    normalize_id,
    parse_standard_id,
    replace_id_with_wildcard,
    strip_leading_zeros,
    strip_tissue_prefix,
)
from neurodr.io.tables.values import Cell
from neurodr.io.visit_codes import parse_visit_from_name

GROUP_ALIAS_PREFIX = "group:"  # marks an alias that relatives share

PatternMatches = Sequence[tuple[str, str | None]] | None  # ID and visit from --id-pattern, by scan


@dataclass
class ScanRecord:
    """The subject, visit and table rows of one scan."""

    id: str
    subject: str  # normalised ID, shared by a subject's visits
    aliases: set[str]  # scans that share an alias stay in one fold
    name_template: str  # the name with * for the ID
    visit: str | None = None  # as spelled in the table, or else in the name
    normalized_visit: str | None = None
    date: float = math.nan  # in years, if the scan is matched by date
    dated_rows: dict[int, list[int]] = field(default_factory=dict)  # by table without visit labels
    visit_rows: list[list[int]] = field(default_factory=list)  # by table: the rows at the visit
    rows: list[list[int]] = field(default_factory=list)  # those that also satisfy --where
    follow_up_rows: set[Cell] = field(default_factory=set)  # later rows used for derived outcomes
    exclusion: Exclusion | None = None

    def exclude(self, exclusion: Exclusion | None) -> None:
        """Set `exclusion`, unless the scan is already excluded."""
        self.exclusion = self.exclusion or exclusion


def identify_scans(
    scans: ScanList, joins: Sequence[TableJoin], pattern_matches: PatternMatches
) -> list[ScanRecord]:
    """Build a record for each of `scans`, with its subject and the visit in its name."""
    table_visits = frozenset(collect_table_visits(joins))
    pattern_matches = pattern_matches or [("", None)] * len(scans)
    table_ids = _get_table_ids(joins, [pattern_id for pattern_id, _ in pattern_matches])
    time_points = [FREESURFER_LONGITUDINAL_NAME.search(name) for name in scans.names]
    subjects = [
        table_id
        or parse_standard_id(name)
        or (time_point["base"] if time_point else strip_tissue_prefix(name))
        for table_id, name, time_point in zip(table_ids, scans.names, time_points, strict=True)
    ]
    _require_distinct_numbers(joins, subjects)
    file_ids, aliases = _build_file_ids(scans.names), _collect_aliases(joins, subjects)
    scan_counts, records = Counter(subjects), []
    for scan, (pattern_id, visit) in enumerate(pattern_matches):
        template = _build_name_template(scans.names[scan], scan, joins, pattern_id, subjects[scan])
        if declared_visit := scans.get_declared_visit(scan):  # It may be a date.
            template, visit = f"{template} {declared_visit}", visit or declared_visit
        listed_visits = table_visits if table_ids[scan] else frozenset()
        visit = visit or parse_visit_from_name(template, listed_visits)
        if time_point := time_points[scan]:
            aliases[scan].add(f"base={time_point['base']}")
            if not visit and scan_counts[subjects[scan]] > 1:
                visit = time_point["time_point"].removeprefix(time_point["base"]).strip("_-.")
        subject = normalize_id(subjects[scan])
        records.append(
            ScanRecord(table_ids[scan] or file_ids[scan], subject, aliases[scan], template, visit)
        )
    return records


def _get_table_ids(joins: Sequence[TableJoin], pattern_ids: list[str]) -> list[str]:
    """Return each scan's ID from a table, preferring text to numbers; else `pattern_ids`."""
    joins = sorted(
        joins, key=lambda join: join.get_cell(join.id_column, min(join.id_match.rows)).isdigit()
    )
    return [
        next(filter(None, (join.get_cell(join.id_column, scan) for join in joins)), pattern_id)
        for scan, pattern_id in enumerate(pattern_ids)
    ]


def _require_distinct_numbers(joins: Sequence[TableJoin], subjects: list[str]) -> None:
    """Raise InputError if two subjects, such as `CON01` and `PAT01`, match one numeric ID."""
    for join in joins:
        first_by_row: dict[int, tuple[str, str]] = {}
        for scan, span in join.id_match.spans.items():
            subject = subjects[scan]
            unpadded = strip_leading_zeros(normalize_id(subject))
            prefix = unpadded.partition(strip_leading_zeros(span.key))[0]
            if span.key.isdigit() and span.key in subject and prefix:
                row = join.id_match.rows[scan][0]
                first_prefix, first_subject = first_by_row.setdefault(row, (prefix, subject))
                if first_prefix != prefix:
                    raise InputError(
                        f"{join.table.format_row_location(row)}: {join.id_match.column} could be "
                        f"{first_subject} or {subject}. Write the IDs in full."
                    )


def _collect_aliases(joins: Sequence[TableJoin], subjects: list[str]) -> list[set[str]]:
    """Return each scan's subject key, and its value in each subject column of `joins`."""
    aliases = [{key} for key in compute_subject_keys(subjects)]
    for join in joins:
        for column in find_subject_columns(join.table):
            for scan in join.id_match.rows:
                if (key := normalize_id(join.get_cell(column, scan))) not in ("", "na", "nan"):
                    aliases[scan].add(f"{column}={key}")
    return aliases


def _build_file_ids(names: list[str]) -> list[str]:
    """Return the file names in `names` or, if they repeat, their distinct directories."""
    stems = [name.rpartition("/")[2] for name in names]
    if len(set(stems)) == len(stems):
        return stems
    parts = [name.split("/") for name in names]
    while min(map(len, parts)) > 1 and len({part[-1] for part in parts}) == 1:
        parts = [part[:-1] for part in parts]
    return ["/".join(part) for part in parts]


def _build_name_template(
    name: str, scan: int, joins: Sequence[TableJoin], pattern_id: str, subject: str
) -> str:
    """Return `name` with `*` in place of its subject ID."""
    if not pattern_id:
        for join in joins:
            if join.is_direct and scan in join.id_match.spans:
                return replace_id_with_wildcard(name, join.id_match.spans[scan])
    words = re.findall(r"[^\W_]+", pattern_id or subject.rpartition("/")[2])
    return re.sub(r"[\W_]?".join(words), "*", name, flags=re.IGNORECASE) if words else name


def require_one_image_per_visit(
    scans: ScanList, records: Sequence[ScanRecord], joins: Sequence[TableJoin]
) -> None:
    """Raise InputError if two included scans share a subject and visit, unless rows name them."""
    visits = defaultdict(list)
    for scan, record in enumerate(records):
        if not record.exclusion:
            scan_keys = [
                join.get_cell(join.id_match.column, scan) for join in joins if join.per_scan
            ]
            visits[record.subject, record.normalized_visit, *scan_keys].append(scan)
    duplicates = [group for group in visits.values() if len(group) > 1]
    if duplicates:
        raise InputError(
            _format_duplicate_scan_error(scans, records, duplicates[0], len(duplicates))
        )


def _format_duplicate_scan_error(
    scans: ScanList, records: Sequence[ScanRecord], group: list[int], visit_count: int
) -> str:
    first = records[group[0]]
    listed = "".join(f"\n  {scans.describe_scan(scan)}" for scan in group[:6])
    visit = f" at visit {first.visit}" if first.visit else ""
    templates = [_build_glob(scans, scan, record) for scan, record in enumerate(records)]
    duplicate_templates = [templates[scan] for scan in group[:6]]
    globs_or_none = (
        _find_exact_glob(scans, template, templates)
        for template in duplicate_templates
        if duplicate_templates.count(template) == 1
    )
    globs = " or ".join(map(quote, filter(None, globs_or_none)))
    selector = f"a quoted glob: {globs}" if globs else "a .txt file that lists the scans"
    hint = (
        "Add each one's visit in --ids, as ID_ses-VISIT."
        if scans.ids
        else f"Choose one kind with {selector}. If they are different visits, tell them apart with "
        "--image-column, or a (?P<visit>...) group in --id-pattern."
    )
    others = (
        f" ({format_count(visit_count, 'visit')} in all have this problem)"
        if visit_count > 1
        else ""
    )
    return f"{first.id} has {len(group)} images{visit}{others}:{listed}\n{hint}"


def _build_glob(scans: ScanList, scan: int, record: ScanRecord) -> str:
    """Build a glob for the scans that are named like `scan`, at any subject and visit."""
    template = record.name_template
    if label := parse_visit_from_name(template):
        template = re.sub(rf"(?<![^\W_]){re.escape(label)}(?![a-z\d])", "*", template)
    suffix = scans.paths[scan].name.removeprefix(scans.names[scan].rpartition("/")[2])
    return "*".join(map(glob.escape, f"{scans.root}/{template}{suffix}".split("*")))


def _find_exact_glob(scans: ScanList, pattern: str, templates: list[str]) -> str | None:
    """Return `pattern` or a narrower glob that matches only the scans of that template, or None."""
    members = [scan for scan, template in enumerate(templates) if template == pattern]
    if len(members) == 1 and len(scans) > 6:  # a name with a date or a serial number
        return None
    paths = {scans.paths[scan] for scan in members}
    names = [scans.names[scan].rpartition("/")[2] for scan in members]
    head, _, tail = pattern.rpartition("*")
    start = len(head.rpartition("/")[2])
    first = "".join(sorted({name[start : start + 1] for name in names}))
    for middle in ("*", "*[0-9]", f"[{first}]*", f"[{first}]*[0-9]"):
        if set(map(Path, glob.glob(head + middle + tail))) == paths:  # noqa: PTH207
            return head + middle + tail
    return None
