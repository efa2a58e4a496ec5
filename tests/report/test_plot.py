import nibabel as nib
import numpy as np
import pytest
from PIL import Image


def test_plot_draws_map_predictions_and_baselines(neurodr, runs, tmp_path, read_svg_texts):
    path = tmp_path / "figure.svg"
    neurodr("plot", runs.ridge.directory, "--display-name", f"{runs.score}=recall", "-o", path)
    text = " ".join(read_svg_texts(path))
    for expected in "Forward pattern", "go with a higher recall", "Observed recall", "No images":
        assert expected in text
    assert "no part of it was tested" in text
    assert 'width="510.2' in path.read_text(encoding="utf-8")  # 180 mm
    assert "exists" in neurodr("plot", runs.ridge.directory, "-o", path, status=2).stderr


@pytest.mark.parametrize(("cut", "shows_patch"), [("z=10", True), ("z=-10", False)])
def test_plot_cut_shows_patch_on_left_at_300_dpi(neurodr, runs, tmp_path, cut, shows_patch):
    [pattern] = map(nib.load, runs.ridge.directory.glob("pattern_*.nii.gz"))
    options = "--map-only", "--width", 85, "--threshold", pattern.get_fdata().max() / 2
    neurodr("plot", runs.ridge.directory, *options, "--cuts", cut, "-o", tmp_path / "cut.png")
    with Image.open(tmp_path / "cut.png") as image:
        assert image.info["dpi"] == pytest.approx((300, 300), abs=0.01)
        assert image.width == 1003
        assert image.getpixel((0, 0))[:3] == (255, 255, 255)
        pixels = np.asarray(image, int)[:900]  # above the colour bar
    red_columns = np.nonzero(pixels[..., 0] - pixels[..., 2] > 50)[1]
    assert bool(len(red_columns)) == shows_patch
    assert (red_columns < 1003 / 2).all()


def test_plot_sets_outcomes_side_by_side_on_same_slices(neurodr, runs, tmp_path, read_svg_texts):
    neurodr("plot", runs.spca.directory, "-o", tmp_path / "figure.svg")
    texts = read_svg_texts(tmp_path / "figure.svg")
    assert {runs.score, "noise", "a", "b"} <= set(texts)
    slices = [text for text in texts if text[:4] in ("x = ", "y = ", "z = ")]
    assert slices[:6] == slices[6:] != []
    assert " ".join(texts).count("No evidence of prediction") == 1


def test_plot_names_each_shared_eigenimage(neurodr, runs, tmp_path, read_svg_texts):
    neurodr("plot", runs.spca.directory, "--map", "eigenimages", "-o", tmp_path / "figure.svg")
    texts = read_svg_texts(tmp_path / "figure.svg")
    assert [text[:3] for text in texts if text[:4] in ("c1: ", "c2: ", "c3: ")] == ["c1:", "c2:"]


@pytest.mark.end_to_end
def test_plot_glass_and_surface_views_require_mni_space(neurodr, runs, tmp_path):
    directory, _ = runs.copy_run(runs.associated)
    command = "plot", directory, "--overwrite", "-o", tmp_path / "a.pdf"
    assert "MNI space" in neurodr(*command, "--view", "glass", status=2).stderr
    mask = nib.load(directory / "mask.nii.gz")
    mask.set_sform(mask.affine, "mni")
    nib.save(nib.Nifti1Image(mask.get_fdata(), None, mask.header), directory / "mask.nii.gz")
    for view in "glass", "surface":
        neurodr(*command, "--view", view)
        assert b"/Type3" not in (tmp_path / "a.pdf").read_bytes()


def test_plot_draws_one_panel_for_each_measure(neurodr, runs, tmp_path, read_svg_texts):
    neurodr("plot", runs.stacked.directory, "--map", "t", "--cuts", "10", "-o", tmp_path / "t.svg")
    assert {"gm: t", "roi: t", "left f0", "z = 10", "a", "b"} <= set(
        read_svg_texts(tmp_path / "t.svg")
    )


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (("--target", "other"), "choose one of this run's outcomes"),
        (("--map", "w"), "Choose from significant, "),
        (("--cuts", "z=1;2"), "write slices in mm"),
        (("--cuts", "x=300"), "from x = −22 to 22"),
        (("--threshold", 99), "hides the whole map"),
        (("--threshold", "nan"), "--threshold must be"),
        (("--width", "nan"), "--width must be"),
        (("--display-name", "other=x"), "other is not an outcome"),
        (("--underlay", __file__), "cannot be read"),
        (("-o", "figure.doc"), "must end in"),
    ],
)
def test_plot_raises_input_error_for_invalid_option(neurodr, runs, tmp_path, options, expected):
    command = "plot", runs.associated.directory, "-o", tmp_path / "figure.pdf"
    assert expected in neurodr(*command, *options, status=2).stderr
