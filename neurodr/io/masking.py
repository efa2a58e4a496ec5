"""Selection of the voxels or vertices to analyse, from statistics of all scans."""

from dataclasses import asdict, dataclass
from typing import NamedTuple

import numpy as np
import scipy

from neurodr.arrays import Array
from neurodr.errors import InputError
from neurodr.io.preprocessing import Preprocessing
from neurodr.io.scan_statistics import VoxelStatistics
from neurodr.messages import Message
from neurodr.provenance import Step, make_step
from neurodr.spaces.base import Space
from neurodr.spaces.lesions import MIN_LESION_COVERAGE
from neurodr.spaces.volume import VolumeSpace

MIN_OVERLAP_FRACTION = 0.2  # of a mask or an atlas with the brain, or of the brain with it
MIN_TISSUE_COVERAGE = 0.25  # of the highest number of scans that have signal in one voxel
MIN_CORTEX_COVERAGE = 0.9  # likewise, for non-zero values at a vertex

_RIM_FRACTION = 0.50001  # slightly above a half, so that integer images never tie with it
MAX_UNMEASURED_FRACTION = 0.05


@dataclass(frozen=True)
class MaskRule:
    """The conditions that define a mask. `record_steps` stores them under these field names."""

    has_user_mask: bool = False
    has_cortex_label: bool = False
    min_signal_coverage: float | None = None
    min_nonzero_coverage: float | None = None
    removes_rim: bool = False
    min_mean: float | None = None
    min_overlap: int | None = None


class MaskSelection(NamedTuple):
    """A flat mask, with its consequences."""

    mask: Array
    nonfinite_counts: Array  # (N,) within the mask for the scans to exclude, and otherwise 0
    notes: list[str]


def choose_automatic_rule(
    statistics: VoxelStatistics, is_focal: bool, settings: Preprocessing, is_volume: bool
) -> MaskRule:
    """Return the rule without `--mask`. A threshold in `settings` replaces its automatic one."""
    if settings.min_overlap is not None:
        return MaskRule(min_mean=settings.min_mean, min_overlap=settings.min_overlap)
    summaries = statistics.summaries
    is_signed = 2 * sum(summary.is_signed for summary in summaries) >= len(summaries)
    return MaskRule(
        min_signal_coverage=MIN_LESION_COVERAGE if is_focal else MIN_TISSUE_COVERAGE,
        removes_rim=is_volume and settings.min_mean is None and not (is_focal or is_signed),
        min_mean=settings.min_mean,
    )


def compute_automatic_mask(
    statistics: VoxelStatistics, rule: MaskRule, shape: tuple[int, ...] = ()
) -> Array:
    """Return the flat mask of the voxels where signal is as common as `rule` requires.

    `shape` is that of the grid, which is needed to find the rim.
    """
    counts = statistics.signal_counts
    if rule.min_signal_coverage is None:
        return counts > 0
    max_count = int(counts.max())
    mask = counts >= max(2 if max_count > 1 else 1, rule.min_signal_coverage * max_count)
    if rule.removes_rim and mask.any():
        mask &= ~_find_rim(mask, np.abs(statistics.compute_mean()), shape)
    return mask


def refine_mask(
    mask: Array, statistics: VoxelStatistics, rule: MaskRule, noun: str
) -> MaskSelection:
    """Apply the thresholds of `rule` to the flat `mask`, and remove its non-finite voxels.

    `noun` is "voxels" or "vertices", for messages.
    """
    if not statistics.signal_counts[mask].any():
        scope = " inside the mask" if rule.has_user_mask else ""
        raise InputError(f"Every scan is empty{scope}: there is nothing to analyse.")
    if rule.has_user_mask:
        _check_overlap(mask, statistics.signal_counts > 0)
    candidate_mask, conditions = _apply_thresholds(mask, statistics, rule)
    mask, nonfinite_counts = _remove_nonfinite(statistics, candidate_mask, noun)
    label = "mask" if rule.has_user_mask else "automatic mask"
    notes: list[str] = [Message.info(f"The {label} holds {mask.sum():,} {noun}{conditions}.")]
    if removed_count := candidate_mask.sum() - mask.sum():
        notes.append(
            f"{noun.capitalize()} excluded for being NaN or infinite in some scan: "
            f"{removed_count:,}."
        )
    return MaskSelection(mask, nonfinite_counts, notes)


def record_steps(space: Space, rule: MaskRule | None) -> list[Step]:
    """Record how the scans in `space` were filtered and masked. A model's mask has no `rule`."""
    steps = []
    if space.fwhm:
        steps.append(make_step("scans.smoothing", fwhm=space.fwhm, kind=space.kind))
    if isinstance(space, VolumeSpace) and space.grid.describe_difference(space.source_grid):
        steps.append(make_step("scans.resampling", voxel_size=space.voxel_size))
    if rule:
        steps.append(make_step("scans.mask", noun=space.nouns[1], **asdict(rule)))
    return steps


def _check_overlap(mask: Array, signal_mask: Array) -> None:
    smaller_count = min(np.count_nonzero(mask), np.count_nonzero(signal_mask))
    if np.count_nonzero(mask & signal_mask) < MIN_OVERLAP_FRACTION * smaller_count:
        raise InputError(
            "The --mask hardly overlaps the scans' signal. Give one in the space of their template."
        )


def _apply_thresholds(
    mask: Array, statistics: VoxelStatistics, rule: MaskRule
) -> tuple[Array, str]:
    """Narrow `mask` by `--min-mean` and `--min-overlap`, and return a clause that states them."""
    clause = ""
    for quantity, threshold, compute_values in (
        ("mean", rule.min_mean, statistics.compute_mean),
        ("overlap", rule.min_overlap, statistics.compute_overlap),
    ):
        if threshold is None:
            continue
        values = compute_values()
        if not (values[mask] >= threshold).any():
            raise InputError(
                f"--min-{quantity} {threshold:g} leaves nothing to analyse: the highest {quantity} "
                f"in the mask is {values[mask].max():.4g}."
            )
        mask = mask & (values >= threshold)
        clause += f"{' and' if clause else ', where'} the {quantity} is at least {threshold:g}"
    return mask, clause


def _find_rim(mask: Array, mean: Array, shape: tuple[int, ...]) -> Array:
    """Find the voxels with a low `mean` that are connected to the background of the flat `mask`.

    The edge of a blurred object lies at half of its inner value.
    """
    is_low = ~mask | (mean < _RIM_FRACTION * np.median(mean[mask]))
    components = scipy.ndimage.label(is_low.reshape(shape[::-1]))[0].ravel()
    touches_background = np.zeros(components.max() + 1, bool)
    touches_background[components[~mask]] = True
    return touches_background[components]


def _remove_nonfinite(statistics: VoxelStatistics, mask: Array, noun: str) -> tuple[Array, Array]:
    """Exclude scans with many non-finite voxels, then remove the remaining ones from `mask`.

    Return the new mask, and the (N,) non-finite counts of the excluded scans.
    """
    brain_mask = mask & (statistics.nonfinite_counts <= len(statistics.summaries) // 2)
    counts = statistics.count_nonfinite(brain_mask)
    # When each scan has its own NaN background, all have non-finite voxels at the brain's edge.
    is_excluded = counts > max(MAX_UNMEASURED_FRACTION * brain_mask.sum(), 3 * np.median(counts))
    remaining_counts = statistics.nonfinite_counts.copy()
    for scan in np.flatnonzero(is_excluded):
        remaining_counts -= statistics.summaries[scan].unpack_nonfinite_mask(len(mask))
    finite_mask = brain_mask & (remaining_counts == 0)
    if 2 * finite_mask.sum() <= brain_mask.sum():
        raise InputError(
            f"Only {finite_mask.sum():,} of the mask's {mask.sum():,} {noun} have a finite value "
            "in every scan. If NaN stands for zero in these images, replace it; otherwise give a "
            "--mask that the scans cover."
        )
    return finite_mask, counts * is_excluded
