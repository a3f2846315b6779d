"""Losses, penalties, constraints and structures: formulas that become CVXPY expressions."""
