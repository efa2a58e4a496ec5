"""Selection of atlas regions: greedy, group LARS and the group lasso."""

from neurodr.methods.regions.estimators import GreedyRegions, GroupLars, GroupLasso

__all__ = ["GreedyRegions", "GroupLars", "GroupLasso"]
