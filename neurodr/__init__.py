"""Sparse dimensionality reduction for neuroimaging cohorts.

Public names are imported on first use, so that the command line starts without numpy.
"""

from importlib import import_module
from typing import Any

__version__ = "0.5.0"

_MODULE_BY_NAME = {
    "ApplyOptions": "options",
    "AssociationOptions": "options",
    "CohortOptions": "options",
    "GreedyRegions": "methods.estimators",
    "GroupLars": "methods.estimators",
    "GroupLasso": "methods.estimators",
    "InputError": "errors",
    "LocallyLinearEmbedding": "methods.estimators",
    "RunOptions": "options",
    "SmoothSparsePCA": "methods.estimators",
    "SparseLLE": "methods.estimators",
    "SparsePLS": "methods.estimators",
    "StudyOptions": "options",
    "apply_run": "workflows.apply",
    "associate_run": "workflows.associate",
    "check_cohort": "workflows.check",
    "compare_runs": "workflows.compare",
    "explain_run": "workflows.explain",
    "fit_run": "workflows.fit",
    "load_cohort": "cohort.load",
    "load_model": "results.model_file",
    "plot_run": "workflows.plot",
    "pack_images": "workflows.pack",
}
_MODULE_BY_NAME |= {
    name + kind: "methods.estimators"
    for name, module in _MODULE_BY_NAME.items()
    if module.startswith("methods.") and name != "SparsePLS"
    for kind in ("Regressor", "Classifier")
}
__all__ = sorted(_MODULE_BY_NAME)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'neurodr' has no attribute {name!r}")
    return getattr(import_module(f"neurodr.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return __all__
