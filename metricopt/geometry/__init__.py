"""Metrics, kernels and the linear algebra beneath them. No CVXPY."""
