"""The modes of sparse PLS: how many hold, and each one's anatomy and loadings."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from neurodr.formatting import (
    capitalize_first,
    format_decimal,
    format_p_clause,
    format_p_value,
    join_with_and,
)
from neurodr.inference.modes import HOLDS, NOT_TESTED
from neurodr.outcomes.base import MIN_SUBJECTS
from neurodr.report.document import Block, TableBlock, Tone, Verdict, format_column
from neurodr.report.figures import Chart, FigureWriter
from neurodr.report.locations import compute_region_fractions
from neurodr.report.map_charts import plot_mode_loadings
from neurodr.report.maps import BrainMap, load_eigenimage_maps
from neurodr.report.renderers.brain import BrainRenderer
from neurodr.results.run import Run


def build_modes_section(run: Run, brain: BrainRenderer, figures: FigureWriter) -> Iterator[Block]:
    """Yield the verdict on the modes, one figure of them all, and their tests."""
    modes, loadings = run.get_table("modes"), run.get_table("target_loadings")
    if modes.empty:
        return
    maps, rows = load_eigenimage_maps(run), modes.to_dict("records")
    held_count = int((modes["verdict"] == HOLDS).sum())
    is_tested = (modes["verdict"] != NOT_TESTED).any()
    titles = [
        f"Mode {row['mode']}: r = {format_decimal(row['r'])}, {format_p_clause(row['p_value'])}"
        if is_tested
        else f"Mode {row['mode']}: {NOT_TESTED}"
        for row in rows
    ]
    sentences = [
        _describe_mode(run, loadings[loadings["mode"] == row["mode"]], brain_map, title)
        for row, brain_map, title in zip(rows[:held_count], maps, titles, strict=False)
        if len(loadings)
    ]
    gallery = [
        replace(brain_map, title=title, supported=(brain_map.values != 0) & (index < held_count))
        for index, (brain_map, title) in enumerate(zip(maps, titles, strict=False))
    ]
    caption = "Each mode's eigenimage. Positive weights go with a higher weighted sum of scores."
    pictures = list(brain.render_galleries(gallery, "modes", "Weight", caption, figures))
    if len(loadings):
        pictures.append(figures.save_chart(_build_loading_chart(run, loadings, held_count)))
    if not is_tested:
        requirement = (
            f"{MIN_SUBJECTS} new subjects, other than controls, with each score"
            if run.kind == "apply"
            else "--folds that each hold out several subjects"
        )
        yield Verdict("neutral", f"The modes were not tested: that needs {requirement}.", [])
        yield from pictures
        return
    headline = _format_headline(run, held_count, len(modes))
    failure_tone: Tone = "bad" if run.kind == "apply" else "neutral"
    yield Verdict("good" if held_count else failure_tone, headline, sentences)
    yield from pictures
    yield TableBlock(
        "modes",
        "Each mode in subjects that its fit did not see. The p-value tests whether it adds a "
        "dimension to the earlier modes, and is corrected for testing them in order.",
        {
            "Mode": format_column(modes, "mode"),
            "Subjects": format_column(modes, "n"),
            "r": format_column(modes, "r", format_decimal),
            "p": format_column(modes, "p_value", format_p_value),
            "Verdict": format_column(modes, "verdict"),
        },
        modes,
    )


def _format_headline(run: Run, held_count: int, mode_count: int) -> str:
    where = "in the new cohort" if run.kind == "apply" else "in held-out subjects"
    if not held_count:
        return f"No mode links the scans to these scores {where}."
    if held_count > 1:
        return f"{held_count} of {mode_count} modes hold {where}: the scores' anatomy dissociates."
    if mode_count == 1:
        return f"The one mode that was fitted holds {where}."
    return f"One mode holds {where}: there is no evidence that the scores differ in their anatomy."


def _describe_mode(run: Run, loadings: pd.DataFrame, brain_map: BrainMap, title: str) -> str:
    """Name the scores whose intervals exclude zero, and the regions of each sign of weight."""
    labels = loadings["target"].map({target.name: target.label for target in run.targets})
    sides = {"higher": loadings["loading_low"] > 0, "lower": loadings["loading_high"] < 0}
    scores = [f"{word} {join_with_and(labels[side])}" for word, side in sides.items() if side.any()]
    regions = [
        f"{word} values in {join_with_and(names)}"
        for word, sign in (("higher", 1), ("lower", -1))
        if (names := _name_regions(run, np.maximum(sign * brain_map.values, 0), brain_map.values))
    ]
    if not scores:
        return f"{title}. No score's loading is distinguishable from zero."
    anatomy = " and ".join(regions) or "A higher score on its eigenimage"
    contrast = ", relative to the earlier modes" * bool(loadings["mode"].iloc[0] > 1)
    return f"{title}. {capitalize_first(anatomy)}: {', and '.join(scores)}{contrast}."


def _name_regions(run: Run, part: np.ndarray, weights: np.ndarray) -> list[str]:
    """Name the main regions of `part`, unless it has under a tenth of the mass of `weights`."""
    columns = np.flatnonzero(part)
    masses = np.square(part[columns], dtype=float)
    if masses.sum() < 0.1 * np.square(weights, dtype=float).sum():
        return []
    return list(compute_region_fractions(run.atlas, columns, masses))


def _build_loading_chart(run: Run, loadings: pd.DataFrame, held_count: int) -> Chart:
    labels = [target.label for target in run.targets]
    draw = partial(plot_mode_loadings, loadings=loadings, labels=labels, held_count=held_count)
    caption = (
        "Each mode's loadings on the standardised scores, with 95% bootstrap intervals. Blue marks "
        "an interval that excludes zero in a mode that holds."
    )
    return Chart(
        "target_loadings",
        caption,
        draw,
        0.9 + 0.22 * len(labels),
        panels=loadings["mode"].nunique(),
    )
