"""The "FACTORED" solver."""

from metricopt.solvers.factored.solver import FactoredSolver

__all__ = ["FactoredSolver"]
