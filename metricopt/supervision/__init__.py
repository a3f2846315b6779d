"""Pairs, triplets and quadruplets of row indices. No CVXPY."""
