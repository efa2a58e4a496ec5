"""The exact additive decomposition of a frozen model's predictions."""

import numpy as np
import pandas as pd

from neurodr.arrays import Array
from neurodr.inference.application import Application
from neurodr.inference.covariates import Covariate
from neurodr.inference.frozen import make_component_names
from neurodr.methods.model import LinearModel
from neurodr.methods.spca.model import BackgroundModel
from neurodr.solvers.view import View
from neurodr.spaces.atlas import Atlas

BASELINE, COVARIATE, ANATOMY, CORRECTION = "baseline", "covariate", "anatomy", "correction"
_ROW_BATCH_SIZE = 16


def decompose_predictions(
    application: Application, target_index: int, atlas: Atlas | None
) -> tuple[pd.DataFrame, Array]:
    """Split one target's predictions into terms, for a model that is a `LinearModel`.

    Returns a table of n rows with (kind, term) columns, and the (n, p) maps of the anatomical
    terms. A row sums to the prediction or, for a diagnosis, to its log odds. The anatomy is split
    by the regions of `atlas`, or else by eigenimage.
    """
    frozen, cohort = application.frozen, application.cohort
    model = frozen.model
    assert isinstance(model, LinearModel)
    calibration, view = frozen.get_calibration(target_index), frozen.build_view(cohort)
    maps, baseline, anatomy = np.empty(view.shape, view.dtype), np.empty(view.shape[0]), []
    for rows in np.array_split(np.arange(len(maps)), -(-len(maps) // _ROW_BATCH_SIZE)):
        batch = view.take(rows)
        contributions, baseline[rows] = _decompose_images(model, batch, target_index)
        maps[rows] = calibration.slope * contributions
        anatomy.append(_sum_anatomy(model, batch, target_index, contributions, atlas))
    mean_term, covariates = _decompose_covariates(application, view.design, target_index)
    baseline = mean_term + calibration.intercept + calibration.slope * baseline
    linear = application.linear[:, target_index]
    corrections = pd.DataFrame(
        {
            "site offset": application.site_offsets[:, target_index],
            "range limit": linear.clip(calibration.lower, calibration.upper) - linear,
        }
    )
    parts = {
        BASELINE: pd.DataFrame({BASELINE: baseline}),
        COVARIATE: covariates,
        ANATOMY: calibration.slope * pd.concat(anatomy, ignore_index=True),
        CORRECTION: corrections.loc[:, corrections.any()],
    }
    return pd.concat(parts, axis=1, names=["kind", "term"]), maps


def _decompose_covariates(
    application: Application, covariates: Array, target_index: int
) -> tuple[float, pd.DataFrame]:
    """Return the term at mean covariates, and n rows of each covariate's deviation from it.

    `covariates` is the (n, q) design. A slope or later score also has its value at the scan.
    """
    design, follow_up = application.frozen.design, application.cohort.follow_up
    effects = application.frozen.covariate_effects[:, target_index]
    term_count, target = covariates.shape[1], design.targets[target_index]
    terms = pd.DataFrame((covariates * effects[:term_count]).T, design.list_term_labels())
    table, mean_term = terms[1:].groupby(level=0, sort=False).sum().T, effects[0]
    if target.has_baseline:
        column = sum(other.has_baseline for other in design.targets[:target_index])
        scores = design.build_baseline_matrix(follow_up, len(covariates))[:, column]
        center = design.baselines.get(target.column, Covariate(target.column)).centre
        effect, label = effects[term_count + column], design.specs[target.column].column
        table[f"{label} at the scan"] = effect * (scores - center)
        mean_term += effect * center
    return mean_term, table


def _decompose_images(model: LinearModel, view: View, target_index: int) -> tuple[Array, Array]:
    """Return (n, p) contributions, and the (n,) image term of the scan that covariates predict."""
    if isinstance(model, BackgroundModel):
        return model.decompose_prediction(view, target_index)
    contributions = model.weights[target_index].astype(float) * view.read_block(slice(None))
    return contributions, np.full(len(contributions), model.intercepts[target_index])


def _sum_anatomy(
    model: LinearModel, view: View, target_index: int, contributions: Array, atlas: Atlas | None
) -> pd.DataFrame:
    """Sum the (n, p) `contributions` of `view` by region of `atlas`, or else by eigenimage.

    If the weights are not a combination of the eigenimages, each feature is assigned to the
    eigenimage with its largest loading.
    """
    coefficients, weights = model.coefficients[target_index], model.weights[target_index]
    names = make_component_names(len(coefficients))
    tolerance = 1e-5 * np.abs(weights).max()
    if atlas:
        labels, label_names = atlas.labels, {0: "outside the atlas"} | atlas.names
    elif not isinstance(model, BackgroundModel) and np.allclose(
        coefficients @ model.eigenimages, weights, atol=tolerance
    ):
        terms = pd.DataFrame(model.compute_scores(view) * coefficients, columns=names)
        return terms.loc[:, coefficients != 0]
    else:
        labels = np.vstack([np.zeros(len(weights)), np.abs(model.eigenimages)]).argmax(axis=0)
        label_names = dict(enumerate(["outside the eigenimages", *names]))
    distinct, codes = np.unique(labels, return_inverse=True)
    sums = [np.bincount(codes, row) for row in contributions]
    return pd.DataFrame(sums, columns=[label_names[label] for label in distinct])
