"""The diagnostic sections: regression tests, tuning, the selection path and the cohort."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from neurodr.formatting import format_integer, format_p_value, format_significant
from neurodr.report import charts
from neurodr.report.document import (
    Block,
    Bullets,
    TableBlock,
    format_column,
    format_interval_column,
    format_range_column,
)
from neurodr.report.figures import Chart, FigureWriter
from neurodr.report.maps import build_mask_map, build_overlap_map
from neurodr.report.renderers.brain import BrainRenderer
from neurodr.report.renderers.montage import FULL
from neurodr.results.files import OVERLAP
from neurodr.results.run import Run


def build_regression_section(run: Run) -> Iterator[Block]:
    held_out_note = (
        " A component that was fitted to an outcome is tested on held-out scans or not at all: "
        "where no test is valid, the cells are empty."
    )
    for target in run.targets:
        if (rows := run.get_table("regression", target)).empty:
            continue
        # The tests of the whole model and of its own component come first, in a long table too.
        rows = rows.iloc[np.argsort(rows["std_error"].notna().to_numpy(), kind="stable")]
        caption = (
            f"Tests for {target.label}. Each estimate is conditional on the other terms, so its "
            f"sign may differ from that of the association.{held_out_note * (run.kind == 'fit')}"
        )
        if target.survival:
            caption += " Hazard ratios are per standard deviation, or per unit of a covariate."
            if (rows["test"] == "held-out, beyond shared").any():
                caption += " The outcome's own component has its hazard ratio taken alone."
        yield TableBlock(
            f"regression_{target.stem}",
            caption,
            {
                "Term": format_column(rows, "term"),
                "Estimate": format_column(rows, "estimate", format_significant),
                "95% interval": format_range_column(rows, "ci_low", "ci_high"),
                "Hazard ratio": format_interval_column(rows, "hazard_ratio"),
                "p": format_column(rows, "p_value", format_p_value),
                "Corrected p": format_column(rows, "p_adjusted", format_p_value),
                "Test": format_column(rows, "test"),
            },
            rows,
        )


def build_tuning_section(run: Run, figures: FigureWriter) -> Iterator[Block]:
    for target in run.targets:
        if len(path := run.get_table("path", target)):
            regions = run.get_selected_regions(target)
            selected = dict(zip(regions["label"], regions["name"], strict=True))
            is_cross_validated = run.get_options("method").get("criterion") == "cv"
            criterion = "Cross-validated error" if is_cross_validated else "BIC"
            caption = (
                f"The path for {target.label}. The ring and the dashed line mark the chosen step; "
                "the regions in it are coloured as on the brain."
            )
            draw = partial(
                charts.plot_region_path, path=path, selected=selected, criterion=criterion
            )
            yield figures.save_chart(Chart(f"path_{target.stem}", caption, draw, panels=2))
        elif len(rows := run.get_table("tuning", target)):
            caption = (
                f"Tuning for {target.label} within the training scans; the ring marks the choice. "
                "An error of 1 is that of the covariates alone."
            )
            draw = partial(charts.plot_tuning_curves, rows=rows)
            panels = rows["parameter"].nunique()
            yield figures.save_chart(Chart(f"tuning_{target.stem}", caption, draw, panels=panels))
    if "converged" in run.details:
        folds = [fold.get("converged", True) for fold in run.record.get("fold_details") or []]
        status = "converged" if run.details["converged"] else "DID NOT converge"
        yield (
            f"The fit to all scans {status}"
            + f"; the fits of {sum(folds)} of {len(folds)} folds converged" * bool(folds)
            + ". What each fit chose is in run.json."
        )


def build_cohort_section(run: Run, brain: BrainRenderer, figures: FigureWriter) -> Iterator[Block]:
    yield Bullets(run.record.get("routine_notes", []))
    yield from summarize_exclusions(run.get_table("cohort"))
    counts = next(run.iter_maps(OVERLAP), None)
    brain_map = build_mask_map(run.space) if counts is None else build_overlap_map(counts)
    yield from brain.render_pictures(brain_map, FULL, figures)


def summarize_exclusions(inclusion: pd.DataFrame) -> Iterator[Block]:
    """Yield the counts of each exclusion reason in `inclusion`, without identifying anyone."""
    if inclusion.empty:
        return
    excluded = inclusion[~inclusion["used"].astype(bool)]
    if excluded.empty:
        yield "No scan and no table row was excluded."
        return
    is_scan = excluded["image"].fillna("").ne("")
    kinds = pd.DataFrame({"scans": is_scan, "rows": ~is_scan})
    counts = kinds.groupby(excluded["reason"], sort=False).sum()
    yield TableBlock(
        "left_out",
        "What was excluded, and why.",
        {
            "Reason": list(counts.index),
            "Scans": [format_integer(number) if number else "" for number in counts["scans"]],
            "Table rows without a scan": [format_integer(n) if n else "" for n in counts["rows"]],
        },
    )
