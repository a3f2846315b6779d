"""Convex-optimization modeling for metric learning.

A model states a problem, a solver proposes an answer, and a certificate judges it.
"""

from metricopt import recipes
from metricopt.certificates.certificate import Certificate
from metricopt.compare import compare_solvers
from metricopt.errors import (
    CertificateError,
    CertificateWarning,
    ContradictionError,
    FileFormatError,
    InfeasibleError,
    InputError,
    MetricOptError,
    NonConvexError,
    SolverError,
    TooLargeError,
    UnboundedError,
    UnsupportedSolverError,
)
from metricopt.geometry.kernels import Kernel
from metricopt.geometry.metric import Metric
from metricopt.models.kernel_weight_lp import KernelWeightLP
from metricopt.models.l2svr_dual import L2SVRDual
from metricopt.models.landmark_svr import LandmarkSVR
from metricopt.models.metric_problem import MetricProblem
from metricopt.models.metric_prox import MetricProx
from metricopt.models.model import Model
from metricopt.models.solution import Solution
from metricopt.solvers.protocol import Candidate, Solver
from metricopt.solvers.registry import available_solvers
from metricopt.supervision.comparisons import Quadruplets, Triplets
from metricopt.supervision.pairs import Pairs
from metricopt.terms.base import Constraint, Term
from metricopt.terms.classic_losses import RootHinge, SoftBounds, Spread
from metricopt.terms.constraints import DistanceBounds, EigenvalueBounds, ExcludeFeatures
from metricopt.terms.distances import squared_distances
from metricopt.terms.losses import Hinge, Logistic, Pull, Push, SquaredHinge
from metricopt.terms.penalties import Frobenius, L1, Linear, LogDet, NegLogDet, RowSparsity, Trace
from metricopt.terms.structures import Bases, BlockDiagonal

__version__ = "0.1.0"

__all__ = [
    "Bases",
    "BlockDiagonal",
    "Candidate",
    "Certificate",
    "CertificateError",
    "CertificateWarning",
    "Constraint",
    "ContradictionError",
    "DistanceBounds",
    "EigenvalueBounds",
    "ExcludeFeatures",
    "FileFormatError",
    "Frobenius",
    "Hinge",
    "InfeasibleError",
    "InputError",
    "Kernel",
    "KernelWeightLP",
    "L1",
    "L2SVRDual",
    "LandmarkSVR",
    "Linear",
    "LogDet",
    "Logistic",
    "Metric",
    "MetricOptError",
    "MetricProblem",
    "MetricProx",
    "Model",
    "NegLogDet",
    "NonConvexError",
    "Pairs",
    "Pull",
    "Push",
    "Quadruplets",
    "RootHinge",
    "RowSparsity",
    "SoftBounds",
    "Solution",
    "Solver",
    "SolverError",
    "Spread",
    "SquaredHinge",
    "Term",
    "TooLargeError",
    "Trace",
    "Triplets",
    "UnboundedError",
    "UnsupportedSolverError",
    "available_solvers",
    "compare_solvers",
    "recipes",
    "squared_distances",
]
