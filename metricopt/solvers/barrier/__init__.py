"""A dense interior-point method for problems made of pieces."""

from metricopt.solvers.barrier.solver import BarrierSolver

__all__ = ["BarrierSolver"]
