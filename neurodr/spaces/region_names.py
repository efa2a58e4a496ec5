"""The parser of hemispheres in file names, and of hemisphere, region and measure in labels."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from neurodr.spaces import region_conventions as conventions

_ABCD_NAME = re.compile(conventions.ABCD_PREFIX, re.IGNORECASE)
_ABCD_REGIONS = {code: name for name, codes in conventions.ABCD_CODES.items() for code in codes}
_KNOWN_REGIONS = "|".join([*conventions.ABCD_CODES, *conventions.REGION_ALIASES])

# In decreasing order of certainty. A file name may hold other letters as part of a subject ID,
# so only these delimited markers count there.
_DELIMITED_MARKERS = [
    re.compile(rf"(?<![A-Za-z0-9])(?:{pattern})(?![A-Za-z0-9])")
    for pattern in ("(?<=hemi-)[LR]", "[lr]h", "(?i:[lr]h|left|right)", "[LR]")
]
_REGION_MARKERS = [
    *_DELIMITED_MARKERS,
    re.compile(r"(?<![A-Za-z0-9])[lr](?![A-Za-z0-9])"),  # insula_l
    re.compile(r"(?<![A-Za-z])(?:[lr]h|left|right)(?=[A-Z])|(?:Left|Right)(?![a-z])"),  # lhCortex
    re.compile(rf"(?i)(?<![a-z0-9])(?:left|right|[lr]h?)(?=(?:{_KNOWN_REGIONS})(?![a-z]))"),  # Lhip
    re.compile(r"(?<![A-Za-z0-9])(?:lL(?=_)|rR(?=_)|[lr](?=[A-Z])(?!CB[FV]))"),  # lSupFroGy
    re.compile(r"(?<=[a-z]{3})[LR](?![A-Za-z0-9])"),  # InsulaL
]
_ABCD_MARKERS = [*_DELIMITED_MARKERS, re.compile(r"[lr]h(?![a-z])|(?<=_aa)[lr]$", re.IGNORECASE)]
_WORD = re.compile(r"[A-Z]?[^\W\d_A-Z]+|[A-Z]+(?![a-z])|\d+")
_MEASURES = {
    measure: re.compile(rf"\b(?:{pattern})\b")
    for measure, pattern in conventions.MEASURE_PATTERNS.items()
}


class RegionName(NamedTuple):
    """The parts of a region's name, spelled alike whichever pipeline wrote it."""

    hemisphere: str  # "L", "R", or "" for neither or both
    region: str  # lower case without punctuation; FreeSurfer's name for its own regions
    measure: str  # a key of `MEASURE_PATTERNS`, or "" if the name states none


def split_file_hemisphere(text: str) -> tuple[str, str]:
    """Return the hemisphere ("L", "R" or "") in a file name, and `text` with `*` in its place."""
    for marker in _DELIMITED_MARKERS:
        if matches := list(marker.finditer(text)):
            match = matches[-1]
            return _get_hemisphere(match[0]), f"{text[: match.start()]}*{text[match.end() :]}"
    return "", text


def split_hemisphere(name: str) -> tuple[str, str]:
    """Return the hemisphere ("L", "R" or "") in a region's `name`, and `name` with `*` for it.

    A name that states both hemispheres, as that of a connection does, has none.
    """
    hemisphere, template = "", name
    for marker in _ABCD_MARKERS if _ABCD_NAME.match(name) else _REGION_MARKERS:
        hemispheres = set(map(_get_hemisphere, marker.findall(template)))
        if not hemisphere and len(hemispheres) > 1:
            break
        if len(hemispheres) == 1 and hemisphere in ("", *hemispheres):
            hemisphere, template = hemispheres.pop(), marker.sub("*", template)
    return hemisphere, template


@lru_cache(maxsize=2**16)
def parse_region_name(name: str) -> RegionName:
    """Parse `name` as FreeSurfer, ANTs, ENIGMA, CAT12, ABCD or UK Biobank writes it.

    Examples
    --------
    >>> parse_region_name("Mean thickness of entorhinal (left hemisphere)")
    RegionName(hemisphere='L', region='entorhinal', measure='thickness')
    """
    hemisphere, template = split_hemisphere(re.sub(conventions.VISIT_SUFFIX, "", name, flags=re.I))
    text = " ".join(_WORD.findall(template)).lower().replace("accumbens area", "accumbens")
    measure = ""
    for candidate, pattern in _MEASURES.items():
        text, match_count = pattern.subn("", text)
        measure = measure or (candidate if match_count else "")
    filler_words, aliases = conventions.FILLER_WORDS, conventions.REGION_ALIASES
    if _ABCD_NAME.match(name):
        filler_words, aliases = filler_words | conventions.ABCD_FILLER_WORDS, _ABCD_REGIONS
    text = " ".join(word for word in text.split() if word not in filler_words)
    region = re.sub(r"(?<!\d) | (?!\d)", "", text)  # Numbers stay apart: "1 1" is not "11".
    return RegionName(hemisphere, aliases.get(region, region), measure)


def is_known_region(name: str) -> bool:
    """Return whether `name` is a Desikan-Killiany parcel or a FreeSurfer subcortical structure."""
    return parse_region_name(name).region in conventions.ABCD_CODES


def find_region_candidates(names: Sequence[str], candidates: Sequence[str]) -> list[list[int]]:
    """For each of `names`, list the indices of the `candidates` that can mean the same.

    The first of these levels that has a match decides: the same text apart from case; the same
    hemisphere, region and measure; the same hemisphere and region where either states no measure.
    """
    by_text: dict[str, list[int]] = defaultdict(list)
    by_region: dict[tuple[str, str], list[tuple[int, str]]] = defaultdict(list)
    for index, candidate in enumerate(candidates):
        by_text[candidate.casefold()].append(index)
    if any(name.casefold() not in by_text for name in names):
        for index, (hemisphere, region, measure) in enumerate(map(parse_region_name, candidates)):
            by_region[hemisphere, region].append((index, measure))

    def find_by_parts(name: str) -> list[int]:
        hemisphere, region, measure = parse_region_name(name)
        entries = by_region.get((hemisphere, region), []) if region else []
        return [index for index, other in entries if other == measure] or [
            index for index, other in entries if not (other and measure)
        ]

    return [by_text.get(name.casefold()) or find_by_parts(name) for name in names]


def match_region_names(names: Sequence[str], candidates: Sequence[str]) -> list[int]:
    """Match `names` one to one with `candidates`, and return each one's index there.

    The index is -1 for a name with no match, with several, or whose match another name also has.
    """
    matches = find_region_candidates(names, candidates)
    claim_counts = Counter(index for indices in matches for index in indices)

    def is_unambiguous(name: str, index: int) -> bool:
        return claim_counts[index] == 1 or candidates[index].casefold() == name.casefold()

    return [
        indices[0] if len(indices) == 1 and is_unambiguous(name, indices[0]) else -1
        for name, indices in zip(names, matches, strict=True)
    ]


def _get_hemisphere(marker: str) -> str:
    return marker[0].upper()
