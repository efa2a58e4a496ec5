"""A finished run as one figure for a paper."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from neurodr.errors import InputError
from neurodr.formatting import format_truncated_list
from neurodr.options import parse_pairs
from neurodr.report.caveats import format_accuracy_lines
from neurodr.report.figures import Chart
from neurodr.report.findings import load_findings
from neurodr.report.labels import apply_display_names
from neurodr.report.locations import build_component_names
from neurodr.report.maps import BrainMap, build_overlap_map, load_eigenimage_maps
from neurodr.report.paper import MapPanel, save_figure
from neurodr.report.paper_views import Cuts, build_map_panels
from neurodr.report.renderers.brain import BrainRenderer
from neurodr.report.renderers.montage import FULL, STRIP
from neurodr.report.renderers.overlays import build_overlay
from neurodr.report.target_figures import (
    build_baseline_chart,
    build_prediction_chart,
    build_target_maps,
)
from neurodr.results.files import EIGENIMAGES, OVERLAP, check_overwrite
from neurodr.results.run import Run, RunTarget

_SUFFIXES = (".pdf", ".svg", ".png", ".tif", ".tiff")
_CUT_PATTERN = re.compile(r"(?:([xyz])=)?([-+]?\d+\.?\d*)")
_MIN_WIDTH_MM, _MAX_WIDTH_MM = 80, 500
_MIN_PANEL_WIDTH_MM = 75


def plot_run(
    run: str | Path,
    output: str | Path,
    *,
    target: str | Sequence[str] | None = None,
    which: str | None = None,
    view: str | None = None,
    cuts: str | None = None,
    threshold: float | None = None,
    underlay: str | Path | None = None,
    display_name: str | Sequence[str] = (),
    map_only: bool = False,
    width: float = 180,
    overwrite: bool = False,
) -> None:
    """Draw a run's map, held-out predictions and baselines, as `neurodr plot` does.

    Parameters
    ----------
    run : path-like
        The directory of a finished run of `fit`, `apply` or `associate`.
    output : path-like
        The file to write. Its suffix gives the format: PDF, SVG, or PNG or TIFF at 300 dpi.
    target : str or sequence of str, optional
        The outcomes to draw; by default, all. The maps of several are set side by side.
    which : str, optional
        The map, such as "weights", "pattern" or "c3", or "eigenimages" for all the shared ones.
        By default, the report's first.
    view : {"slices", "glass", "surface", "chart"}, optional
        How to draw it. By default, as suits the kind of scan.
    cuts : str, optional
        Slices in mm, as "z=-10,0,10" or "x=-30,y=4,z=12".
    threshold : float, optional
        Values nearer zero are hidden.
    underlay : path-like, optional
        The anatomy to draw slices on.
    display_name : str or sequence of str
        Names of columns in the figure, each as "COLUMN=TEXT".
    map_only : bool
        Whether to leave out the predictions and the baselines.
    width : float
        The figure's width, from 80 to 500 mm.
    overwrite : bool
        Whether to replace an existing file.

    References
    ----------
    .. [1] Abraham A, et al. (2014). Machine learning for neuroimaging with scikit-learn.
       Frontiers in Neuroinformatics 8, 14.

    Examples
    --------
    >>> plot_run("runs/spca", "figure.pdf", view="glass")  # doctest: +SKIP
    """
    output = Path(output)
    _validate_options(output, threshold, width, overwrite)
    source = _load_run(run, display_name)
    targets = _select_targets(source, target)
    maps = _select_maps(source, targets, which)
    maps = {heading: _apply_threshold(brain_map, threshold) for heading, brain_map in maps.items()}
    if len(maps) > 1 and which != EIGENIMAGES:  # Outcomes share their slices, to be comparable.
        weights = [build_overlay(brain_map).slice_weights for brain_map in maps.values()]
        shared = np.sum([weight / weight.sum() for weight in weights], axis=0)
        maps = {key: replace(brain_map, slice_weights=shared) for key, brain_map in maps.items()}
    brain, slices = BrainRenderer.from_run(source, underlay), _parse_cuts(cuts) if cuts else None
    slice_count = STRIP if which == EIGENIMAGES else FULL
    accuracy_charts: list[Chart] = []
    if len(maps) == len(targets) == 1 and not map_only:
        builders = build_prediction_chart, build_baseline_chart
        accuracy_charts += filter(None, (build(source, targets[0]) for build in builders))
    panels, charts = [], []
    for heading, brain_map in maps.items():
        # The chart of the predictions states the accuracy, if there is one.
        lines = heading.splitlines()[: 1 if accuracy_charts else None]
        for panel in build_map_panels(brain, brain_map, view, slices, slice_count):
            if isinstance(panel, MapPanel):
                panels.append(replace(panel, heading="\n".join(lines)))
            else:
                charts.append(replace(panel, notes=(f"{'; '.join(lines)}.", *panel.notes)))
    output.parent.mkdir(parents=True, exist_ok=True)
    column_count = min(len(maps), int(width // _MIN_PANEL_WIDTH_MM))
    save_figure(panels, charts + accuracy_charts, width / 25.4, column_count, output)


def _validate_options(output: Path, threshold: float | None, width: float, overwrite: bool) -> None:
    if output.suffix.lower() not in _SUFFIXES:
        raise InputError(f"{output} must end in one of {', '.join(_SUFFIXES)}.")
    check_overwrite(output, overwrite)
    if threshold is not None and not threshold >= 0:
        raise InputError(f"--threshold must be a number >= 0, got {threshold}.")
    if not _MIN_WIDTH_MM <= width <= _MAX_WIDTH_MM:
        raise InputError(f"--width must be {_MIN_WIDTH_MM} to {_MAX_WIDTH_MM} mm, got {width}.")


def _load_run(directory: str | Path, display_name: str | Sequence[str]) -> Run:
    run = Run.read(directory)
    if run.kind not in ("fit", "apply", "associate"):
        raise InputError(
            f"{directory} was written by {run.kind}, and plot draws fit, apply or associate. "
            "See its figures directory."
        )
    names = parse_pairs(_to_list(display_name), "--display-name")
    labels = [target.label for target in run.targets]
    labels += [term for target in run.targets for term in run.get_adjustment_terms(target)]
    for column in names:
        if not any(re.search(rf"(?<!\w){re.escape(column)}(?!\w)", label) for label in labels):
            raise InputError(
                f"--display-name: {column} is not an outcome or covariate of this run, which has "
                f"{format_truncated_list(dict.fromkeys(labels), 20) or 'none'}."
            )
    return apply_display_names(run, names)


def _to_list(option: str | Sequence[str] | None) -> list[str]:
    return [option] if isinstance(option, str) else list(option or ())


def _select_targets(run: Run, option: str | Sequence[str] | None) -> list[RunTarget]:
    by_name = {target.name: target for target in run.targets}
    for name in (names := _to_list(option)):
        if name not in by_name:
            available = format_truncated_list(by_name, 20) or "none"
            raise InputError(f"--target {name}: choose one of this run's outcomes: {available}.")
    return [by_name[name] for name in dict.fromkeys(names or by_name)]


def _select_maps(run: Run, targets: list[RunTarget], which: str | None) -> dict[str, BrainMap]:
    """Return the map named `which` of each of `targets`, or a shared map, by its heading."""
    eigenimages = load_eigenimage_maps(run)
    names = build_component_names(run, eigenimages) if eigenimages else {}
    if run.kind == "apply":
        eigenimages = [entry.add_notes("From the training cohort.") for entry in eigenimages]
    eigenimages = [brain_map for brain_map in eigenimages if not brain_map.is_empty]
    # Each choice maps its headings to its maps.
    choices: dict[str, dict[str, BrainMap]] = {}
    leading: dict[str, BrainMap] = {}
    for target in targets:
        heading = "\n".join([target.label, *format_accuracy_lines(run, target)])
        for name, brain_map in build_target_maps(run, target, load_findings(run, target)).items():
            choices.setdefault(name, {})[heading] = brain_map
            leading.setdefault(heading, brain_map)
    choices |= {entry.title: {names[entry.title]: entry} for entry in eigenimages}
    table = run.get_table("components")
    shared = set(table["component"][~table["target"].isin([entry.name for entry in run.targets])])
    if gallery := {names[entry.title]: entry for entry in eigenimages if entry.title in shared}:
        choices[EIGENIMAGES] = gallery
    for counts in run.iter_maps(OVERLAP):
        choices[OVERLAP] = {"": build_overlap_map(counts)}
    if not choices:
        raise InputError(f"{run.directory} has no map to draw.")
    if which is None:
        return leading or next(iter(choices.values()))
    if which not in choices:
        available = format_truncated_list(choices, 30)
        raise InputError(f"--map: this run has no map {which!r}. Choose from {available}.")
    return choices[which]


def _apply_threshold(brain_map: BrainMap, threshold: float | None) -> BrainMap:
    """Hide the columns of `brain_map` whose absolute value is below `threshold`."""
    if not threshold:
        return brain_map
    magnitudes = np.abs(brain_map.values)
    if threshold > magnitudes.max():
        raise InputError(
            f"--threshold {threshold:g} hides the whole map, which reaches {magnitudes.max():.3g}."
        )
    is_visible = magnitudes >= threshold
    supported = None if brain_map.supported is None else brain_map.supported & is_visible
    brain_map = replace(brain_map, values=brain_map.values * is_visible, supported=supported)
    return brain_map.add_notes(f"Values nearer zero than {threshold:g} are hidden.")


def _parse_cuts(text: str) -> Cuts:
    """Parse `--cuts`. A number without a letter is on the previous axis, or z at first."""
    cuts, axis = [], "z"
    for item in text.replace(" ", "").lower().split(","):
        if not (match := _CUT_PATTERN.fullmatch(item)):
            raise InputError(f"--cuts {text!r}: write slices in mm, as z=-10,0,10 or x=-30,y=4.")
        axis = match[1] or axis
        cuts.append(("xyz".index(axis), float(match[2])))
    return cuts
