"""Solvers side by side."""

from metricopt.compare.results import Comparison, Suite
from metricopt.compare.runs import SolverRun
from metricopt.compare.schedule import compare_solvers

__all__ = ["Comparison", "SolverRun", "Suite", "compare_solvers"]
