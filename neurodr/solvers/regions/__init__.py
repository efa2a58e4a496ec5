"""Selection of atlas regions.

A region is represented by its mean and its leading principal components (`bases`), whose number
and shrinkage BIC selects (`models`). The covariates and the whole-brain mean are regressed out
first, or an unrelated region would be selected to cancel head size. A greedy search (`selection`)
or a path (`group_paths`) orders the regions, and each step is refitted (`refit`) and scored by

    BIC = n log(RSS / n) + (d* log n + 2 k log G) n / (n - q - d - 1)

Here n counts subjects, k regions are selected from G, and d and q are the degrees of freedom of the
model and of the covariates. d* is d, inflated for components that depend on a few outliers. For a
diagnosis, the logistic deviance replaces the first term.

Pruning then removes suppressors, and regions that no longer lower BIC. It is not applied after
cross-validation, or in the half-samples of `stability`, where a suppressor can therefore score
high. The prediction adds the selected regions' remaining components (`refine`), or averages fits
to half-samples if that has the lower estimated error (`average`).
"""
