"""Nested cross-validation of a method and its baselines, on the same folds."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from neurodr.arrays import Array, Arrays
from neurodr.inference.dataset import Dataset
from neurodr.inference.folds import CrossValidation, TrainingSet
from neurodr.methods.base import Method
from neurodr.methods.baselines import PrincipalComponents, VoxelRidge, WholeBrainMean
from neurodr.methods.model import Fit, LinearModel, Model
from neurodr.parallel.tasks import Runner
from neurodr.solvers.glm import apply_inverse_link
from neurodr.solvers.view import View


@dataclass(frozen=True)
class HeldOutResults:
    """Held-out results, by model name. `covariates` is the model without images."""

    predicted: dict[str, Array]  # (n, t)
    z: dict[str, Array]  # (t,) the held-out test, for each model with images
    # (t,) the method's z if a score at the scan is taken to have no measurement error
    unadjusted_z: Array
    details: list[dict[str, Any]]  # the method's, in each fold
    regions: Array  # (k, 2) the target index and label of every region selected in any fold
    # Of each outcome's own component: the (t,) z beyond the shared ones, and (n, t) predictions.
    outcome_component_z: Array | None = None
    outcome_component_predictions: Array | None = None
    component_scores: Array | None = None  # (n, r), if the method `tests_components`


def compute_held_out_z(
    dataset: Dataset, folds: Array, predicted: Array, scores: Array | None = None
) -> Array:
    """Return (k, t) tests that (k, n, t) `predicted` add to the nuisance and (n, r) `scores`."""
    z = np.empty((len(predicted), len(dataset.targets)))
    for index in range(len(dataset.targets)):
        test, rows = dataset.build_held_out_test(index, folds), dataset.find_observed_rows(index)
        row_scores = None if scores is None else scores[rows]
        z[:, index] = [test.compute_z(values[rows, index], row_scores) for values in predicted]
    return z


def list_selected_regions(fit: Fit, dataset: Dataset) -> Array:
    """Return the (k, 2) target index and label of each region of `fit`, if it selects regions."""
    if "regions" not in fit.tables:
        return np.empty((0, 2), int)
    table = fit.tables["regions"].dropna(subset="label")
    indices = pd.Index([target.name for target in dataset.targets]).get_indexer(table["target"])
    return np.column_stack([indices, table["label"].to_numpy(int)])


@dataclass(frozen=True)
class _FoldTask:
    fold: int

    @property
    def name(self) -> str:
        return f"fold-{self.fold}"

    def run(self, context: CrossValidation) -> Arrays:
        dataset, method = context.dataset, context.method
        train, test = context.split(self.fold)
        training = TrainingSet(dataset, train)
        fits = {name: context.fit(training, item) for name, item in _list_methods(context).items()}
        fit, adjusted_view = fits[context.name], training.build_within_site_view(test)
        images = _predict_all(fits, training.build_held_out_view(test))
        tested = _predict_all(fits, adjusted_view) if dataset.has_design_effects else images
        result = {
            "names": np.array(list(images)),
            "offset": dataset.predict_without_images(train, test),
            "images": np.stack(list(images.values())),
            "tested": np.stack(list(tested.values())),
            "details": np.array(json.dumps(fit.details, default=lambda value: value.tolist())),
            "regions": list_selected_regions(fit, dataset),
        }
        if method.one_component_per_outcome:
            result |= _split_components(fit.model, adjusted_view)
        if getattr(method, "tests_components", False):
            result["scores"] = fit.model.compute_scores(adjusted_view)
        return result


def _list_methods(context: CrossValidation) -> dict[str, Method]:
    """Return the method, then its baselines, by name."""
    baselines = {"mean": WholeBrainMean(), "pca": PrincipalComponents(), "ridge": VoxelRidge()}
    baselines.pop(context.name, None)
    return {context.name: context.method, **context.method.get_baselines(), **baselines}


def _predict_all(fits: dict[str, Fit], view: View) -> dict[str, Array]:
    """Return (n, t) predictions by name: the method, the parts of its model, and its baselines."""
    method, *baselines = ((name, fit.model.predict(view)) for name, fit in fits.items())
    return dict([method, *fits[method[0]].model.predict_parts(view).items(), *baselines])


def _split_components(model: Model, view: View) -> Arrays:
    """Return the (n, t) predictions of the outcomes' components, and the (n, r) shared scores."""
    assert isinstance(model, LinearModel)
    scores = model.compute_scores(view)
    return {
        "outcome_components": scores @ (model.coefficients.T * model.fitted_to),
        "shared": scores[:, ~model.fitted_to.any(axis=1)],
    }


def cross_validate(context: CrossValidation, run: Runner) -> HeldOutResults:
    """Fit and predict every fold of `context` through `run`, and test the predictions."""
    dataset, folds = context.dataset, context.folds
    assert folds is not None
    results = list(run(context, [_FoldTask(fold) for fold in range(context.n_folds)], "Folds"))
    names = results[0]["names"].tolist()

    def merge_folds(key: str) -> Array:
        """Merge the folds' (..., rows, columns) arrays. A fold may have fewer columns."""
        parts = [result[key] for result in results]
        merged = np.zeros((*parts[0].shape[:-2], len(folds), max(part.shape[-1] for part in parts)))
        for fold, part in enumerate(parts):
            merged[..., folds == fold, : part.shape[-1]] = part
        return merged

    offset, tested = merge_folds("offset"), merge_folds("tested")
    linear = np.stack([*(offset + merge_folds("images")), offset])
    component_z = component_predictions = None
    if "outcome_components" in results[0]:
        component_predictions = merge_folds("outcome_components")
        shared = merge_folds("shared")
        [component_z] = compute_held_out_z(dataset, folds, component_predictions[None], shared)
    z = dict(zip(names, compute_held_out_z(dataset, folds, tested), strict=True))
    unadjusted_z = z[context.name].copy()
    for index in dataset.longitudinal_outcomes:
        predicted = tested[0, dataset.find_observed_rows(index), index]
        unadjusted_z[index] = dataset.build_held_out_test(index, folds).compute_z_values(predicted)[
            0
        ]
    return HeldOutResults(
        dict(zip([*names, "covariates"], apply_inverse_link(linear, dataset.binary), strict=True)),
        z,
        unadjusted_z,
        [json.loads(str(result["details"])) for result in results],
        np.vstack([result["regions"] for result in results]),
        component_z,
        component_predictions,
        merge_folds("scores") if "scores" in results[0] else None,
    )
