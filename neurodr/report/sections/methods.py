"""The methods text, rendered from the steps that a run recorded."""

from collections.abc import Iterator

from neurodr import __version__
from neurodr.formatting import format_count, join_with_and
from neurodr.options import to_path_list
from neurodr.report.bibliography import list_references
from neurodr.report.document import Block, Quotation
from neurodr.report.steps.base import StepText, render_step
from neurodr.results.run import Run

# By the value of `ExclusionReason`. None of them quotes a value of the user's table.
_EXCLUSION_LABELS = {
    "not_a_subject": "not a subject's scan",
    "no_id": "no subject ID",
    "duplicate_row": "duplicate record",
    "conflicting_rows": "conflicting records",
    "no_row": "no clinical record",
    "no_row_at_visit": "no clinical record at the visit",
    "other_visit": "another visit",
    "outside_window": "no visit near the scan",
    "not_nearest_scan": "another scan nearer the visit",
    "condition": "inclusion criteria not met",
    "missing_value": "missing outcome or covariate",
    "missing_measure": "missing imaging measure",
    "not_baseline_scan": "not the baseline scan",
    "prior_event": "event before the scan",
    "insufficient_follow_up": "insufficient follow-up",
    "corrupt_scan": "failed quality control",
}


def build_methods_section(run: Run) -> Iterator[Block]:
    """Yield the methods paragraph, a paragraph of details, and their references."""
    summary, details = render_methods(run)
    yield "One click selects a paragraph. Add how the images were acquired and registered."
    references = "\n".join(list_references(f"{summary} {details}"))
    yield from map(Quotation, filter(None, [summary, details, references]))


def render_methods(run: Run) -> tuple[str, str]:
    """Return the main paragraph and the paragraph of details, in the order that the steps ran."""
    # The details of `apply` are those of the training cohort's fit.
    method_steps = [] if run.kind == "apply" else run.details.get("steps", [])
    steps = [*run.record.get("steps", []), *method_steps, *run.record.get("evaluation_steps", [])]
    texts = [StepText(" ".join(_describe_data(run)))]
    texts += map(render_step, steps)
    return (
        " ".join(dict.fromkeys(text.summary for text in texts if text.summary)),
        " ".join(dict.fromkeys(text.details for text in texts if text.details)),
    )


def describe_sample(run: Run) -> str:
    """Return the numbers of scans and of subjects or groups, as a phrase."""
    scans, group_count = format_count(run.record["n_scans"], "scan"), run.record["n_people"]
    if group_column := run.record.get("group"):
        return f"{scans} in {format_count(group_count, 'group')} by {group_column}"
    return f"{scans} of {format_count(group_count, 'subject')}"


def _describe_data(run: Run) -> Iterator[str]:
    """Yield the sentences on the sample, its exclusions and the atlas."""
    space = run.space
    measures = f" of {join_with_and(space.blocks)}" if len(space.blocks) > 1 else ""
    yield (
        f"We analysed {describe_sample(run)} with neurodr {__version__}, "
        f"at {space.n_features:,} {space.nouns[1]}{measures}."
    )
    if exclusions := {k: n for k, n in run.record.get("exclusions", {}).items() if n}:
        counts = "; ".join(
            f"{_EXCLUSION_LABELS.get(reason, reason.replace('_', ' '))}: {count:,}"
            for reason, count in exclusions.items()
        )
        yield f"We excluded {format_count(sum(exclusions.values()), 'other scan')} ({counts})."
    if run.kind != "apply" and run.atlas and (atlas_name := _get_atlas_name(run)):
        yield f"The atlas was {atlas_name} ({format_count(len(run.atlas.names), 'region')})."


def _get_atlas_name(run: Run) -> str:
    """Return the file names given to --atlas, without their directories; empty if none."""
    paths = to_path_list(run.get_options("cohort").get("atlas"))
    return join_with_and(path.name for path in paths) if paths else ""
