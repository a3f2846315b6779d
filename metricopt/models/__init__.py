"""Declarative CVXPY models, one a file, and their solutions."""
