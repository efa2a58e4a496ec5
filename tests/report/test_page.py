import base64
import re

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from PIL import Image
from sklearn.metrics import roc_auc_score

from neurodr.report import charts, figures
from neurodr.report.caveats import list_caveats, list_verdict_notes
from neurodr.report.labels import apply_display_names
from neurodr.report.locations import describe_cluster
from neurodr.report.sections.anatomy import TargetAnatomy, describe_findings
from neurodr.results.run import Run
from neurodr.spaces.csv_files import read_table


def describe_edited_run(runs, page, record=(), **table_edits):
    """Return the summary's text on the anatomy of an edited run, without drawing a page."""
    run = Run(*runs.copy_run(page, record, **table_edits))
    blocks = describe_findings(run, TargetAnatomy.load(run, run.targets[0]))
    return " ".join(block if isinstance(block, str) else " ".join(block.items) for block in blocks)


def test_summary_states_each_verdict_and_error(runs):
    assert runs.spca.headlines == [
        f"The images predict {runs.score}.",
        "There is no evidence that the images predict noise.",
    ]
    metrics = read_table(runs.spca.directory / "metrics.csv").query("target == @runs.score")
    error, baseline = metrics.set_index("model")["mae"][["spca", "covariates"]]
    expected = f"within {error:#.2g} of the measured {runs.score}, against {baseline:.1f} by guess"
    assert expected in runs.spca.summary
    predicted, _, noise = runs.spca.summary.rpartition("There is no evidence")
    assert runs.region in predicted.partition(f"Higher values go with a higher {runs.score}")[2]
    assert "go with" not in noise


def test_summary_and_figures_lead_with_gain_given_covariates(runs, read_svg_texts):
    def set_metrics(table):
        r2 = table["model"].map({"greedy": 0.59}).fillna(0.58)
        gain = {"r2_added": r2 - 0.58, "r2_added_low": -0.02, "r2_added_high": 0.04}
        return table.assign(r2=r2, p_value=0.001, verdict_p=0.031, **gain)

    page = runs.render_page(runs.greedy, {"covariates": ["scan_volume"]}, metrics=set_metrics)
    expected = (
        "beyond scan_volume. The images add 0.01 (95% CI −0.02 to 0.04) to the R², which is 0.59 "
        "with them and 0.58 from scan_volume alone; p = 0.031."
    )
    assert expected in page.summary
    assert "No images" not in page.text
    assert "Refitting" not in page.summary
    [path] = page.directory.glob("figures/predictions_*.svg")
    texts = read_svg_texts(path)
    assert {"The images add 0.01 (−0.02 to 0.04)", "p = 0.031, n = 47"} <= set(texts)
    assert "The gain in R² may be slight" in " ".join(texts)
    [path] = page.directory.glob("figures/baselines_*.svg")
    assert {"scan_volume alone", "The selected regions"} <= set(read_svg_texts(path))
    for figure_texts in texts, read_svg_texts(path):
        assert "All predictions include scan_volume." in " ".join(figure_texts)
    assert "Adjusted for" not in " ".join(texts)


def test_selected_region_has_r_and_interval_of_region_effects(runs):
    page = runs.render_page(runs.greedy, regions=lambda table: table.assign(r=0.01))
    effects = read_table(page.directory / "region_effects.csv").set_index("name")
    row = page.get_table_rows(f"regions_{Run.read(page.directory).targets[0].stem}")[0]
    expected = effects.loc[row["Region"]]
    assert row["r (95% interval)"] == "{r:.2f} ({r_low:.2f} to {r_high:.2f})".format(**expected)


@pytest.mark.parametrize(("selected_r2", "expected"), [(0.3, True), (0.6, False)])
def test_caveat_is_in_text_and_figure_if_map_explains_little(runs, selected_r2, expected):
    def set_metrics(table):
        return table.assign(
            r2=table["model"].map({"greedy": 0.6, "selected": selected_r2}).fillna(0)
        )

    run = Run(*runs.copy_run(runs.greedy, metrics=set_metrics))
    phrase = f"the selected regions alone, the R² is {selected_r2:.2f}"
    for list_texts in list_caveats, list_verdict_notes:
        assert (phrase in " ".join(list_texts(run, run.targets[0]))) == expected


def test_summary_reads_verdict_from_metrics(runs):
    changes = {"verdict": "order only", "verdict_reason": "For a reason."}
    page = runs.render_page(runs.applied, metrics=lambda table: table.assign(**changes))
    assert "in the right order" in page.headlines[0]
    assert "For a reason." in page.summary
    assert page.tones == ["bad"]


def test_summary_shows_warning_before_all_verdicts_whatever_its_words(runs):
    warning = "Two scans have much more noise than the rest."  # "noise" is also a target
    record = {"targets": runs.spca.record["targets"], "notes": [warning]}
    page = runs.render_page(runs.spca, record)
    assert page.html.count(warning) == 1
    assert page.html.index(warning) < page.html.index('class="verdict')


def test_summary_uses_display_name_and_defines_it_for_binary_target(runs, read_svg_texts):
    options = "--target", "isControl", "--case", "isControl=false", "--folds", 2, *runs.atlas
    page = runs.fit("ridge", *options, "--display-name", "isControl=illness")
    assert page.headlines == ["The images predict illness."]
    assert "told a case (illness) from a non-case" in page.summary
    assert re.search(rf"lower chance of illness in.*{re.escape(runs.region)}", page.summary)
    definition = "“illness” means isControl = False."
    assert definition in page.summary
    assert definition in " ".join(read_svg_texts(page.directory / "figures/roc_isControl.svg"))


@pytest.mark.parametrize(
    ("cases", "expected"),
    [({"dx": 1}, ["stage"]), ({"dx=0": 0, "dx=1": 1}, ["stage = 0", "stage = 1"])],
)
def test_display_name_keeps_class_of_multiclass_column(tmp_path, cases, expected):
    targets = [{"name": name, "binary": True, "positive": case} for name, case in cases.items()]
    run = apply_display_names(Run(tmp_path, {"targets": targets}), {"dx": "stage"})
    assert [target.label for target in run.targets] == expected


def test_roc_area_equals_pair_weighted_auc_within_folds():
    rng = np.random.default_rng(0)
    observed, folds = rng.integers(2, size=90), rng.integers(3, size=90)
    predicted = np.round(observed + 3 * folds + rng.standard_normal(90))
    axes = Figure().subplots()
    charts.plot_roc(axes, observed, predicted, folds, "", "")
    x, y = axes.lines[0].get_data()
    masks = [folds == fold for fold in range(3)]
    expected = np.average(
        [roc_auc_score(observed[mask], predicted[mask]) for mask in masks],
        weights=[observed[mask].sum() * (1 - observed[mask]).sum() for mask in masks],
    )
    assert np.trapezoid(y, x) == pytest.approx(expected, abs=0.003)


def test_summary_names_no_location_without_test_or_stability(runs):
    def clear_significance(table):
        return table.assign(p_fwe=0.2)

    edits = dict.fromkeys(["clusters", "region_effects"], clear_significance)
    assert describe_edited_run(runs, runs.spca, **edits).endswith("so none is named.")


@pytest.mark.parametrize("is_stable", [False, True])
def test_summary_names_selected_region_only_if_stable(runs, is_stable):
    text = describe_edited_run(
        runs,
        runs.greedy,
        regions=lambda table: table.assign(stable=is_stable),
        region_effects=lambda table: table.assign(p_fwe=1.0),
    )
    assert (runs.region in text) == is_stable
    assert "go with" not in text  # The region's own test is not significant.
    assert "5 of 5 folds" in runs.greedy.text


def test_summary_ignores_sign_of_weight_for_selected_region(runs):
    text = describe_edited_run(
        runs, runs.greedy, regions=lambda table: table.assign(stable=True, direction="negative")
    )
    assert f"go with a higher {runs.score}" in text
    assert "lower" not in text


@pytest.mark.parametrize(
    ("fractions", "peak_regions", "expected"),
    [
        ({"A": 0.48, "B": 0.4}, ["A"], "in A (48%) and B (40%)"),
        ({"A": 0.07, "B": 0.06}, ["C", "C", "D", "E", "F"], "with peaks in C, D and E"),
        ({}, [np.nan], "with its peak at x, y, z = (3, −4, 5)"),
    ],
)
def test_describe_cluster_uses_peaks_unless_regions_hold_half(fractions, peak_regions, expected):
    cluster = {"volume_mm3": 2e5, "side": "left", "peak_x": 3, "peak_y": -4, "peak_z": 5}
    peaks = [cluster | {"peak_region": region} for region in peak_regions]
    actual = describe_cluster(cluster, fractions, peaks)
    assert actual == f"200\N{NO-BREAK SPACE}mL on the left, {expected}"


def test_summary_says_damage_for_lesions(runs):
    text = describe_edited_run(runs, runs.associated, {"focal": True})
    assert f"Damage goes with a higher {runs.score}" in text


def test_association_summary_reports_each_target(runs):
    assert runs.associated.headlines == [
        f"The images are linked with {runs.score}.",
        "There is no evidence that any voxel is linked with noise.",
    ]
    assert f"on the left, in {runs.region}" in runs.associated.summary
    assert "by TFCE" in runs.associated.summary


def test_formula_summary_states_group_direction_and_none_for_f_test(runs):
    images, *table = runs.get_cohort_arguments()
    options = "--formula", "group + bs(age, df=3)", "--test", "group", "--test", "bs(age, df=3)"
    features = "--features", images.parent / "features.csv", *table, "--permutations", 199
    page = runs.run_command("associate", *features, *options, "--display-name", "group=status")
    # The region falls with the factor, which is low in the ill.
    assert re.search(r"Values are higher in status = ill than in control in 1 region", page.summary)
    assert "by maximum F, corrected across 2 tests" in page.summary
    assert page.get_table_rows("clusters_group")[0]["Region"] == runs.region


def test_association_of_several_tables_lists_each_region_once(runs):
    images, *table = runs.get_cohort_arguments()
    measures = [f"--measure={name}={images.parent}/features.csv" for name in "ab"]
    options = "--target", runs.score, "--permutations", 99
    page = runs.run_command("associate", *measures, *table, *options)
    assert "in 2 regions" in page.summary
    assert "Each region's mean" not in page.text


def test_page_draws_and_names_each_measure(runs):
    suffixes = {name.split("measure-")[1] for name in runs.stacked.figures if "signif" in name}
    assert suffixes == {"gm.png", "roi.png", "roi.svg"}
    negative = runs.stacked.summary.partition(f"go with a lower {runs.score}")[2]
    assert f"roi: {runs.region}" in negative


def test_survival_page_counts_events_and_names_event(runs, read_svg_texts):
    page = runs.fit("ridge", "--survival", "years,died", "--folds", 2)
    concordance = read_table(page.directory / "metrics.csv")["c_index"][0]
    assert f"who would have the event first in {concordance:.0%} of pairs" in page.summary
    assert "There were 36 events" in page.summary
    incidence = re.search(
        r"was (\d+)% in the third at highest risk, against ([\d.]+)%", page.summary
    )
    assert float(incidence[1]) > float(incidence[2])
    [path] = page.directory.glob("figures/kaplan_meier_*.svg")
    texts = read_svg_texts(path)
    assert "died" in texts[texts.index("Cumulative incidence of") + 1]
    assert "36 events" in " ".join(texts)


def test_incidence_chart_lists_numbers_at_risk_and_truncates_curve():
    times = np.arange(21.0)  # One of 20 subjects has the event at each of the times 1 to 20.
    curve = pd.DataFrame(
        {"time": times, "at_risk": np.minimum(21 - times, 20), "events": times > 0}
    )
    curve = curve.assign(survival=1 - times / 20, survival_low=0, survival_high=1)
    curve = curve.assign(is_plotted=curve["at_risk"] >= 5)
    axes = Figure().subplots()
    charts.plot_incidence(axes, {"low": curve}, "death", "years", "")
    assert axes.lines[0].get_xydata()[-1].tolist() == [16, 0.8]
    counts = {text.xy[0]: int(text.get_text()) for text in axes.texts[2:]}
    assert counts == {tick: np.sum(times[1:] >= tick) for tick in (0, 5, 10, 15)}


def test_summary_claims_nothing_without_folds(runs):
    options = "--target", "group", "--components", 1, "--folds", 0, "--supervision", 0.3
    page = runs.fit("lle", *options)
    assert page.headlines == ["Whether the images predict group = ill was not tested."]
    assert "finds a map even in noise" in page.summary
    assert "cross-validation" not in page.text
    assert {"embedding_group.svg", "axis_c1.png"} <= page.figures
    assert "supervised this embedding" in page.text


def test_page_shows_eigenimages_without_targets(runs):
    page = runs.fit("pca", "--components", 2)
    assert page.headlines == ["No target was given, so nothing was predicted."]
    assert page.figures == {"eigenimages.png", "mask.png"}


def test_component_table_matches_component_effects(runs):
    expected = read_table(runs.spca.directory / "component_effects.csv").query("target == 'noise'")
    rows = runs.spca.get_table_rows("component_effects_noise")
    actual = {row["Eigenimage"][:2]: row["r (95% interval)"].split()[0] for row in rows}
    assert {name: float(text.replace("−", "-")) for name, text in actual.items()} == pytest.approx(
        dict(zip(expected["component"], expected["r"], strict=True)), abs=0.005
    )
    assert "eigenimages.png" in runs.spca.figures


def test_page_draws_stability_given_bootstraps(runs):
    assert "How often each voxel was selected" in runs.spca.text
    assert "The mean sign" in runs.ridge.text


def test_apply_summary_shows_training_accuracy_and_no_anatomy(runs):
    page = runs.applied
    assert page.headlines == [f"The images predict {runs.score} in the new cohort."]
    error = read_table(runs.greedy.directory / "metrics.csv")["mae"][0]
    assert f"cohort's 47 held-out scans, it was typically within {error:#.2g}" in page.summary
    assert runs.region not in page.text
    assert "not findings in this cohort" in page.text


def test_apply_summary_is_failure_after_significant_drop(runs):
    drop = {"drop": 0.52, "drop_low": 0.3, "drop_high": 0.7, "p_drop": 0.002}
    page = runs.render_page(runs.applied, metrics=lambda table: table.assign(**drop))
    assert page.tones == ["bad"]
    assert page.headlines[0].startswith("The model lost accuracy")
    assert "The drop in R² is 0.52 (95% CI 0.30 to 0.70); one-sided p = 0.002." in page.summary


def test_apply_summary_explains_gain_below_difference_in_r2(runs):
    def set_metrics(table):
        return table.assign(r2=np.where(table["model"] == "covariates", 0.2, 0.6), r2_added=0.1)

    page = runs.render_page(runs.applied, {"covariates": ["scan_volume"]}, metrics=set_metrics)
    assert "Refitting the covariates in this cohort would give the rest" in page.summary


def test_apply_summary_does_not_blame_sample_size_for_significant_drop(runs):
    changes = {"verdict": "no evidence", "drop": 0.52, "p_drop": 0.002}
    page = runs.render_page(runs.applied, metrics=lambda table: table.assign(**changes))
    assert page.tones == ["bad"]
    assert "small cohort" not in page.summary


def test_apply_page_draws_uncorrected_gap_for_model_without_reference(runs):
    options = *runs.get_cohort_arguments(1), "--reference", "group=control"
    page = runs.run_command("apply", runs.greedy.directory / "model.npz", *options)
    assert any(name.startswith("gap_") for name in page.figures)
    assert "corrected for its trend" not in page.text


def test_apply_page_needs_only_model_file(runs):
    model = runs.greedy.directory / "model.npz"
    page = runs.run_command("apply", model, *runs.get_cohort_arguments(1))
    assert page.headlines == runs.applied.headlines


def test_comparison_page_reports_accuracy_and_anatomy(runs):
    applied, predicts, replicated, *_ = runs.compared.headlines
    assert predicts == f"The images predict {runs.score} in 2 of 2 fits."
    assert applied.endswith("with no significant drop.")
    assert replicated.startswith(f"The anatomy of {runs.score} replicated between")
    assert re.search(r'class="figure-row">(\s*<figure.*?</figure>){2}', runs.compared.html, re.S)


def test_pages_contain_no_subject_id(runs):
    assert "secret0x05" in (runs.spca.directory / "run.json").read_text()
    assert "excluded by --where" in runs.spca.text
    for page in runs.spca, runs.greedy, runs.applied, runs.compared, runs.associated:
        tables = re.findall(r'text/csv;base64,([^"]+)', page.html)
        assert "secret" not in page.html
        assert not any(b"secret" in base64.b64decode(table) for table in tables)
        assert not any(
            "secret" in file.read_text() for file in page.directory.glob("figures/*.svg")
        )


def test_every_figure_and_table_has_download_link(runs):
    page = runs.spca
    names = re.findall(r'download="([^"]+)"', page.html)
    assert page.figures == {name for name in names if not name.endswith(".csv")}
    assert sum(name.endswith(".png") for name in names) == page.tags.count("img")
    assert sum(name.endswith(".csv") for name in names) == page.tags.count("table")
    for path in page.directory.glob("figures/*.png"):
        with Image.open(path) as image:
            assert np.asarray(image.convert("L")).std() > 5
            assert image.info["dpi"] == pytest.approx((300, 300), abs=0.01)
            assert image.width > 1000


def test_page_links_to_files_beyond_size_limit(runs, monkeypatch):
    monkeypatch.setattr(figures, "_MAX_EMBEDDED_BYTES", 1)
    page = runs.render_page(runs.associated)
    montages = {name for name in page.figures if f"{name[:-4]}.svg" not in page.figures}
    assert set(re.findall(r'href="figures/([^"]+)"', page.html)) == montages != set()


def test_page_is_reproducible(runs):
    assert runs.render_page(runs.stacked).html == runs.stacked.html
