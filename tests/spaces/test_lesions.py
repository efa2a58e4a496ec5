"""Detection of lesion maps in a bare matrix."""

import numpy as np

from neurodr.spaces.lesions import detect_lesions


def test_detect_lesions_separates_lesions_from_tissue():
    rng = np.random.default_rng(0)
    lesions = np.abs(np.arange(500) - rng.integers(0, 500, (60, 1))) < 25
    assert detect_lesions(lesions.astype(np.float32))
    assert not detect_lesions(rng.normal(2.5, 0.2, (60, 500)))
    assert not detect_lesions(rng.normal(0, 1, (60, 500)))
    assert not detect_lesions(np.zeros((60, 500)))
