"""The sections on a fit's components: shared eigenimages, embeddings and their stability."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from neurodr.formatting import format_decimal, format_p_value, format_percent
from neurodr.inference.verdict import ALPHA
from neurodr.report import charts
from neurodr.report.document import Block, TableBlock, format_column, format_interval_column
from neurodr.report.figures import Chart, FigureWriter
from neurodr.report.labels import describe_direction, join_column_names
from neurodr.report.locations import build_component_names
from neurodr.report.maps import BrainMap
from neurodr.report.renderers.brain import BrainRenderer
from neurodr.report.renderers.montage import FULL
from neurodr.report.sections.anatomy import build_viewer_link
from neurodr.results.files import AXES, STABILITY, STABILITY_SIGN
from neurodr.results.run import Run, RunTarget

_MAX_CHARTED_EFFECTS = 30
_MAX_NAME_LENGTH = 30


def build_eigenimage_section(
    run: Run, maps: Sequence[BrainMap], brain: BrainRenderer, figures: FigureWriter
) -> Iterator[Block]:
    """Yield one figure of all the shared eigenimages, and their effects on each target.

    `maps` has one map for each row of components.csv.
    """
    table = run.get_table("components")
    is_shared = ~table["target"].isin([target.name for target in run.targets]).to_numpy()
    if not maps or not is_shared.any():
        return
    names = build_component_names(run, maps)
    gallery = [
        replace(brain_map, title=names[brain_map.title])
        for brain_map, shared in zip(maps, is_shared, strict=True)
        if shared and not brain_map.is_empty
    ]
    caption = "The shared eigenimages, each on its own scale."
    yield from brain.render_galleries(gallery, "eigenimages", "Loading", caption, figures)
    for target in run.targets:
        yield from _build_component_effects(run, target, names, figures)
    rows = table.to_dict("records")
    stability = " Stability is the Dice overlap with refits to resamples." * ("stability" in table)
    yield TableBlock(
        "components",
        f"The eigenimages, and the variance that each adds to those before it.{stability}",
        {
            "Eigenimage": list(names.values()),
            "Fitted to": format_column(table, "target"),
            "Extent": format_column(table, "mask_fraction", format_percent),
            "Variance explained": format_column(table, "variance_explained", format_percent),
            "Peak x, y, z (mm)": [build_viewer_link(row, row["component"]) for row in rows],
            "Stability": format_column(table, "stability", format_decimal),
        },
        table,
    )


def build_embedding_section(
    run: Run, brain: BrainRenderer, figures: FigureWriter
) -> Iterator[Block]:
    if not run.embeds:
        return
    scores, observed, terms = run.get_scores(), *map(run.get_table, ("observed", "regression"))
    notes: tuple[str, ...] = ()
    # An axis has no test exactly if an outcome supervised it.
    if run.kind == "fit" and len(terms) and terms["test"][terms["term"] == "c1"].isna().any():
        notes = ("The targets supervised this embedding, so they separate even in noise.",)
        yield f"{notes[0]} Judge the method by its held-out accuracy."
    panel_count = int(np.clip(scores.shape[1] - 1, 1, 2))
    draw = partial(charts.plot_embedding, scores=scores)
    chart = Chart("embedding", "Each scan in the embedding.", draw, panels=panel_count, notes=notes)
    targets = [target for target in run.targets if target.name in observed]
    for target in targets:
        outcome = observed[target.name].to_numpy(float)
        classes = ("others", target.label) if target.binary else ()
        target_chart = replace(
            chart,
            stem=f"embedding_{target.stem}",
            caption=f"Each scan in the embedding, coloured by {target.label}.",
            draw=partial(draw, outcome=outcome, name=target.label, classes=classes),
        )
        yield figures.save_chart(target_chart)
    if not targets:
        yield figures.save_chart(chart)
    for axis, values in zip(range(1, panel_count + 2), run.iter_maps(AXES), strict=False):
        caption = f"Along axis c{axis}: the mean scan of the top third minus that of the bottom."
        brain_map = BrainMap(values, "", f"axis_c{axis}", "Difference", caption)
        yield from brain.render_pictures(brain_map, FULL, figures)


def build_stability_section(
    run: Run, maps: Sequence[BrainMap], brain: BrainRenderer, figures: FigureWriter
) -> Iterator[Block]:
    """Yield the stability of each of the eigenimages `maps` over resamples, if it was measured."""
    yield from _build_region_stability_tables(run)
    if all(brain_map.values.all() for brain_map in maps):
        stem, style = STABILITY_SIGN, BrainMap(np.empty(0), "", "", "Mean sign", scale="sign")
        caption = "The mean sign of each eigenimage over refits to resamples of the subjects."
    else:
        stem, style = STABILITY, BrainMap(np.empty(0), "", "", "Selected in", scale="fraction")
        caption = f"How often each {run.space.nouns[0]} was selected in refits to resamples."
    stability_maps = [
        replace(style, values=values, title=brain_map.title)
        for brain_map, values in zip(maps, run.iter_maps(stem), strict=False)
    ]
    for target in run.targets:
        if stability_maps and len(rows := run.get_table("components", target).index) == 1:
            target_map = replace(
                stability_maps[rows[0]],
                stem=f"stability_{target.stem}",
                caption=f"For {target.label}. {caption}",
            )
            yield from brain.render_pictures(target_map, FULL, figures)
    if len(stability_maps) > len(run.targets):
        yield from brain.render_galleries(stability_maps, "stability", style.unit, caption, figures)


def _build_component_effects(
    run: Run, target: RunTarget, names: dict[str, str], figures: FigureWriter
) -> Iterator[Block]:
    """Yield the chart and table of component_effects.csv; `names` is keyed by component."""
    rows = run.get_table("component_effects", target)
    if rows.empty or (rows := rows.dropna(subset="r")).empty:
        return
    rows = rows.sort_values("r", key=abs, ascending=False, kind="stable")
    labels, is_significant = list(rows["component"].map(names)), rows["p_fwe"] <= ALPHA
    terms = run.get_adjustment_terms(target)
    adjusted = f", adjusted for {join_column_names(run, terms)}" if terms else ""
    caption = f"Each eigenimage's score against {target.quantity}{adjusted}, one at a time."
    stem = f"component_effects_{target.stem}"
    draw = partial(
        charts.plot_intervals,
        rows=rows.head(_MAX_CHARTED_EFFECTS),
        names=[_truncate_end(label) for label in labels[:_MAX_CHARTED_EFFECTS]],
        measure="r",
        label=f"Correlation with {target.quantity}",
        highlighted=is_significant.to_numpy()[:_MAX_CHARTED_EFFECTS],
    )
    notes = (f"Blue: family-wise p ≤ {ALPHA} over {len(rows)} eigenimages{adjusted}.",)
    height = 0.7 + 0.16 * min(len(rows), _MAX_CHARTED_EFFECTS)
    yield figures.save_chart(Chart(stem, caption, draw, height, notes=notes))
    directions = np.where(is_significant, np.where(rows["r"] > 0, "positive", "negative"), "none")
    yield TableBlock(
        stem,
        caption,
        {
            "Eigenimage": labels,
            "Higher scores go with": [
                describe_direction(run, target, direction).predicate for direction in directions
            ],
            "r (95% interval)": format_interval_column(rows, "r"),
            "p": format_column(rows, "p_value", format_p_value),
            "Family-wise p": format_column(rows, "p_fwe", format_p_value),
        },
        rows,
    )


def _truncate_end(name: str) -> str:
    """Keep the start of an eigenimage's `name`, which has its leading region."""
    return name if len(name) <= _MAX_NAME_LENGTH else f"{name[: _MAX_NAME_LENGTH - 1]}…"


def _build_region_stability_tables(run: Run) -> Iterator[Block]:
    for target in run.targets:
        rows: pd.DataFrame = run.get_table("region_stability", target)
        if "probability" not in rows or (rows := rows[rows["probability"] > 0]).empty:
            continue
        rows = rows.sort_values("probability", ascending=False)
        bound = run.details["targets"][target.name]["false_selections"]
        yield TableBlock(
            f"region_stability_{target.stem}",
            f"How often each region was among the first selected for {target.label} in random "
            "halves of the cohort, which is not the probability that its effect is real. On "
            f"average, at most {bound:.2g} unrelated regions reach "
            f"{run.details['stability_threshold']:.0%}. A true region's neighbour, or one that "
            "cancels its noise, may reach it too.",
            {
                "Region": format_column(rows, "name"),
                "Probability of selection": format_column(rows, "probability", format_percent),
                "Selected": format_column(rows, "selected", lambda flag: "yes" if flag else "no"),
                "Selected in resamples": format_column(rows, "bootstrap_frequency", format_percent),
            },
            rows,
        )
