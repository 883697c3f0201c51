"""A product of cones: which rows each one has, and a point of it near one that lies outside."""

import math
from itertools import groupby
from typing import Any, NamedTuple, Self

import numpy as np

from betheopt.foundations.arrays import Floats, Ints


class ProductCone(NamedTuple):
    """The rows of each kind of cone, as CVXPY lays them out for SCS, with a line for each cone.

    Second-order cones come in runs of one size. A semidefinite cone is a symmetric matrix of rows,
    which hold its entries divided by `triangle_scale`. The power cones have the exponents `alphas`.
    """

    zero: Ints
    nonnegative: Ints
    second_order: list[Ints]
    semidefinite: list[Ints]
    exponential: Ints
    power: Ints
    alphas: Floats

    @classmethod
    def of(cls, dims: Any) -> Self:
        """From the `dims` of `get_problem_data`."""
        first = 0

        def take(*shape: int) -> Ints:
            nonlocal first
            return np.arange(first, first := first + math.prod(shape)).reshape(shape)

        def square(size: int) -> Ints:
            rows, upper = np.zeros((size, size), dtype=int), np.triu_indices(size)
            rows[upper] = rows.T[upper] = take(len(upper[0]))
            return rows

        linear = take(dims.zero), take(dims.nonneg)
        runs = [take(len(list(run)), size) for size, run in groupby(dims.soc)]
        squares = list(map(square, dims.psd))
        return cls(
            *linear, runs, squares, take(dims.exp, 3), take(len(dims.p3d), 3), np.r_[dims.p3d]
        )

    def nearby(self, s: Floats, dual: bool = False) -> Floats:
        """A point near s of the product, or of its dual. A point inside stays where it is.

        It is the nearest one, except in the exponential and the power cones.
        """
        s = s.copy()
        s[self.zero] *= dual
        s[self.nonnegative] = s[self.nonnegative].clip(0)
        for rows in self.second_order:
            top, length = s[rows[:, 0]], np.linalg.norm(s[rows[:, 1:]], axis=1)
            s[rows[:, 0]] = top = np.maximum(top, (top + length).clip(0) / 2)
            s[rows[:, 1:]] *= (np.minimum(top, length) / (length + 1e-300))[:, None]
        for rows in self.semidefinite:
            values, vectors = np.linalg.eigh(s[rows] * triangle_scale(rows))
            s[rows] -= (vectors * values.clip(max=0)) @ vectors.T / triangle_scale(rows)
        # The duals of the last two cones are their linear images.
        u, v, w = s[self.exponential.T]
        dx, dy, dz = _to_exponential(u - v, -u, w) if dual else _to_exponential(u, v, w)
        s[self.exponential.T] += (-dy, -dy - dx, dz) if dual else (dx, dy, dz)
        units = np.array([self.alphas, 1 - self.alphas, self.alphas**0]) if dual else 1
        s[self.power.T] += units * _to_power(self.alphas, *(s[self.power.T] / units))
        return s


def triangle_scale(square: Ints) -> Floats:
    """SCS keeps one triangle of a matrix, with √2 on the entries off the diagonal."""
    return np.where(np.eye(len(square)), 1.0, np.sqrt(0.5))


@np.errstate(all="ignore")
def _to_exponential(x: Floats, y: Floats, z: Floats) -> Floats:
    """The move to y exp(x/y) <= z: onto the face y = 0, or along z, or along x."""
    up = np.where(y > 0, y * np.exp(x / y) - z, np.inf).clip(min=0)
    left = np.where((y > 0) & (z > 0), y * np.log(z / y) - x, -np.inf).clip(max=0)
    return _shortest([-x.clip(min=0), -y, -z.clip(max=0)], [0 * x, 0 * x, up], [left, 0 * x, 0 * x])


@np.errstate(all="ignore")
def _to_power(a: Floats, x: Floats, y: Floats, z: Floats) -> Floats:
    """The move to x^a y^(1 - a) >= |z|: into x, y >= 0, and then along one of the axes."""
    u, v = x.clip(min=0), y.clip(min=0)
    mean = u**a * v ** (1 - a)
    return _shortest(
        [u - x, v - y, z.clip(-mean, mean) - z],
        [np.maximum(u, (np.abs(z) / v ** (1 - a)) ** (1 / a)) - x, v - y, 0 * z],
        [u - x, np.maximum(v, (np.abs(z) / u**a) ** (1 / (1 - a))) - y, 0 * z],
    )


def _shortest(*moves: list[Floats]) -> Floats:
    stacked: Floats = np.array(moves)
    best = np.nanargmin(np.abs(stacked).sum(axis=1), axis=0)
    return stacked[best, :, np.arange(len(best))].T
