"""Saving and loading fitted estimators and metrics, without pickle.

A file is a zip archive, readable by ``numpy.load``: ``model.json``, and one uncompressed ``.npy``
member for each array. The JSON is ``{"format": "metricopt", "version": 1, "model": node}``. A node
is a JSON scalar, a list, or an object with one tag; see `_Writer.node`. Only the classes in
`_CLASSES` can be rebuilt, by setting attributes, so loading runs no code from the file.

Saved attribute names are part of the format. To rename one, raise `VERSION` and migrate here.
"""

import json
import os
import tempfile
import zipfile
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from metricopt._support.limits import require_memory
from metricopt._support.tables import Named
from metricopt.certificates import witness
from metricopt.certificates.certificate import Certificate
from metricopt.errors import FileFormatError, InputError, TooLargeError
from metricopt.estimators import classic
from metricopt.estimators.bag_svrml import BagSVRML
from metricopt.estimators.bagging import MetricBagging
from metricopt.estimators.kernel_learner import KernelLearner
from metricopt.estimators.l2svr import L2SVR, LearnedGram
from metricopt.estimators.metric_svr import Member, MetricSVR
from metricopt.estimators.mlkr import MLKR
from metricopt.estimators.scaling import Scaler
from metricopt.estimators.svrml import SVRML
from metricopt.geometry.eigenbasis import BaseKernel, Eigenbasis
from metricopt.geometry.kernels import Kernel
from metricopt.geometry.metric import Metric
from metricopt.learning.descent import Descent, Step
from metricopt.learning.final_fit import FittedSVR
from metricopt.learning.levels import Level
from metricopt.models.kernel_weight_lp import KernelWeightSolution
from metricopt.models.l2svr_dual import SVRSolution
from metricopt.models.landmark_svr import LandmarkSolution
from metricopt.models.metric_solution import MetricSolution
from metricopt.terms.hinges import Screen

VERSION = 1
_MANIFEST = "model.json"
_MODELS = (
    *(Metric, L2SVR, SVRML, BagSVRML, MetricBagging, MetricSVR, MLKR, KernelLearner),
    *(
        classic.MMC,
        classic.ITML,
        classic.LSML,
        classic.SDML,
        classic.SCML,
        classic.LMNN,
        classic.RCA,
    ),
)
_PARTS = (
    *(Kernel, BaseKernel, Eigenbasis, LearnedGram, Scaler, Step, Descent, FittedSVR, Member, Level),
    *(Certificate, SVRSolution, LandmarkSolution, KernelWeightSolution, MetricSolution, Screen),
    *(witness.Witness, witness.ConicWitness, witness.LagrangeWitness, witness.ScreenedWitness),
)
_CLASSES: dict[str, Any] = {cls.__name__: cls for cls in (*_MODELS, *_PARTS)}


class NotSaved:
    """Stands for a setting that was code, such as a function, a term or a splitter."""

    def __init__(self, description: str) -> None:
        self.description = description

    def __repr__(self) -> str:
        return f"<{self.description}, which was not saved: set it again to refit>"


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator or a `Metric` to one file, atomically.

    Settings that are code (functions, terms, solvers, splitters, other libraries' estimators) are
    not kept. The loaded model predicts without them; set them again before refitting.
    """
    if type(model) not in _MODELS:
        raise InputError(
            f"save takes a metricopt estimator or a Metric, not {type(model).__name__}."
        )
    if not isinstance(model, Metric):
        try:
            check_is_fitted(model)
        except NotFittedError as error:
            raise InputError(
                f"This {type(model).__name__} is not fitted. Call fit first."
            ) from error
    for predictor in getattr(model, "_predictors", []):
        if type(predictor) not in _CLASSES.values():
            raise InputError(
                f"This ensemble predicts with {type(predictor).__name__}, which is not "
                "metricopt's, so save would lose it. Use joblib.dump."
            )
    writer = _Writer()
    manifest = json.dumps({"format": "metricopt", "version": VERSION, "model": writer.node(model)})
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"The folder {target.parent} does not exist. Create it first.")
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        with open(draft := Path(folder) / "draft", "wb") as file:
            with zipfile.ZipFile(file, "w") as archive:
                archive.writestr(_MANIFEST, manifest)
                for name, array in writer.arrays.values():
                    with archive.open(name, "w", force_zip64=True) as member:
                        np.lib.format.write_array(member, array, allow_pickle=False)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)


def load(path: str | os.PathLike[str]) -> Any:
    """Read a file written by `save`, in this release or an earlier one. It runs no code."""
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                return _Reader(archive, os.fstat(file.fileno()).st_size).model()
        except (FileFormatError, TooLargeError):
            raise
        except Exception as error:  # Damage can surface as almost any error of zip, JSON or NumPy.
            raise FileFormatError(
                f"{path} is not a metricopt model, or is truncated or damaged ({error!r}). "
                "Write it again with mo.save."
            ) from error


class _Writer:
    def __init__(self) -> None:
        self.arrays: dict[int, tuple[str, np.ndarray]] = {}

    def node(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float) and not np.isfinite(value):
            return {"float": str(value)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, list):
            return list(map(self.node, value))
        if isinstance(value, tuple):
            return {"tuple": self.node(list(value))}
        if isinstance(value, dict | Named):
            items = [[self.node(key), self.node(item)] for key, item in value.items()]
            return {"named" if isinstance(value, Named) else "dict": items}
        if isinstance(value, np.ndarray) and value.dtype.hasobject:
            return {"objects": self.node(value.tolist())}
        if isinstance(value, np.ndarray):
            return {
                "array": self.arrays.setdefault(id(value), (f"{len(self.arrays)}.npy", value))[0]
            }
        if _CLASSES.get(type(value).__name__) is type(value):
            state = {
                name: self.node(item)
                for name, item in vars(value).items()
                if not isinstance(getattr(type(value), name, None), cached_property)
            }
            return {"object": [type(value).__name__, state]}
        if isinstance(value, NotSaved):
            return {"not_saved": value.description}
        if hasattr(value, "__array__"):
            return self.node(np.asarray(value))
        return {"not_saved": getattr(value, "__name__", type(value).__name__)}


class _Reader:
    def __init__(self, archive: zipfile.ZipFile, size: int) -> None:
        self._archive, self._arrays = archive, dict[str, np.ndarray]()
        claimed = sum(member.file_size for member in archive.infolist())
        if claimed > max(100 * size, 10**7):
            raise FileFormatError(f"The file is oversized: {size:,} bytes claim {claimed:,}.")
        require_memory(claimed, "This oversized file", "Check that it is the model you meant.")

    def model(self) -> Any:
        manifest = json.loads(self._archive.read(_MANIFEST))
        if manifest["format"] != "metricopt":
            raise ValueError("another program's format")
        if manifest["version"] > VERSION:
            raise FileFormatError(
                f"The file has format version {manifest['version']}, newer than this release's "
                f"{VERSION}. Upgrade metricopt."
            )
        model = self._value(manifest["model"])
        if type(model) not in _MODELS:
            raise ValueError("no model inside")
        return model

    def _array(self, name: str) -> np.ndarray:
        if name not in self._arrays:
            with self._archive.open(name) as member:
                np.lib.format.read_magic(member)
                shape, _, dtype = np.lib.format.read_array_header_1_0(member)
                if (
                    np.prod(shape, dtype=float) * dtype.itemsize
                    > self._archive.getinfo(name).file_size
                ):
                    raise FileFormatError(
                        f"The file is oversized: {name} claims the shape {shape}."
                    )
                member.seek(0)
                self._arrays[name] = np.lib.format.read_array(member, allow_pickle=False)
        return self._arrays[name]

    def _value(self, node: Any) -> Any:
        if isinstance(node, list):
            return list(map(self._value, node))
        if not isinstance(node, dict):
            return node
        [(tag, content)] = node.items()
        if tag == "array":
            return self._array(content)
        if tag == "object":
            result = object.__new__(_CLASSES[content[0]])
            vars(result).update({name: self._value(item) for name, item in content[1].items()})
            return result
        builders: dict[str, Any] = {
            "float": float,
            "tuple": tuple,
            "dict": dict,
            "named": Named,
            "objects": lambda items: np.array(items, dtype=object),
            "not_saved": NotSaved,
        }
        return builders[tag](self._value(content))
