"""The names of columns and of directions, shared by sentences, tables and figures."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from neurodr.formatting import capitalize_first, get_model_label, join_with_and
from neurodr.results.run import Run, RunTarget

_FLAG_VALUES = {"true", "false", "yes", "no", "0", "1"}
_MAX_MODEL_LABEL_LENGTH = 26


@dataclass(frozen=True)
class DirectionText:
    """A clause in two parts. A table has `subject` in its header and `predicate` in its cells."""

    subject: str
    predicate: str

    def __str__(self) -> str:
        return f"{self.subject} {self.predicate}"


def apply_display_names(run: Run, overrides: Mapping[str, str] | None = None) -> Run:
    """Return a copy of `run` whose targets' labels use its display names and `overrides`."""
    names = (run.record.get("display_names") or {}) | dict(overrides or {})
    renamed = Run(run.directory, run.record | {"display_names": names})
    renamed.targets = [_rename_target(renamed, target) for target in renamed.targets]
    return renamed


def replace_column_names(run: Run, text: str) -> str:
    """Replace each whole column name in `text` by its display name."""
    if not (names := run.record.get("display_names")):
        return text
    alternatives = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    return re.sub(rf"(?<!\w)(?:{alternatives})(?!\w)", lambda match: names[match[0]], text)


def list_label_definitions(target: RunTarget) -> list[str]:
    """Return the definition of a binary target's display name, which could hide its coding."""
    is_renamed = target.binary and " = " not in target.label
    return [f"“{target.label}” means {target.classes[1]}."] if is_renamed else []


def join_column_names(run: Run, columns: list[str]) -> str:
    return join_with_and([replace_column_names(run, column) for column in columns])


def format_model_label(run: Run, target: RunTarget, model: str) -> str:
    """Return the name of the row `model` of metrics.csv. Covariates may derive from the images."""
    if model == run.method and (label := run.details.get("model_label")):
        return capitalize_first(label)
    if not (covariates := run.get_covariates(target)):
        return capitalize_first(get_model_label(model))
    if model != "covariates":  # Every model includes the covariates, so none is "alone".
        return capitalize_first(get_model_label(model).removesuffix(" alone"))
    label = f"{join_column_names(run, covariates)} alone"
    return label if len(label) <= _MAX_MODEL_LABEL_LENGTH else "Covariates alone"


def get_target_details(run: Run, target: RunTarget) -> dict[str, Any]:
    return run.details.get("targets", {}).get(target.name, {})


def describe_image_increase(run: Run) -> str:
    """Return what an increase of the scans' values means, as the subject of a sentence."""
    if run.record.get("scan_change"):
        return "Higher yearly changes"
    return "Damage" if run.lesions else "Higher values"


def describe_direction(run: Run, target: RunTarget, direction: str) -> DirectionText:
    """Describe an association whose `direction` is "positive", "negative" or "none"."""
    details = get_target_details(run, target)
    if direction == "none":
        if details.get("statistic") == "f":
            return DirectionText("Values", f"vary with {target.label}")
        return DirectionText("There is", "no clear direction")
    if (phrase := details.get(f"{direction}_effect")) and details["kind"] != "slope":
        subject = "Damage is" if run.lesions else "Values are"
        return DirectionText(subject, replace_column_names(run, phrase))
    subject = describe_image_increase(run)
    verb = "go" if subject.endswith("s") else "goes"
    return DirectionText(f"{subject} {verb} with", f"a {target.describe_effect(direction)}")


def _rename_target(run: Run, target: RunTarget) -> RunTarget:
    """Rename the label's columns. A true/false column's name replaces all of "column = value"."""
    names = run.record["display_names"]
    case = target.label.rpartition(" = ")[2]
    # The name of a target that is one of several classes is "column=class", and so not in `names`.
    if target.binary and target.name in names and case.lower() in _FLAG_VALUES:
        return replace(target, label=names[target.name])
    return replace(target, label=replace_column_names(run, target.label))
