"""How each solver that CVXPY can name spells accuracy and limits."""

import math
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from importlib import import_module

import numpy as np
from cvxpy.reductions.solvers import defines
from cvxpy.reductions.solvers.solver import Solver as Interface

Options = dict[str, object]
_MOST = 10**9  # Iterations or milliseconds. Solvers count them, and add to them, in 32 bits.
_LEAST_SECONDS = 1e-6  # SCS takes zero for no limit, and OSQP refuses it.


@dataclass(frozen=True)
class Settings:
    """
    Attributes
    ----------
    tolerances, iterations, seconds : the options that take a precision, a count and a time
        Without ``seconds``, a time limit is only looked at between runs.
    usual, tightest, loosest : precisions
        ``usual`` is what an interior-point method reaches for little more than a loose one.
    nest : the option under which those go, if they are not given directly
    message : from those and the user's own ``nest`` to its value, where that is not a dict
    aliases : options that set all the tolerances, but only those that are not given
    fixed : other options, or a function from the precision to them
    salvage : statuses that CVXPY takes for errors, though they come with a point worth judging
    budget : iterations, for a method that gives up too early by itself
    resumes : whether it may start from what its last run left in CVXPY's cache
    sound_duals : False if CVXPY sometimes reads wrong duals from it, so that they need a check
    """

    tolerances: tuple[str, ...] = ()
    iterations: tuple[str, ...] = ()
    seconds: str | None = None
    usual: float = 1e-8
    tightest: float = 1e-12
    loosest: float = 1e-2
    nest: str | None = None
    fixed: Mapping[str, object] | Callable[[float], Options] = field(default_factory=dict)
    salvage: tuple[object, ...] = ()
    budget: int | None = None
    resumes: bool = False
    in_seconds: Callable[[float], object] = float
    message: Callable[[Options, object], object] | None = None
    aliases: tuple[str, ...] = ()
    sound_duals: bool = True

    def precisions(self, wanted: float) -> list[float]:
        first = min(wanted, max(wanted**1.6, self.usual), self.loosest)
        result = [max(first, self.tightest)]
        while result[-1] > 1.01 * self.tightest and self.tolerances:
            result.append(max(result[-1] / 100, self.tightest))
        return result

    def options(
        self, precision: float, max_iter: int | None, seconds: float | None, own: Options
    ) -> Options:
        """The user's ``own`` options win, whether they are given directly or nested."""
        ours: Options = dict.fromkeys(self.tolerances, precision)
        if not own.keys().isdisjoint(self.aliases):
            ours = {}
        if max_iter is not None:
            ours |= dict.fromkeys(self.iterations, min(max_iter, _MOST))
        if seconds is not None and self.seconds:
            ours[self.seconds] = self.in_seconds(min(max(seconds, _LEAST_SECONDS), _MOST / 1000))
        fixed = dict(self.fixed(precision) if callable(self.fixed) else self.fixed)
        # CVXPY consumes nested options, and refuses one that is given in two places.
        own = {key: deepcopy(v) if isinstance(v, dict) else v for key, v in own.items()}
        if self.nest and self.message:
            return fixed | own | {self.nest: self.message(ours, own.get(self.nest))}
        options = _merged(fixed, {self.nest: ours} if self.nest else ours)
        nested = {key for group in own.values() if isinstance(group, dict) for key in group}
        return _merged({key: value for key, value in options.items() if key not in nested}, own)


def _merged(first: Options, second: Options) -> Options:
    result = first | second
    for key in first.keys() & second.keys():
        if isinstance(one := first[key], dict) and isinstance(other := second[key], dict):
            result[key] = one | other
    return result


def _clarabel(precision: float) -> Options:
    # Shorter steps stay nearer the central path, and stall later.
    return {
        "max_step_fraction": float(np.interp(-np.log10(precision), [9, 11, 14], [0.99, 0.8, 0.6]))
    }


def _milliseconds(seconds: float) -> int:
    return math.ceil(1000 * seconds)


def _glop(ours: Options, own: object) -> object:
    message = import_module("ortools.glop.parameters_pb2").GlopParameters(**ours)
    if own is not None:
        message.MergeFrom(own)
    return message


def _pdlp(ours: Options, own: object) -> object:
    message = import_module("ortools.pdlp.solvers_pb2").PrimalDualHybridGradientParams()
    if own is not None:
        message.MergeFrom(own)
    criteria = message.termination_criteria
    for name, value in ours.items():
        # It refuses tolerances that are given in more than one of its three ways.
        taken = name.startswith("eps") and criteria.WhichOneof("optimality_criteria")
        if not taken and not criteria.HasField(name):
            setattr(criteria, name, value)
    return message


_EPS, _TOLS = ("eps_abs", "eps_rel"), ("abstol", "reltol", "feastol")
_GAPS = "tol_gap_abs", "tol_gap_rel", "tol_feas"
_SIMPLEX = "primal_feasibility_tolerance", "dual_feasibility_tolerance"
_OSQP = {
    "sigma": 1e-9,
    "polishing": True,  # CVXPY turns it off on a re-solve unless it is asked for every time.
    "delta": 1e-9,
    "polish_refine_iter": 10,
    "eps_prim_inf": 1e-14,  # At its defaults it calls ill-conditioned problems unbounded.
    "eps_dual_inf": 1e-14,
}
_MOSEK = tuple(
    f"MSK_DPAR_INTPNT_{kind}TOL_{name}"
    for kind in ("", "CO_")
    for name in ("PFEAS", "DFEAS", "REL_GAP")
)
_ECOS = Settings(_TOLS, ("max_iters",), tightest=1e-13, salvage=(-2, -3))

SETTINGS = {
    "OSQP": Settings(
        _EPS, ("max_iter",), "time_limit", 1.0, 1e-11, fixed=_OSQP, budget=100_000, resumes=True
    ),
    "SCS": Settings(
        _EPS,
        ("max_iters",),
        "time_limit_secs",
        1.0,
        1e-11,
        fixed={"eps_infeas": 1e-10},
        budget=100_000,
        resumes=True,
    ),
    "CLARABEL": Settings(
        _GAPS,
        ("max_iter",),
        "time_limit",
        tightest=1e-14,
        fixed=_clarabel,
        salvage=("InsufficientProgress", "NumericalError"),
        resumes=True,
    ),
    "HIGHS": Settings(
        _SIMPLEX,
        ("simplex_iteration_limit", "ipm_iteration_limit", "qp_iteration_limit"),
        "time_limit",
        1e-7,
        1e-10,
        fixed={"qp_regularization_value": 1e-12},  # Its default moves a QP's optimum too far.
        budget=1_000_000,
        resumes=True,
    ),
    "SCIPY": Settings(
        _SIMPLEX,
        ("maxiter",),
        "time_limit",
        1e-7,
        1e-10,
        nest="scipy_options",
        fixed={"scipy_options": {"method": "highs"}},
    ),
    "ECOS": _ECOS,
    "ECOS_BB": _ECOS,
    # With less refinement, rounding in its linear systems stalls it short of a tolerance of 1e-6.
    "CVXOPT": Settings(_TOLS, ("maxiters",), fixed={"refinement": 3}, salvage=("unknown",)),
    "GLPK": Settings(
        ("tol_bnd", "tol_dj"),
        ("it_lim",),
        "tm_lim",
        1e-7,
        1e-11,
        nest="glpk",
        in_seconds=_milliseconds,
    ),
    # Its branch and bound passes no tolerance or count on to the simplex method.
    "GLPK_MI": Settings(seconds="tm_lim", in_seconds=_milliseconds),
    "PIQP": Settings(
        (*_EPS, "eps_duality_gap_abs", "eps_duality_gap_rel"), ("max_iter",), tightest=1e-13
    ),
    "MOSEK": Settings(
        _MOSEK,
        ("MSK_IPAR_INTPNT_MAX_ITERATIONS", "MSK_IPAR_SIM_MAX_ITERATIONS"),
        "MSK_DPAR_OPTIMIZER_MAX_TIME",
        nest="mosek_params",
        aliases=("eps",),
        fixed={"accept_unknown": True},
    ),
    "GUROBI": Settings(
        ("BarConvTol", "BarQCPConvTol"),
        ("IterationLimit", "BarIterLimit"),
        "TimeLimit",
        fixed=lambda precision: dict.fromkeys(
            ("FeasibilityTol", "OptimalityTol"), max(precision, 1e-9)
        ),
    ),
    "CPLEX": Settings(
        ("barrier.convergetol", "barrier.qcpconvergetol"),
        ("barrier.limits.iteration", "simplex.limits.iterations"),
        "timelimit",
        nest="cplex_params",
        fixed=lambda precision: {
            "cplex_params": dict.fromkeys(
                ("simplex.tolerances.feasibility", "simplex.tolerances.optimality"),
                max(precision, 1e-9),
            )
        },
    ),
    "COPT": Settings(
        ("FeasTol", "DualTol"),
        ("BarIterLimit",),
        "TimeLimit",
        1e-8,
        1e-9,
        1e-4,
        fixed={"LpMethod": 2},  # The barrier: its simplex method takes no limit on iterations.
    ),
    "XPRESS": Settings(
        ("feastol", "optimalitytol", "bargapstop", "barprimalstop", "bardualstop"),
        ("bariterlimit", "lpiterlimit"),
        "timelimit",
        sound_duals=False,  # Each second-order cone shifts those of the next by one row.
    ),
    "SCIP": Settings(
        ("numerics/feastol", "numerics/dualfeastol"),
        (),  # At a limit on its LP iterations it branches, or starts again.
        "limits/time",
        1e-7,
        1e-9,
        1e-3,
        sound_duals=False,  # It turns a row of one variable into a bound, and loses its dual.
    ),
    "CBC": Settings(
        ("primalTolerance", "dualTolerance"),
        ("maxNumIteration",),
        tightest=1e-10,
        salvage=("stopped on iterations or time",),
    ),
    "GLOP": Settings(
        _SIMPLEX,
        ("max_number_of_iterations",),
        "max_time_in_seconds",
        nest="parameters_proto",
        message=_glop,
    ),
    "PDLP": Settings(
        ("eps_optimal_absolute", "eps_optimal_relative"),
        ("iteration_limit",),
        "time_sec_limit",
        1.0,
        1e-11,
        nest="parameters_proto",
        message=_pdlp,
        budget=100_000,
    ),
    # At its default rho it calls more linear programs infeasible.
    "PROXQP": Settings(_EPS, ("max_iter",), fixed={"rho": 1e-3}),
    "QPALM": Settings(_EPS, ("max_iter",), "time_limit"),
    "DAQP": Settings(("primal_tol", "dual_tol"), ("iter_limit",)),
    "MPAX": Settings(_EPS, ("iteration_limit",), usual=1.0, tightest=1e-10),
    "QOCO": Settings(("abstol", "reltol"), ("max_iters",), salvage=("QOCO_NUMERICAL_ERROR",)),
    "SDPA": Settings(("epsilonStar", "epsilonDash"), ("maxIteration",), salvage=("noINFO",)),
    "NAG": Settings(
        ("SOCP Stop Tolerance", "LPIPM Stop Tolerance"),
        ("SOCP Iteration Limit", "LPIPM Iteration Limit"),
        "Time Limit",
        nest="nag_params",
    ),
    "KNITRO": Settings(("feastol", "opttol"), ("maxit",), "maxtime"),
    "COSMO": Settings(_EPS, ("max_iter",), "time_limit", 1.0, 1e-11, budget=100_000),
    "PDCS": Settings(("abs_tol", "rel_tol"), (), "time_limit_secs", 1.0, 1e-10),
    "CUOPT": Settings(("optimality",), ("iteration_limit",), "time_limit", 1.0, 1e-10),
    "CUCLARABEL": Settings(_GAPS, ("max_iter",), "time_limit"),
    "MOREAU": Settings(
        (), ("max_iter",), "time_limit", fixed=lambda p: {"ipm_settings": dict.fromkeys(_GAPS, p)}
    ),
    "DIFFCP": Settings(_EPS, ("max_iters",), "time_limit_secs", 1.0, 1e-11, budget=100_000),
}
_NAMES = {
    type(interface): name
    for interfaces in (defines.SOLVER_MAP_CONIC, defines.SOLVER_MAP_QP)
    for name, interface in interfaces.items()
}


def family_of(interface: Interface) -> str | None:
    """The name of the solver of CVXPY's that this is an instance of, or derives from."""
    return next((_NAMES[each] for each in type(interface).__mro__ if each in _NAMES), None)
