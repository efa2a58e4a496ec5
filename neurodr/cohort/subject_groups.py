"""Groups of scans that must stay in one fold."""

from collections.abc import Sequence

import numpy as np

from neurodr.arrays import Array
from neurodr.cohort.matching.subjects import GROUP_ALIAS_PREFIX, ScanRecord
from neurodr.formatting import format_count
from neurodr.io.similarity import find_component_representatives
from neurodr.messages import Message


def compute_group_codes(
    records: Sequence[ScanRecord],
    duplicates: Array,
    used: Sequence[int],
    include_relatives: bool = True,
) -> Array:
    """Return (n,) group codes of the `used` scans, numbered in order of ID.

    A group joins visits, rescans and relatives. `duplicates` links each scan to a near-duplicate.
    """
    aliases: dict[str, int] = {}
    edges = list(enumerate(duplicates.tolist()))
    for scan, record in enumerate(records):
        scan_aliases = (
            alias
            for alias in record.aliases
            if include_relatives or not alias.startswith(GROUP_ALIAS_PREFIX)
        )
        edges += [(scan, aliases.setdefault(alias, scan)) for alias in scan_aliases]
    groups = find_component_representatives(np.array(edges), len(records))
    codes: dict[int, int] = {}
    for scan in sorted(used, key=lambda scan: records[scan].id):
        codes.setdefault(groups[scan], len(codes))
    return np.array([codes[groups[scan]] for scan in used], dtype=np.intp)


def describe_subject_groups(
    records: Sequence[ScanRecord], duplicates: Array, used: Sequence[int]
) -> list[str]:
    def count_groups(links: Array, relatives: bool) -> int:
        return len(set(compute_group_codes(records, links, used, relatives)))

    notes: list[str] = []
    unlinked = np.arange(len(records))
    if duplicate_count := count_groups(unlinked, True) - count_groups(duplicates, True):
        notes.append(
            "Identical to another scan, or far more similar to it than unrelated scans are, and "
            f"kept in its fold: {format_count(duplicate_count, 'scan')}. See neurodr check."
        )
    subject_count = count_groups(unlinked, False)
    if rescan_count := len({records[scan].id for scan in used}) - subject_count:
        notes.append(f"Rescans under another ID, kept in their subject's fold: {rescan_count:,}.")
    if (subject_count := subject_count - duplicate_count) < len(used):
        notes.append(Message.info(f"The {len(used):,} scans come from {subject_count:,} subjects."))
    return notes
