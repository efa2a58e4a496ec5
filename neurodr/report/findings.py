"""One record of each anatomical finding, from which its sentence, table row and figure derive."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd

from neurodr.arrays import Array
from neurodr.association.clusters import (
    build_cluster_table,
    describe_peaks,
    find_local_peaks,
    label_clusters,
)
from neurodr.formatting import format_significant
from neurodr.inference.verdict import ALPHA
from neurodr.report.labels import get_target_details
from neurodr.report.locations import Row, compute_region_fractions, describe_cluster
from neurodr.report.maps import (
    CORRECTIONS,
    MIN_SIGNIFICANT_LOGP,
    BrainMap,
    TargetMaps,
    build_signed_map,
    get_cluster_correction,
    load_component_maps,
    load_target_maps,
    select_leading_indices,
)
from neurodr.results.files import STABILITY
from neurodr.results.run import Run, RunTarget
from neurodr.spaces.stacked import get_measure_spaces

_PEAK_TEST_NOTE = "A cluster's p-value tests its peak, not its extent."
_MAX_UNTESTED_CLUSTERS = 8
_MIN_SELECTION_FREQUENCY, _MIN_RESAMPLES = 0.75, 10


@dataclass(frozen=True, eq=False)
class Finding:
    """A cluster or a region, and its association with one target."""

    location: str
    columns: Array  # its indices in the space
    direction: str  # "positive", "negative" or "none"
    effect: float
    p_value: float  # corrected; NaN if it was not tested
    is_supported: bool  # whether it meets the criterion of its set
    row: Row  # its row of the run's CSV file

    @property
    def is_inconclusive(self) -> bool:
        """Whether it has a direction that was tested, and is not supported."""
        return self.direction != "none" and self.p_value > ALPHA and not self.is_supported


@dataclass(frozen=True, eq=False)
class FindingSet:
    """The findings of one analysis, which share a criterion and a map."""

    source: Literal["clusters", "regions", "region_effects"]  # the table that they come from
    map_name: str  # for `plot --map`
    noun: str  # what one finding is: "cluster" or "region"
    findings: list[Finding]  # strongest first
    effect_name: str
    criterion: str  # what a supported finding meets, with any correction; empty if untested
    base_map: BrainMap  # without significance
    is_thresholded: bool = False  # whether the criterion is a test of each value of the map
    critical_value: float | None = None  # of that test, if it has one

    @property
    def supported(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.is_supported]

    @property
    def widespread_direction(self) -> str | None:
        """The direction of the supported findings, if they are most of all the regions."""
        counts = Counter(finding.direction for finding in self.supported)
        majority = (key for key, count in counts.items() if 2 * count > len(self.findings))
        return next(majority, None) if self.source == "region_effects" else None

    def select_leading(self, count: int) -> list[Finding]:
        """Select up to `count` findings: supported ones first, grouped by direction."""
        directions = pd.factorize(np.array([finding.direction for finding in self.findings]))[0]
        supported = np.array([finding.is_supported for finding in self.findings], bool)
        indices = select_leading_indices(directions, supported, count)
        order = np.lexsort([(directions * supported)[indices], ~supported[indices]])
        return [self.findings[index] for index in indices[order]]

    def build_map(self) -> BrainMap:
        """Return the map with the supported findings outlined and the criterion in its notes."""
        if not self.criterion:
            return self.base_map.add_notes("This map is descriptive: no part of it was tested.")
        supported = np.zeros(len(self.base_map.values), bool)
        for finding in self.supported:
            supported[finding.columns] = True
        brain_map = replace(self.base_map, supported=supported)
        if not supported.any():
            return brain_map.add_notes(f"All faded: no {self.noun} meets {self.criterion}.")
        brain_map = brain_map.add_notes(f"Outlined: {self.criterion}. The rest is faded.")
        if not self.is_thresholded:
            is_tested_at_peak = self.noun == "cluster" and self.supported[0].p_value <= ALPHA
            return brain_map.add_notes(*[_PEAK_TEST_NOTE] * is_tested_at_peak)
        threshold = self.critical_value or float(np.abs(brain_map.values[supported]).min())
        meaning = "the critical value" if self.critical_value else "the weakest significant value"
        note = f"Marked on the scale: {meaning}, {format_significant(threshold)}."
        return replace(brain_map, threshold=threshold).add_notes(note)


@dataclass(frozen=True)
class TargetFindings:
    maps: TargetMaps
    sets: list[FindingSet]  # the one that the report leads with first


def load_findings(run: Run, target: RunTarget) -> TargetFindings:
    """Load the maps and findings of `target`. Those of `apply` are the training cohort's maps."""
    maps = load_target_maps(run, target)
    if run.kind == "apply":
        return TargetFindings(maps, [])
    is_table = all(space.kind == "features" for space in get_measure_spaces(run.space).values())
    # On a table, an association's own tests are already those of the regions.
    regional = None if is_table and run.kind == "associate" else _load_region_effects(run, target)
    if run.selects_regions:
        modelled = _load_selected_regions(run, target, regional)
    else:
        modelled = _load_clusters(run, target, maps)
    sets = [finding_set for finding_set in (modelled, regional) if finding_set]
    # Regions that a model picks from a brain-wide effect are examples of it, and not the result.
    if (modelled and regional and regional.supported) and (
        ((is_table or run.selects_regions) and not modelled.supported)
        or (run.selects_regions and regional.widespread_direction)
    ):
        sets.reverse()
    return TargetFindings(maps, sets)


def describe_correction(run: Run, target: RunTarget) -> str:
    """Return the criterion of significance of an association, with its correction."""
    correction = get_cluster_correction(run)
    name = CORRECTIONS[correction]
    if get_target_details(run, target).get("statistic") == "f":
        name = name.replace("maximum t", "maximum F")
    error_rate = "false discovery rate" if correction == "fdr" else "family-wise p"
    return f"{error_rate} ≤ {ALPHA} by {name}{_describe_multiplicity(run)}"


def _describe_multiplicity(run: Run) -> str:
    if (test_count := run.details.get("n_tests", 1)) == 1:
        return ""
    return f", corrected across {test_count} {'tests' if run.details['formula'] else 'outcomes'}"


def _get_direction(effect: float) -> str:
    return "positive" if effect > 0 else "negative"


def _load_clusters(run: Run, target: RunTarget, maps: TargetMaps) -> FindingSet | None:
    """Load the clusters of the main map; on a table, each is one region."""
    if maps.main is None:
        return None
    is_association, details = run.kind == "associate", get_target_details(run, target)
    table = run.get_table("clusters", target)
    if not is_association and (maps.is_top_percent or table.empty):
        table = build_cluster_table(
            maps.selected, run.space, run.atlas, max_count=_MAX_UNTESTED_CLUSTERS
        )
    labels = run.load_target_map(target, "cluster_labels")
    labels = label_clusters(maps.selected, run.space.graph) if labels is None else labels
    labels = np.where(labels <= len(table), labels, 0).astype(int)
    map_name, base_map = next(iter(maps.by_kind.items()))
    if map_name == "eigenimage":
        for frequency in load_component_maps(run, target, STABILITY):
            means = pd.Series(frequency).groupby(labels).mean()
            table = table.assign(stability=table["cluster"].map(means))
    p_column, critical_value = "p_fwe", None
    if is_association:
        statistic = maps.by_kind.get("f") or maps.by_kind["t"]
        base_map = replace(base_map, values=statistic.values, stem=f"significant_{target.stem}")
        correction = get_cluster_correction(run)
        p_column = "p_fdr" if correction == "fdr" else "p_fwe"
        critical_value = details["t_threshold"] if correction == "fwe" else None
        criterion, supported = describe_correction(run, target), np.ones(len(table), bool)
    else:
        criterion, supported = _choose_cluster_criterion(run, target, table)
    members, sizes = pd.Series(labels).groupby(labels).indices, run.space.sizes
    peaks: dict[int, list[Row]] = {}
    for peak in _load_peaks(run, target, maps, labels).to_dict("records"):
        peaks.setdefault(peak["cluster"], []).append(peak)
    findings = []
    for row, is_supported in zip(table.to_dict("records"), supported, strict=True):
        columns = members[row["cluster"]]
        fractions = compute_region_fractions(run.atlas, columns, sizes[columns])
        location = describe_cluster(row, fractions, peaks.get(row["cluster"], [row]))
        effect = row["peak_value"]
        direction = _get_direction(effect) if base_map.scale == "signed" else "none"
        findings.append(
            Finding(location, columns, direction, effect, row[p_column], is_supported, row)
        )
    is_named = len(table) and "peak_name" in table and table["peak_name"].notna().all()
    noun = "region" if is_named or run.space.kind == "features" else "cluster"
    effect_name = base_map.unit if is_association else base_map.unit.lower()
    if noun == "cluster":  # A model's peak is that of its test, where its map may not be largest.
        effect_name = f"peak {effect_name}" if is_association else f"{effect_name} at the peak"
    return FindingSet(
        "clusters",
        map_name,
        noun,
        findings,
        effect_name,
        criterion,
        base_map,
        is_association,
        critical_value,
    )


def _load_peaks(run: Run, target: RunTarget, maps: TargetMaps, labels: Array) -> pd.DataFrame:
    """Load peaks.csv, or find the significant local maxima in each cluster of (p,) `labels`."""
    if run.kind == "associate":
        return run.get_table("peaks", target)
    is_pattern = get_target_details(run, target).get("kind") == "pattern"
    if logp := maps.by_kind.get("logp_pattern" if is_pattern else "logp"):
        labels = labels * (logp.values >= MIN_SIGNIFICANT_LOGP)
    elif not maps.is_top_percent:
        return pd.DataFrame()
    peaks = find_local_peaks(maps.selected, labels, run.space.graph, run.space, run.atlas)
    return describe_peaks(peaks, maps.selected, run.space, run.atlas).assign(cluster=labels[peaks])


def _choose_cluster_criterion(
    run: Run, target: RunTarget, table: pd.DataFrame
) -> tuple[str, Array]:
    """Return a criterion and the clusters that meet it: a corrected test, or else stability."""
    is_significant = (table["p_fwe"] <= ALPHA).to_numpy()
    resample_count = run.get_options("study").get("bootstraps", 0)
    if not is_significant.any() and "stability" in table and resample_count >= _MIN_RESAMPLES:
        is_stable = (table["stability"] >= _MIN_SELECTION_FREQUENCY).to_numpy()
        if is_stable.any():
            return f"selection in at least {_MIN_SELECTION_FREQUENCY:.0%} of resamples", is_stable
    if table["p_fwe"].isna().all():
        return "", is_significant
    correction = get_target_details(run, target).get("correction") or "the test for foci"
    return f"family-wise p ≤ {ALPHA} by {correction}", is_significant


def _load_region_effects(run: Run, target: RunTarget) -> FindingSet | None:
    """Load the association of each region's mean with `target`, one region at a time."""
    table = run.get_table("region_effects", target)
    if table.empty or run.atlas is None:
        return None
    is_signed = get_target_details(run, target).get("statistic") != "f"
    effect_column, effect_name = ("r", "r") if is_signed else ("f", "F")
    table = table.dropna(subset=effect_column)
    table = table.sort_values(effect_column, key=abs, ascending=False, kind="stable")
    members = pd.Series(run.atlas.labels).groupby(run.atlas.labels).indices
    findings = [
        Finding(
            str(row["name"]),
            members[row["label"]],
            _get_direction(row["r"]) if is_signed else "none",
            row[effect_column],
            row["p_fwe"],
            row["p_fwe"] <= ALPHA,
            row,
        )
        for row in table.to_dict("records")
    ]
    adjusted = ", adjusted for the covariates" if run.get_adjustment_terms(target) else ""
    caption = f"Each region's mean against {{target}}{adjusted}, one region at a time."
    values = _build_effect_map(findings, run.space.n_features)
    base_map = build_signed_map(run, target, "region_effects", values, "Correlation", caption)
    if not is_signed:
        base_map = replace(base_map, unit="F", scale="positive", direction_labels=("", ""))
    statistic = "t" if is_signed else "F"
    criterion = f"family-wise p ≤ {ALPHA} by maximum {statistic}{_describe_multiplicity(run)}"
    return FindingSet(
        "region_effects",
        "region_effects",
        "region",
        findings,
        effect_name,
        criterion,
        base_map,
        True,
    )


def _load_selected_regions(
    run: Run, target: RunTarget, regional: FindingSet | None
) -> FindingSet | None:
    """Load the regions that the method selected, with the direction of each one's correlation.

    The sign of a weight is conditional on the other terms, and can be the opposite.
    """
    if regional is None or (table := run.get_selected_regions(target)).empty:
        return None
    by_label = {finding.row["label"]: finding for finding in regional.findings}
    findings = []
    for row in table.to_dict("records"):
        finding = by_label[row["label"]]
        findings.append(
            replace(
                finding,
                direction=finding.direction if finding.is_supported else "none",
                is_supported=row.get("stable") is True,
                row={**row, **finding.row},  # `r` must be the one that its interval belongs to.
            )
        )
    directed = [finding for finding in findings if finding.direction != "none"]
    values = _build_effect_map(directed, run.space.n_features)
    caption = "The regions selected for {target}, coloured by their correlation if significant."
    base_map = build_signed_map(run, target, "selected", values, "Correlation", caption)
    base_map = replace(base_map, title=f"Selected regions: {target.label}")
    criterion = ""
    if "stable" in table:
        criterion = (
            f"selection in at least {run.details['stability_threshold']:.0%} of random halves"
        )
    return FindingSet("regions", "selected", "region", findings, "r", criterion, base_map)


def _build_effect_map(findings: list[Finding], n_features: int) -> Array:
    values = np.zeros(n_features)
    for finding in findings:
        values[finding.columns] = finding.effect
    return values
