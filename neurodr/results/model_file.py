"""model.npz: a frozen model as plain arrays, under a format version."""

import math
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import numpy as np

from neurodr.arrays import Arrays
from neurodr.errors import InputError
from neurodr.inference.calibration import Calibration
from neurodr.inference.design import Design
from neurodr.inference.feature_distribution import FeatureDistribution
from neurodr.inference.fingerprints import Fingerprints
from neurodr.inference.frozen import FrozenModel
from neurodr.inference.harmonise import ComBat
from neurodr.methods.model import Model
from neurodr.methods.normative import NormativeModel
from neurodr.methods.registry import METHODS, NORMATIVE
from neurodr.results.migrations import migrate_model
from neurodr.solvers.view import Scaling
from neurodr.spaces.registry import SPACES

MODEL_FORMAT = 3
MODEL_FILE = "model.npz"
TRAINING_SCANS_FILE = "training_scans.npz"
_SCANS_KEY = "training_scans"
_HEADER_READERS = {
    (1, 0): np.lib.format.read_array_header_1_0,
    (2, 0): np.lib.format.read_array_header_2_0,
}


def save_model(frozen: FrozenModel, directory: Path) -> None:
    """Write model.npz to `directory`, and any training scans that the model needs beside it."""
    model = frozen.model.to_arrays()
    if _SCANS_KEY in model:
        scans, levels = model.pop(_SCANS_KEY), frozen.fingerprints.levels
        np.savez(directory / TRAINING_SCANS_FILE, training_scans=scans, of=levels)
    scaling = frozen.scaling
    sections: dict[str, Any] = {
        "model": model,
        "space": frozen.space.to_arrays() | {"kind": np.array(frozen.space.kind)},
        "combat": frozen.combat.to_arrays() if frozen.combat else {},
        "scaling": {"fills": scaling.fills, "scales": scaling.scales} if scaling else {},
        "clipping": {"bounds": scaling.bounds} if scaling and scaling.bounds is not None else {},
        "gap": {} if frozen.gap_bias is None else {"bias": frozen.gap_bias},
        "fingerprints": frozen.fingerprints.to_arrays(),
        "distribution": frozen.distribution.to_arrays() if frozen.distribution else {},
    }
    for index, calibration in enumerate(frozen.calibrations):
        sections[f"calibration.{index}"] = calibration.to_arrays()
    np.savez(
        directory / MODEL_FILE,
        format_version=MODEL_FORMAT,
        method=frozen.method,
        design=frozen.design.to_json(),
        site=frozen.site or "",
        offsets=frozen.offsets,
        covariate_effects=frozen.covariate_effects,
        **{f"{name}.{key}": array for name in sections for key, array in sections[name].items()},
    )


def load_model(path: str | Path) -> FrozenModel:
    """Open a frozen model.

    Parameters
    ----------
    path : path-like
        The directory of a fit, or its model.npz.

    Returns
    -------
    FrozenModel
        Its `predict` and `transform` take a cohort that was loaded with its `space`.

    Examples
    --------
    >>> model = load_model("runs/mmse")  # doctest: +SKIP
    >>> model.predict(load_cohort("clinic/", space=model.space))  # doctest: +SKIP
    """
    path = Path(path) / MODEL_FILE if Path(path).is_dir() else Path(path)
    try:
        arrays = read_arrays(path)
        if (version := int(arrays["format_version"])) > MODEL_FORMAT:
            raise InputError(f"{path} has format {version}, from a later neurodr. Upgrade neurodr.")
        return _assemble_model(migrate_model(arrays), path)
    except InputError:
        raise
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is not a neurodr model. Give the directory that `neurodr fit` wrote."
        ) from error


def _assemble_model(arrays: Arrays, path: Path) -> FrozenModel:
    """Build the model from `arrays` of the current format, which were read from `path`."""

    def get_section(name: str) -> Arrays:
        prefix = f"{name}."
        return {key.removeprefix(prefix): arrays[key] for key in arrays if key.startswith(prefix)}

    method = str(arrays["method"])
    fingerprints = Fingerprints.from_arrays(get_section("fingerprints"))
    model_type: type[Model] = NormativeModel
    if method != NORMATIVE:
        model_type = METHODS[method].load_method_class().model_type
    try:
        model = model_type.from_arrays(get_section("model"))
    except KeyError as error:
        if error.args != (_SCANS_KEY,):
            raise
        scans = _read_training_scans(path, fingerprints)
        model = model_type.from_arrays(get_section("model") | scans)
    combat, scaling, distribution = map(get_section, ("combat", "scaling", "distribution"))
    frozen = FrozenModel(
        method,
        model,
        SPACES[str(arrays["space.kind"])].from_arrays(get_section("space")),
        Design.from_json(str(arrays["design"])),
        str(arrays["site"]) or None,
        ComBat.from_arrays(combat) if combat else None,
        arrays["offsets"],
        arrays["covariate_effects"],
        fingerprints,
        Scaling(scaling["fills"], scaling["scales"], arrays.get("clipping.bounds"))
        if scaling
        else None,
        arrays.get("gap.bias"),
        [
            Calibration.from_arrays(section)
            for index in range(arrays["covariate_effects"].shape[1])
            if (section := get_section(f"calibration.{index}"))
        ],
        FeatureDistribution(**distribution) if distribution else None,
    )
    if not frozen.space.n_features == frozen.offsets.shape[1] == model.eigenimages.shape[1]:
        raise ValueError("the mask and the maps differ in size")
    return frozen


def _read_training_scans(model_path: Path, fingerprints: Fingerprints) -> Arrays:
    """Read the training scans beside `model_path`, and check them against `fingerprints`."""
    path = model_path.with_name(TRAINING_SCANS_FILE)
    if not path.exists():
        raise InputError(f"{model_path} needs its training scans, but {path} does not exist.")
    arrays = read_arrays(path)
    if not np.array_equal(arrays.pop("of"), fingerprints.levels):
        raise InputError(f"{path} belongs to another run than {model_path}.")
    return arrays


def read_arrays(path: Path) -> Arrays:
    """Read the NumPy archive at `path`, unless its headers declare more bytes than it holds."""
    try:
        with ZipFile(path) as archive:
            declared_size = sum(_read_declared_size(archive, name) for name in archive.namelist())
        if declared_size > path.stat().st_size:
            raise InputError(
                f"{path} is damaged, or not as neurodr wrote it: its arrays declare "
                f"{declared_size:,} bytes, more than the file holds."
            )
        with np.load(path, allow_pickle=False) as arrays:
            return dict(arrays)
    except (BadZipFile, EOFError) as error:
        raise InputError(f"{path} is truncated, or is not a neurodr model ({error}).") from error
    except OSError as error:
        raise InputError(f"Cannot read the model {path}: {error.strerror}.") from error


def _read_declared_size(archive: ZipFile, name: str) -> int:
    with archive.open(name) as member:
        shape, _, dtype = _HEADER_READERS[np.lib.format.read_magic(member)](member)
    return math.prod(map(abs, shape)) * dtype.itemsize
