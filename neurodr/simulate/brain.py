"""Grey-matter maps in which a few small foci drive the score, under larger nuisance variation."""

import numpy as np
from scipy.ndimage import gaussian_filter

from neurodr.arrays import Array
from neurodr.simulate.cohort import (
    RELIABILITY,
    Simulation,
    add_measurement_noise,
    make_clinical_table,
)
from neurodr.spaces.volume import VolumeSpace

NOISE_SD = 0.05  # in units of grey-matter probability; loadings are relative to it
_NOISE_FWHM = 6.0
_NETWORK_FRACTION = 0.06
_NETWORKS = 8


class Brain:
    """The grey matter of nilearn's MNI template, and the variation that every design shares."""

    def __init__(
        self, voxel_size: float, rng: np.random.Generator, fwhm: float = _NOISE_FWHM
    ) -> None:
        from nilearn.datasets import load_mni152_gm_template
        from nilearn.image import resample_img

        template = resample_img(
            load_mni152_gm_template(), np.eye(3) * voxel_size, interpolation="linear"
        )
        grey = template.get_fdata(dtype=np.float32)
        mask = grey > 0.3
        self.rng = rng
        self.voxel_size, self.fwhm = voxel_size, fwhm
        self.space = VolumeSpace(mask, template.affine, mask.shape, template.affine)
        self.mean = grey[mask]
        self.positions = np.argwhere(mask) * voxel_size  # (p, 3) mm

    def draw_blobs(self, count: int, fraction: float) -> Array:
        """Return a (p,) mask of `count` random spheres that cover `fraction` of the voxels."""
        chosen = np.zeros(len(self.mean), bool)
        size = max(1, round(fraction * len(chosen) / count))
        for centre in self.rng.choice(self.positions, count, replace=False):
            distance = np.where(chosen, np.inf, np.linalg.norm(self.positions - centre, axis=1))
            chosen[np.argsort(distance, kind="stable")[:size]] = True
        return chosen

    def draw_noise(self, n_scans: int) -> Array:
        """Return (n_scans, p) noise of unit variance, smoothed to `self.fwhm` mm."""
        sigma = self.fwhm / np.sqrt(8 * np.log(2)) / self.voxel_size
        noise = np.empty((n_scans, len(self.mean)), np.float32)
        for row in noise:
            white = self.rng.standard_normal(self.space.mask.shape, np.float32)
            smooth = gaussian_filter(white, sigma, mode="wrap")
            row[:] = smooth[self.space.mask] / smooth.std()
        return noise

    def draw_nuisance_maps(self) -> Array:
        """Return the (9, p) loadings of the whole-brain factor and of the networks."""
        strengths = np.linspace(0.8, 0.4, _NETWORKS)
        networks = [strength * self.draw_blobs(3, _NETWORK_FRACTION) for strength in strengths]
        return np.vstack([np.full(len(self.mean), 0.5), *networks])

    def draw_scans(self, factors: Array, maps: Array) -> Array:
        """Return (n, p) scans: template, noise and `factors @ maps`, in noise SDs."""
        X = self.draw_noise(len(factors))
        for row, strengths in zip(X, factors, strict=True):
            row[:] = self.mean + NOISE_SD * (row + strengths @ maps)
        return X


def simulate_brain(
    n_scans: int = 200,
    seed: int = 0,
    voxel_size: float = 4.0,
    loading: float = 0.3,
    n_foci: int = 4,
    fwhm: float = _NOISE_FWHM,
) -> Simulation:
    """Simulate grey matter in which `n_foci` foci, 1.6% of the mask, drive the score."""
    rng = np.random.default_rng(seed)
    anatomy = Brain(voxel_size, rng, fwhm)
    foci = anatomy.draw_blobs(n_foci, 0.016)
    maps = np.vstack([-loading * foci, anatomy.draw_nuisance_maps()])
    factors = rng.standard_normal((n_scans, len(maps)))
    table = make_clinical_table(
        add_measurement_noise(factors[:, 0], rng), seed, disease=factors[:, 0]
    )
    parameters = {"r2_limit": round(RELIABILITY**2, 2), "loading": loading}
    return Simulation(
        anatomy.draw_scans(factors, maps), anatomy.space, table, foci * 1.0, parameters
    )
