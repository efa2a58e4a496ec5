"""Mass-univariate general linear models: tests at every feature, clusters and regional effects."""
