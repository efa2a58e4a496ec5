from pathlib import Path

import pandas as pd
import pytest

MODELS = sorted((Path(__file__).parents[1] / "fixtures").glob("models-*/*/model.npz"))
VOLUME_INPUTS = "scans.nii.gz --ids ids.txt"
OTHER_INPUTS = {
    "surface": "lh.thickness.mgz --ids ids.txt",
    "features": "--features regions.csv",
    "measures": "--measure volume=scans.nii.gz --measure table=regions.csv --ids ids.txt",
}


@pytest.mark.parametrize("model", MODELS, ids=lambda path: "/".join(path.parts[-3:-1]))
def test_stored_model_reproduces_stored_predictions(neurodr, model, tmp_path, monkeypatch):
    monkeypatch.chdir(model.parents[1])
    inputs = OTHER_INPUTS.get(model.parent.name, VOLUME_INPUTS).split()
    neurodr("apply", model, *inputs, "--table", "table.csv", "-o", tmp_path, "--no-report")
    first, second = model.parent.glob("*.csv")
    for path in first, second:
        expected = pd.read_csv(path)
        actual = pd.read_csv(tmp_path / path.name)[list(expected)]
        pd.testing.assert_frame_equal(actual, expected, atol=1e-4)
