"""Array types, and the checks that every kind of model makes on its input."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from betheopt.errors import ModelError

# Plain aliases: NumPy's stubs lose the dtype in too many operations for a stricter one to help.
Floats: TypeAlias = NDArray[Any]
Ints: TypeAlias = NDArray[Any]
Mask: TypeAlias = NDArray[Any]


def as_floats(values: ArrayLike, name: str) -> Floats:
    """A float64 copy of `values`, refusing complex, masked and non-numeric entries."""
    if np.ma.is_masked(values):
        refuse(np.ma.getmaskarray(values), name, "is masked; fill it first")
    try:
        array = np.asarray(values)
        if array.dtype.kind in "cUSmM":
            raise TypeError(f"its entries have type {array.dtype.name}")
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
        refuse(~(logs < np.inf), f"log_{name}", "must be finite or -inf", logs)
        return logs
    if weights is None or log_weights is not None:
        raise ModelError(f"give either {name} or log_{name}")
    values = as_floats(weights, name)
    refuse(~((values >= 0) & (values < np.inf)), name, "must be finite and nonnegative", values)
    with np.errstate(divide="ignore"):
        return np.log(values, out=values)


def offsets(sizes: ArrayLike) -> Ints:
    """Where each of some consecutive segments starts, and then where the last one ends."""
    return np.concatenate(([0], np.cumsum(sizes, dtype=np.int64)))
