"""The text of the steps that code outcomes, adjust for covariates, and evaluate a fit."""

from neurodr.formatting import get_model_label, join_with_and
from neurodr.report.steps.base import StepText

_TRANSFORMS = {"log": "logarithms", "rank": "normal scores"}
_HC3 = "least squares with HC3 errors (MacKinnon and White, 1985)"
_TESTS = {
    "HC3": _HC3,
    "HC3 by person": f"{_HC3}, clustered by subject",
    "Cox": "Cox regression",
    "interval-censored": "interval-censored proportional hazards regression",
}


def describe_outcomes(
    labels: list[str], transforms: dict[str, str], cases: dict[str, str]
) -> StepText:
    verb = "outcome was" if len(labels) == 1 else "outcomes were"
    details = [f"{name} was converted to {_TRANSFORMS[kind]}." for name, kind in transforms.items()]
    details += [f"The case class of {name} was {case}." for name, case in cases.items()]
    return StepText(f"The {verb} {join_with_and(labels)}.", " ".join(details))


def describe_combat(site: str) -> StepText:
    return StepText(
        f"The scans were harmonised across {site} by ComBat (Johnson et al., 2007).",
        "ComBat was not given any outcome.",
    )


def describe_adjustment(
    covariates: list[str],
    site: str | None,
    splines: list[str],
    interactions: list[str],
    site_slopes: bool = False,
    site_slope_alpha: float | None = None,
) -> StepText:
    groups = {"natural cubic splines": splines, "interaction terms": interactions}
    terms = [f"{kind} for {join_with_and(names)}" for kind, names in groups.items() if names]
    condition = (
        f" where an F test was significant at a level of up to {site_slope_alpha}"
        if site_slope_alpha
        else ""
    )
    terms += [f"site-specific covariate slopes{condition}"] * site_slopes
    names = join_with_and(dict.fromkeys(filter(None, [*covariates, site])))
    return StepText(
        f"The analysis was adjusted for {names} by regression.",
        f"The adjustment used {', and '.join(terms)}." * bool(terms),
    )


def describe_scaling(has_table: bool, count: int) -> StepText:
    details = [
        "Tabulated features were standardised and bounded at half a range beyond the training "
        "values, and missing values set to the training mean."
    ]
    details *= has_table
    details += ["Every measure was scaled to the same total variance in training."] * (count > 1)
    return StepText(details=" ".join(details))


def describe_cross_validation(
    folds: int | str,
    seed: int,
    groups: list[str],
    within_sites: bool,
    has_diagnosis: bool,
    baselines: list[str],
) -> StepText:
    scheme = f"{folds}-fold cross-validation (seed {seed})"
    scheme = "leaving out one site at a time" if folds == "site" else scheme
    details = [
        f"All scans of one {join_with_and(groups or ['subject'])}, and near-duplicate scans, were "
        "kept in one fold. Intervals of 95% come from resampling subjects' held-out predictions, "
        "with the variance inflated for the overlap of training sets (Nadeau and Bengio, 2003)."
    ]
    if has_diagnosis:
        details.append(
            "Classes were predicted through the logistic link, and the area under the ROC curve "
            "used ranks within each fold. Sensitivity and specificity took the training prevalence "
            "as the threshold, with Wilson intervals."
        )
    others = join_with_and(map(get_model_label, baselines))
    details.append(f"The same folds served for comparison with {others}.")
    return StepText(
        f"Accuracy{' within sites' * within_sites} was estimated by {scheme}, with all fitting and "
        "tuning repeated within the training folds.",
        " ".join(details),
    )


def describe_held_out_test(target_count: int) -> StepText:
    correction = ", with Holm's correction across outcomes (Holm, 1979)" * (target_count > 1)
    return StepText(
        "Prediction was tested one-sided, by the partial correlation of the outcome with its "
        f"held-out predictions{correction}.",
        "The test of prediction standardised each fold, and used robust errors with half the "
        "degrees of freedom, because the folds share training data.",
    )


def describe_regression(tests: list[str]) -> StepText:
    models = [_TESTS[name] for test in tests if (name := test.split(",")[0]) in _TESTS]
    names = ", or ".join(dict.fromkeys(models))
    details = [f"Terms that were not fitted to an outcome were tested by {names}."] * bool(names)
    if any("linear probability" in test for test in tests):
        details.append("Classes were regressed by the linear probability model.")
    if "held-out, beyond shared" in tests:
        details.append("An outcome's own component was tested held out, given any shared ones.")
    details.append("The p-values of components were corrected for their number (Holm, 1979).")
    return StepText(details=" ".join(details))


def describe_permutations(count: int, within_sites: bool, target_count: int) -> StepText:
    correction = ", corrected across outcomes by the largest statistic" * (target_count > 1)
    return StepText(
        f"Prediction was also tested by {count:,} permutations of subjects"
        f"{' within sites' * within_sites}, each repeating the cross-validation{correction}."
    )


def describe_bootstrap(count: int) -> StepText:
    return StepText(f"Stability was measured by refitting {count:,} resamples of subjects.")


def describe_maps(has_regions: bool) -> StepText:
    regions = (
        " Each region's mean was also tested on its own, by its partial correlation with the "
        "outcome, corrected over regions by the largest statistic of each permutation."
    )
    return StepText(
        details="Maps come from a fit to all scans; the forward pattern (Haufe et al., 2014) is "
        "the regression of the scans on the prediction." + regions * has_regions
    )


RENDERERS = {
    "outcomes": describe_outcomes,
    "combat": describe_combat,
    "adjustment": describe_adjustment,
    "scaling": describe_scaling,
    "cross_validation": describe_cross_validation,
    "held_out_test": describe_held_out_test,
    "regression": describe_regression,
    "permutations": describe_permutations,
    "bootstrap": describe_bootstrap,
    "maps": describe_maps,
}
