"""Quality control excludes what disease cannot cause, and nothing else."""

import numpy as np
import pandas as pd
import pytest

from neurodr import CohortOptions, load_cohort, pack_images
from neurodr.cohort.quality.outliers import find_outliers
from neurodr.cohort.quality.screening import screen_scans
from neurodr.cohort.scan_columns import count_lesioned_subjects
from neurodr.errors import InputError
from neurodr.io.scan_matrix import ScanMatrix
from neurodr.report.steps.base import render_step
from neurodr.spaces.features import FeatureSpace
from neurodr.spaces.stacked import StackedSpace
from neurodr.spaces.volume import VolumeSpace


def make_volume_space(size, focal=False):
    shape = (size, 1, 1)
    return VolumeSpace(np.ones(shape, bool), np.eye(4), shape, np.eye(4), focal=focal)


def make_feature_space(size, template="roi{}"):
    return FeatureSpace(tuple(map(template.format, range(size))))


def screen_matrix(matrix, space=None, **options):
    scans, space = np.arange(len(matrix)), space or make_feature_space(matrix.shape[1])
    images = ScanMatrix(space, None, {}, {}, scans, [], [], matrix.astype(np.float32), scans)
    return screen_scans(images, **options)


@pytest.fixture
def maps():
    rng = np.random.default_rng(0)
    return rng.uniform(2, 3, 500) * rng.normal(1, 0.02, (40, 1)) + rng.normal(0, 0.1, (40, 500))


@pytest.fixture
def table():
    return np.random.default_rng(0).normal(2.5, 0.12, (60, 34)).astype(np.float32)


@pytest.mark.parametrize("make_space", [make_volume_space, make_feature_space])
@pytest.mark.parametrize("factor", [10, 1e3, 0.1, 1e-3, -1])
def test_screen_scans_excludes_scan_in_other_units(factor, make_space, maps):
    maps[7] *= factor
    images = screen_matrix(maps, make_space(500))
    assert {scan: item.reason for scan, item in images.exclusions.items()} == {7: "corrupt_scan"}
    assert not images.anomalies


@pytest.mark.parametrize("factor", [0.4, 2.5, 4])
def test_screen_scans_excludes_rescaled_image_with_unchanged_anatomy(factor, maps):
    maps[7] *= factor
    assert list(screen_matrix(maps, make_volume_space(500)).exclusions) == [7]


@pytest.mark.parametrize("make_space", [make_volume_space, make_feature_space])
@pytest.mark.parametrize("patient_count", [1, 3, 10, 25])
def test_screen_scans_preserves_uniformly_high_uptake(patient_count, make_space):
    rng = np.random.default_rng(patient_count)
    uptake = 1.1 * rng.lognormal(0, 0.04, (60, 1)) * rng.lognormal(0, 0.04, (60, 68))
    uptake[:patient_count] *= rng.uniform(2, 2.8, (patient_count, 1))
    images = screen_matrix(uptake, make_space(68))
    assert not images.exclusions
    np.testing.assert_array_equal(images.matrix, np.float32(uptake))


def test_screen_scans_excludes_rescaled_image_whose_noise_exceeds_its_anatomy():
    rng = np.random.default_rng(0)
    thickness = rng.normal(2.5, 0.3, 500) + rng.normal(0, 0.4, (40, 500))
    thickness[7] *= 3
    assert list(screen_matrix(thickness, make_volume_space(500)).exclusions) == [7]


def test_screen_scans_excludes_spikes_constants_and_shuffled_maps(maps):
    maps[3, 11], maps[5, 0], maps[9], maps[12], maps[15] = 1e13, -999, 2.5, 2, maps[15, ::-1]
    assert sorted(screen_matrix(maps, make_volume_space(500)).exclusions) == [3, 5, 9, 12, 15]


@pytest.mark.parametrize("is_z_scored", [False, True])
def test_screen_scans_keeps_atrophy_and_large_lesions(is_z_scored, maps):
    if is_z_scored:
        maps = (maps - maps.mean(axis=0)) / maps.std(axis=0)
        maps[1] -= 3
        maps[2:4, :100] -= 12
    else:
        maps[1] *= 0.6
        maps[2, :250] = 0
        maps[3, :300] *= 0.1
    images = screen_matrix(maps, make_volume_space(500))
    assert not images.exclusions and list(images.anomalies) == [1, 2, 3]


@pytest.mark.parametrize("make_space", [make_volume_space, make_feature_space])
@pytest.mark.parametrize("patient_count", [1, 3, 25])
@pytest.mark.parametrize("extent", [(1, 0.6, 0.15), (1, 0, 0), (1, 0.9, 0.7)])
def test_screen_scans_keeps_patients_with_high_uptake(extent, patient_count, make_space):
    rng = np.random.default_rng(patient_count)
    topography = np.repeat(extent, [10, 20, 38])
    # Healthy uptake is highest where the disease's is lowest, as with off-target binding.
    uptake = np.linspace(1, 1.4, 68) * rng.lognormal(0, 0.04, (100, 1))
    uptake *= rng.lognormal(0, 0.04, (100, 68))
    severities = np.linspace(4, 0.1, patient_count)[:, None]
    uptake[:patient_count] += severities * topography * rng.lognormal(0, 0.15, (patient_count, 68))
    images = screen_matrix(uptake, make_space(68))
    assert not images.exclusions
    np.testing.assert_array_equal(images.matrix, np.float32(uptake))


def test_screen_scans_keeps_one_healthy_scan_among_patients():
    scans = np.random.default_rng(0).normal(2.5, 0.05, (40, 500))
    scans[1:, :50] -= 1
    assert not screen_matrix(scans, make_volume_space(500)).exclusions


def test_find_outliers_keeps_large_lesion_among_small_blurred_ones():
    lesions = 0.05 * np.eye(30, 500)
    lesions[0, :400], lesions[1, 1:3] = 1, (100, 255)
    assert list(find_outliers(lesions, np.arange(30), make_volume_space(500, True))[0]) == [1]


def test_screen_scans_keeps_corrupt_scans_on_request_and_rejects_many(maps):
    maps[4] *= 1000
    images = screen_matrix(maps, make_volume_space(500), keep_outliers=True)
    assert not images.exclusions and list(images.anomalies) == [4]
    maps[5:15] *= 1000
    with pytest.raises(InputError, match="11 of the 40 scans look corrupt"):
        screen_matrix(maps, make_volume_space(500))


@pytest.mark.parametrize(
    ("template", "value"),
    [("roi{}", 0), ("roi{}", 25), ("roi{}", -999), ("roi{}", 2e13), ("lh_r{}_thickness", -1)],
)
def test_screen_scans_treats_impossible_cell_as_missing(template, value, table):
    table[5, 3] = value
    images = screen_matrix(table, make_feature_space(34, template))
    assert np.argwhere(np.isnan(images.matrix)).tolist() == [[5, 3]] and not images.exclusions
    assert f"1 value, in {template.format(3)}." in images.notes[0]
    assert "missing 1 regional value" in render_step(images.steps[0]).details


@pytest.mark.parametrize("value", [0, 0.01, 0.25, 6, 9, 19, 99, 1e30])
@pytest.mark.parametrize("cell_count", [1, 3])
def test_screen_scans_prevents_bad_cells_from_deciding_correlation(cell_count, value, table):
    target = table[:, 0] + np.random.default_rng(1).normal(0, 0.08, 60)
    table[np.argsort(target * (value - 2.5))[:cell_count], 0] = value
    feature = pd.Series(screen_matrix(table).matrix[:, 0])
    assert feature.fillna(feature.mean()).corr(pd.Series(target)) > 0.55


def test_screen_scans_preserves_impossible_value_with_keep_outliers(table):
    table[5, 3] = 99
    np.testing.assert_array_equal(screen_matrix(table, keep_outliers=True).matrix, table)


@pytest.mark.parametrize("seed", range(10))
def test_screen_scans_preserves_heavy_tailed_and_skewed_values(seed):
    rng = np.random.default_rng(seed)
    noise = rng.standard_t(5, (60, 68))
    for values in noise, 2.5 + 0.12 * noise, rng.lognormal(6, 1.5, (60, 68)):
        np.testing.assert_array_equal(screen_matrix(values).matrix, np.float32(values))


@pytest.mark.parametrize(
    ("name", "column", "value"),
    [
        ("asegstats", "WM-hypointensities", 60_000),
        ("asegstats", "Left-Lateral-Ventricle", 150_000),
        ("asegstats", "Left-Hippocampus", 1500),
        ("aparcstats_thickness_lh", "lh_entorhinal_thickness", 1.3),
    ],
)
def test_screen_scans_preserves_lone_patient_in_real_table(name, column, value, reference_data):
    frame = pd.read_csv(reference_data / f"ixi_tables/IXI_{name}.tsv", sep="\t", index_col=0)
    space = FeatureSpace(tuple(frame.columns))
    for start in range(0, 540, 60):
        values = frame.to_numpy(np.float32)[start : start + 60].copy()
        model_space = screen_matrix(values, space).space
        values[0, frame.columns.get_loc(column)] = value
        np.testing.assert_array_equal(screen_matrix(values, space).matrix, values)
        applied = screen_matrix(values[:1], model_space, has_model_space=True)
        np.testing.assert_array_equal(applied.matrix, values[:1])


def test_screen_scans_treats_huge_signed_value_as_missing():
    z_scores = np.random.default_rng(0).normal(size=(60, 34))
    z_scores[2, 4], z_scores[3, 5] = 25, 1e4
    assert np.argwhere(np.isnan(screen_matrix(z_scores).matrix)).tolist() == [[3, 5]]


def test_screen_scans_excludes_unmeasured_rows_hemispheres_and_columns(table):
    table[2], table[4, :17], table[10:30, 20] = 0, 0, 0
    images = screen_matrix(table)
    assert sorted(images.exclusions) == [2, 4] and "roi20" not in images.space.names
    expected = np.delete(np.delete(table, [2, 4], 0), 20, 1)
    np.testing.assert_array_equal(images.matrix[images.rows >= 0], expected)


def test_screen_scans_preserves_real_zeros():
    rng = np.random.default_rng(0)
    columns = [
        rng.poisson(2, 200),
        rng.random(200) < 0.9,
        rng.lognormal(6, 1.2, 200) * (rng.random(200) < 0.8),
        rng.random(200) * (rng.random(200) < 0.05),
        rng.normal(0, 1, 200).round(1),
        np.append(np.minimum(rng.normal(1, 0.15, 199), 1), 0),
    ]
    values = np.column_stack(columns).astype(np.float32)
    space = FeatureSpace(("bleeds", "flag", "wmh_volume", "load", "lh_a_thickness", "spared"))
    np.testing.assert_array_equal(screen_matrix(values, space).matrix, values)


def test_screen_scans_judges_each_measure_separately(maps, table):
    table[2, 0], table[4, 1] = 0, np.nan
    maps[8] *= 3
    space = StackedSpace({"map": make_volume_space(500), "table": make_feature_space(34)})
    images = screen_matrix(np.hstack([maps, table[:40]]), space)
    assert list(images.exclusions) == [8] and images.exclusions[8].detail.startswith("in map,")
    assert np.argwhere(np.isnan(images.matrix)).tolist() == [[2, 500], [4, 501]]


def test_screen_scans_applies_stored_limits_to_single_new_row(table):
    space = FeatureSpace.from_arrays(screen_matrix(table).space.to_arrays())
    row = table[:1].copy()
    row[0, :3] = 0, 1e6, 0.9
    images = screen_matrix(row, space, has_model_space=True)
    np.testing.assert_array_equal(images.matrix[0, :3], np.float32([np.nan, np.nan, 0.9]))
    assert list(screen_matrix(0 * row, space, has_model_space=True).exclusions) == [0]
    in_other_units = screen_matrix(table[:1] / 1000, space, has_model_space=True)
    np.testing.assert_array_equal(in_other_units.matrix, table[:1] / 1000)


def test_load_cohort_screens_table_and_its_pack_alike(table, tmp_path):
    table[5, 3], table[7] = 0, 0
    path = tmp_path / "table.csv"
    frame = pd.DataFrame(table, [f"s{row:02d}" for row in range(60)])
    frame.rename(columns="lh_r{}_thickness".format).to_csv(path, index_label="id")
    cohort = load_cohort(features=path)
    assert cohort.X.shape == (59, 34) and np.isnan(cohort.X).sum() == 1
    pack = pack_images((), tmp_path / "table.pack", CohortOptions(features=[path]))
    np.testing.assert_array_equal(load_cohort(pack.path).X, cohort.X)


@pytest.mark.parametrize("name", ["asegstats", "aparcstats_thickness_lh", "aparcstats_area_rh"])
def test_screen_scans_finds_planted_cells_in_real_tables(name, reference_data):
    frame = pd.read_csv(reference_data / f"ixi_tables/IXI_{name}.tsv", sep="\t", index_col=0)
    values = frame.to_numpy(float, copy=True)
    values[10, 3], values[20, 8], values[30, 5] = 2e13, 5e14, 0
    images = screen_matrix(values, FeatureSpace(tuple(frame.columns)))
    assert np.argwhere(np.isnan(images.matrix)).tolist() == [[10, 3], [20, 8], [30, 5]]
    assert not images.exclusions


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(60))
def test_screen_scans_excludes_nothing_in_degenerate_cohorts(seed):
    rng = np.random.default_rng(seed)
    n_scans, n_columns = rng.choice([1, 3, 13, 30]), rng.choice([1, 2, 12, 300])
    values = rng.uniform(2, 3, (n_scans, n_columns))
    matrix = [values, values > 2.9, 0 * values + 2, values * 1e30][seed % 4].astype(np.float32)
    space = make_volume_space(n_columns, focal=seed % 4 == 1)
    if seed % 3 == 0:
        space, matrix[0, 0] = make_feature_space(n_columns), np.nan
    images = screen_matrix(matrix, space)
    assert not images.exclusions and images.duplicates.tolist() == list(range(n_scans))


def test_count_lesioned_subjects_counts_each_subject_once():
    lesions = np.array([[1, 1, 0], [0, 1, 1], [1, 0, 0], [1, 1, 1]], np.float32)
    assert count_lesioned_subjects(lesions, np.arange(3), np.array([0, 1, 0])).tolist() == [1, 2, 1]
