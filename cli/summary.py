"""The short tables that a finished run prints."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    import pandas as pd

    from neurodr.results.run import Run

_PRINTED_COLUMNS = {
    "comparison": "target run n r2 r2_added auc c_index p_value r2_difference p_difference "
    "p_drop verdict",
    "anatomy": "target run_a run_b dice kappa p_replication same_people agreement",
    "metrics": "target model n r2 r2_added mae auc auc_added c_index c_index_added slope p_value "
    "p_permutation verdict_p drop p_drop stability verdict",
    "predictions": "id visit target observed predicted predicted_low predicted_high",
    "modes": "mode r p_value verdict",
    "deviation_groups": "group n mean_z fraction_below fraction_above",
    "gaps": "target group n gap_corrected difference ci_low ci_high p_adjusted",
    "components": "component name n_voxels variance_explained stability",
    "regions": "target step name direction r probability folds_chosen bootstrap_frequency",
    "clusters": "target direction n_voxels side peak_measure peak_name peak_region peak_x "
    "peak_y peak_z p_fwe p_fdr",
}
_INTEGER_COLUMNS = ("folds_chosen", "peak_x", "peak_y", "peak_z")
_MAX_ROWS = 10


def print_summary(output_directory: Path, quiet: bool) -> None:
    """Print the accuracy and findings of the run in `output_directory`, and then its path."""
    from neurodr.results.run import Run

    run = Run.read(output_directory)
    if tables := [_format_table(name, rows) for name, rows in _iter_tables(run) if len(rows)]:
        click.echo("\n\n".join(tables))
    elif run.kind == "associate":
        click.echo(f"No {run.space.nouns[0]} passed the corrected test.")
    if not quiet:
        report = output_directory / "report.html"
        location = f"Report: {report}" if report.exists() else f"Results: {output_directory}"
        click.echo(location, err=True)


def _iter_tables(run: Run) -> Iterator[tuple[str, pd.DataFrame]]:
    for name in "comparison", "anatomy", "modes", "deviation_groups":
        yield name, run.get_table(name)
    metrics, components = run.get_table("metrics"), run.get_table("components")
    if "stability" in components and run.kind == "fit":
        by_target = components.groupby("target")["stability"].mean()
        method_targets = metrics["target"].where(metrics["model"] == run.method)
        metrics = metrics.assign(stability=method_targets.map(by_target))
    if not any(map(run.get_covariates, run.targets)):
        metrics = metrics.drop(columns=["auc_added", "c_index_added"], errors="ignore")
    if "verdict_p" in metrics and metrics["verdict_p"].equals(metrics["p_value"]):
        metrics = metrics.drop(columns="verdict_p")
    yield "metrics", metrics
    if run.kind == "fit" and metrics.empty:
        yield "components", components
    if (
        run.kind in ("apply", "explain")
        and len(predictions := run.get_table("predictions")) <= _MAX_ROWS
    ):
        yield "predictions", predictions
    for name in "gaps", "regions":
        yield name, run.get_table(name)
    yield "clusters", _select_significant_clusters(run)


def _select_significant_clusters(run: Run) -> pd.DataFrame:
    """Select the significant clusters; on a table, they are regions."""
    from neurodr.inference.verdict import ALPHA

    clusters = run.get_table("clusters")
    if run.kind != "associate":  # Its table holds only significant clusters.
        clusters = clusters[clusters["p_fwe"] <= ALPHA]
    omitted_columns = ["p_fwe" if run.details.get("correction") == "fdr" else "p_fdr"]
    if "peak_name" in clusters and clusters["peak_name"].notna().all():
        omitted_columns += ["n_voxels", "peak_region"]
    return clusters.drop(columns=omitted_columns, errors="ignore")


def _format_table(name: str, table: pd.DataFrame) -> str:
    """Format the printed columns of `name`.csv; of clusters, the first in each direction."""
    row_count = len(table)
    if name == "clusters":
        table = table.groupby(["target", "direction"]).head(_MAX_ROWS // 2)
    columns = [*_PRINTED_COLUMNS[name].split(), *table.filter(regex="^risk_at_")]
    table = table.filter(columns).dropna(axis=1, how="all")
    formats = dict.fromkeys(table.filter(regex="^p_|_p$"), "{:.2g}".format)
    formats |= dict.fromkeys(_INTEGER_COLUMNS, "{:z.0f}".format)
    text = table.to_string(index=False, na_rep="", float_format="{:.3f}".format, formatters=formats)
    if len(table) < row_count:
        text += f"\n{len(table)} of {row_count:,} significant rows; {name}.csv has all."
    return text
