"""Pairing of each subject's scans across measures, and concatenation of their columns."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from neurodr.arrays import Array
from neurodr.cohort.matching.subjects import ScanRecord
from neurodr.cohort.sources import Source
from neurodr.errors import InputError
from neurodr.io.exclusions import Exclusion, ExclusionReason
from neurodr.io.scan_matrix import ScanMatrix, ScanMetadata
from neurodr.io.similarity import find_component_representatives
from neurodr.messages import to_message
from neurodr.provenance import make_step
from neurodr.spaces.stacked import StackedSpace

_NO_PARTNER = Exclusion(ExclusionReason.MISSING_MEASURE, "there is no scan")


def pair_measures(records: Mapping[str, Sequence[ScanRecord]]) -> dict[str, Array]:
    """Return, by measure, the (N,) index of the scan paired with each of the first measure's.

    The index is -1 where there is none, and unpaired `records` are excluded.
    """
    (first_name, first_records), *others = records.items()
    partners = {first_name: np.arange(len(first_records))}
    for name, other_records in others:
        partners[name] = _find_partners(first_records, other_records, name)
        if (partners[name] < 0).all():
            raise InputError(
                f"The measures {first_name} and {name} have no subject and visit in common: one "
                f"has {_format_record(first_records[0])}, and the other "
                f"{_format_record(other_records[0])}. Give a --table, or an --id-pattern that "
                "finds the ID in both kinds of name."
            )
        unpaired = Exclusion(ExclusionReason.MISSING_MEASURE, f"no {name}")
        for record, scan in zip(first_records, partners[name].tolist(), strict=True):
            record.exclude(other_records[scan].exclusion if scan >= 0 else unpaired)
        for scan in set(range(len(other_records))).difference(partners[name].tolist()):
            other_records[scan].exclude(replace(unpaired, summary=f"no {first_name}"))
    return partners


def read_measures(
    sources: Mapping[str, Source], partners: Mapping[str, Array], keep: Array
) -> ScanMatrix:
    """Read the first measure's scans in the (N,) mask `keep`, with their partners' columns."""
    if len(sources) == 1:
        return next(iter(sources.values())).read(keep)
    exclusions, steps, parts = {}, [], {}
    notes: list[str] = []
    for name, source in sources.items():
        parts[name] = part = source.read(np.isin(range(len(source.scans)), partners[name][keep]))
        notes += [to_message(note).add_prefix(f"{name}: ") for note in part.notes]
        steps += [make_step(x["identifier"], **x["parameters"], measure=name) for x in part.steps]
        for scan, partner in enumerate(partners[name].tolist()):
            if exclusion := _NO_PARTNER if partner < 0 else part.exclusions.get(partner):
                exclusions[scan] = replace(exclusion, summary=f"in {name}, {exclusion.summary}")
    space = StackedSpace({name: part.space for name, part in parts.items()})
    part_digests = [np.array(part.digests)[partners[name]] for name, part in parts.items()]
    digests = list(map("".join, zip(*part_digests, strict=True)))
    duplicates = _merge_duplicates(parts, partners, len(keep))
    metadata = ScanMetadata(space, None, exclusions, {}, duplicates, digests, notes, steps=steps)
    scans = metadata.select_usable_scans(keep)
    matrix = np.empty((len(scans), space.n_features), np.float32)
    for name, block in space.blocks.items():
        part = parts.pop(name)
        for row, part_row in enumerate(part.rows[partners[name][scans]]):
            matrix[row, block] = part.matrix[part_row]
    return metadata.attach_matrix(scans, matrix)


def _merge_duplicates(
    parts: Mapping[str, ScanMatrix], partners: Mapping[str, Array], scan_count: int
) -> Array:
    """Return the (N,) first scan that each scan is identical to in any measure."""
    first_scans: dict[tuple[str, int], int] = {}
    pairs = [
        (scan, first_scans.setdefault((name, part.duplicates[partner]), scan))
        for name, part in parts.items()
        for scan, partner in enumerate(partners[name].tolist())
        if partner >= 0
    ]
    return find_component_representatives(np.array(pairs), scan_count)


def _find_partners(
    records: Sequence[ScanRecord], other_records: Sequence[ScanRecord], name: str
) -> Array:
    """Return the index in `other_records`, of the measure `name`, for each of `records`, or -1.

    A scan of unknown visit is paired only if its subject has one scan of each measure.
    """
    scans, other_scans = _group_by_subject(records), _group_by_subject(other_records)
    partners = np.full(len(records), -1)
    for scan, record in enumerate(records):
        candidates, visit = other_scans[record.subject], record.normalized_visit
        matches = [other for other in candidates if other_records[other].normalized_visit == visit]
        is_only_pair = len(candidates) == len(scans[record.subject]) == 1
        if is_only_pair and None in (visit, other_records[candidates[0]].normalized_visit):
            matches = candidates
        if len(matches) > 1 and not record.exclusion:
            raise InputError(
                f"{_format_record(record)} has {len(matches)} scans of {name}. Put each one's "
                "visit in its name, as ses-VISIT, so that the measures can be paired."
            )
        partners[scan] = matches[0] if matches else -1
    return partners


def _group_by_subject(records: Sequence[ScanRecord]) -> dict[str, list[int]]:
    scans = defaultdict(list)
    for scan, record in enumerate(records):
        scans[record.subject].append(scan)
    return scans


def _format_record(record: ScanRecord) -> str:
    return f"{record.id} at visit {record.visit}" if record.visit else record.id
