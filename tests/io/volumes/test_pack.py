import os
import resource
import struct
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from neurodr.cohort.load import load_cohort
from neurodr.errors import InputError
from neurodr.io.pack import open_pack
from neurodr.io.pack_migrations import add_missing_keys
from neurodr.options import CohortOptions
from neurodr.parallel.threads import limit_threads
from neurodr.report.steps.base import render_step
from neurodr.workflows import pack as packing
from neurodr.workflows.pack import pack_images

FIXTURES = Path(__file__).parents[2] / "fixtures"


@pytest.fixture
def make_pack(tmp_path):
    def make_pack(images, **options):
        return pack_images(images, tmp_path / "a.pack", CohortOptions(**options), True).path

    return make_pack


@pytest.mark.parametrize("options", [{}, {"fwhm": 4, "voxel_size": 3}])
def test_pack_gives_same_cohort_as_directory(options, volumes, write_scans, make_pack, tmp_path):
    volumes[2, :6] = volumes[4, 5, 7, 4] = np.nan
    volumes[8] = volumes[7]
    volumes[9] *= 100
    directory, table = write_scans(volumes)[0].parent, tmp_path / "table.csv"
    pd.DataFrame({"id": [f"sub-{i:03d}" for i in range(1, 11)], "y": range(10)}).to_csv(table)
    direct = load_cohort(directory, table=table, target="y", **options)
    path = make_pack(directory, **options)
    directory.rename(tmp_path / "gone")
    mapped = load_cohort(path, table=table, target="y")
    assert len(mapped.ids) == 8
    for name in "X", "ids", "people", "targets":
        np.testing.assert_array_equal(getattr(mapped, name), getattr(direct, name))
    np.testing.assert_array_equal(mapped.mean_image.dataobj, direct.mean_image.dataobj)
    pd.testing.assert_frame_equal(mapped.inclusion, direct.inclusion)
    assert (mapped.digests, mapped.notes) == (direct.digests, direct.notes)


def test_pack_matrix_can_be_mapped_again(volumes, brain, write_scans, make_pack):
    matrix = load_cohort(make_pack(write_scans(volumes))).matrix
    assert not matrix.flags.writeable
    again = np.memmap(matrix.filename, matrix.dtype, "r", matrix.offset, matrix.shape)
    np.testing.assert_array_equal(again, volumes[:, brain])


def test_pack_command_stores_ids_of_4d_image(neurodr, volumes, brain, save_image, tmp_path):
    series = save_image("all.nii.gz", np.moveaxis(volumes, 0, 3))
    ids, output = tmp_path / "ids.txt", tmp_path / "new" / "cohort"
    ids.write_text("\n".join(f"{i:04d}" for i in range(12)))
    assert "--ids" in neurodr("pack", series, "-o", output, status=2).stderr
    assert "12 scans" in neurodr("pack", series, "-o", output, "--ids", ids, "--jobs", 2).stdout
    cohort = load_cohort(output)
    assert cohort.ids.tolist() == ids.read_text().split()
    np.testing.assert_array_equal(cohort.X, volumes[:, brain])


def test_pack_rejects_conflicting_options(volumes, brain, save_image, write_scans, make_pack):
    volumes[0, 5, 7, 4] = np.nan
    mask = save_image("mask.nii", brain * 1.0)
    path = make_pack(write_scans(volumes), fwhm=4, mask=mask)
    assert load_cohort(path, fwhm=4, voxel_size=2, mask=mask).X.shape == (12, brain.sum() - 1)
    other = save_image("other.nii", np.ones(brain.shape))
    for clash in {"fwhm": 6}, {"fwhm": 0}, {"voxel_size": 4}, {"mask": other}, {"min_mean": 0}:
        with pytest.raises(InputError, match=f"another --{next(iter(clash))[:3]}"):
            load_cohort(path, **clash)
    with pytest.raises(InputError, match=r"absent\.nii cannot be read"):
        load_cohort(path, mask="absent.nii")


def test_pack_supplies_columns_of_model_space(
    volumes, brain, save_image, write_scans, read_scans, make_pack, reorient_image
):
    paths = write_scans(volumes)
    half = save_image("half.nii", (brain & (np.indices(brain.shape)[0] < 5)) * 1.0)
    fitted = read_scans(paths, mask=half)
    turned = [save_image(path.name, reorient_image(path, "LIA")) for path in paths]
    np.testing.assert_array_equal(
        load_cohort(make_pack(turned), space=fitted.space).X, fitted.matrix
    )
    for images, options, message in (
        (paths, {"mask": half}, "lacks .* of the model's voxels"),
        (paths, {"fwhm": 4}, "was packed with --fwhm 4"),
        (write_scans(volumes[:, 1:], directory="cropped"), {}, "not on the grid of the model"),
    ):
        with pytest.raises(InputError, match=message):
            load_cohort(make_pack(images, **options), space=read_scans(paths).space)


def test_pack_command_overwrites_only_packs(neurodr, volumes, write_scans, tmp_path):
    paths, output = write_scans(volumes), tmp_path / "a.pack"
    output.write_text("results")
    for target in output, paths[0], tmp_path:
        result = neurodr("pack", *paths, "-o", target, "--overwrite", status=2)
        assert "is not a pack" in result.stderr
    assert output.read_text() == "results"
    output.unlink()
    neurodr("pack", *paths, "-o", output)
    in_use = open_pack(output).matrix
    assert "--overwrite" in neurodr("pack", *paths[:3], "-o", output, status=2).stderr
    neurodr("pack", *paths[:3], "-o", output, "--overwrite")
    assert len(open_pack(output)) == 3 and in_use[11].all()


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_pack_images_preserves_old_pack_on_failure(
    failure, volumes, write_scans, make_pack, monkeypatch, tmp_path
):
    paths = write_scans(volumes)
    before = make_pack(paths).read_bytes()

    def raise_failure(_):
        raise failure

    monkeypatch.setattr(os, "fsync", raise_failure)
    with pytest.raises(type(failure)):
        make_pack(paths[:3])
    assert (tmp_path / "a.pack").read_bytes() == before
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.pack", "scans"]


def test_pack_images_does_not_replace_concurrent_output(
    volumes, write_scans, monkeypatch, tmp_path
):
    paths, output, write_pack = write_scans(volumes), tmp_path / "a.pack", packing.write_pack

    def write_after_other_job(*arguments):
        monkeypatch.undo()
        pack_images(paths[:3], output, CohortOptions())
        write_pack(*arguments)

    monkeypatch.setattr(packing, "write_pack", write_after_other_job)
    with pytest.raises(InputError, match="exists"):
        pack_images(paths, output, CohortOptions())
    assert len(open_pack(output)) == 3


def test_pack_images_uses_less_memory_than_matrix(save_image, make_pack):
    volume = np.random.default_rng(0).uniform(1, 2, (40, 40, 40)).astype(np.float32)
    paths = [save_image(f"sub-{scan}.nii", volume + scan / 100) for scan in range(150)]
    tracemalloc.start()
    try:
        with limit_threads(1):
            path = make_pack(paths)
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 3
    finally:
        tracemalloc.stop()


def replace_bytes(content, offset, new):
    return content[:offset] + new + content[offset + len(new) :]


DAMAGE = [
    ("not a neurodr pack", lambda content: b""),
    ("not a neurodr pack", lambda content: b"PACK" + content[4:]),
    ("truncated", lambda content: content[:30]),
    ("truncated", lambda content: content[:4200]),
    ("truncated", lambda content: content[:-1]),
    ("damaged", lambda content: content + b"\0"),
    ("format 3.*Upgrade", lambda content: replace_bytes(content, 16, b"\3")),
    ("impossible size", lambda content: replace_bytes(content, 24, struct.pack("<Q", 2**60))),
    ("impossible size", lambda content: replace_bytes(content, 48, struct.pack("<Q", 2**40))),
    (
        "truncated",
        lambda content: replace_bytes(content, 24, struct.pack("<3Q", 10**5, 10**8, 10**8)),
    ),
    ("checksum", lambda content: replace_bytes(content, len(content) - 9, b"\x55")),
    ("checksum", lambda content: replace_bytes(content, 4100, bytes(8))),
]


@pytest.mark.parametrize(("message", "damage"), DAMAGE)
def test_open_pack_raises_input_error_for_damaged_file(message, damage, tmp_path):
    path = tmp_path / "a.pack"
    path.write_bytes(damage((FIXTURES / "format-1.pack").read_bytes()))
    with pytest.raises(InputError, match=rf"a\.pack .*{message}"):
        load_cohort(path)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
def test_open_pack_rejects_absurd_size_under_memory_limit(tmp_path):
    path = tmp_path / "a.pack"
    sizes = struct.pack("<3Q", 10**5, 10**8, 10**8)
    path.write_bytes(replace_bytes((FIXTURES / "format-1.pack").read_bytes(), 24, sizes))
    result = subprocess.run(
        [sys.executable, "-c", "from neurodr_cli.main import main; main()", "check", path],
        capture_output=True,
        text=True,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (2**29, 2**29)),
    )
    assert result.returncode == 2 and "truncated" in result.stderr


def test_open_pack_reads_format_1():
    cohort = load_cohort(FIXTURES / "format-1.pack")
    assert cohort.ids.tolist() == ["sub-01", "sub-02", "sub-03"]
    np.testing.assert_array_equal(cohort.X, 100 + np.arange(72).reshape(3, 24))
    np.testing.assert_array_equal(cohort.space.affine, np.diag([2, 2, 2, 1]))
    np.testing.assert_array_equal(np.argwhere(cohort.space.mask)[[0, -1]], [[1, 1, 1], [2, 3, 4]])


def test_pack_preserves_steps_and_exclusions(volumes, brain, save_image, write_scans, make_pack):
    volumes[3] = 0
    pack = open_pack(make_pack(write_scans(volumes), fwhm=4, mask=save_image("m.nii", brain * 1.0)))
    smoothing, mask = pack.metadata.steps
    assert "4 mm FWHM" in render_step(smoothing).summary
    assert render_step(mask).details == "The voxels were those that lay in a given mask."
    assert pack.metadata.exclusions[3].reason == "empty_scan"


@pytest.mark.parametrize("options", [{"fwhm": 4, "min_mean": 1}, {"min_overlap": 3}])
def test_add_missing_keys_recovers_steps_of_early_pack(options, volumes, write_scans, make_pack):
    pack = open_pack(make_pack(write_scans(volumes), **options))
    record = {"settings": pack.origin.settings, "mask_digest": None, "left_out": {}}
    steps = add_missing_keys(record, pack.space)["steps"]
    assert list(map(render_step, steps)) == list(map(render_step, pack.metadata.steps))
