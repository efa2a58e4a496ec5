"""Sparse, smooth partial least squares between scans and a battery of scores.

`solvers.sparse_pls` solves each mode on the covariance of the standardised scores with the
standardised, smoothed scans, under an L1 and a fused penalty. `tuning` chooses the L1 penalty and
the smoothing width, and `inference.rank_test` tests the modes. Without penalties, the method equals
scikit-learn's `PLSSVD`. The penalties favour a readable map, so `spca` usually predicts each single
score better.
"""
