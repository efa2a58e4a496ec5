"""The works that the methods text cites."""

# Keyed by the in-text citation.
REFERENCES = {
    "Aalen and Johansen, 1978": "Aalen OO, Johansen S (1978). An empirical transition matrix for "
    "non-homogeneous Markov chains based on censored observations. Scandinavian Journal of "
    "Statistics 5, 141–150.",
    "Benjamini and Hochberg, 1995": "Benjamini Y, Hochberg Y (1995). Controlling the false "
    "discovery rate: a practical and powerful approach to multiple testing. Journal of the Royal "
    "Statistical Society B 57, 289–300.",
    "Berger and Boos, 1994": "Berger RL, Boos DD (1994). P values maximized over a confidence set "
    "for the nuisance parameter. Journal of the American Statistical Association 89, 1012–1016.",
    "Breiman, 1996": "Breiman L (1996). Stacked regressions. Machine Learning 24, 49–64.",
    "Bühlmann and Yu, 2002": "Bühlmann P, Yu B (2002). Analyzing bagging. Annals of Statistics "
    "30, 927–961.",
    "Carstensen, 1996": "Carstensen B (1996). Regression models for interval censored survival "
    "data: application to HIV infection in Danish homosexual men. Statistics in Medicine 15, "
    "2177–2189.",
    "Chen and Chen, 2008": "Chen J, Chen Z (2008). Extended Bayesian information criteria for "
    "model selection with large model spaces. Biometrika 95, 759–771.",
    "Cox, 1972": "Cox DR (1972). Regression models and life-tables. Journal of the Royal "
    "Statistical Society B 34, 187–220.",
    "de Ridder et al., 2003": "de Ridder D, Kouropteva O, Okun O, Pietikäinen M, Duin RPW (2003). "
    "Supervised locally linear embedding. Lecture Notes in Computer Science 2714, 333–341. "
    "doi:10.1007/3-540-44989-2_40",
    "Dhillon and Modha, 2001": "Dhillon IS, Modha DS (2001). Concept decompositions for large "
    "sparse text data using clustering. Machine Learning 42, 143–175.",
    "Dümbgen and Spokoiny, 2001": "Dümbgen L, Spokoiny VG (2001). Multiscale testing of "
    "qualitative hypotheses. Annals of Statistics 29, 124–152.",
    "Freedman and Lane, 1983": "Freedman D, Lane D (1983). A nonstochastic interpretation of "
    "reported significance levels. Journal of Business and Economic Statistics 1, 292–298.",
    "George and McCulloch, 1993": "George EI, McCulloch RE (1993). Variable selection via Gibbs "
    "sampling. Journal of the American Statistical Association 88, 881–889.",
    "Guillaume et al., 2014": "Guillaume B, Hua X, Thompson PM, Waldorp L, Nichols TE (2014). "
    "Fast and accurate modelling of longitudinal and repeated measures neuroimaging data. "
    "NeuroImage 94, 287–302.",
    "Harrell et al., 1982": "Harrell FE, Califf RM, Pryor DB, Lee KL, Rosati RA (1982). "
    "Evaluating the yield of medical tests. JAMA 247, 2543–2546.",
    "Haufe et al., 2014": "Haufe S, Meinecke F, Görgen K, et al. (2014). On the interpretation of "
    "weight vectors of linear models in multivariate neuroimaging. NeuroImage 87, 96–110. "
    "doi:10.1016/j.neuroimage.2013.10.067",
    "Holm, 1979": "Holm S (1979). A simple sequentially rejective multiple test procedure. "
    "Scandinavian Journal of Statistics 6, 65–70.",
    "Jarvis and Patrick, 1973": "Jarvis RA, Patrick EA (1973). Clustering using a similarity "
    "measure based on shared near neighbors. IEEE Transactions on Computers C-22, 1025–1034.",
    "Johnson et al., 2007": "Johnson WE, Li C, Rabinovic A (2007). Adjusting batch effects in "
    "microarray expression data using empirical Bayes methods. Biostatistics 8, 118–127. "
    "doi:10.1093/biostatistics/kxj037",
    "Kang et al., 2010": "Kang HM, Sul JH, Service SK, et al. (2010). Variance component model to "
    "account for sample structure in genome-wide association studies. Nature Genetics 42, "
    "348–354.",
    "MacKinnon and White, 1985": "MacKinnon JG, White H (1985). Some "
    "heteroskedasticity-consistent covariance matrix estimators with improved finite sample "
    "properties. Journal of Econometrics 29, 305–325. doi:10.1016/0304-4076(85)90158-7",
    "Mammen, 1993": "Mammen E (1993). Bootstrap and wild bootstrap for high dimensional linear "
    "models. Annals of Statistics 21, 255–285.",
    "Meinshausen and Bühlmann, 2010": "Meinshausen N, Bühlmann P (2010). Stability selection. "
    "Journal of the Royal Statistical Society B 72, 417–473.",
    "Nadeau and Bengio, 2003": "Nadeau C, Bengio Y (2003). Inference for the generalization "
    "error. Machine Learning 52, 239–281.",
    "Nakamura, 1990": "Nakamura T (1990). Corrected score function for errors-in-variables "
    "models: methodology and application to generalized linear models. Biometrika 77, 127–137.",
    "Nichols and Holmes, 2002": "Nichols TE, Holmes AP (2002). Nonparametric permutation tests "
    "for functional neuroimaging: a primer with examples. Human Brain Mapping 15, 1–25.",
    "Roweis and Saul, 2000": "Roweis ST, Saul LK (2000). Nonlinear dimensionality reduction by "
    "locally linear embedding. Science 290, 2323–2326. doi:10.1126/science.290.5500.2323",
    "Smith and Nichols, 2009": "Smith SM, Nichols TE (2009). Threshold-free cluster enhancement: "
    "addressing problems of smoothing, threshold dependence and localisation in cluster "
    "inference. NeuroImage 44, 83–98.",
    "Therneau et al., 1990": "Therneau TM, Grambsch PM, Fleming TR (1990). Martingale-based "
    "residuals for survival models. Biometrika 77, 147–160.",
    "Tibshirani et al., 2005": "Tibshirani R, Saunders M, Rosset S, Zhu J, Knight K (2005). "
    "Sparsity and smoothness via the fused lasso. Journal of the Royal Statistical Society B 67, "
    "91–108. doi:10.1111/j.1467-9868.2005.00490.x",
    "Westfall and Young, 1993": "Westfall PH, Young SS (1993). Resampling-based multiple testing. "
    "Wiley, New York.",
    "Winkler et al., 2014": "Winkler AM, Ridgway GR, Webster MA, Smith SM, Nichols TE (2014). "
    "Permutation inference for the general linear model. NeuroImage 92, 381–397.",
    "Wu, 1986": "Wu CFJ (1986). Jackknife, bootstrap and other resampling methods in regression "
    "analysis. Annals of Statistics 14, 1261–1295.",
    "Yuan and Lin, 2006": "Yuan M, Lin Y (2006). Model selection and estimation in regression "
    "with grouped variables. Journal of the Royal Statistical Society B 68, 49–67.",
    "Witten et al., 2009": "Witten DM, Tibshirani R, Hastie T (2009). A penalized matrix "
    "decomposition, with applications to sparse principal components and canonical correlation "
    "analysis. Biostatistics 10, 515–534.",
    "Zou et al., 2006": "Zou H, Hastie T, Tibshirani R (2006). Sparse principal component "
    "analysis. Journal of Computational and Graphical Statistics 15, 265–286. "
    "doi:10.1198/106186006X113430",
}


def list_references(text: str) -> list[str]:
    """Return the full reference of each work that `text` cites, in alphabetical order."""
    return sorted((full for key, full in REFERENCES.items() if key in text), key=str.lower)
