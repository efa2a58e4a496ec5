"""The minimum work of any program for a command's job. It imports nothing of neurodr's.

python floors.py fit|read|plot FILE_OR_GLOB
"""

import sys
from glob import iglob
from io import BytesIO

import numpy as np


def read_matrix(pattern: str) -> np.ndarray:
    """Read a table's numbers, or each file's values where the first file is non-zero."""
    if pattern.endswith(".csv"):
        import pandas as pd

        return pd.read_csv(pattern).select_dtypes("number").to_numpy(np.float32)
    import nibabel as nib

    rows, inside = [], None
    for path in sorted(iglob(pattern)):  # noqa: PTH207
        values = nib.load(path).get_fdata(dtype=np.float32).ravel("K")
        inside = values != 0 if inside is None else inside
        rows.append(values[inside])
    return np.array(rows)


def compute_gram(X: np.ndarray) -> np.ndarray:
    """Return the Gram matrix of the centred `X`, on its shorter side."""
    X = X - X.mean(axis=0)
    return X @ X.T if len(X) < X.shape[1] else X.T @ X


def draw_curve(values: np.ndarray) -> None:
    """Draw the first 100 `values` as a PNG of a page's width."""
    from matplotlib.figure import Figure

    figure = Figure((7, 4), dpi=300)
    figure.subplots().plot(values.ravel()[:100])
    figure.savefig(BytesIO(), format="png")


if __name__ == "__main__":
    {"fit": compute_gram, "read": np.sum, "plot": draw_curve}[sys.argv[1]](read_matrix(sys.argv[2]))
