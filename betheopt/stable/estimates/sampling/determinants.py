"""A fast path for one determinantal node that faces cardinality nodes, by linear algebra.

Each cardinality node is a group of items with a quota. Under the determinantal node alone, and
given the earlier groups, a group is a point process with the kernel Q'MQ, where Q holds its
columns of the node's frame and M is the particle's state. The spectral sampler draws it with the
right count exactly: it keeps each eigenvector with the chance that its eigenvalue gives, given that
so many are kept, and draws items one by one from the projection that they span. The particle's
weight gains the chance of that count. The last group's count follows from the others', so with two
groups, as in a k-DPP, all weights are equal.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from betheopt.foundations.arrays import Floats, Ints, Mask, as_floats
from betheopt.foundations.kernels import kernel, one_blas_thread, vector_kernel
from betheopt.foundations.montecarlo.particles import pick, resampling_step, uniform
from betheopt.foundations.montecarlo.sampler import Islands, Proposal
from betheopt.stable.estimates.sampling.plan import toss
from betheopt.stable.model.point_process import PointProcess
from betheopt.stable.model.stable_model import StableModel
from betheopt.stable.nodes.determinantal import Determinantal
from betheopt.stable.nodes.side import Side
from betheopt.stable.presolve.core import StableCore

# An eigenvalue this near to 0 or 1 is taken to be there: in the first group, and in later ones.
_EIGENVALUE_ERROR = 1e-12, 1e-9
_CLEAR = 1e-6  # So far from 0 and 1 must the eigenvalues be at which a quota is decided.


class QuotaGroup(NamedTuple):
    """Items whose columns of the frame are `(basis @ factor).T`, with `basis` orthonormal."""

    basis: Floats
    factor: Floats
    quota: int


def determinantal_sides(core: StableCore) -> tuple[Determinantal, Side] | None:
    """The one determinantal node and the cardinality nodes that it faces, if that is the model."""
    for side, other in ((core.left, core.right), (core.right, core.left)):
        node, *rest = side.batches
        if isinstance(node, Determinantal) and not rest and other.counters.all():
            return None if other.optional.any() else (node, other)
    return None


def determinantal_proposal(
    core: StableCore, sides: tuple[Determinantal, Side], tilts: Floats, shown: int
) -> tuple[Proposal, Ints]:
    """A proposal, and the order of the free edges in its samples.

    Args:
        core: The presolved model.
        sides: What `determinantal_sides` found in it.
        tilts: For each group, a shift of its log-weights that makes its quota likely.
        shown: The number of free edges that users see. A last group of others is not drawn.
    """
    node, side = sides
    fields = (core.log_weights + tilts[side.owner])[node.edges]
    with one_blas_thread():
        frame, log_p = node.frame(fields), node.messages(fields)[1][0]
        columns = np.empty((side.size, len(frame)))
        columns[node.edges] = frame.T
        members = np.split(side.edges, side.starts[1:-1])
        turns = sorted(range(len(members)), key=lambda g: (members[g][0] >= shown, len(members[g])))
        turns = turns[: len(turns) - (members[turns[-1]].min() >= shown)]
        groups = [QuotaGroup(*np.linalg.qr(columns[members[g]]), int(side.ranks[g])) for g in turns]
        spectrum = np.linalg.eigh(groups[0].factor @ groups[0].factor.T)
    rank, order = len(frame), np.concatenate([members[g] for g in turns])
    cost = sum(map(_cost, groups))
    for group in groups[1:]:
        cost += (len(group.factor) + 10) * rank**2 / 5 + 80 * len(group.factor) ** 2
    inside, outside = np.append(1, spectrum[0][::-1]), np.append(spectrum[0][::-1], 0)
    is_clear = min(inside[groups[0].quota], 1 - outside[groups[0].quota]) > _CLEAR
    proposal = Proposal(
        partial(_run, groups, spectrum),
        cost=cost,
        memory=24 * rank**2 + 8 * max(len(group.basis) * group.quota for group in groups),
        log_scale=float(core.log_constant + log_p - tilts @ side.ranks),
        is_exact=bool(len(members) <= 2 and is_clear),
    )
    return proposal, order


def k_dpp_proposal(model: StableModel) -> Proposal | None:
    """Exact draws of the items of a k-DPP, without presolve. None if round-off could spoil them."""
    if not (isinstance(model, PointProcess) and len(model.quotas) == 1) or model.forced.any():
        return None
    quota, logs = int(model.quotas[0]), model.log_weights
    logs = np.where(model.excluded[: len(logs)], -np.inf, logs)
    rows = as_floats(model.features, "features")
    if not (0 < quota <= min(rows.shape) and logs.max() > -np.inf):
        return None
    rows *= np.exp((logs - logs.max()) / 2)[:, None]
    rows /= (length := max(np.abs(rows).max(), 1e-300))
    with one_blas_thread():
        gram = rows.T @ rows
        values = gram.diagonal()
        # The model's features are usually on their principal axes already.
        if (np.abs(gram - np.diag(values)) > 1e-12 * np.sqrt(np.outer(values, values))).any():
            values, axes = np.linalg.eigh(gram)
            rows = rows @ axes
    order = np.argsort(values)
    if not (pivot := values[order[-quota]]) > _CLEAR * values.max():
        return None
    order = order[values[order] > _EIGENVALUE_ERROR[0] * pivot]
    odds, identity = values[order] / pivot, np.eye(len(order))
    group = QuotaGroup(rows[:, order] / np.sqrt(values[order]), identity, quota)
    log_scale = np.log1p(odds).sum() + quota * (np.log(pivot) + 2 * np.log(length) + logs.max())
    run = partial(_run, [group], (odds / (1 + odds), identity))
    return Proposal(run, _cost(group), 8 * len(rows) * quota, float(log_scale), is_exact=True)


def _cost(group: QuotaGroup) -> float:
    """The nanoseconds that drawing a group takes, once its spectrum is known."""
    return 2000 + len(group.basis) * (group.quota * (len(group.factor) + group.quota) / 10 + 10)


def _run(
    groups: list[QuotaGroup], spectrum: tuple[Floats, Floats], seeds: Ints, size: int, record: bool
) -> Islands:
    """All the islands' particles at once. They share the first group's `spectrum`."""
    count, streams = len(seeds) * size, seeds.astype(np.uint64)
    log_z, variance = np.zeros((2, len(seeds)))
    marks = np.zeros((count, 0), dtype=bool)
    states = np.eye(groups[0].factor.shape[1])[None]
    values, vectors = (part[None] for part in spectrum)
    with one_blas_thread():
        for number, (basis, factor, quota) in enumerate(groups, 1):
            if number > 1:
                values, vectors = np.linalg.eigh(factor @ states @ factor.T)
            values = np.where(
                np.minimum(values, 1 - values) < _EIGENVALUE_ERROR[number > 1], values > 0.5, values
            )
            parents, modes = _choose_modes(values, quota, streams, size, log_z, variance)
            items = _choose_items(
                vectors[parents[:, None] % len(vectors), :, modes] @ basis.T, streams
            )
            marks = np.hstack([marks[parents], np.zeros((count, len(basis)), dtype=bool)])
            np.put_along_axis(marks[:, -len(basis) :], items, True, axis=1)
            if number < len(groups):
                alive = np.repeat(log_z > -np.inf, size)
                before = states[parents[alive] % len(states)]
                states = np.zeros((count, *states.shape[1:]))
                # Once the chosen items are in, their columns vanish, and all others are left out.
                before = _conditioned(before, basis[items[alive]] @ factor, 0)
                states[alive] = _conditioned(before, factor, 1)
    # The particles have just been resampled, so any one is a fair pick.
    winners = np.arange(0, count, size) + (streams % np.uint64(size)).astype(int)
    return Islands(log_z[:, None], marks[winners, : None if record else 0], variance)


def _conditioned(states: Floats, rows: Floats, left_out: int) -> Floats:
    """The states once some columns of the frame, given as `rows`, are all taken or left out."""
    images = rows @ states
    pivots = images @ rows.swapaxes(-1, -2) - left_out * np.eye(rows.shape[-2])
    return states - images.swapaxes(-1, -2) @ np.linalg.solve(pivots, images)


@kernel
def _choose_modes(
    values: Floats, quota: int, streams: Ints, size: int, log_z: Floats, variance: Floats
) -> tuple[Ints, Ints]:
    """Resample by the chance of the quota, and toss a coin for each eigenvector of each survivor.

    `values` has the ascending eigenvalues of each particle, or one row for all.
    """
    degree, count = values.shape[1], len(streams) * size
    parents, modes = np.arange(count), np.zeros((count, quota), np.int64)
    weights, gains = np.empty(size), np.empty(size)
    laws, taken = np.empty((degree + 1) * (quota + 2)), np.empty(degree, np.bool_)
    for island in range(len(streams)):
        first, stream = island * size, streams[island:]
        if log_z[island] == -np.inf:
            continue
        for k in range(size):
            own = values[(first + k) % len(values)]
            weights[k], gains[k] = 1.0, _toss_modes(own, quota, laws, stream, taken)
        log_mean, spread = resampling_step(weights, gains, parents[first:][:size], stream, -1.0)
        log_z[island] += log_mean
        variance[island] += spread if log_mean > -np.inf else size
        for k in range(first, first + size):
            parents[k] += first
            if _toss_modes(values[parents[k] % len(values)], quota, laws, stream, taken) > -np.inf:
                for place, mode in enumerate(np.flatnonzero(taken)):
                    modes[k, place] = mode
    return parents, modes


@kernel
def _toss_modes(values: Floats, quota: int, laws: Floats, stream: Ints, taken: Mask) -> float:
    """The log-chance of `quota` heads, with the coins tilted so that it cannot underflow."""
    edge = min(max(values[len(values) - quota], _EIGENVALUE_ERROR[0]), 1 - _CLEAR)
    tilt, log_chance = (1 - edge) / edge, -quota * np.log((1 - edge) / edge)
    tails, heads = np.empty(len(values)), np.empty(len(values))
    for k in range(len(values)):
        total = 1 - values[k] + tilt * values[k]
        tails[k], heads[k] = (1 - values[k]) / total, tilt * values[k] / total
        log_chance += np.log(total)
    return log_chance + np.log(toss(tails, heads, quota, 0.0, laws, stream, taken))


@vector_kernel
def _choose_items(frames: Floats, streams: Ints) -> Ints:
    """For each particle's orthonormal rows V, a set S with chance det(V_S)². V is used up."""
    count, quota, degree = frames.shape
    items, chances = np.empty((count, quota), np.int64), np.empty(degree)
    for particle in range(count):
        rows, stream = frames[particle], streams[particle * len(streams) // count :]
        for step in range(quota):
            chances[:] = 0.0
            for i in range(step, quota):
                for k in range(degree):
                    chances[k] += rows[i, k] ** 2
            item = items[particle, step] = pick(chances, uniform(stream) * chances.sum())
            # Rotations gather the item's column in row `step`, which then drops out.
            for i in range(step + 1, quota):
                if rows[i, item] != 0:
                    length = np.hypot(rows[step, item], rows[i, item])
                    cosine, sine = rows[step, item] / length, rows[i, item] / length
                    for k in range(degree):
                        upper, lower = rows[step, k], rows[i, k]
                        rows[step, k] = cosine * upper + sine * lower
                        rows[i, k] = cosine * lower - sine * upper
                    rows[i, item] = 0.0
    return items
