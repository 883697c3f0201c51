"""Array types, and the checks that every kind of model makes on its input."""

import math
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from betheopt.foundations.errors import ModelError

# Plain aliases: NumPy's stubs lose the dtype in too many operations for a stricter one to help.
Floats: TypeAlias = NDArray[Any]
Ints: TypeAlias = NDArray[Any]
Mask: TypeAlias = NDArray[Any]
Seed: TypeAlias = "int | np.random.SeedSequence | np.random.Generator | None"


def as_array(values: Any, name: str) -> NDArray[Any]:
    """`values` as an array. Large Python integers stay exact where NumPy would round them."""
    try:
        array = np.asanyarray(values) if np.ma.isMaskedArray(values) else np.asarray(values)
    except ValueError as error:
        raise ModelError(f"the rows of {name} differ in length") from error
    if isinstance(values, list | tuple) and array.dtype.kind == "f" and (abs(array) >= 2**53).any():
        return np.array(values, dtype=object)
    return array


def as_floats(values: ArrayLike, name: str) -> Floats:
    """A float64 copy of `values`, refusing complex, masked and non-numeric entries."""
    if np.ma.is_masked(values):
        refuse(np.ma.getmaskarray(np.ma.asarray(values)), name, "is masked; fill it first")
    try:
        array = np.asarray(values)
        if array.dtype.kind in "cUSmM":
            raise TypeError(f"its entries have type {array.dtype.name}")
        if array.dtype == object:
            for index, value in np.ndenumerate(array):
                if isinstance(value, str | bytes) or not hasattr(value, "__float__"):
                    raise TypeError(f"the entry at {list(index)} is {value!r}")
        return np.array(array, dtype=np.float64, order="C")
    except (TypeError, ValueError, OverflowError) as error:
        raise ModelError(f"{name} must be an array of real numbers: {error}") from error


def as_integers(values: ArrayLike, name: str) -> Ints:
    """An int64 copy of `values`, which must be nonnegative whole numbers."""
    floats = as_floats(values, name)
    whole = (floats >= 0) & (floats < 2.0**53) & (floats == np.floor(floats))
    refuse(~whole, name, "must be a nonnegative whole number", floats)
    return floats.astype(np.int64)


def refuse(faulty: Mask, name: str, complaint: str, values: Floats | None = None) -> None:
    """Raise a `ModelError` that names the first faulty entry, if there is one."""
    if not faulty.any():
        return
    index = np.unravel_index(np.argmax(faulty), faulty.shape)
    entry = f"{name}[{', '.join(map(str, index))}]" if index else name
    found = "" if values is None else f", but is {values[index]:g}"
    raise ModelError(f"{entry} {complaint}{found}")


def log_of_weights(weights: ArrayLike | None, log_weights: ArrayLike | None, name: str) -> Floats:
    """Checked logarithms, from `name` or its twin `log_<name>`. A zero weight gives -inf."""
    if weights is None and log_weights is not None:
        logs = as_floats(log_weights, f"log_{name}")
        usable = (np.abs(logs) <= 1e100) | (logs == -np.inf)
        refuse(~usable, f"log_{name}", "must be -inf, or at most 1e100 in size", logs)
        return logs
    if weights is None or log_weights is not None:
        raise ModelError(f"give either {name} or log_{name}")
    values, log_scales = _in_float_range(weights, name)
    refuse(~((values >= 0) & (values < np.inf)), name, "must be finite and nonnegative", values)
    with np.errstate(divide="ignore"):
        np.log(values, out=values)
    values += log_scales
    return values


def _in_float_range(weights: ArrayLike, name: str) -> tuple[Floats, Floats | float]:
    """Floats m and s with weights = m e^s, since exact numbers may be beyond a float's range."""
    array = as_array(weights, name)
    # Where longdouble is float64, the two dtypes compare equal, so ask for the size instead.
    if not (array.dtype == object or (array.dtype.kind == "f" and array.itemsize > 8)):
        return as_floats(array, name), 0.0
    mantissas, log_scales = array.astype(object), np.zeros(array.shape)
    for index, value in np.ndenumerate(array):
        if hasattr(value, "as_integer_ratio") and value == value and 0 < value < math.inf:
            top, bottom = value.as_integer_ratio()
            mantissas[index], log_scales[index] = 1, math.log(top) - math.log(bottom)
    return as_floats(mantissas, name), log_scales


def offsets(sizes: ArrayLike) -> Ints:
    """Where each of some consecutive segments starts, and then where the last one ends."""
    return np.concatenate(([0], np.cumsum(sizes, dtype=np.int64)))


def owners(starts: Ints) -> Ints:
    """For each entry of some consecutive segments, the number of its segment."""
    return np.repeat(np.arange(len(starts) - 1), np.diff(starts))


def ranges(start: Ints, size: Ints) -> Ints:
    """The concatenation of every range(start, start + size)."""
    ends = offsets(size)
    return np.arange(ends[-1]) + np.repeat(start - ends[:-1], size)


def repeats(keys: Ints) -> Ints:
    """For each entry, how many earlier ones have the same key."""
    order = np.argsort(keys, kind="stable")
    counts = np.empty_like(order)
    counts[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return counts


def frozen(array: Floats) -> Floats:
    """`array`, made read-only."""
    array.flags.writeable = False
    return array


def as_count(value: Any, name: str, least: int = 1) -> int:
    """A whole number of at least `least`, checked."""
    if isinstance(value, bool) or not (isinstance(value, Integral) and int(value) >= least):
        kind = "a positive integer" if least == 1 else f"an integer of at least {least}"
        raise ModelError(f"{name} must be {kind}, not {value!r}")
    return int(value)


def as_generator(rng: Any) -> np.random.Generator:
    """A random generator from a seed, from None, or from itself."""
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError) as error:
        raise ModelError(f"rng must be a seed or a NumPy generator, not {rng!r}") from error


def has_twin(first: Ints, second: Ints) -> Ints:
    """The entries of `first` at which a pair (first, second) occurs more than once."""
    width = int(second.max(initial=0)) + 1
    pairs = np.sort(first * width + second)
    return pairs[1:][pairs[1:] == pairs[:-1]] // width
