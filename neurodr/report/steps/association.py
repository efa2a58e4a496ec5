"""Sentences for the steps of `associate`."""

from collections.abc import Mapping, Sequence

from neurodr.formatting import join_with_and
from neurodr.report.steps.base import StepText

# By scheme: its name after a count, and a sentence of details.
_SCHEMES = {
    "wild_bootstrap": (
        "wild bootstrap samples (Wu, 1986; Guillaume et al., 2014)",
        "The wild bootstrap, which allows unequal variances, used "
        "two-point multipliers that matched the skewness of the design (Mammen, 1993).",
    ),
    "sign_flips": (
        "random sign flips (Winkler et al., 2014)",
        "Sign flips were applied to the reduced model's residuals, and assume symmetric errors.",
    ),
    "bootstrap": (
        "bootstrap samples (Westfall and Young, 1993)",
        "The residuals were too skewed for sign flips, so subjects or families were drawn with "
        "replacement from the full model's residuals.",
    ),
    "permutation": (
        "permutations (Winkler et al., 2014)",
        "The adjusted regressors were permuted among subjects with the same site and a similar "
        "lesion volume as predicted by the other terms.",
    ),
}


def _render_model(
    noun: str,
    formula: str | None,
    tests: Sequence[str],
    contrasts: Sequence[str],
    covariates: Sequence[str],
    splines: Sequence[str],
    sites: bool,
    has_missing_values: bool,
) -> StepText:
    terms = [*covariates, *["site"] * sites]
    adjustment = f", adjusted for {join_with_and(terms)}" if terms else ""
    if formula is None:
        summary = f"Each {noun} was regressed on {join_with_and(tests)}"
        summary += f"{' in turn' if len(tests) > 1 else ''}{adjustment}."
    else:
        summary = (
            f"The linear model “{formula}”{adjustment}{',' * bool(terms)} was fitted at each "
            f"{noun}, and {join_with_and(tests)} {'were' if len(tests) > 1 else 'was'} tested."
        )
    details = []
    if contrasts:
        details.append(f"Contrasts were defined as {'; '.join(contrasts)}.")
    if splines:
        details.append(f"Natural cubic splines were used for {join_with_and(splines)}.")
    if has_missing_values:
        details.append(
            f"Each {noun}'s estimates used the scans that had a value. In resampling, a missing "
            "value had a residual of zero."
        )
    return StepText(summary, " ".join(details))


def _render_repeated_measures(within: Mapping[str, str]) -> StepText:
    summary = "The scans of one subject or family were resampled together"
    if within:
        tests = join_with_and(f"{name} within each {level}" for name, level in within.items())
        summary += f", and separate intercepts were used to test {tests}"
    return StepText(f"{summary}.", "Each scan was weighted by one over its subject's scan count.")


def _render_resampling(count: int, tail: str, schemes: Mapping[str, str]) -> StepText:
    used = list(dict.fromkeys(schemes.values()))
    descriptions = []
    for scheme in used:
        tests = join_with_and(name for name in schemes if schemes[name] == scheme)
        descriptions.append(f"{count:,} {_SCHEMES[scheme][0]}{f' for {tests}' * (len(used) > 1)}")
    sides = "Two-sided p-values" if tail == "both" else f"One-sided p-values, for a {tail} effect,"
    return StepText(
        f"{sides} came from {join_with_and(descriptions)}.",
        " ".join(_SCHEMES[scheme][1] for scheme in used),
    )


def _render_correction(
    correction: str,
    alpha: float,
    nouns: str,
    test_count: int,
    extent_power: float,
    connectivity: int | None,
) -> StepText:
    family = nouns if test_count == 1 else f"{nouns} and the {test_count} tests"
    neighborhood = f"Clusters joined voxels by {connectivity}-connectivity." if connectivity else ""
    if correction == "fdr":
        return StepText(
            f"The false discovery rate over {family} was controlled at {alpha} (Benjamini and "
            "Hochberg, 1995).",
            f"The null distribution was pooled over {nouns}. {neighborhood}".strip(),
        )
    method, details = "the maximum statistic (Nichols and Holmes, 2002)", neighborhood
    if correction == "tfce":
        method = "threshold-free cluster enhancement (TFCE; Smith and Nichols, 2009)"
        details = f"TFCE of the z map used E = {extent_power:g} and H = 2. {neighborhood}"
    return StepText(
        f"The family-wise error over {family} was controlled at {alpha} by {method}.",
        details.strip(),
    )


RENDERERS = {
    "model": _render_model,
    "repeated_measures": _render_repeated_measures,
    "resampling": _render_resampling,
    "correction": _render_correction,
}
