"""Where to start, when the Bethe objective may have several local maxima."""

from collections.abc import Iterator

import numpy as np
from scipy.special import entr

from betheopt.foundations import simd
from betheopt.foundations.arrays import Floats, Ints
from betheopt.foundations.clock import seconds_left
from betheopt.foundations.kernels import inlined, leaf_kernel
from betheopt.foundations.progress import progress
from betheopt.graphs.counting.cuts import heaviest_by_cut
from betheopt.graphs.counting.elimination import heaviest
from betheopt.graphs.counting.passes import to_chances
from betheopt.graphs.messages.beliefs import BeliefPoint
from betheopt.graphs.model.flat import Flat, Group
from betheopt.graphs.presolve.core import Core

_MAX_CUT_ENTRIES = 2**23
_MAX_ELIMINATED = 500  # variables
_ELIMINATION_SECONDS = 0.05  # as predicted, so the choice is the same on every machine
SMALL_ENTRIES = 1_000  # so few that cone programs from another start cost little
_STRONG = 2.0  # a log-weight
_MESH_POINTS = 9
_MAX_COUPLING = 15.0  # Beyond this the closed form cancels, and the pair is rigid anyway.
_MEAN_FIELD_SWEEPS = 100


def extreme_states(core: Core) -> tuple[Ints, Ints]:
    """The top and bottom live states, in the order that makes the model attractive if any does."""
    rank = np.where(core.alive, np.arange(len(core.alive)), np.nan)
    low = np.fmin.reduceat(rank, core.first_state).astype(np.int64) - core.first_state
    high = np.fmax.reduceat(rank, core.first_state).astype(np.int64) - core.first_state
    flips = False if core.attractiveness.flips is None else core.attractiveness.flips
    return np.where(flips, low, high), np.where(flips, high, low)


def cut_states(core: Core) -> Ints | None:
    """The heaviest configuration, if one minimum cut can find it."""
    flips = core.attractiveness.flips
    if flips is None or not core.pairwise or core.has_zeros:
        return None
    pairs = [group for group in core.groups if group.arity == 2]
    return heaviest_by_cut(core.cardinalities, core.flat.unary, pairs, flips)


def heavy_states(core: Core, preference: Floats) -> Ints | None:
    """The heaviest configuration if it is quick to find, or else a locally heaviest one."""
    states = cut_states(core) if core.size <= _MAX_CUT_ENTRIES else None
    if states is None and len(core.free) <= _MAX_ELIMINATED:
        states = heaviest(core, _ELIMINATION_SECONDS)
    if states is not None:
        return states
    states = core.round(preference)
    return None if states is None else local_maximum(core, states)


def leaning_to(core: Core, states: Ints, strength: float) -> Floats:
    """Log-beliefs that favour `states`. A convex part stays uniform, which is as good and safer."""
    strengths = np.where(core.cycles > 1, strength, 0.0)[core.flat.variable_part]
    return (point_mass(core, states) - 1) * core.by_state(strengths)


def other_guesses(core: Core, preference: Floats, strength: float) -> Iterator[Floats]:
    """The starts that follow the top and the bottom: uniform, and the heaviest configuration."""
    yield np.zeros(len(core.alive))
    if (states := heavy_states(core, preference)) is not None:
        yield leaning_to(core, states, strength)


def second_opinion(core: Core, point: BeliefPoint, strength: float) -> Floats | None:
    """A start for more cone programs, if messages may have missed a higher maximum than `point`.

    In a frustrated model a maximum can repel the messages. That is suspected if the factors are
    strong, and proved if mean field, whose beliefs are feasible too, does better.
    """
    if core.attractiveness or (states := heavy_states(core, point.log_beliefs)) is None:
        return None
    suspected = core.size <= SMALL_ENTRIES and core.magnitude > _STRONG
    beaten = mean_field(core, point_mass(core, states)) > point.value(core) + 1e-6
    if beaten or (suspected and not core.has_zeros):
        return leaning_to(core, states, strength)
    # Zeros trap the messages at vertices, whatever lies between them.
    return np.zeros(len(core.alive)) if suspected and point.at_vertex(core) else None


def best_on_mesh(core: Core, bottom: Floats, top: Floats) -> Floats:
    """The best log-beliefs on a mesh between two fixed points, which bracket all the others.

    The objective of an attractive binary pairwise model is supermodular in the variables' beliefs
    (Korč, Kolmogorov and Lampert; Weller and Jebara), so one minimum cut finds that point.
    """
    flat, variables = core.flat, len(core.degrees)
    # Even steps in arcsin √q are finest near 0 and 1, where the entropy bends most.
    low, high = np.arcsin(np.exp(np.array([bottom[1::2], top[1::2]]) / 2))
    q = np.clip(np.sin(np.linspace(low, high, _MESH_POINTS, axis=1)) ** 2, 1e-12, 1 - 1e-12)
    field = np.diff(np.maximum(flat.unary, core.floor).reshape(-1, 2))
    unary = field * q + (1 - core.degrees[:, None]) * (entr(q) + entr(1 - q))

    ends = flat.leg_variable.reshape(-1, 2)
    t00, t01, t10, t11 = flat.log_tables.reshape(-1, 4)[flat.table_start // 4].T[:, :, None, None]
    left, right = q[ends[:, 0], :, None], q[ends[:, 1], None, :]
    coupling = t00 + t11 - t01 - t10
    both = _best_overlap(left, right, np.clip(coupling, -_MAX_COUPLING, _MAX_COUPLING))
    pairs = (t10 - t00) * left + (t01 - t00) * right + coupling * both
    for belief in (both, left - both, right - both, 1 - left - right + both):
        pairs += entr(np.maximum(belief, 0))

    sizes, flips = np.full(variables, _MESH_POINTS), np.zeros(variables, dtype=bool)
    points = heaviest_by_cut(sizes, unary.ravel(), [Group(ends, pairs)], flips)
    best = q[np.arange(variables), points]
    return np.log(np.column_stack([1 - best, best])).ravel()


def _best_overlap(left: Floats, right: Floats, coupling: Floats) -> Floats:
    """b(1, 1) in the table with these marginals whose log odds ratio is `coupling`."""
    alpha = np.expm1(coupling)
    middle, product = 1 + alpha * (left + right), (1 + alpha) * left * right
    root = np.sqrt(np.maximum(middle**2 - 4 * alpha * product, 0))
    overlap = 2 * product / np.maximum(middle + root, 1e-300)
    return np.clip(overlap, left + right - 1, np.minimum(left, right))


def mean_field(core: Core, beliefs: Floats, sweeps: int = _MEAN_FIELD_SWEEPS) -> float:
    """E_q[log f] + H(q) <= log Z, as `beliefs` that avoid every zero move to a best product q."""
    flat = core.flat
    _ascend(flat, beliefs, sweeps, greedy=False)
    expected = flat.unary.copy()
    _add_expectations(flat, flat.parent, beliefs, expected)
    used = beliefs > 0
    return float(flat.constant + beliefs[used] @ expected[used] + entr(beliefs).sum())


def local_maximum(core: Core, states: Ints) -> Ints:
    """From a valid configuration, one that no change of a single variable improves."""
    beliefs = point_mass(core, states)
    _ascend(core.flat, beliefs, _MEAN_FIELD_SWEEPS, greedy=True)
    return core.argmax(beliefs)


def point_mass(core: Core, states: Ints) -> Floats:
    beliefs = np.zeros(len(core.alive))
    beliefs[core.first_state + states] = 1
    return beliefs


def _ascend(flat: Flat, beliefs: Floats, sweeps: int, greedy: bool) -> None:
    with progress("mean field", "sweeps") as advance:
        for _ in range(sweeps):
            if _sweep(flat, beliefs, flat.unary.copy(), greedy) < 1e-5 or seconds_left() <= 0:
                return
            advance()


@leaf_kernel
def _sweep(flat: Flat, beliefs: Floats, scores: Floats, greedy: bool) -> float:
    moved = 0.0
    for variable in range(len(flat.variable_part)):
        legs = flat.incident[flat.incident_start[variable] : flat.incident_start[variable + 1]]
        _add_expectations(flat, legs, beliefs, scores)
        own = slice(flat.state_start[variable], flat.state_start[variable + 1])
        fresh, belief = scores[own], beliefs[own]
        best = simd.argmax(fresh, len(fresh))[0]
        to_chances(fresh)
        for state in range(len(fresh)):
            chance = 1.0 * (state == best) if greedy else fresh[state]
            moved, belief[state] = max(moved, abs(chance - belief[state])), chance
    return moved


@inlined
def _add_expectations(flat: Flat, legs: Ints, beliefs: Floats, scores: Floats) -> None:
    """Add E[log f_a | x_i] to the score of x_i, for each leg that joins a to i."""
    for own in legs:
        factor = flat.leg_factor[own]
        first = flat.leg_start[factor]
        if flat.leg_start[factor + 1] - first == 2:
            i, j = flat.leg_variable[own], flat.leg_variable[2 * first + 1 - own]
            score = scores[flat.state_start[i] : flat.state_start[i + 1]]
            belief = beliefs[flat.state_start[j] : flat.state_start[j + 1]]
            stride, other_stride = (len(belief), 1) if own == first else (1, len(score))
            for other in range(len(belief)):
                line = flat.log_tables[flat.table_start[factor] + other * other_stride :]
                for state in range(len(score) if belief[other] else 0):
                    score[state] += belief[other] * line[state * stride]
            continue
        for entry in range(flat.table_size[factor]):
            rest, chance, target = entry, 1.0, 0
            for leg in range(flat.leg_start[factor + 1] - 1, flat.leg_start[factor] - 1, -1):
                rest, state = divmod(rest, flat.message_start[leg + 1] - flat.message_start[leg])
                state += flat.state_start[flat.leg_variable[leg]]
                if leg == own:
                    target = state
                elif beliefs[state] == 0:
                    break
                else:
                    chance = max(chance * beliefs[state], 1e-300)  # A zero must never be missed.
            else:
                scores[target] += chance * flat.log_tables[flat.table_start[factor] + entry]
