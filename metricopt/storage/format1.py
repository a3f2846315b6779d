"""Files of format 1, from release 0.1.0, read as a tree of format 2.

Format 1 wrote each object as its class's name and its attributes. Those names are only data here,
and these tables stay as they are whatever becomes of the classes.
"""

from collections.abc import Callable

from metricopt._support.checks import Array
from metricopt._support.tables import Named
from metricopt.storage.tree import Record, plain_value

# Each estimator's schema and parameters.
_ESTIMATORS = {
    "L2SVR": ("l2svr", "C epsilon metric gamma kernel scale solver n_landmarks cv random_state"),
    "SVRML": (
        "svrml",
        "C epsilon kernel penalty alpha constraints descent learning_rates learn_C max_iter tol"
        " validation_fraction cv n_components n_landmarks scale svr_solver metric_solver "
        "time_limit random_state",
    ),
    "MetricBagging": (
        "metric_bagging",
        "learner n_estimators resampling max_samples weights aggregation cv n_components n_jobs"
        " verbose time_limit warm_start random_state",
    ),
    "BagSVRML": (
        "bag_svrml",
        "n_estimators C epsilon kernel penalty alpha constraints descent learning_rates learn_C"
        " max_iter tol resampling max_samples weights aggregation cv n_components n_landmarks "
        "scale svr_solver metric_solver n_jobs verbose time_limit warm_start random_state",
    ),
    "MetricSVR": (
        "metric_svr",
        "n_estimators kernel C epsilon penalty alpha constraints descent max_iter tol "
        "max_samples cv n_components n_landmarks scale svr_solver metric_solver n_jobs verbose "
        "time_limit warm_start random_state",
    ),
    "MLKR": ("mlkr", "n_components max_iter tol max_samples scale random_state"),
    "KernelLearner": (
        "kernel_learner",
        "formulation kernel gamma n_components center alpha total n_pairs n_landmarks scale "
        "unlabeled solver random_state",
    ),
    "ITML": (
        "itml",
        "gamma bounds prior n_pairs n_components scale unlabeled solver tol random_state",
    ),
    "LMNN": ("lmnn", "n_neighbors push n_components scale unlabeled solver tol random_state"),
    "LSML": ("lsml", "prior n_quadruplets n_components scale unlabeled solver tol random_state"),
    "MMC": ("mmc", "diagonal n_pairs n_components scale unlabeled solver tol random_state"),
    "RCA": ("rca", "n_components scale unlabeled solver tol random_state"),
    "SCML": (
        "scml",
        "beta bases n_neighbors n_impostors n_components scale unlabeled solver tol random_state",
    ),
    "SDML": (
        "sdml",
        "balance sparsity prior n_pairs n_components scale unlabeled solver tol random_state",
    ),
}
# The field of each fitted attribute. Others were scratch values of a fit, and are dropped.
_FITTED = {
    "C_": "C",
    "certificate_": "certificate",
    "components_": "components",
    "estimators_": "members",
    "feature_importances_": "feature_importances",
    "feature_names_in_": "feature_names",
    "freedom_": "freedom",
    "gamma_": "gamma",
    "history_": "history",
    "kernel_": "kernel",
    "metric_solver_": "metric_solver",
    "n_features_in_": "n_features",
    "n_iter_": "n_iter",
    "n_landmarks_": "n_landmarks",
    "solution_": "solution",
    "solver_": "solver",
    "stationarity_": "stationarity",
    "stop_reason_": "stop_reason",
    "svr_solver_": "svr_solver",
    "threshold_": "threshold",
    "weights_": "weights",
    "_basis": "basis",
    "_columns": "columns",
    "_factor": "factor",
    "_gram": "gram",
    "_kept": "weighted_rows",
    "_kernels": "averages_kernels",
    "_levels": "levels",
    "_matrix": "matrix",
    "_predictors": "predictors",
    "_predicts": "is_regressor",
    "_residuals": "residuals",
    "_rows": "rows",
    "_scaler": "scaler",
    "_seed": "seed",
    "_spread": "feature_spread",
    "_svr": "svr",
    "_targets": "targets",
}
# These keep their attributes' names as fields, but for those in _RENAMED.
_VALUES = {
    "BaseKernel": "base_kernel",
    "Certificate": "certificate",
    "Descent": "descent",
    "Eigenbasis": "eigenbasis",
    "FittedSVR": "fitted_svr",
    "Kernel": "kernel",
    "KernelWeightSolution": "kernel_weight_solution",
    "LandmarkSolution": "landmark_solution",
    "LearnedGram": "learned_gram",
    "Level": "level",
    "Metric": "metric",
    "MetricSolution": "metric_solution",
    "SVRSolution": "svr_solution",
    "Scaler": "scaler",
    "Step": "step",
}
_RENAMED = {"A": "matrix", "_A": "matrix", "run": "descent"}
_WITNESSES = ("Witness", "ConicWitness", "LagrangeWitness", "ScreenedWitness", "Screen")


def migrate(root: object, member: Callable[[str], Array]) -> object:
    def value(node: object) -> object:
        match node:
            case {"array": str(name)}:
                return member(name)
            case {"not_saved": str(description)}:
                return Record("not_saved", {"description": description})
            case {"object": [str(name), dict(state)]}:
                return _migrated(name, {key: value(item) for key, item in state.items()})
        return plain_value(node, value)

    return value(root)


def _migrated(name: str, state: dict[str, object]) -> object:
    if name in _WITNESSES:
        return _read_only(state)
    fitted = {_FITTED[key]: item for key, item in state.items() if key in _FITTED}
    if name == "Member":
        return Record("metric_svr_member", fitted)
    if name in _ESTIMATORS:
        schema, parameters = _ESTIMATORS[name]
        settings = {
            "parameters": {key: state[key] for key in parameters.split()},
            "requests": {},  # Format 1 kept only a placeholder for them.
            "output": state.get("_sklearn_output_config", {}),
        }
        return Record(schema, {**settings, **fitted})
    fields = {_RENAMED.get(key, key): item for key, item in state.items()}
    if name == "Metric":
        fields = {"matrix": fields["matrix"]}
    if name == "Certificate":
        fields["proven"] = False
    if name == "FittedSVR":
        del fields["residuals"]  # The estimator has its own.
    return Record(_VALUES[name], fields)


def _read_only(value: object) -> object:
    if isinstance(value, dict):
        return Named((key, _read_only(item)) for key, item in value.items())
    return tuple(map(_read_only, value)) if isinstance(value, list | tuple) else value
