"""The report of a normative model: calibration, deviations by group, and centile curves."""

from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
from scipy.special import bdtrik

from neurodr.cohort.reference import REFERENCE_GROUP
from neurodr.formatting import format_count, format_decimal, format_percent
from neurodr.report.document import Block, TableBlock, Verdict, format_column
from neurodr.report.figures import Chart, FigureWriter
from neurodr.report.maps import BrainMap, load_eigenimage_maps
from neurodr.report.renderers.brain import BrainRenderer
from neurodr.report.sections.components import build_eigenimage_section
from neurodr.report.sections.methods import build_methods_section
from neurodr.report.subject_charts import plot_centile_curves, plot_tail_fractions
from neurodr.results.run import Run

_CURVE_PANEL_COUNT = 4
_CALIBRATED_TAIL_FRACTIONS = (0.0125, 0.0375)


def build_normative_sections(run: Run, figures: FigureWriter) -> dict[str, Iterable[Block]]:
    """Return the sections of the page, by heading."""
    brain = BrainRenderer.from_run(run)
    eigenimages = load_eigenimage_maps(run) if run.kind == "fit" else []
    return {
        "Answer": _build_summary(run, figures),
        "Where": _build_overlap_maps(run, brain, figures),
        "Centiles": _build_centile_curves(run, figures),
        "Eigenimages": build_eigenimage_section(run, eigenimages, brain, figures),
        "Methods": build_methods_section(run),
    }


def _build_summary(run: Run, figures: FigureWriter) -> Iterator[Block]:
    groups, scans = run.get_table("deviation_groups"), run.get_table("deviations")
    sentences = [
        f"{row['group']} ({format_count(row['n'], 'scan')}): "
        f"{format_percent(row['fraction_below'])} of z scores are below −1.96, and "
        f"{format_percent(row['fraction_above'])} are above 1.96."
        for row in groups.to_dict("records")
    ]
    warnings = [note for note in run.record["notes"] if note not in run.record["routine_notes"]]
    reference = groups[groups["group"] == REFERENCE_GROUP]
    if run.kind == "apply":  # Its controls were harmonised, so they are no test of calibration.
        headline = "Scans like the model's reference have 2.5% of their z scores in each tail."
        yield Verdict("neutral", headline, sentences, warnings)
    else:
        tails = reference[["fraction_below", "fraction_above"]].iloc[0]
        is_calibrated = tails.between(*_CALIBRATED_TAIL_FRACTIONS).all()
        headline = (
            f"In held-out reference scans, {format_percent(tails.sum())} of z scores lie beyond "
            "±1.96, where 5% should."
        )
        if not is_calibrated:
            below, above = map(format_percent, tails)
            headline += f" The model is poorly calibrated: {below} are below and {above} above."
        yield Verdict("good" if is_calibrated else "bad", headline, sentences, warnings)

    draw = partial(plot_tail_fractions, scans=scans)
    caption = "Each scan's extreme z scores, with the median and quartiles of its group."
    yield figures.save_chart(Chart("deviations", caption, draw, 1 + 0.5 * len(groups), panels=2))
    yield TableBlock(
        "deviation_groups",
        "Means over the scans of each group.",
        {
            "Group": format_column(groups, "group"),
            "Scans": format_column(groups, "n"),
            "Mean z": format_column(groups, "mean_z", format_decimal),
            "Below −1.96": format_column(groups, "fraction_below", format_percent),
            "Above 1.96": format_column(groups, "fraction_above", format_percent),
        },
        groups,
    )


def _build_overlap_maps(run: Run, brain: BrainRenderer, figures: FigureWriter) -> Iterator[Block]:
    """Yield, for each tail, one figure of the fraction of each group's scans that lie in it."""
    groups = run.get_table("deviation_groups")
    for tail, limit in ("below", "−1.96"), ("above", "1.96"):
        maps = zip(groups["group"], groups["n"], run.iter_maps(f"overlap_{tail}"), strict=False)
        for index, (name, scan_count, values) in enumerate(maps):
            if name == REFERENCE_GROUP and len(groups) > 1:
                continue
            # Below this fraction, chance alone would fill the map.
            threshold = (bdtrik(0.999, scan_count, 0.025) + 1) / scan_count
            caption = (
                f"The percentage of scans in {name} whose z score is {tail} {limit}, where it is "
                "well above the expected 2.5%. The map is descriptive, and not a corrected test."
            )
            percentages = np.where(values >= min(threshold, 1), 100 * values, 0)
            unit = f"Scans {tail} {limit} (%)"
            brain_map = BrainMap(
                percentages,
                str(name),
                f"overlap_{tail}_{index + 1}",
                unit,
                caption,
                scale="positive",
            )
            yield from brain.render_pictures(brain_map, 6, figures)


def _build_centile_curves(run: Run, figures: FigureWriter) -> Iterator[Block]:
    """Yield the curves of the features whose median changes most, relative to its spread."""
    curves = run.get_table("centile_curves")
    if curves.empty:
        return
    by_feature = curves.assign(width=curves["centile_84"] - curves["centile_16"]).groupby("feature")
    changes = by_feature["centile_50"].agg(np.ptp) / by_feature["width"].mean()
    features = changes.nlargest(_CURVE_PANEL_COUNT).index
    draw = partial(
        plot_centile_curves, curves={name: by_feature.get_group(name) for name in features}
    )
    caption = (
        "The reference's median, and its 16th to 84th and 2.5th to 97.5th centiles, for the "
        "features that change most. centile_curves.csv has all of them."
    )
    yield figures.save_chart(Chart("centile_curves", caption, draw, 2.2, panels=len(features)))
