"""What each of several measures predicts alone, and what it adds to the others.

The method is refitted, in the same folds, to each measure and to all measures except it.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from functools import cache

import numpy as np

from neurodr.arrays import Array, Arrays
from neurodr.inference.cross_validation import HeldOutResults, compute_held_out_z
from neurodr.inference.folds import CrossValidation, TrainingSet
from neurodr.inference.significance import adjust_holm, compute_p_value
from neurodr.inference.tables import build_accuracy_rows, get_untested_reason
from neurodr.inference.verdict import decide_verdict
from neurodr.outcomes.base import Row
from neurodr.parallel.tasks import Runner
from neurodr.solvers.glm import apply_inverse_link
from neurodr.spaces.stacked import StackedSpace, get_measure_spaces


@dataclass(frozen=True)
class _MeasuresTask:
    fold: int

    @property
    def name(self) -> str:
        return f"measures-{self.fold}"

    def run(self, context: CrossValidation) -> Arrays:
        dataset, (train, test) = context.dataset, context.split(self.fold)
        training, names = TrainingSet(dataset, train), _list_measures(context)

        @cache  # With two measures, all except one is the other alone.
        def predict(*measures: str) -> Array:
            return _predict_from_measures(context, training, measures, test)

        alone = [predict(name) for name in names]
        without = [predict(*(other for other in names if other != name)) for name in names]
        images, tested = np.moveaxis(np.array([alone, without]), 2, 0)
        return {"linear": dataset.predict_without_images(train, test) + images, "tested": tested}


def build_measure_rows(
    context: CrossValidation, validation: HeldOutResults, run: Runner
) -> list[Row]:
    """Return rows of metrics.csv. `r2_unique` is the R² that is lost without the measure."""
    dataset, names, folds = context.dataset, _list_measures(context), context.folds
    if len(names) < 2 or folds is None:
        return []
    tasks = [_MeasuresTask(fold) for fold in range(context.n_folds)]
    linear, tested = np.empty((2, 2, len(names), *dataset.values.shape))
    for fold, result in enumerate(run(context, tasks, "Measures")):
        linear[:, :, folds == fold] = result["linear"]
        tested[:, :, folds == fold] = result["tested"]
    alone, without = apply_inverse_link(linear, dataset.binary)
    p_values = compute_p_value(compute_held_out_z(dataset, folds, tested[0]))
    table, predicted = [], validation.predicted
    for measure, name in enumerate(names):
        models = {f"{name} alone": alone[measure], "covariates": predicted["covariates"]}
        with_and_without = {"all": predicted[context.name], "covariates": without[measure]}
        for index, adjusted_p in enumerate(adjust_holm(p_values[measure])):
            rows = dataset.find_observed_rows(index)
            row = build_accuracy_rows(dataset, index, rows, models, folds)[0]
            row |= {"p_value": p_values[measure, index]}
            row |= decide_verdict(row, adjusted_p, get_untested_reason(dataset, index, rows))
            gain = build_accuracy_rows(dataset, index, rows, with_and_without, folds)[0]
            row |= {key.replace("_added", "_unique"): gain[key] for key in gain if "_added" in key}
            from_measure, from_others = tested[:, measure, rows, index]
            test = dataset.build_held_out_test(index, folds)
            z = test.compute_z(from_measure, from_others[:, None])
            table.append(row | {"p_unique": compute_p_value(z)})
    return table


def _list_measures(context: CrossValidation) -> list[str]:
    return list(context.dataset.space.blocks) if context.dataset.space else []


def _predict_from_measures(
    context: CrossValidation, training: TrainingSet, measures: Sequence[str], rows: Array
) -> Array:
    """Fit the method to `measures` only, and return what it adds to the covariates for `rows`.

    The result is (2, len(rows), t): as a frozen model would predict, and as the tests see it.
    """
    space, parameters = context.dataset.space, context.method.get_params()
    assert space
    columns = np.r_[tuple(space.blocks[name] for name in measures)]
    method, spaces = context.method, get_measure_spaces(space)
    if "mask" in parameters:
        method = method.copy_with(mask=StackedSpace({name: spaces[name] for name in measures}))
    if (regions := parameters.get("regions")) is not None:
        if not regions[columns].any():
            return np.zeros((2, len(rows), len(context.dataset.targets)))
        method = method.copy_with(regions=regions[columns])
    subset = copy(training)
    subset.view = training.view.select_columns(columns)
    model = context.fit(subset, method).model
    views = subset.build_held_out_view(rows), subset.build_within_site_view(rows)
    return np.array([model.predict(view) for view in views])
