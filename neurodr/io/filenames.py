"""Grammar of scan names: the positions at which a subject ID or a visit can occur."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from neurodr.errors import InputError
from neurodr.io.conventions import (
    ADNI_SUBJECT,
    ARCHIVE_SUBJECT_PREFIX,
    BIDS_ENTITY,
    BIDS_LABEL,
    BIDS_SUBJECT,
    FREESURFER_LONGITUDINAL_NAME,
    LONI_NAME,
    SPM_STEP_PREFIXES,
    SPM_TISSUE_PREFIX,
    VISIT_WORDS,
)

_TOKEN = re.compile(r"\d+|[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\d_A-Za-z]+")
_NUMBER = re.compile(r"\d+")
_LEADING_ZEROS = re.compile(r"(?<!\d)0+(?=\d)")
VISIT_LABEL = re.compile(
    rf"(?<![A-Za-z])ses-(?P<session>{BIDS_LABEL})|(?<![^\W_])"
    rf"(?i:bl|sc|scmri|baseline|screening|m\d{{2,3}}|(?:(?:{VISIT_WORDS})[-_]?|mr)\d\d?)"
    r"(?=[A-Z][a-z]|[\W_]|$)"
)
_RESCAN_LABEL = re.compile(
    r"(?<=[-_])((run|t)[-_]?\d\d?|d\d{4}|(rescan|retest|repeat|followup|fu)\d?|test|pre|post"
    r"|(?<=\d[-_])scan[-_]?\d\d?)(?![^\W_])",
    re.IGNORECASE,
)
# Numbers that describe the image: contrast, resolution, date, smoothing and template.
_IMAGE_PARAMETER = re.compile(
    r"(?<=[\W_])T[12](?!\d)|(?<![\d-])\d\d?(mm|k|D|T)(?![a-z\d])|\d{4}-\d\d-\d\d(_\d\d){0,3}"
    r"|(?i:fwhm|fsaverage|mni|icbm)\d+"
)
_EXPLICIT_VISIT_PREFIX = re.compile(r"ses|visit|timepoint|tp|wave")
_MAX_VISIT_COUNT = 30
VISIT_SEPARATOR = " at visit "

# A position in a name: directory depth above the file, count of preceding numbers, prefix length.
Slot = tuple[int, int, int]


class Span(NamedTuple):
    """A candidate ID: consecutive whole words and numbers in a name, with its normalised `key`."""

    key: str
    start: int
    end: int
    slot: Slot
    is_ambiguous: bool = False  # may instead be a visit, or start with a tissue class digit


@lru_cache(maxsize=2**17)  # Matching normalises each ID several times.
def normalize_id(text: str) -> str:
    """Strip case, punctuation and `sub-` from `text`, so `123_S_5678` equals `123S5678`."""
    if text.isalnum():
        return text.casefold()
    text = re.sub(r"^sub[-_](?=.)|(?<=\d)\.0$", "", text.casefold())
    return "".join(re.findall(r"[^\W_]+|(?<=\d)[\W_](?=\d)", re.sub(r"[\W_]+", "_", text)))


def strip_leading_zeros(key: str) -> str:
    """Strip the leading zeros of every number in `key`."""
    if key.isdigit():
        return key.lstrip("0") or "0"
    return _LEADING_ZEROS.sub("", key) if "0" in key else key


def compute_id_pattern(key: str) -> str:
    """Replace each number in `key` by 0, so that `p01` and `p250` have one pattern."""
    return _NUMBER.sub("0", key)


def compute_subject_keys(ids: Sequence[str]) -> list[str]:
    """Return a key for each of `ids` that its subject's rescans share, as `p7` for `p7_v2`.

    Suffixes with too many distinct values to be visits, as in `clinic_m001`, stay in the key.
    """
    suffixes = {text: _find_visit_suffixes(text) for text in ids}
    labels_by_pattern, stems_by_pattern = defaultdict(set), defaultdict(set)
    for text, matches in suffixes.items():
        for label in (strip_leading_zeros(normalize_id(match[0])) for match in matches):
            labels_by_pattern[compute_id_pattern(label)].add(label)
            stems_by_pattern[compute_id_pattern(label)].add(
                normalize_id(_remove_matches(text, matches))
            )
    serial_patterns = {
        name
        for name, labels in labels_by_pattern.items()
        if not _EXPLICIT_VISIT_PREFIX.match(name)
        and len(labels) > min(max(len(stems_by_pattern[name]), 3), _MAX_VISIT_COUNT)
    }
    if (
        {"m1", "m2"} <= labels_by_pattern["m0"]
        and "m0" not in labels_by_pattern["m0"]
        and "bl" not in labels_by_pattern
    ):
        serial_patterns.add("m0")  # Months would start at a baseline.

    def compute_key(text: str) -> str:
        visits = [
            match
            for match in suffixes[text]
            if compute_id_pattern(normalize_id(match[0])) not in serial_patterns
        ]
        return normalize_id(_parse_archive_subject(text) or _remove_matches(text, visits)) or text

    return list(map(compute_key, ids))


def _parse_archive_subject(text: str) -> str | None:
    """Return the subject in a LONI, ADNI, OASIS or FreeSurfer longitudinal scan ID, or None."""
    if loni := LONI_NAME.search(text):
        return loni["id"]
    if longitudinal := FREESURFER_LONGITUDINAL_NAME.search(text):
        return longitudinal["base"]
    prefix = ARCHIVE_SUBJECT_PREFIX.match(text)
    return prefix[0] if prefix else None


def _find_visit_suffixes(text: str) -> list[re.Match[str]]:
    """Find the visit and rescan labels after the last number of the ID `text`."""
    matches = [
        match
        for pattern in (VISIT_LABEL, _RESCAN_LABEL, BIDS_ENTITY)
        for match in pattern.finditer(text)
    ]
    if not matches:
        return []
    label = BIDS_SUBJECT.match(text)
    id_end = max([label.end() if label else 1, *(match.end() for match in _find_id_numbers(text))])
    return [match for match in matches if match.start() >= id_end or match[0].startswith("ses-")]


def _find_id_numbers(text: str) -> list[re.Match[str]]:
    """Find the numbers in `text` that are not visits, rescans or image parameters."""
    explained = _find_matched_indices(
        text, VISIT_LABEL, _RESCAN_LABEL, _IMAGE_PARAMETER, BIDS_ENTITY
    )
    return [match for match in _NUMBER.finditer(text) if match.start() not in explained]


def _find_matched_indices(text: str, *patterns: re.Pattern[str]) -> set[int]:
    return {
        index for pattern in patterns for m in pattern.finditer(text) for index in range(*m.span())
    }


def _remove_matches(text: str, matches: Sequence[re.Match[str]]) -> str:
    removed = {index for match in matches for index in range(*match.span())}
    if not removed:
        return text
    return "".join(letter for index, letter in enumerate(text) if index not in removed)


def parse_standard_id(name: str) -> str | None:
    """Return the subject ID in a LONI, ADNI or BIDS `name`, or None."""
    if loni := LONI_NAME.search(name):
        return loni["id"]
    if adni := ADNI_SUBJECT.search(name):
        return f"{adni[1]}_S_{adni[2]}"
    labels = re.findall(r"sub-[A-Za-z]*\d[A-Za-z0-9]*(?:_\d+)*(?=_[a-z]{2}|_T\d|/|$)", name)
    return labels[-1] if labels else None


def format_scan_name(subject_id: str, visit: str) -> str:
    """Join `subject_id` and `visit` as BIDS does, or by `VISIT_SEPARATOR` for a non-BIDS label."""
    label = re.sub(r"^ses-|(?<=\d)\.0$", "", visit)
    if not label:
        return subject_id
    return (
        f"{subject_id}_ses-{label}"
        if re.fullmatch(BIDS_LABEL, label)
        else f"{subject_id}{VISIT_SEPARATOR}{label}"
    )


def strip_tissue_prefix(name: str) -> str:
    """Strip an unambiguous SPM tissue prefix, such as `mwp1`, from the last part of `name`."""
    directory, slash, stem = name.rpartition("/")
    tissue = SPM_TISSUE_PREFIX.search(stem)
    if not (tissue and tissue["warped"] and SPM_STEP_PREFIXES.fullmatch(stem, 0, tissue.start())):
        return name
    rest = stem[tissue.end() :]
    return directory + slash + rest if tissue["modulated"] or rest[:1].isalpha() else name


def replace_id_with_wildcard(name: str, span: Span) -> str:
    """Replace every occurrence of the ID at `span` in `name` by `*`."""
    text, before, after = name[span.start : span.end], name[: span.start], name[span.end :]
    if ADNI_SUBJECT.search(name) and span.key.isdigit():
        return ADNI_SUBJECT.sub("*", name)
    prefix = re.split(r"[^A-Za-z]", before)[-1] if span.key.isdigit() else ""
    word = prefix + text  # a number by itself may also be a session or a run
    id_regex = r"(?:^|(?<=/)|(?<=sub-))\0(?!\d)" if word.isdigit() else r"(?<![^\W_])\0(?!\d)"
    parts = (re.sub(id_regex, f"{prefix}*", part.replace(word, "\0")) for part in (before, after))
    return "*".join(parts).replace("\0", word)


def apply_id_pattern(paths: Sequence[str], pattern: str) -> list[tuple[str, str | None]]:
    """Return the ID ("" if absent) and the `visit` group that `pattern` finds in `paths`."""
    try:
        regex = re.compile(pattern)
    except re.error as error:
        raise InputError(f"--id-pattern {pattern!r} is no regular expression: {error}.") from None
    group = "id" if "id" in regex.groupindex else min(regex.groups, 1)

    def search_path(path: str) -> tuple[str, str | None]:
        match = regex.search(path.rpartition("/")[2]) or regex.search(path)
        return (match[group] or "", match.groupdict().get("visit")) if match else ("", None)

    matches = [search_path(path) for path in paths]
    if not any(name for name, _ in matches):
        raise InputError(f"--id-pattern {pattern!r} finds nothing in names such as {paths[0]}.")
    return matches


def build_full_span(name: str) -> Span:
    return Span(normalize_id(name), 0, len(name), (0, 0, 0))


def find_id_spans(names: Sequence[str], id_patterns: Collection[str]) -> Iterator[list[Span]]:
    """Yield, for each of `names`, the spans that have one of `id_patterns`."""
    labels = [label for name in names for label in BIDS_SUBJECT.findall(name)]
    margins = (
        len(_find_common_prefix(labels)),
        len(_find_common_prefix([label[::-1] for label in labels])),
    )
    prefixes = _iter_spm_prefixes([name.rpartition("/")[2] for name in names])
    for name, (prefix_lengths, tissue) in zip(names, prefixes, strict=True):
        spans = [build_full_span(name)] if "/" in name else []
        offset = len(name) + 1
        for depth, part in enumerate(reversed(name.split("/"))):
            offset -= len(part) + 1
            starts = [0] if depth else prefix_lengths
            matches = [
                s
                for prefix_length in starts
                for s in _iter_spans(part, prefix_length, offset, depth, id_patterns)
            ]
            if tissue and not depth:
                matches = _resolve_tissue_digit(matches, tissue, offset)
            if depth and len(names) == 1:  # One name cannot show which numbers vary.
                matches = [s for s in matches if not s.key.isdigit() or s.key == normalize_id(part)]
            spans += matches
        yield _filter_spans_by_convention(name, spans, margins)


def _find_common_prefix(texts: Sequence[str]) -> str:
    """Return the common prefix of `texts`, which is that of the first and last in sorted order."""
    first, last = min(texts, default=""), max(texts, default="")
    return next(
        (first[:index] for index, letter in enumerate(first) if letter != last[index]), first
    )


def _iter_spm_prefixes(stems: Sequence[str]) -> Iterator[tuple[list[int], re.Match[str] | None]]:
    """Yield the possible SPM prefix lengths and the tissue match of each of `stems`.

    A letter counts as a processing step only if every stem has it.
    """
    matches = [SPM_TISSUE_PREFIX.search(stem) for stem in stems]
    all_have_tissue = all(matches)
    tissues = [
        tissue if tissue and (all_have_tissue or tissue["warped"]) else None for tissue in matches
    ]
    lengths_after_tissue = _list_step_prefix_lengths(
        [tissue.string[tissue.end() :] for tissue in tissues if tissue]
    )
    lengths_before_tissue = _list_step_prefix_lengths(stems)
    for tissue in tissues:
        yield (
            lengths_before_tissue + [tissue.end() + end for end in lengths_after_tissue if tissue],
            tissue,
        )


def _list_step_prefix_lengths(stems: Sequence[str]) -> list[int]:
    common_prefix = _find_common_prefix(stems)
    return [
        end
        for end in range(len(common_prefix) + 1)
        if SPM_STEP_PREFIXES.fullmatch(common_prefix[:end])
    ]


def _resolve_tissue_digit(spans: list[Span], tissue: re.Match[str], offset: int) -> list[Span]:
    """Mark or drop the `spans` that start at the digit of `tissue`.

    `swc101` may be the grey matter of subject 01 or a scan of subject 101; `mwp101` is the first.
    """
    digit = tissue.end() - 1
    overlapping = [span for span in spans if span.start == offset + digit]
    return [span for span in spans if span not in overlapping] + [
        span._replace(slot=(0, span.slot[1], digit), is_ambiguous=bool(tissue["warped"]))
        for span in overlapping
        if not tissue["modulated"]
    ]


def _iter_spans(
    part: str, prefix_length: int, offset: int, depth: int, id_patterns: Collection[str]
) -> Iterator[Span]:
    """Yield the spans of the path component `part`; after a prefix, only those that adjoin it."""
    tokens = list(_TOKEN.finditer(part, prefix_length))
    words = ["0" if token[0].isdigit() else token[0].casefold() for token in tokens]
    numbers_before = len(_NUMBER.findall(part[:prefix_length]))
    for first, token in enumerate(tokens[:1] if prefix_length else tokens):
        id_pattern = ""
        for word, last in zip(words[first:], tokens[first:], strict=True):
            id_pattern += "_0" if id_pattern[-1:] == word == "0" else word
            if id_pattern in id_patterns and _is_id_boundary(part, last.end()):
                start, end = token.start(), last.end()
                slot = (depth, numbers_before, prefix_length)
                yield Span(normalize_id(part[start:end]), offset + start, offset + end, slot)
        numbers_before += token[0].isdigit()


def _is_id_boundary(part: str, end: int) -> bool:
    """Return whether an ID can end at `end`: `P01` does in `P01T1`, but not in `P01b`."""
    rest = part[end:]
    if part[end - 1].isdigit():
        return not re.match(r"[A-Za-z]{1,2}(?![A-Za-z0-9])", rest)
    return not rest[:1].isdigit()


def _filter_spans_by_convention(
    name: str, spans: list[Span], margins: tuple[int, int]
) -> list[Span]:
    """Keep the `spans` that the naming convention of `name` allows as its ID.

    A BIDS label is the ID, apart from `margins`: the lengths of the prefix and suffix that all
    labels share, such as `ADNI` in Clinica's.
    """
    fields = [match.span(2) for match in ADNI_SUBJECT.finditer(name)]
    if loni := LONI_NAME.search(name):
        fields += [loni.span("id"), loni.span("image")]
    if fields:
        return [s for s in spans if not s.key.isdigit() or (s.start, s.end) in fields]
    if labels := [match.span(1) for match in BIDS_SUBJECT.finditer(name)]:
        cores = [(min(a + margins[0], b - 1), max(b - margins[1], a + 1)) for a, b in labels]
        return [s for s in spans if any(s.start <= start and end <= s.end for start, end in cores)]
    numbers = {span for span in spans if span.key.replace("_", "").isdigit()}
    if not numbers:
        return spans
    parameter_indices = _find_matched_indices(name, _IMAGE_PARAMETER, BIDS_ENTITY)
    visit_indices = (
        _find_matched_indices(name, VISIT_LABEL, _RESCAN_LABEL) if _find_id_numbers(name) else set()
    )
    return [
        span._replace(is_ambiguous=True)
        if span in numbers and span.start in visit_indices
        else span
        for span in spans
        if not (span in numbers and span.start in parameter_indices)
    ]
