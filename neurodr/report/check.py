"""The page of `neurodr check`. Unlike a report, it names subjects and files."""

from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from neurodr.cohort.check import CheckResult, Distribution
from neurodr.errors import InputError
from neurodr.formatting import capitalize_first, format_count, format_truncated_list
from neurodr.report import charts
from neurodr.report.check_text import sort_exclusions_by_severity
from neurodr.report.document import (
    Block,
    Bullets,
    Collapsible,
    TableBlock,
    Verdict,
    format_column,
    write_page,
)
from neurodr.report.figures import Chart, FigureWriter
from neurodr.report.maps import BrainMap, build_mask_map, build_overlap_map
from neurodr.report.renderers.brain import BrainRenderer
from neurodr.report.renderers.montage import FULL
from neurodr.report.renderers.overlays import CATEGORY_COLOURS
from neurodr.report.sections.diagnostics import summarize_exclusions
from neurodr.results.files import check_overwrite, make_safe_filename
from neurodr.spaces.csv_files import write_table

_MAX_NAMES_PER_REASON = 500


def resolve_page_path(output: Path, overwrite: bool) -> Path:
    """Return `output` if it ends in .html, and otherwise check.html inside it."""
    page_path = output if output.suffix.lower() == ".html" else output / "check.html"
    for path in page_path, _get_inclusion_path(page_path):
        check_overwrite(path, overwrite)
    return page_path


def write_check_files(result: CheckResult, page_path: Path, underlay: Path | None = None) -> None:
    """Write the page to `page_path`, and the table of every scan and row beside it."""
    figures, inclusion_path = FigureWriter(output_directory=None), _get_inclusion_path(page_path)
    sections: dict[str, Iterable[Block]] = {
        "Answer": _build_summary_section(result),
        "Matching": _build_matching_section(result, inclusion_path.name),
        "Columns": (_build_distribution(column, figures) for column in result.distributions),
        "Scans": _build_scan_section(result.scans, figures),
        "Mask and atlas": _build_mask_section(result, underlay, figures),
    }
    subtitle = "This page names participants and their files. Share it only as you would the data."
    try:
        page_path.parent.mkdir(parents=True, exist_ok=True)
        if result.inclusion is not None:
            write_table(result.inclusion, inclusion_path)
        write_page(page_path, "Check of a cohort", subtitle, sections)
    except OSError as error:
        raise InputError(f"{page_path} cannot be written: {error.strerror}.") from None


def _get_inclusion_path(page_path: Path) -> Path:
    return page_path.with_name(f"{page_path.stem}_cohort.csv")


def _build_summary_section(result: CheckResult) -> Iterator[Block]:
    if result.problems:
        headline = f"A fit would be refused: {format_count(len(result.problems), 'problem')}."
        yield Verdict("bad", headline, result.problems)
    else:
        sentences = [
            f"It would use {result.n_used:,} of {format_count(result.n_found, 'scan')}, "
            f"from {result.n_people:,} subjects."
        ]
        if result.memory_bytes:
            sentences.append(f"It needs about {result.memory_bytes / 1e9:.1f} GB of memory.")
        yield Verdict("good", "A fit would accept this cohort.", sentences)
    yield Bullets(result.notes)


def _build_matching_section(result: CheckResult, inclusion_filename: str) -> Iterator[Block]:
    if result.inclusion is None:
        return
    excluded = sort_exclusions_by_severity(result)
    yield from summarize_exclusions(excluded if len(excluded) else result.inclusion)
    for reason, rows in excluded.groupby("reason", sort=False):
        names = [
            Path(row.image).name if row.image else f"{row.id} ({row.table}, row {row.row})"
            for row in rows.itertuples()
        ]
        yield Collapsible(
            f"{capitalize_first(str(reason))} ({len(rows):,})",
            [format_truncated_list(names, _MAX_NAMES_PER_REASON)],
        )
    yield f"Every scan and table row is listed in {inclusion_filename}, beside this page."
    if result.rescans:
        yield Collapsible(
            f"IDs that are kept in one fold ({format_count(len(result.rescans), 'group')})",
            [Bullets([", ".join(ids) for ids in result.rescans])],
        )


def _build_distribution(column: Distribution, figures: FigureWriter) -> Block:
    """Return the histogram of `column`, or only its caption if it has no value."""
    caption = f"{column.name} ({column.role}): {column.format_summary()}."
    for meaning, counts in (("missing", column.codes), ("their bound", column.censored)):
        if counts:
            listed = ", ".join(f"{text} ({count:,})" for text, count in counts.items())
            caption += f" Read as {meaning}: {listed}."
    if (values := column.values.dropna()).empty:
        return caption
    draw = partial(charts.plot_distribution, values=values, name=column.name)
    stem = f"distribution_{make_safe_filename(column.name)}"
    return figures.save_chart(Chart(stem, caption, draw, height=2))


def _build_scan_section(scans: pd.DataFrame | None, figures: FigureWriter) -> Iterator[Block]:
    if scans is None or scans.empty:
        return
    flagged = scans["flag"] != ""
    caption = "Each scan inside the mask. One far from the rest may be misregistered or rescaled."
    draw = partial(charts.plot_scan_similarity, scans=scans, flagged=flagged)
    yield figures.save_chart(Chart("scans", caption, draw))
    if flagged.any():
        cells = {
            "Image": format_column(scans[flagged], "image"),
            "Why": format_column(scans[flagged], "flag"),
        }
        yield TableBlock("unlike_scans", "The scans that are unlike the rest.", cells)
    else:
        yield "No scan is unlike the rest."


def _build_mask_section(
    result: CheckResult, underlay: Path | None, figures: FigureWriter
) -> Iterator[Block]:
    if (space := result.space) is None:
        return
    image, atlas = result.mean_image, result.atlas
    mean = image.get_fdata().reshape((*image.shape, 1)[:3]) if image else None
    brain = BrainRenderer(space, mean, atlas, underlay)
    brain_maps = [build_mask_map(space)]
    if result.overlap is not None:
        brain_maps.append(build_overlap_map(result.overlap))
    if atlas:
        labelled, ranks = atlas.labels != 0, np.unique(atlas.labels, return_inverse=True)[1]
        caption = (
            f"The atlas: {format_count(len(atlas.names), 'region')} over {labelled.mean():.0%} of "
            "the mask. Their edges should follow the anatomy."
        )
        codes = labelled * (ranks % len(CATEGORY_COLOURS) + 1)
        brain_maps.append(BrainMap(codes, "", "atlas", "", caption, scale="regions"))
    for brain_map in brain_maps:
        yield from brain.render_pictures(brain_map, FULL, figures)
