"""Which class of a diagnosis is the case."""

import re
from collections.abc import Sequence
from shlex import quote
from typing import Any

from neurodr.errors import InputError
from neurodr.formatting import join_with_and

_CONTROL_LABELS = {
    *("cn", "cu", "hc", "hv", "nc", "nl", "td", "tdc", "ctl", "ctrl", "con", "cont"),
    *("control", "controls", "healthy", "normal", "intact", "unimpaired", "volunteer"),
    *("healthy control", "healthy controls", "normal control", "healthy volunteer"),
    *("cognitively normal", "cognitively unimpaired", "normal cognition", "typically developing"),
    *("neurotypical", "nondemented", "non demented", "unaffected"),
    *("n", "no", "false", "absent", "neg", "negative"),
}
# Each scale runs from least to most affected. Two labels are compared only on one scale.
_SCALES = (
    (
        {"smc", "scd", "sci"},
        {"emci", "early mci"},
        {"mci", "amci", "mild cognitive impairment"},
        {"lmci", "late mci"},
        {"ad", "dementia", "demented", "alzheimer", "alzheimers", "alzheimers disease"},
    ),
    (
        {"stable", "smci", "mci s", "mci nc", "mcinc", "stable mci"},
        {"converter", "converted", "pmci", "cmci", "mci c", "mcic", "mci p", "progressive mci"},
    ),
    ({"f", "female", "woman", "women"}, {"m", "male", "man", "men"}),
)


def format_class(value: object) -> str:
    """Return a class as a table spells it: 2 rather than 2.0."""
    return f"{value:g}" if isinstance(value, float) else str(value)


def infer_case(classes: Sequence[Any], column: str) -> Any:
    """Return the case among the two `classes` of `column`; raise InputError if it is ambiguous.

    Labels are matched whole. Of two numeric codes, the greater is the case.
    """
    first, second = labels = [format_class(value).casefold() for value in classes]
    if all(re.fullmatch(r"-?\d+(\.\d+)?", label) for label in labels):
        return max(classes, key=float)
    is_first, is_second = _is_less_affected(second, first), _is_less_affected(first, second)
    if is_first != is_second:
        return classes[is_second]
    choices = " or ".join(f"--case {quote(f'{column}={value}')}" for value in classes)
    raise InputError(
        f"{column} has the classes {join_with_and(map(repr, classes))}, and their labels do not "
        f"show which is the case. Add {choices}."
    )


def find_class(name: str, classes: Sequence[Any], column: str) -> Any:
    """Return the one of `classes` that `--case column=name` selects."""
    matches = [value for value in classes if name in (format_class(value), str(value))]
    matches = matches or [x for x in classes if format_class(x).casefold() == name.casefold()]
    if len(matches) != 1:
        labels = ", ".join(map(format_class, classes))
        raise InputError(f"--case {column}={name}: expected one of its classes, {labels}.")
    return matches[0]


def _is_less_affected(label: str, other: str) -> bool:
    """Return whether `label` is a control, the negation of `other`, or earlier on a scale."""
    if label.endswith("-") and other == label[:-1] + "+":
        return True
    label, other = (
        " ".join(re.findall(r"\w+", re.sub("['’]", "", x).replace("_", " ")))
        for x in (label, other)
    )
    negations = [prefix + other for prefix in ("non", "non ", "un", "no ", "not ", "without ")]
    if other in _CONTROL_LABELS:
        return False
    if label in _CONTROL_LABELS or label in negations:
        return True
    if (stem := re.fullmatch(r"(.+) neg(ative)?", label)) is not None:
        return other in (f"{stem[1]} pos", f"{stem[1]} positive")
    return any(
        label in stage and other in later
        for scale in _SCALES
        for index, stage in enumerate(scale)
        for later in scale[index + 1 :]
    )
