"""The tables that a finished run prints."""

import pandas as pd

from neurodr_cli.summary import print_summary


def test_metrics_table_has_drop_and_its_p_value(runs, capsys):
    changes = {"drop": 0.52, "p_drop": 2e-7}
    directory, _ = runs.copy_run(runs.applied, metrics=lambda table: table.assign(**changes))
    print_summary(directory, quiet=True)
    header, row, *_ = capsys.readouterr().out.splitlines()
    cells = dict(zip(header.split(), row.split(), strict=True))
    assert (cells["drop"], cells["p_drop"]) == ("0.520", "2e-07")


def test_cluster_table_counts_omitted_rows_and_has_only_deciding_p_value(runs, capsys):
    record = {"details": runs.associated.record["details"] | {"correction": "fdr"}}
    directory, _ = runs.copy_run(
        runs.associated, record, clusters=lambda table: pd.concat([table.head(1)] * 7)
    )
    print_summary(directory, quiet=True)
    header, *rows, footer = capsys.readouterr().out.splitlines()
    assert [name for name in header.split() if name.startswith("p_")] == ["p_fdr"]
    assert len(rows) == 5
    assert footer == "5 of 7 significant rows; clusters.csv has all."
