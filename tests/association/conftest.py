import numpy as np
import pandas as pd
import pytest

from neurodr.association.contrast_model import ContrastModel, Grouping
from neurodr.association.contrasts import parse_contrasts
from neurodr.association.feature_test import FeatureTest
from neurodr.association.formula import ModelFormula
from neurodr.association.inference import ResamplingContext
from neurodr.association.resampling import select_resampler
from neurodr.solvers.view import Scans


@pytest.fixture(scope="session")
def build_context():
    """A function from arrays and a term or NAME=EXPRESSION to a test, ready for resampling.

    `columns` may include "subject" and "family", which group the scans.
    """

    def build_test_context(X, formula, test, columns, lesions=False, **settings):
        table = pd.DataFrame(columns, index=range(len(X)))
        subjects = np.asarray(table.get("subject", table.index))
        grouping = Grouping.from_labels(subjects, np.asarray(table.get("family", subjects)))
        design = ModelFormula.parse(formula).build_design(table, {})
        [contrast] = parse_contrasts(design, *(([], [test]) if "=" in test else ([test], [])))
        hypothesis = contrast.build_hypothesis(np.empty((len(X), 0)), subjects)
        model = ContrastModel.from_hypothesis(hypothesis, grouping)
        feature_test = FeatureTest.from_model(model, Scans(X.astype(np.float32)))
        resampler = select_resampler(feature_test, X.sum(axis=1) if lesions else None)
        return ResamplingContext(feature_test, resampler, **settings)

    return build_test_context
