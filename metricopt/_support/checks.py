"""Argument checks whose errors name the argument and the fix."""

from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from metricopt.errors import InputError

Array = NDArray[Any]


def frozen(values: Any) -> Array:
    """A read-only view."""
    view = np.asarray(values).view()
    view.flags.writeable = False
    return view


def array(
    values: Any, name: str, shape: tuple[int | None, ...], *, finite: bool = True, copy: bool = True
) -> Array:
    """A read-only float64 array of the given shape, in which ``None`` is any length."""
    try:
        dense = np.asarray(values.toarray() if sparse.issparse(values) else values)
        result = dense.astype(
            float, casting="safe" if dense.dtype.kind == "c" else "unsafe", copy=copy
        ).view()
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{name} must hold real numbers ({error}). Encode text and fill missing values."
        ) from error
    fits = result.ndim == len(shape) and all(
        wanted in (None, length) for wanted, length in zip(shape, result.shape, strict=True)
    )
    if not fits or result.size == 0 and None in shape:
        wanted = ", ".join("any" if length is None else str(length) for length in shape)
        raise InputError(f"{name} has shape {result.shape}; pass a non-empty ({wanted}) array.")
    if finite and not np.isfinite(result).all():
        where = np.argwhere(~np.isfinite(result))[0].tolist()
        raise InputError(f"{name} has NaN or infinity at {where}. Fill or drop those entries.")
    return frozen(result)


def number(value: Any, name: str, *, zero: bool = False, below: float = np.inf) -> float:
    """A finite positive number, or zero too if ``zero``."""
    plain = value.item() if isinstance(value, np.ndarray) and value.ndim == 0 else value
    if isinstance(plain, Real) and (0 < float(plain) < below or zero and plain == 0):
        return float(plain)
    limits = (">= 0" if zero else "> 0") + (f" and < {below:g}" if below < np.inf else "")
    raise InputError(f"{name} must be a finite number {limits}, not {value!r}.")


def count(value: Any, name: str, *, least: int = 1) -> int:
    if isinstance(value, Integral) and int(value) >= least:
        return int(value)
    raise InputError(f"{name} must be an integer >= {least}, not {value!r}.")


def flag(value: Any, name: str) -> bool:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    raise InputError(f"{name} must be True or False, not {value!r}.")


def choice(value: Any, name: str, options: Collection[str]) -> str:
    if isinstance(value, str) and value in options:
        return value
    raise InputError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}.")


def weights(values: Any, name: str, length: int) -> Array:
    """Non-negative weights, not all zero; ones if ``values`` is None."""
    if values is None:
        return np.ones(length)
    result = array(np.full(length, values) if np.isscalar(values) else values, name, (length,))
    if (result < 0).any() or not result.any():
        raise InputError(f"{name} must be >= 0, and the weights must not all be zero.")
    return result


def indices(values: Any, name: str, size: int | None, width: int | None = None) -> Array:
    """Integer indices below ``size``: a vector, or ``width`` of them a row."""
    tail = () if width is None else (width,)
    try:
        result = np.asarray(list(values) if isinstance(values, set | zip) else values)
    except ValueError as error:
        raise InputError(f"{name} is ragged; give each entry {width} indices.") from error
    if result.size == 0:
        return frozen(np.empty((0, *tail), dtype=np.intp))
    whole = result.dtype.kind in "iu" or result.dtype.kind == "f" and (result % 1 == 0).all()
    if not whole or result.ndim == 0 or result.shape[1:] != tail:
        raise InputError(
            f"{name} must be integer indices of shape {('n', *tail)}, "
            f"not {result.dtype} of shape {result.shape}."
        )
    outside = (result < 0) | (result >= (np.inf if size is None else size))
    if outside.any():
        valid = "0 or more" if size is None else f"0 to {size - 1}"
        raise InputError(f"{name} has index {result[outside][0]} out of range; use {valid}.")
    return frozen(result.astype(np.intp))


def generator(random_state: Any) -> np.random.Generator:
    """A generator from None, a seed, a ``Generator`` or a ``RandomState``."""
    if isinstance(random_state, np.random.RandomState):
        random_state = random_state.randint(2**31)
    try:
        return np.random.default_rng(random_state)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"random_state must be None, a seed >= 0 or a generator, not {random_state!r}."
        ) from error
