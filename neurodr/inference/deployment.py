"""Preparation of a study's model for new patients: ranges, calibration and feature statistics."""

from dataclasses import replace

import numpy as np
import pandas as pd

from neurodr.inference.calibration import Calibration
from neurodr.inference.feature_distribution import FeatureDistribution
from neurodr.inference.frozen import FrozenModel
from neurodr.inference.study import Study
from neurodr.io.tables.missing_codes import find_instrument_range
from neurodr.outcomes.targets import Target


def clip_held_out_predictions(study: Study) -> Study:
    """Return `study` with every model's held-out predictions inside the instruments' ranges."""
    if not study.validation:
        return study
    lower, upper = np.transpose([_find_bounds(study, target) for target in study.design.targets])
    predicted = {name: x.clip(lower, upper) for name, x in study.validation.predicted.items()}
    return replace(study, validation=replace(study.validation, predicted=predicted))


def freeze_calibrated_model(study: Study, site_column: str | None) -> FrozenModel:
    """Freeze the model of `study`, with its calibrations and its feature distribution."""
    dataset, calibrations = study.cross_validation.dataset, []
    for index, target in enumerate(dataset.targets):
        calibration = Calibration()
        if study.validation:
            names = study.cross_validation.name, "covariates"
            held_out = (study.validation.predicted[name][:, index] for name in names)
            calibration = Calibration.fit(dataset, index, *held_out)
        lower, upper = _find_bounds(study, target)
        calibrations.append(replace(calibration, lower=lower, upper=upper))
    return replace(
        study.freeze_model(site_column),
        calibrations=calibrations,
        distribution=FeatureDistribution.fit(dataset, study.training.view),
    )


def _find_bounds(study: Study, target: Target) -> tuple[float, float]:
    """Return the transformed range of the instrument of `target`; infinite if it is unknown.

    Scores outside the range, such as adjusted ones, show that it does not apply.
    """
    spec = study.design.specs.get(target.column)
    if target.is_score and (spec is None or spec.kind == "later"):
        values = study.cohort.targets[target.column].dropna().to_numpy(float)
        bounds = find_instrument_range(spec.column if spec else target.column, values)
        if bounds and bounds[0] <= values.min() and values.max() <= bounds[1]:
            if target.transform == "log" and bounds[0] == 0:
                return -np.inf, float(np.log(bounds[1]))
            lower, upper = target.encode(pd.Series(bounds, dtype=float))
            return lower, upper
    return -np.inf, np.inf
