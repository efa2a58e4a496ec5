"""Locally linear embedding, plain and sparse.

Each scan is reconstructed from its nearest neighbours among other subjects' scans (`neighbors`),
and the coordinates are those that the same weights reconstruct best (`lle`). With a mask, squared
distance has three equal parts: the images, and two standardised, smoothed copies (`pooling`). A new
scan is interpolated from the training scans, and predictions are averaged over the number of
coordinates and the size of the neighbourhood (`regression`).

The objective of `sparse_lle` alone favours whatever varies most, including noise. Its steps are:

1. Screen sparse components of the standardised scans by their variance in held-out subjects.
2. Test each for curvature. Linear components, such as head size, are regressed out if they are
   stronger than every curved one. The test has little power for a weak pattern.
3. Alternate between the weights and the basis until few neighbours change. The eigenimages share
   one support, because a weak axis cannot be found against the whole mask.
4. Remove shortcuts from the graph, and embed the scans by their orthonormalised scores.
5. Compare with an embedding of all screened components, weighted by their correlation with the
   targets, and keep the one with the lower held-out error.

`details["basis"]` is then "manifold" or "weighted". The baseline `spca+lle` is LLE on the
components of step 2.
"""
