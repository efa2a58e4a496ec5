"""The writing of a run's maps."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from neurodr.arrays import Array
from neurodr.results.files import make_target_stem
from neurodr.spaces.base import Space


def write_maps(directory: Path, space: Space, maps: Mapping[str, Array]) -> None:
    """Write the non-empty (p,) or (k, p) `maps` of `space`, each under its key as the file stem."""
    for stem, values in maps.items():
        if len(values):
            space.save_maps(values, directory, stem)


def write_target_maps(
    directory: Path, space: Space, targets: Sequence[str], maps: Mapping[str, Iterable[Array]]
) -> dict[str, dict[str, str]]:
    """Write each target's entry of `maps`, by kind; return their files by target and kind."""
    files: dict[str, dict[str, str]] = {target: {} for target in targets}
    for kind, rows in maps.items():
        for target, values in zip(targets, rows, strict=True):
            stem = make_target_stem(kind, target, targets)
            space.save_maps(values, directory, stem)
            files[target][kind] = space.list_map_files(stem)[0]
    return files
