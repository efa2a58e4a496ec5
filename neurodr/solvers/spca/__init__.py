"""Smooth sparse PCA, and the maps and predictors of outcomes. docs/spca.md has the objective.

Shared components
-----------------
1. The scans are adjusted for covariates, standardised so that noisy voxels do not dominate, and
   projected onto the leading principal scores of their local means.
2. Spherical k-means of the smoothed voxels gives the start (`partition`). A component's support is
   its cluster and a border, without the voxels whose denoised loading is within the noise.
3. The penalties are proportional to a loading's standard error, and the fused one also to the
   noise's correlation length (`penalties`).
4. An exact step in A alternates with a proximal step in B, so the objective never increases, until
   a local minimum (`sparse_pca`).

The joint fit instead adds the outcomes' loss to the signed objective (`reconstruction`).

Outcome maps
------------
Each voxel is tested in a mixed model with a brain-wide random effect, both unsmoothed and smoothed,
on an outcome winsorised at 2 SD (`foci`). Significant foci are refitted, denoised by total
variation, and cut at half of each cluster's mean (`tissue`). Without foci, the map is the smoothed
z of a model that damps the leading principal components, cut at a third of its peak (`pattern`).
For lesions it is a posterior over spheres of radius 5 to 40 mm (`lesions`). Fine grids are pooled
for the tests (`supervoxels`), and large cohorts are reduced to contrasts (`subjects`). An
outcome's loadings keep the resolution of the scans.

Prediction
----------
Ridge regressions on the shared scores, on local means and on all voxels are stacked by their
held-out error (`features`, and `solvers.stacking`). Scores and local means also enter through
their tanh and its absolute value (`terms`).
"""
