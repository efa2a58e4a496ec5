"""Repeats of the fit: on permuted outcomes for a test, and on resampled groups for stability."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import scipy

from neurodr.arrays import Array, Arrays
from neurodr.errors import InputError
from neurodr.inference.cross_validation import compute_held_out_z, list_selected_regions
from neurodr.inference.dataset import Dataset
from neurodr.inference.folds import CrossValidation, TrainingSet
from neurodr.methods.model import LinearModel, Model
from neurodr.parallel.tasks import Runner
from neurodr.solvers.ridge import group_rows_by_size

# Outcomes solved together: enough to share passes over the scans, few enough to keep memory flat.
_OUTCOME_BATCH_SIZE = 20
_TIE_TOLERANCE = 1e-6


@dataclass(frozen=True)
class Permutations:
    """The statistics of the whole cross-validated fit under the null of no link at all."""

    statistics: Array  # (1 + permutations, t); the first row is the observed one

    @property
    def p_values(self) -> Array:
        return self._compute_exceedance_fraction(self.statistics)

    @property
    def adjusted_p_values(self) -> Array:
        """(t,) corrected across outcomes by the largest statistic of each permutation."""
        return self._compute_exceedance_fraction(
            np.fmax.reduce(self.statistics, axis=1, keepdims=True)
        )

    def _compute_exceedance_fraction(self, null: Array) -> Array:
        observed = self.statistics[0]
        return np.where(
            np.isnan(observed), np.nan, np.mean(null >= observed - _TIE_TOLERANCE, axis=0)
        )


def build_exchangeability_blocks(dataset: Dataset) -> list[Array]:
    """Return (groups, scans) arrays of rows that match in size, sites and missing outcomes."""
    sites = np.zeros(len(dataset.groups)) if dataset.sites is None else dataset.sites
    missing = np.isnan(dataset.values)
    blocks = defaultdict(list)
    for same_size_groups in group_rows_by_size(dataset.groups):
        for rows in same_size_groups:
            blocks[tuple(sites[rows]), missing[rows].tobytes()].append(rows)
    return [np.array(rows) for rows in blocks.values()]


def permute_rows(blocks: list[Array], seed: int, number: int) -> Array:
    """Return the row from which each scan takes its outcomes. Permutation 0 is the identity."""
    order = np.arange(sum(block.size for block in blocks))
    rng = np.random.default_rng([seed, 1, number])
    if number:
        for block in blocks:
            order[block] = rng.permutation(block)
    return order


def _iter_permuted_datasets(context: CrossValidation, numbers: range) -> Iterator[Dataset]:
    blocks = build_exchangeability_blocks(context.dataset)
    return (
        context.dataset.permute_labels(permute_rows(blocks, context.seed, number))
        for number in numbers
    )


@dataclass(frozen=True)
class _PermutationTask:
    fold: int
    numbers: range

    @property
    def name(self) -> str:
        return f"permutations-{self.fold}-{self.numbers.start}-{self.numbers.stop}"

    def run(self, context: CrossValidation) -> Arrays:
        training, prepared = context.prepare_fold(self.fold)
        train, test = context.split(self.fold)
        outcomes = [
            dataset.build_outcomes(train)
            for dataset in _iter_permuted_datasets(context, self.numbers)
        ]
        predicted = context.method.predict_held_out(
            prepared, outcomes, training.build_within_site_view(test)
        )
        return {"predicted": predicted.astype(np.float32)}


def run_permutations(context: CrossValidation, count: int, run: Runner) -> Permutations:
    """Permute the groups' outcomes and covariates `count` times against the adjusted scans."""
    numbers = range(count + 1)
    size = max(1, _OUTCOME_BATCH_SIZE // len(context.dataset.targets))
    batches = [
        _PermutationTask(fold, numbers[start : start + size])
        for fold in range(context.n_folds)
        for start in numbers[::size]
    ]
    predicted = np.empty((len(numbers), *context.dataset.values.shape), np.float32)
    for batch, result in zip(batches, run(context, batches, "Permutation batches"), strict=True):
        batch_predicted = predicted[batch.numbers.start : batch.numbers.stop]
        batch_predicted[:, context.folds == batch.fold] = result["predicted"]
    assert context.folds is not None
    pairs = zip(_iter_permuted_datasets(context, numbers), predicted, strict=True)
    statistics = np.vstack(
        [compute_held_out_z(permuted, context.folds, values[None]) for permuted, values in pairs]
    )
    # Exchanging whole groups preserves any effect of conditions that they all share.
    statistics[:, context.dataset.find_repeated_measures_targets(context.folds)] = np.nan
    return Permutations(statistics)


@dataclass(frozen=True)
class Stability:
    """Selection frequencies of each eigenimage, over the resamples that could be fitted."""

    resample_count: int
    frequency: Array  # (maps, p)
    sign: Array  # (maps, p) the mean of -1, 0 and 1
    dice: Array  # (maps,)
    regions: Array  # (k, 2) the outcome and label of every region chosen in any resample


def get_component_roles(model: Model) -> Array:
    """Return (maps, t): whether each eigenimage of `model` was fitted to each outcome."""
    if isinstance(model, LinearModel):
        return model.fitted_to
    return np.zeros((len(model.eigenimages), model.fitted_to.shape[1]), bool)


def match_components(
    reference: Array, reference_roles: Array, maps: Array, map_roles: Array
) -> Array:
    """Return `maps` in the order and signs of `reference`; zeros if none of a role overlaps."""
    has_same_role = (reference_roles[:, None] == map_roles[None]).all(axis=2)
    similarity = (reference @ maps.T) * has_same_role
    rows, columns = scipy.optimize.linear_sum_assignment(np.abs(similarity), maximize=True)
    matched = np.zeros_like(reference)
    matched[rows] = maps[columns] * np.sign(similarity[rows, columns])[:, None]
    # An outcome's empty component overlaps nothing, but still gets its counterpart.
    for row, column in zip(rows, columns, strict=True):
        if has_same_role[row, column] and not reference[row].any():
            matched[row] = maps[column]
    return matched


def resample_groups(groups: Array, rng: np.random.Generator) -> Array:
    """Return the rows of a bootstrap sample of the (n,) `groups`."""
    group_rows = [
        rows for same_size_groups in group_rows_by_size(groups) for rows in same_size_groups
    ]
    drawn = rng.integers(len(group_rows), size=len(group_rows))
    return np.sort(np.concatenate([group_rows[index] for index in drawn]))


@dataclass(frozen=True)
class _BootstrapTask:
    number: int

    @property
    def name(self) -> str:
        return f"bootstrap-{self.number}"

    def run(self, arguments: tuple[CrossValidation, Array, Array]) -> Arrays:
        context, reference, reference_roles = arguments
        rng = np.random.default_rng([context.seed, 2, self.number])
        try:
            fit = context.fit(
                TrainingSet(context.dataset, resample_groups(context.dataset.groups, rng))
            )
        except InputError:  # Such as a disconnected graph. The run reports their count.
            return {}
        maps = match_components(
            reference, reference_roles, fit.model.eigenimages, get_component_roles(fit.model)
        )
        return {
            "signs": np.packbits([maps > 0, maps < 0], axis=-1),
            "regions": list_selected_regions(fit, context.dataset),
        }


def run_bootstrap(context: CrossValidation, model: Model, count: int, run: Runner) -> Stability:
    """Refit `count` resamples, and count how often each voxel and region is selected."""
    reference = model.eigenimages
    support = reference != 0
    votes = np.zeros((2, *reference.shape), np.int32)
    dice, regions = np.zeros(len(reference)), []
    tasks = [_BootstrapTask(number) for number in range(count)]
    for result in filter(
        None, run((context, reference, get_component_roles(model)), tasks, "Bootstraps")
    ):
        signs = np.unpackbits(result["signs"], axis=-1, count=reference.shape[1])
        votes += signs
        selected = signs.any(axis=0)
        sizes = selected.sum(axis=1) + support.sum(axis=1)
        dice += 2 * (selected & support).sum(axis=1) / np.maximum(sizes, 1)
        regions.append(result["regions"])
    if not (fitted_count := len(regions)):
        raise InputError("No resample of the subjects could be fitted. Remove --bootstraps.")
    positive, negative = votes / np.float32(fitted_count)
    return Stability(
        fitted_count,
        positive + negative,
        positive - negative,
        dice / fitted_count,
        np.vstack(regions),
    )
