"""The sentences for the steps of a normative model."""

from neurodr.formatting import join_with_and
from neurodr.report.steps.base import StepText


def render_fit(
    subject_count: int, covariates: list[str], splines: list[str], site: str | None, folds: int
) -> StepText:
    given = f", given {join_with_and(covariates)}" if covariates else ""
    details = [
        f"The mean followed natural cubic splines in {join_with_and(splines)}." if splines else "",
        "The log variance was linear in the same terms, with coefficients shrunk across features "
        "by empirical Bayes." * bool(covariates),
        f"The scans were harmonised across {site} by ComBat (Johnson et al., 2007)." * bool(site),
        "Each z score is the normal quantile of the value under its Student's t predictive "
        "distribution. Eigenimages were fitted to half of the reference subjects, and the variance "
        "of their scores was taken from the other half.",
    ]
    return StepText(
        f"We modelled the mean and variance of every feature in {subject_count:,} reference "
        f"subjects{given}, and expressed each scan as z scores. Reference subjects were scored by "
        f"{folds}-fold cross-validation.",
        " ".join(filter(None, details)),
    )


def render_apply(is_harmonized: bool) -> StepText:
    harmonization = " Each site's controls were used to harmonise its scans (Johnson et al., 2007)."
    return StepText(
        "Each scan was expressed as z scores under a normative model of another cohort."
        + harmonization * is_harmonized
    )


RENDERERS = {"fit": render_fit, "apply": render_apply}
