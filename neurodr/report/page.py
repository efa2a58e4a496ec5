"""report.html, and the figures beside it."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from neurodr.formatting import capitalize_first, get_model_label, join_with_and
from neurodr.methods.registry import NORMATIVE
from neurodr.report.compare import build_comparison_sections
from neurodr.report.document import Block, write_page
from neurodr.report.figures import FigureWriter
from neurodr.report.labels import apply_display_names
from neurodr.report.maps import load_eigenimage_maps
from neurodr.report.normative import build_normative_sections
from neurodr.report.renderers.brain import BrainRenderer
from neurodr.report.sections import anatomy, association, components, diagnostics
from neurodr.report.sections.accuracy import build_accuracy_section
from neurodr.report.sections.methods import build_methods_section, describe_sample
from neurodr.report.sections.modes import build_modes_section
from neurodr.report.sections.prognosis import build_gap_section
from neurodr.report.sections.summary import build_summary_section
from neurodr.results.run import Run


def write_report(directory: Path, record: dict[str, Any]) -> None:
    """Write the report of the run in `directory`, whose run.json is `record`."""
    run = apply_display_names(Run(directory, record))
    figures, path = FigureWriter(directory), directory / "report.html"
    if run.kind == "compare":
        names = join_with_and(entry["name"] for entry in record["runs"])
        write_page(path, "Runs side by side", names, build_comparison_sections(run, figures))
    else:
        build_sections = build_normative_sections if run.method == NORMATIVE else _build_sections
        subtitle = f"{describe_sample(run)} · {run.space.n_features:,} {run.space.nouns[1]}"
        write_page(path, _format_title(run), subtitle, build_sections(run, figures))
    figures.write_charts()


def _format_title(run: Run) -> str:
    title = capitalize_first(get_model_label(run.method))
    if run.kind == "associate":
        title = f"Tests at every {run.space.nouns[0]}"
    if run.targets:
        title += f" for {join_with_and(target.label for target in run.targets)}"
    return f"{title}, in a new cohort" if run.kind == "apply" else title


def _build_sections(run: Run, figures: FigureWriter) -> dict[str, Iterable[Block]]:
    brain, is_applied = BrainRenderer.from_run(run), run.kind == "apply"
    anatomies = [anatomy.TargetAnatomy.load(run, target) for target in run.targets]
    # A frozen model's eigenimages belong to the report of its fit.
    eigenimages = load_eigenimage_maps(run) if run.kind == "fit" else []
    target_maps = [brain_map for entry in anatomies for brain_map in entry.maps.values()]
    charted_targets = {entry.target for entry in anatomies if not entry.summary_map_names}
    return {
        "Modes": build_modes_section(run, brain, figures),
        "Answer": build_summary_section(run, anatomies, brain, figures),
        "Training maps" if is_applied else "Where": anatomy.build_maps_section(
            run, anatomies, brain, figures
        ),
        "Data": association.build_cluster_data_section(run, figures),
        "Accuracy": build_accuracy_section(run, figures, charted_targets),
        "Gap": build_gap_section(run, figures),
        "Eigenimages": components.build_eigenimage_section(run, eigenimages, brain, figures),
        "Embedding": components.build_embedding_section(run, brain, figures),
        "Viewer": anatomy.build_viewer_section(
            brain, [] if is_applied else target_maps + eigenimages
        ),
        "Stability": components.build_stability_section(run, eigenimages, brain, figures),
        "Subjects": association.build_demographics_section(run),
        "Cohort": diagnostics.build_cohort_section(run, brain, figures),
        "Tests": diagnostics.build_regression_section(run),
        "Fit": diagnostics.build_tuning_section(run, figures) if run.kind == "fit" else [],
        "Methods": build_methods_section(run),
    }
