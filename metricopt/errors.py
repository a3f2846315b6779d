"""The exceptions."""

from typing import Any


class MetricOptError(Exception):
    """Base class of every error that metricopt raises."""


class InputError(MetricOptError, ValueError):
    """An argument is invalid."""


class UnsupportedSolverError(InputError):
    """The solver is unknown, or cannot take this model."""


class NonConvexError(InputError):
    """A term or constraint is not convex by CVXPY's rules."""


class InfeasibleError(InputError):
    """No matrix meets the constraints."""


class UnboundedError(InputError):
    """The objective has no lower bound."""


class ContradictionError(InputError):
    """A chain of similar pairs joins the two rows of a dissimilar pair."""


class TooLargeError(InputError):
    """The problem would not fit in memory. Raised before allocating."""


class FileFormatError(InputError):
    """The file is not a model that this release can open."""


class SolverError(MetricOptError):
    """The solver crashed."""


class CertificateError(MetricOptError):
    """The solver's answer did not pass the certificate. It is kept in ``solution``."""

    def __init__(self, message: str, solution: Any = None) -> None:
        super().__init__(message)
        self.solution = solution


class CertificateWarning(UserWarning):
    """Issued in place of `CertificateError` under ``check="warn"``."""


class DataWarning(UserWarning):
    """Some cells or rows were set aside, or there are too few rows for what was asked."""
