"""A Gaussian for each variable: Bethe's objective on those, and expectation propagation."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from betheopt.foundations.arrays import Floats, Ints
from betheopt.foundations.errors import ConvergenceError, ModelError
from betheopt.foundations.progress import progress
from betheopt.foundations.report import Summary
from betheopt.graphs.continuous.grids.densities import moments
from betheopt.graphs.continuous.grids.refinement import survey
from betheopt.graphs.continuous.grids.windows import Windows
from betheopt.graphs.continuous.model import ContinuousModel
from betheopt.graphs.continuous.potentials import crossed

_STANDARD_POINTS = {1: 801, 2: 41}  # evenly spaced, which suits kinks better than Gauss-Hermite
_REACH = 8.0  # standard deviations, beyond which a Gaussian has 1e-15 of its mass
_TILTED_POINTS = {1: 400, 2: 48, 3: 28}  # on each axis, by arity
_TILTED_REACH = 12.0  # A tilted density may have longer tails.
_SWEEPS = 1_000
_MOMENT_TOL = 1e-7  # in standard deviations


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class GaussianFit(Summary):
    """An approximation of log Z with a Gaussian for each variable: the best of three starts.

    Attributes:
        log_z: The approximation's value.
        means: Each Gaussian's mean.
        standard_deviations: Each Gaussian's standard deviation.
        method: The approximation's name.

    Example:
        >>> import numpy as np
        >>> import betheopt as bo
        >>> model = bo.ContinuousModel([(-np.inf, np.inf)], [([0], lambda x: -((x - 3) ** 2) / 8)])
        >>> bo.graphs.gaussian_bethe(model).standard_deviations.round(3)
        array([2.])
    """

    log_z: float
    means: Floats
    standard_deviations: Floats
    method: str

    def lines(self) -> Iterator[str]:
        yield f"{self.method} (a stationary point)"
        yield f"  log Z is about {self.log_z:.9g}"


def _starts(model: ContinuousModel) -> Iterator[tuple[Floats, Floats]]:
    """Means and deviations: those of the Bethe beliefs, then their top and their bottom."""
    if not isinstance(model, ContinuousModel):
        raise ModelError(
            f"Gaussian beliefs are for a ContinuousModel, not a {type(model).__name__}"
        )
    beliefs = survey(model).beliefs
    means, variances = beliefs.moments(beliefs.points)
    deviations = np.sqrt(variances)
    yield means, deviations
    for side in (1, -1):
        yield np.clip(means + side * deviations, *model.boxes.T), deviations / 4


def gaussian_bethe(model: ContinuousModel) -> GaussianFit:
    """The greatest Bethe objective over Gaussian beliefs, which is at most log Z_B.

    That is max Σ_a E[log f_a] + Σ_i ½ log(2πe s_i²) + Σ_ij ½ log(1 - ρ_ij²), over the means,
    the standard deviations s and the correlations ρ.

    Args:
        model: A pairwise model that is positive on all of ℝⁿ, as a Gaussian is.

    Returns:
        The best of three starts, with `log_z`, `means` and `standard_deviations`.

    Raises:
        ModelError: If the model has a finite box, a zero or a factor of three variables.
        ConvergenceError: If no stationary point is found.

    Example:
        >>> import numpy as np
        >>> import betheopt as bo
        >>> model = bo.ContinuousModel([(-np.inf, np.inf)], [([0], lambda x: -(x**4))])
        >>> round(bo.graphs.gaussian_bethe(model).log_z, 4)  # log Z is 0.5949
        0.5477
    """
    from scipy.optimize import minimize

    starts = list(_starts(model))
    if np.isfinite(model.boxes).any() or any(group.arity > 2 for group in model.groups):
        raise ModelError("Gaussian beliefs need a pairwise model whose boxes are all (-inf, inf)")
    variables = len(model.boxes)
    pairs = sum(len(group.scopes) for group in model.groups if group.arity == 2)
    centre, unit = starts[0]

    def loss(packed: Floats) -> tuple[float, Floats]:
        shifts, logs, angles = np.split(packed, [variables, 2 * variables])
        value, *slopes = _objective(model, centre + unit * shifts, unit * np.exp(logs), angles)
        return -value, -np.concatenate([unit * slopes[0], *slopes[1:]])

    runs = [
        minimize(
            loss,
            np.concatenate([(means - centre) / unit, np.log(deviations / unit), np.zeros(pairs)]),
            jac=True,
            method="L-BFGS-B",
            bounds=[(-1e3, 1e3)] * variables + [(-15, 3)] * variables + [(-15, 15)] * pairs,
            options={"ftol": 1e-14, "gtol": 1e-7},
        )
        for means, deviations in starts
    ]
    best = min(runs, key=lambda run: run.fun)
    fit = GaussianFit(
        log_z=-float(best.fun),
        means=centre + unit * best.x[:variables],
        standard_deviations=unit * np.exp(best.x[variables : 2 * variables]),
        method="Bethe approximation with Gaussian beliefs",
    )
    if np.abs(best.jac).max() > 0.05:
        raise ConvergenceError("no stationary Gaussian beliefs were found; use bo.solve", fit)
    return fit


def _objective(
    model: ContinuousModel, means: Floats, deviations: Floats, angles: Floats
) -> tuple[float, Floats, Floats, Floats]:
    """The objective and its slopes in the means, the log-deviations and the angles atanh ρ.

    The slopes are E[log f · ∇ log b], so the potentials need no derivatives.
    """
    value = float(
        np.log(np.sqrt(2 * np.pi * np.e) * deviations).sum() - np.log(np.cosh(angles)).sum()
    )
    by_mean, by_log, by_angle = np.zeros(len(means)), np.ones(len(means)), -np.tanh(angles)
    done = 0
    for group in (group for group in model.groups if len(group.scopes)):
        line = np.linspace(-_REACH, _REACH, _STANDARD_POINTS[group.arity])
        noise = np.array(np.meshgrid(*[line] * group.arity)).reshape(group.arity, 1, -1)
        weights = np.exp(-(noise**2).sum(axis=(0, 1)) / 2)
        weights /= weights.sum()
        standard = scores = noise
        if group.arity == 2:
            own = slice(done, done := done + len(group.scopes))
            rho, rest = np.tanh(angles[own, None]), 1 / np.cosh(angles[own, None])
            u, v = noise
            standard = np.array(np.broadcast_arrays(u, rho * u + rest * v))
            scores = np.array([u - rho / rest * v, v / rest])
        columns = group.scopes.T
        logs = group.log_values(means[columns, None] + deviations[columns, None] * standard)
        if logs.min() == -np.inf:
            raise ModelError("Gaussian beliefs need potentials that are nowhere zero")
        expected = logs @ weights
        value += expected.sum()
        centred = (logs - expected[:, None]) * weights
        np.add.at(by_mean, columns, (centred * scores).sum(axis=2) / deviations[columns])
        np.add.at(by_log, columns, (centred * scores * standard).sum(axis=2))
        if group.arity == 2:
            by_angle[own] += (centred * (rest * u * v - rho * v**2)).sum(axis=1)
    return value, by_mean, by_log, by_angle


def expectation_propagation(model: ContinuousModel) -> GaussianFit:
    """A stationary point of the Bethe objective when beliefs need agree only in two moments.

    Each variable's unary potentials and box are one factor. The value bounds neither Z nor Z_B.

    Args:
        model: Any continuous model.

    Returns:
        The best of three starts, with `log_z`, `means` and `standard_deviations`.

    Raises:
        ConvergenceError: If no start reaches a fixed point.

    Example:
        >>> import numpy as np
        >>> import betheopt as bo
        >>> model = bo.ContinuousModel([(-np.inf, np.inf)], [([0], lambda x: -(x**4))])
        >>> round(bo.graphs.expectation_propagation(model).log_z, 4)  # exact for one factor
        0.5949
    """
    fits = [fit for start in _starts(model) if (fit := _propagate(model, *start))]
    if not fits:
        raise ConvergenceError("expectation propagation reached no fixed point; use bo.solve")
    return max(fits, key=lambda fit: fit.log_z)


def _propagate(model: ContinuousModel, means: Floats, deviations: Floats) -> GaussianFit | None:
    """Damped parallel updates from the given Gaussians. None if they do not settle.

    Each variable of each factor has a site exp(a x - b x² / 2), stored as (a, b) (Minka 2001).
    """
    joint = [group for group in model.groups if group.arity > 1 and len(group.scopes)]
    scopes = [np.arange(len(means))[:, None], *(group.scopes for group in joint)]
    tables = [
        lambda nodes: model.unary(scopes[0][:, 0], nodes[0].T).T,
        *(group.on_product for group in joint),
    ]
    legs = np.concatenate([rows.T.ravel() for rows in scopes])
    cuts = np.cumsum([rows.size for rows in scopes])[:-1]
    natural = np.array([means, np.ones(len(means))]) / deviations**2
    sites = np.pad(natural, ((0, 0), (0, len(legs) - len(means))))
    with progress("expectation propagation", "sweeps") as advance:
        for _ in range(_SWEEPS):
            means, deviations = natural[0] / natural[1], natural[1] ** -0.5
            reach = means[:, None] + np.outer(deviations, [-_TILTED_REACH, _TILTED_REACH])
            low, high = np.clip(reach, model.boxes[:, :1], model.boxes[:, 1:]).T
            if not (low < high).all():
                return None
            windows = Windows(low, high, means[:, None], 2 * deviations[:, None])
            cavities = np.split(natural[:, legs] - sites, cuts, axis=1)
            tilts = [_tilted(*each, windows) for each in zip(scopes, tables, cavities, strict=True)]
            log_masses, tilted_means, variances = map(np.concatenate, zip(*tilts, strict=True))
            if not (variances > 1e-20 * deviations[legs] ** 2).all():
                return None
            errors = np.array([tilted_means - means[legs], np.sqrt(variances) - deviations[legs]])
            if np.abs(errors / deviations[legs]).max() < _MOMENT_TOL:
                entropies = np.log(np.sqrt(2 * np.pi) * deviations)
                log_z = float(log_masses.sum() - (np.bincount(legs) - 1) @ entropies)
                method = "Expectation propagation"
                return GaussianFit(
                    log_z=log_z, means=means, standard_deviations=deviations, method=method
                )
            change = np.array([tilted_means, np.ones(len(legs))]) / variances - natural[:, legs]
            total = np.array([np.bincount(legs, row) for row in change])
            step = 0.5 / max(1.0, (-total[1] / natural[1]).max())  # Precisions must stay positive.
            sites += step * change
            natural += step * total
            advance()
    return None


def _tilted(
    scopes: Ints, table: Callable[[Floats], Floats], cavities: Floats, windows: Windows
) -> tuple[Floats, Floats, Floats]:
    """Each factor times its cavities: its log-mass, and the mean and variance on each leg.

    A cavity is scaled to be 1 at its variable's mean, where the scales of the sites then cancel.
    """
    columns = scopes.T
    nodes, widths = (rule[columns] for rule in windows.rule(_TILTED_POINTS[len(columns)]))
    linear, precision = cavities.reshape(2, *columns.shape, 1)
    centre = windows.centres[columns]
    log_cavities = np.log(widths) + (nodes - centre) * (linear - precision * (nodes + centre) / 2)
    axes = set(range(1, len(columns) + 1))
    others = [tuple(axes - {axis}) for axis in axes]
    joint = table(nodes) + sum(crossed(log_cavities))
    log_masses = logsumexp(joint, axis=tuple(axes), keepdims=True)
    joint = np.exp(joint - np.maximum(log_masses, -1e300))
    masses = np.concatenate([joint.sum(axis=rest) for rest in others])
    return log_masses.ravel(), *moments(np.concatenate(nodes), masses)
