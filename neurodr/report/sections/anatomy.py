"""The sentences, tables and figures of each target's anatomical findings, and the viewer."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pandas as pd

from neurodr.formatting import (
    capitalize_first,
    format_count,
    format_decimal,
    format_integer,
    format_p_clause,
    format_p_value,
    format_percent,
    format_significant,
    format_truncated_list,
)
from neurodr.inference.verdict import NO_EVIDENCE
from neurodr.report.document import (
    MAX_TABLE_ROWS,
    Block,
    Bullets,
    Collapsible,
    TableBlock,
    Viewer,
    ViewerLink,
    format_column,
    format_interval_column,
)
from neurodr.report.figures import FigureWriter
from neurodr.report.findings import Finding, FindingSet, TargetFindings, load_findings
from neurodr.report.labels import describe_direction, get_target_details
from neurodr.report.locations import Row, format_peak
from neurodr.report.maps import TOP_PERCENT, BrainMap
from neurodr.report.renderers.brain import BrainRenderer
from neurodr.report.renderers.montage import FULL
from neurodr.report.renderers.viewer import build_viewer_data
from neurodr.report.renderers.volume import VolumeRenderer
from neurodr.report.sections.accuracy import add_target_heading
from neurodr.report.target_figures import build_target_maps
from neurodr.results.run import MEASURE_NAMES, Run, RunTarget

_MAX_LISTED_PER_DIRECTION = 3
_MAX_LEGEND_ENTRIES = 60


@dataclass(frozen=True)
class TargetAnatomy:
    """A target's findings and maps, and which of them the summary presents."""

    target: RunTarget
    findings: TargetFindings
    maps: dict[str, BrainMap]
    is_reported: bool  # False for a model without evidence, and for a frozen model

    @classmethod
    def load(cls, run: Run, target: RunTarget) -> TargetAnatomy:
        findings = load_findings(run, target)
        has_evidence = run.get_method_metrics(target)["verdict"] != NO_EVIDENCE
        maps = build_target_maps(run, target, findings)
        return cls(target, findings, maps, has_evidence and run.kind != "apply")

    @property
    def listed_set(self) -> FindingSet | None:
        """The set whose findings the summary lists."""
        return next((entry for entry in self.findings.sets if entry.supported), None)

    @property
    def summary_map_names(self) -> list[str]:
        """The leading map, and that of the listed findings."""
        if not (self.is_reported and self.maps):
            return []
        listed = [self.listed_set.map_name] if self.listed_set else []
        return list(dict.fromkeys([next(iter(self.maps)), *listed]))


def describe_findings(run: Run, anatomy: TargetAnatomy) -> Iterator[str | Bullets]:
    """Yield the summary's sentences on where the images are associated with the target."""
    if (listed := anatomy.listed_set) is None:
        yield "No location passed a corrected test or was shown to be stable, so none is named."
        return
    yield from _list_findings(run, anatomy.target, listed)
    for other in anatomy.findings.sets:
        if other is not listed and (direction := other.widespread_direction):
            clause = _count_findings(run, anatomy.target, other, direction)
            yield f"The effect is widespread. {clause}."
        elif other is not listed and other.source == "regions" and other.supported:
            names = format_truncated_list(finding.location for finding in other.supported)
            yield (
                f"The model's stable regions ({names}) are what it uses, and not necessarily where "
                "the effect is largest."
            )


def build_maps_section(
    run: Run, anatomies: Sequence[TargetAnatomy], brain: BrainRenderer, figures: FigureWriter
) -> Iterator[Block]:
    for anatomy in anatomies:
        model_blocks: list[Block] = []
        regional_blocks: list[Block] = []
        for finding_set in anatomy.findings.sets:
            # The tests of single regions are valid whether or not the model predicts.
            blocks = regional_blocks if finding_set.source == "region_effects" else model_blocks
            if finding_set.map_name not in anatomy.summary_map_names:
                # A chart of a table's regions would repeat the table below it.
                brain_map = anatomy.maps[finding_set.map_name]
                blocks += brain.render_pictures(brain_map, FULL, figures, charts=False)
            if finding_set.findings:
                blocks.append(_build_findings_table(run, anatomy, finding_set))
        model_blocks += _render_region_legend(run, anatomy.target, brain, figures)
        model_blocks += _render_other_maps(anatomy, brain, figures)
        if model_blocks and not anatomy.is_reported:
            summary = "The maps of a model that did not predict"
            if run.kind == "apply":
                summary = "The training cohort's maps, which are not findings in this cohort"
            model_blocks = [Collapsible(summary, model_blocks)]
        yield from add_target_heading(run, anatomy.target, [*model_blocks, *regional_blocks])
    if run.kind == "apply":
        yield "To learn whether the anatomy replicates, fit this cohort too, and compare the runs."


def build_viewer_section(brain: BrainRenderer, maps: Sequence[BrainMap]) -> Iterator[Block]:
    """Yield the interactive viewer of the first volume among the measures."""
    for panel in brain.panels:
        if not isinstance(panel.renderer, VolumeRenderer):
            continue
        if parts := [part for part in map(panel.extract_map, maps) if not part.is_empty]:
            data = build_viewer_data(
                panel.renderer, brain.atlas.names if brain.atlas else {}, parts
            )
            yield Viewer(data)
            if (count := len(data["maps"])) < len(parts):
                yield f"To keep this file small, the viewer holds {count} of {len(parts)} maps."
            return


def build_viewer_link(row: Row, map_title: str) -> ViewerLink | str:
    """Return the peak of `row`, linked to the viewer if it is a voxel."""
    if not (text := format_peak(row)) or pd.notna(row.get("peak_vertex")):
        return text
    return ViewerLink(text, map_title, tuple(float(row[f"peak_{axis}"]) for axis in "xyz"))


def _count_findings(run: Run, target: RunTarget, finding_set: FindingSet, direction: str) -> str:
    """Return a clause that counts the supported findings in `direction`."""
    count = sum(finding.direction == direction for finding in finding_set.supported)
    extent = format_count(count, finding_set.noun)
    if finding_set.source == "region_effects":
        extent = (
            f"{count:,} of {format_count(len(finding_set.findings), 'region')}, each taken alone"
        )
    return f"{describe_direction(run, target, direction)} in {extent} ({finding_set.criterion})"


def _list_findings(run: Run, target: RunTarget, finding_set: FindingSet) -> Iterator[str | Bullets]:
    """Group the supported findings by direction, and only then truncate each group."""
    supported = finding_set.supported
    prefix = "The effect is widespread. " if finding_set.widespread_direction else ""
    for direction in dict.fromkeys(finding.direction for finding in supported):
        group = [finding for finding in supported if finding.direction == direction]
        suffix = ", most strongly" if len(group) > _MAX_LISTED_PER_DIRECTION else ""
        yield f"{prefix}{_count_findings(run, target, finding_set, direction)}{suffix}:"
        listed = group[:_MAX_LISTED_PER_DIRECTION]
        yield Bullets([_describe_finding(finding, finding_set) for finding in listed])
        prefix = ""
    faded_count = len(finding_set.findings) - len(supported)
    if faded_count and finding_set.source != "region_effects":
        faded = format_count(faded_count, f"other {finding_set.noun}")
        yield f"Below that standard, and faded in the maps: {faded}."


def _describe_finding(finding: Finding, finding_set: FindingSet) -> str:
    statistics = [f"{finding_set.effect_name} = {_format_effect(finding, finding_set)}"]
    if pd.notna(finding.p_value):
        statistics.append(f"corrected {format_p_clause(finding.p_value)}")
    return f"{finding.location}: {', '.join(statistics)}"


def _format_effect(finding: Finding, finding_set: FindingSet) -> str:
    is_correlation = finding_set.effect_name == "r"
    return (format_decimal if is_correlation else format_significant)(finding.effect)


def _build_findings_table(run: Run, anatomy: TargetAnatomy, finding_set: FindingSet) -> TableBlock:
    target, leading = anatomy.target, finding_set.select_leading(MAX_TABLE_ROWS)
    findings = list(dict.fromkeys([*leading, *finding_set.findings]))
    rows = pd.DataFrame([finding.row for finding in findings])
    rows = rows.assign(direction=[finding.direction for finding in findings])
    directions = [
        describe_direction(run, target, "none" if finding.is_inconclusive else finding.direction)
        for finding in findings
    ]
    header = next((text.subject for text in directions if text.subject != "There is"), "Direction")
    effects = [_format_effect(finding, finding_set) for finding in findings]
    effect_header = finding_set.effect_name
    if len(effect_header) > 1:  # A symbol keeps its case.
        effect_header = capitalize_first(effect_header)
    elif effect_header == "r":
        effect_header, effects = "r (95% interval)", format_interval_column(rows, "r")
    effect_size = {"d": "Cohen's d", "r": "Partial r"}.get(
        get_target_details(run, target).get("effect_size", ""), "Effect size"
    )
    fold_count = run.get_scored_predictions(target)["fold"].nunique()
    model = "with the covariates" if run.get_covariates(target) else "alone"
    is_regional = finding_set.source == "region_effects"
    is_cluster_table = finding_set.source == "clusters"
    return TableBlock(
        f"{finding_set.source}_{target.stem}",
        _format_table_caption(anatomy, finding_set),
        {
            capitalize_first(finding_set.noun): [finding.location for finding in findings],
            header: [text.predicate for text in directions],
            effect_header: effects,
            effect_size: format_column(rows, "effect_size", format_decimal) * is_cluster_table,
            "Corrected p": [format_p_value(finding.p_value) for finding in findings],
            "Meets the criterion": [
                "yes" if finding.is_supported else "no"
                for finding in findings
                if finding_set.criterion
            ],
            "Peak x, y, z (mm)": [
                build_viewer_link(finding.row, finding_set.base_map.title) for finding in findings
            ],
            "Selected in resamples": format_column(rows, "stability", format_percent),
            "Step": format_column(rows, "step", format_integer),
            "Probability of selection": format_column(rows, "probability", format_percent),
            "Selected in": format_column(
                rows, "folds_chosen", lambda count: f"{count:.0f} of {fold_count} folds"
            ),
            "Resamples that selected it": format_column(
                rows, "bootstrap_frequency", format_percent
            ),
            f"Held-out {MEASURE_NAMES[target.measure]} {model}": (
                format_column(rows, target.measure, format_decimal) if is_regional else []
            ),
        },
        rows,
    )


def _format_table_caption(anatomy: TargetAnatomy, finding_set: FindingSet) -> str:
    label = anatomy.target.label
    caption = {
        "clusters": f"The {finding_set.noun}s of the map for {label}.",
        "regions": f"The regions selected for {label}, with the correlation of each one's mean.",
        "region_effects": finding_set.base_map.caption,
    }[finding_set.source]
    if finding_set.source == "clusters" and anatomy.findings.maps.is_top_percent:
        caption = f"The main {finding_set.noun}s in the strongest {TOP_PERCENT}% of the map."
    if not finding_set.criterion:
        return f"{caption} They describe the map, and are not tests."
    return f"{caption} The criterion is {finding_set.criterion}."


def _render_region_legend(
    run: Run, target: RunTarget, brain: BrainRenderer, figures: FigureWriter
) -> Iterator[Block]:
    """Yield the figure that identifies each selected region by its colour."""
    if not run.selects_regions or run.kind == "apply" or run.atlas is None:
        return
    if (selected := run.get_selected_regions(target).head(_MAX_LEGEND_ENTRIES)).empty:
        yield "No region was selected."
        return
    codes = pd.Index(selected["label"]).get_indexer(run.atlas.labels) + 1
    legend = tuple(f"{step}. {name}" for step, name in enumerate(selected["name"], start=1))
    caption = f"The regions selected for {target.label}, in order of entry."
    stem = f"regions_{target.stem}"
    brain_map = BrainMap(codes, "", stem, "", caption, scale="regions", legend=legend)
    yield from brain.render_pictures(brain_map, FULL, figures)


def _render_other_maps(
    anatomy: TargetAnatomy, brain: BrainRenderer, figures: FigureWriter
) -> Iterator[Block]:
    """Yield the maps that no table describes. Maps of p-values are left to the viewer."""
    described = {"t", *(finding_set.map_name for finding_set in anatomy.findings.sets)}
    for name, brain_map in anatomy.maps.items():
        is_leading = name in anatomy.summary_map_names
        if name not in described and not is_leading and brain_map.scale != "positive":
            # `plot --map` charts a table's other maps; each would add a tenth to a run's time.
            is_first = name == next(iter(anatomy.maps))
            yield from brain.render_pictures(brain_map, FULL, figures, charts=is_first)
