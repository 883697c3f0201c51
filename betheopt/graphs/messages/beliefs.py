"""The Bethe objective at feasible beliefs, and the dual bound that certifies it.

The objective is Σ_a [⟨b_a, θ_a⟩ + H(b_a)] + Σ_i [⟨b_i, θ_i⟩ + (1 - degree_i) H(b_i)].

A factor's belief starts as b_a ∝ f_a exp Σ n, for cavities n. It is scaled towards its variables'
beliefs, and a product of what they still lack is added (Altschuler, Weed and Rigollet 2017).
"""

from typing import NamedTuple

import numpy as np

from betheopt.foundations import simd
from betheopt.foundations.arrays import Floats, Ints, Mask, offsets, ranges
from betheopt.foundations.kernels import leaf_kernel, vector_leaf_kernel
from betheopt.graphs.counting.passes import TINY, exp_below_peak, total
from betheopt.graphs.messages.updates import (
    MAX_SPREAD,
    log_beliefs,
    log_joint,
    multiply,
    remainder,
    respond,
    workspace,
)
from betheopt.graphs.model.flat import Flat
from betheopt.graphs.presolve.core import Core

FEASIBLE = 1e-6  # The most by which a factor's marginal may differ from its variable's belief.
_SCALING_ROUNDS = 30
_EPSILON = 1e-15  # round-off in a probability
_NEGLIGIBLE = 1e-19  # a belief whose terms are below round-off
_DEEPEST = 1e4  # Round-off on an entry this far below the peak would show in the value.


class BeliefPoint(NamedTuple):
    """Beliefs of the variables, and cavities that set those of the factors: b_a ∝ f_a exp Σ n.

    `errors` is how far each factor's marginals are from its variables' beliefs. The next three
    have an entry for each part: `residual` is its largest error, and `violation` what is left
    once the factors are fitted to the variables, which only zeros can prevent. A solver's point
    keeps its own beliefs of the factors in `tables`.
    """

    log_beliefs: Floats
    cavities: Floats
    errors: Floats
    values: Floats
    residual: Floats
    violation: Floats
    tables: Floats | None = None

    def messages(self, core: Core) -> Floats:
        return remainder(core.flat, self.log_beliefs, self.cavities, 0.0)

    def model_messages(self, core: Core) -> Floats:
        """The messages as users see them: by the model's own factors, whatever the evidence."""
        if core.free.all():
            return self.messages(core)
        flat = core.model.flat
        messages = respond(flat, self.log_beliefs[flat.message_states()])
        messages[core.model_slots] = self.messages(core)
        return messages

    def value(self, core: Core) -> float:
        return float(core.flat.constant + self.values.sum())

    def at_vertex(self, core: Core) -> bool:
        """Whether there are cycles, and every variable of their parts is certain of its state."""
        certain = core.max_by_variable(self.log_beliefs) > -1e-9
        in_cycles = core.cycles[core.flat.variable_part] > 0
        return bool(in_cycles.any() and certain[in_cycles].all())

    def distance(self, other: "BeliefPoint") -> float:
        """The largest difference between the two points' beliefs in a state."""
        return float(np.abs(np.exp(self.log_beliefs) - np.exp(other.log_beliefs)).max(initial=0))

    def merged(self, core: Core, other: "BeliefPoint", parts: Mask) -> "BeliefPoint":
        """This point, with `other` in the given parts."""
        if parts.all() or not parts.any():
            return other if parts.any() else self
        states = core.by_state(parts[core.flat.variable_part])
        masks = (states, states[core.message_state], parts[core.factor_part], parts, parts, parts)
        merged = BeliefPoint._make([*map(np.where, masks, other[:-1], self[:-1]), None])
        if self.tables is None and other.tables is None:
            return merged
        entries = np.repeat(parts[core.factor_part], core.flat.table_size)
        tables = np.where(entries, other.factor_beliefs(core), self.factor_beliefs(core))
        return merged._replace(tables=tables)

    def factor_beliefs(self, core: Core) -> Floats:
        """The fitted belief of every factor, with the tables laid end to end."""
        if self.tables is not None:
            return self.tables
        tables = np.zeros(core.size)
        _fitted(core.flat, np.exp(self.log_beliefs), self.cavities, tables)
        return tables


def at_messages(core: Core, messages: Floats, logs: Floats | None = None) -> BeliefPoint:
    """The point with these messages, and the log-beliefs that they give unless `logs` are known."""
    logs = core.normalised(log_beliefs(core.flat, messages)) if logs is None else logs
    return evaluate(core, logs, remainder(core.flat, logs, messages, -np.inf))


def evaluate(
    core: Core, logs: Floats, cavities: Floats, tables: Floats | None = None
) -> BeliefPoint:
    """The point, with its objective once each factor's belief is fitted to the variables'."""
    flat, beliefs, parts = core.flat, np.exp(logs), core.parts
    terms = beliefs * (
        core.finite(flat.unary) + core.by_state(core.degrees - 1) * core.finite(logs)
    )
    shares, errors, violations = _fitted(
        flat, beliefs, cavities, np.empty(0) if tables is None else tables
    )
    values = np.bincount(flat.variable_part, core.sum_by_variable(terms), parts).astype(float)
    values += np.bincount(core.factor_part, shares, parts)
    residual, violation = np.zeros(parts), np.zeros(parts)
    np.maximum.at(residual, core.factor_part, errors)
    np.maximum.at(violation, core.factor_part, violations)
    return BeliefPoint(logs, cavities, errors, values, residual, violation, tables)


def made_feasible(core: Core, point: BeliefPoint) -> BeliefPoint | None:
    """The point, with a valid configuration where zeros kept its beliefs from agreeing.

    None if the search finds no configuration.
    """
    if not (broken := point.violation > FEASIBLE).any():
        return point
    if (states := core.round(point.log_beliefs)) is None:
        return None
    logs = np.where(core.alive, core.floor, -np.inf)
    logs[core.first_state + states] = 0
    return point.merged(core, evaluate(core, logs, logs[core.message_state]), broken)


def _fitted(flat: Flat, beliefs: Floats, cavities: Floats, tables: Floats) -> Floats:
    out = np.empty((len(flat.schedule), 3))
    _fit_factors(flat, beliefs, cavities, out, tables, workspace(flat))
    return out.T


def reweighted(core: Core) -> Core:
    """The model with a concave entropy that is at least H(x) (Madiman and Tetali 2010).

    Order the variables breadth first, and let each choose a parent at random among its earlier
    factors. A factor counts as the largest chance that one of its children chooses it.
    """
    flat = core.flat
    is_child = np.ones(len(flat.leg_variable))
    is_child[flat.parent] = 0
    choices = np.bincount(flat.leg_variable, is_child)[flat.leg_variable]
    counting = np.maximum.reduceat(is_child / np.maximum(choices, 1), flat.leg_start[:-1])
    # Factors that share a table and a counting number still share.
    _, first, kind = np.unique(flat.table_start + 1j * counting, True, True)
    sizes = flat.table_size[first]
    logs = flat.log_tables[ranges(flat.table_start[first], sizes)] / counting[first].repeat(sizes)
    core = core.replaced(log_tables=logs, table_start=offsets(sizes)[kind], counting=counting)
    core.parent = flat.parent
    return core


def excess_entropy(core: Core) -> Floats:
    """k in H = Σ_a counting_a H(x_a | parent of a) - Σ_i k_i H(x_i). It is -1 at a root."""
    as_child = core.flat.counting[core.flat.leg_factor]
    as_child[core.parent] = 0
    return np.round(np.bincount(core.flat.leg_variable, as_child, len(core.degrees)) - 1, 9)


def dual_scores(core: Core, cavities: Floats) -> tuple[Floats, Floats]:
    """Multipliers for the marginal constraints, and what they leave each state to gain.

    A child's multiplier is minus its cavity. Maximising over b_a given its parent's belief then
    leaves the parent the factor's message.
    """
    flat, is_parent = core.flat, np.zeros(len(core.flat.leg_variable), dtype=bool)
    is_parent[core.parent] = True
    multipliers = np.where(core.by_message(is_parent), respond(flat, cavities), -cavities)
    multipliers[~core.alive[core.message_state]] = 0
    multipliers *= core.by_message(flat.counting[flat.leg_factor])
    return multipliers, flat.unary + core.sum_by_state(multipliers)


def upper_bound(core: Core, cavities: Floats, slopes: Floats | float = 0.0) -> float:
    """A bound on the maximum of a concave objective, by weak duality, for any cavities.

    The objective has the conditional entropies, the roots' entropies, and the linear term `slopes`
    in place of the rest. So it is Bethe's if no variable is a child twice.
    """
    scores = dual_scores(core, cavities)[1] + slopes
    roots = excess_entropy(core) < 0
    best = np.where(roots, core.log_sum_exp(scores), core.max_by_variable(scores))
    return float(core.flat.constant + best.sum())


@leaf_kernel
def _fit_factors(
    flat: Flat, beliefs: Floats, cavities: Floats, out: Floats, tables: Floats, work: Floats
) -> None:
    """Fill each factor's row of `out`, and `tables` with the beliefs unless it is empty.

    Entries that `tables` already has, such as a solver's, are the start of the fit.

    A row holds ⟨b, θ⟩ + H(b) = log Z_a - Σ ⟨b_i, n_i⟩ - KL(b ‖ f_a exp Σ n / Z_a), and the error
    in the marginals before and after the fit. Only zeros can leave any after.
    """
    joint, fitted, target, lack = work[0], work[1], work[2], work[3]
    written = 0
    for factor in range(len(flat.schedule)):
        first, last = flat.leg_start[factor], flat.leg_start[factor + 1]
        base, size = flat.message_start[first], flat.table_size[factor]
        starts, spread = flat.message_start[first : last + 1], flat.spread[factor]
        own, logs = cavities[base : starts[-1]], flat.log_tables[flat.table_start[factor] :]
        mean_cavity = 0.0
        for leg in range(first, last):
            belief = beliefs[flat.state_start[flat.leg_variable[leg]] :]
            low, high = flat.message_start[leg] - base, flat.message_start[leg + 1] - base
            mean_cavity += _copy_and_average(belief, target[low:high], own[low:high])
        if last - first == 2 and spread < MAX_SPREAD and not len(tables):
            table, rows = flat.tables[flat.table_start[factor] :], starts[1] - base
            log_z, error, chi_square = _measure_pair(table, flat.band[factor], rows, own, work)
            value = flat.peak[factor] + log_z - mean_cavity
            if chi_square > _EPSILON * np.exp(-2 * spread):  # It bounds the divergence.
                value = _fit_pair(table, logs, flat.band[factor], rows, len(own), work)
            out[factor, 0], out[factor, 1], out[factor, 2] = value, error, 0.0
            continue

        log_joint(flat, factor, own, joint)
        peak = exp_below_peak(joint[:size], fitted)
        mass, least = total(fitted[:size]), 1.0
        for entry in range(size):
            fitted[entry] *= 1 / mass
            least = min(least, fitted[entry])
        log_z = peak + np.log(mass)
        value, violation = log_z - mean_cavity, 0.0
        error = _shortfall(fitted, size, starts, target, lack, 0.0)
        diverges = error * error > _EPSILON * max(least, _EPSILON)  # by more than round-off
        for entry in range(size if len(tables) else 0):
            if tables[written + entry] > 0:
                fitted[entry], diverges = tables[written + entry], True
        if diverges:
            if not _fit(fitted, size, starts, target, lack, least == 0) and spread < np.inf:
                _fill(fitted, size, starts, target, lack, logs, flat.peak[factor] - _DEEPEST)
            violation = _shortfall(fitted, size, starts, target, lack, 0.0)
            # The cavities price a slight violation, but would make nonsense of a large one.
            priced = violation <= FEASIBLE
            value = value - 1 if priced else 0.0
            for entry in range(size):
                if fitted[entry] > TINY and joint[entry] > -np.inf:
                    gain = 1 + joint[entry] - log_z if priced else logs[entry]
                    value += fitted[entry] * (gain - simd.log(fitted[entry]))
        out[factor, 0], out[factor, 1], out[factor, 2] = value, error, violation
        for entry in range(size if len(tables) else 0):
            tables[written + entry] = fitted[entry]
        written += size


@vector_leaf_kernel
def _copy_and_average(belief: Floats, target: Floats, cavity: Floats) -> float:
    mean = 0.0
    for state in range(len(target)):
        target[state] = belief[state]
        mean += belief[state] * cavity[state] if belief[state] else 0.0
    return mean


@vector_leaf_kernel
def _measure_pair(
    table: Floats, band: int, rows: int, cavities: Floats, work: Floats
) -> tuple[float, float, float]:
    """log Z_a, and the largest and the χ² error of the marginals. It leaves u, v, Tv and T'u."""
    both = len(cavities)
    scales, products, target = work[0, :both], work[1, :both], work[2]
    u, v = scales[:rows], scales[rows:]
    peak = exp_below_peak(cavities[:rows], u) + exp_below_peak(cavities[rows:], v)
    multiply(table, band, u, v, products[:rows], products[rows:], work[3])
    mass = 0.0
    for row in range(rows):
        mass += u[row] * products[row]
    worst, chi_square = simd.ordinal(0.0), 0.0
    for slot in range(both):
        marginal = scales[slot] * products[slot] * (1 / mass)
        error = abs(marginal - target[slot])
        worst = max(worst, simd.ordinal(error))
        chi_square += error * error / (marginal + TINY)
    return peak + np.log(mass), simd.from_ordinal(worst), chi_square


@vector_leaf_kernel
def _fit_pair(table: Floats, logs: Floats, band: int, rows: int, both: int, work: Floats) -> float:
    """⟨b, θ⟩ + H(b) for the fitted b = diag(u) T diag(v) + the product of what is lacking."""
    u, v, tv, tu = work[0, :rows], work[0, rows:both], work[1, :rows], work[1, rows:both]
    of_rows, of_cols, cols = work[2, :rows], work[2, rows:both], both - rows
    for row in range(rows):
        u[row] = of_rows[row] / tv[row]
    multiply(table, band, u, v, tv, tu, work[3])
    for col in range(cols):
        v[col] = min(v[col], of_cols[col] / tu[col])
        of_cols[col] = max(of_cols[col] - v[col] * tu[col], 0.0)
    multiply(table, band, u, v, tv, tu, work[3])
    value, missing = 0.0, total(of_cols) + TINY
    for row in range(rows):
        if of_rows[row] < _NEGLIGIBLE:
            continue
        share = min(max(of_rows[row] - u[row] * tv[row], 0.0) / missing, 1.0)
        line, log_line, scale = table[row * cols :], logs[row * cols :], u[row]
        for col in range(cols):
            belief = scale * line[col] * v[col] + share * of_cols[col]
            value += belief * (log_line[col] - simd.log(belief + TINY))
    return value


@leaf_kernel
def _shortfall(
    table: Floats, size: int, starts: Ints, target: Floats, lack: Floats, most: float
) -> float:
    """Set `lack` to the target less the table's marginals, and return its largest magnitude.

    Unless `most` is 0, each slice in turn is scaled towards its target, by at most that factor.
    """
    inner, worst = size, 0.0
    for leg in range(len(starts) - 1):
        slot, states = starts[leg] - starts[0], starts[leg + 1] - starts[leg]
        inner //= states
        for state in range(states):
            mass = 0.0
            for block in range(state * inner, size, states * inner):
                for entry in range(block, block + inner):
                    mass += table[entry]
            lack[slot + state] = target[slot + state] - mass
            worst = max(worst, abs(lack[slot + state]))
            ratio = min(target[slot + state] / (mass + TINY), most)
            for block in range(state * inner, size if most else 0, states * inner):
                for entry in range(block, block + inner):
                    table[entry] *= ratio
    return worst


@leaf_kernel
def _fit(table: Floats, size: int, starts: Ints, target: Floats, lack: Floats, long: bool) -> bool:
    """Scale the table within its support towards the target's marginals. True if it gets there."""
    for _ in range(_SCALING_ROUNDS if long else 1):
        _shortfall(table, size, starts, target, lack, 1e100)
        if _shortfall(table, size, starts, target, lack, 0.0) < 100 * _EPSILON:
            return True
    return False


@leaf_kernel
def _fill(
    table: Floats, size: int, starts: Ints, target: Floats, lack: Floats, logs: Floats, least: float
) -> None:
    """Shrink the slices that are too heavy, and add the product of what the legs then lack.

    That gives the target's marginals exactly, unless log-weights below `least` have to be left out.
    """
    _shortfall(table, size, starts, target, lack, 1.0)
    _shortfall(table, size, starts, target, lack, 0.0)
    missing = TINY
    for state in range(starts[1] - starts[0]):
        missing += max(lack[state], 0.0)
    for entry in range(size):
        rest, share = entry, missing
        for leg in range(len(starts) - 2, -1, -1):
            rest, state = divmod(rest, starts[leg + 1] - starts[leg])
            share *= min(max(lack[starts[leg] - starts[0] + state], 0.0) / missing, 1.0)
        table[entry] += share if logs[entry] > least else 0.0
