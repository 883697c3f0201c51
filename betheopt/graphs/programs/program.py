"""The exponential-cone program over the local polytope.

With a parent for each factor, the entropy is Σ_a counting_a H(x_a | parent) - Σ_i k_i H(x_i).
A conditional entropy, -Σ b_a log(b_a / b_parent), is concave, and so is the entropy of a root,
where k = -1. Where k > 0, -H(b_i) is convex, and its tangent ⟨b_i, log q_i⟩ lies below it.
"""

from collections.abc import Callable
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from betheopt.conic.solvers import Run, solve_program
from betheopt.conic.start import Start
from betheopt.foundations.arrays import Floats
from betheopt.foundations.errors import ConvergenceError
from betheopt.foundations.settings import Settings
from betheopt.foundations.sparse import selection
from betheopt.graphs.messages.beliefs import dual_scores, excess_entropy
from betheopt.graphs.messages.updates import respond
from betheopt.graphs.model.beliefs import LocalPolytope, check_size
from betheopt.graphs.model.flat import TableEntries, live_entries
from betheopt.graphs.presolve.core import Core
from betheopt.graphs.programs.side_constraints import ConstraintRows, SideConstraints

MAX_CONES = 1_200_000  # CVXPY and the solver take about 4 kB for each.
_NEGLIGIBLE = -32.0  # a log-probability
_RESOLUTION = 1e-7  # A smaller belief may be the solver's round-off.
_MENDING_ROUNDS = 4
_LARGEST_COST = 1e3  # Larger costs spoil the scaling, so they are capped until one is paid.
# SCS projects onto a cone with an error near 1e-7 where a belief is tiny, and any other scale
# magnifies that until it loses an exact start.
_STARTED_SCS = {"scale": 1.0, "rho_x": 1e4, "eps_abs": 1e-5, "eps_rel": 1e-5}


class TangentProgram:
    """The concave objective whose tangents touch at given log-beliefs, compiled once.

    Args:
        core: The model, with its counting numbers and each factor's parent.
        cavities: Those of a fixed point, at which the solver is to start.
        prune: Whether to leave out the entries that are negligible there.
        side: A user's constraints.
    """

    def __init__(
        self,
        core: Core,
        cavities: Floats | None = None,
        *,
        prune: bool = True,
        side: SideConstraints | None = None,
    ) -> None:
        check_size(core.size)
        self.core, self.centred, self.cavities = core, _centred(core), cavities
        flat = self.centred.flat
        entries = live_entries(flat)
        if cavities is not None and prune:
            multipliers = dual_scores(self.centred, cavities)[0]
            entries = entries.subset(self._log_conditional(entries, multipliers) > _NEGLIGIBLE)
        check_size(len(entries.factor), MAX_CONES)
        self.polytope = polytope = LocalPolytope(flat, entries)
        beliefs, states = polytope.beliefs, len(polytope.states)
        self.excess = core.by_state(excess_entropy(core))
        self.roots = np.flatnonzero(self.excess[polytope.states] < 0)
        self.parent_slot = entries.slot(flat, core.parent)
        self.parent_column = polytope.slot_column[self.parent_slot]
        self.cone_weights = np.concatenate(
            [flat.counting[entries.factor], np.ones(len(self.roots))]
        )

        # Each cone says t >= p log(p / q): p is an entry and q its parent, or p a root and q = 1.
        in_tables = np.arange(states, beliefs.size)
        p = selection(np.concatenate([in_tables, self.roots]), beliefs.size) @ beliefs
        parents = selection(self.parent_column, beliefs.size)
        parents = sp.vstack([parents, sp.csr_array((len(self.roots), beliefs.size))])
        q = parents @ beliefs + np.repeat([0.0, 1.0], [len(in_tables), len(self.roots)])
        self.t = cp.Variable(len(self.cone_weights), name="minus_entropy")
        self.cone = cp.ExpCone(-self.t, p, q)
        self.gains = cp.Parameter(beliefs.size, name="log_weights_and_tangents")
        self.largest_cost = _LARGEST_COST if cavities is None else np.inf
        self.side = side and ConstraintRows(side, polytope)
        self.problem = cp.Problem(
            cp.Minimize(self.cone_weights @ self.t - self.gains @ beliefs - flat.constant),
            [*polytope.constraints, self.cone, *(self.side.constraints if self.side else ())],
        )

    def slopes(self, logs: Floats) -> Floats:
        """The tangents' slope in each state's belief."""
        return np.maximum(self.excess, 0) * self.core.finite(logs)

    def solve(
        self,
        logs: Floats,
        settings: Settings,
        plausible: Callable[[], bool] = lambda: True,
        accuracy: float = 1e-8,
    ) -> Run:
        """Maximise with tangents at `logs`. The other arguments are those of `solve_program`."""
        polytope = self.polytope
        gains = np.maximum(polytope.log_weights, -self.largest_cost)
        capped = gains > polytope.log_weights
        gains[: len(polytope.states)] += self.slopes(logs)[polytope.states]
        self.gains.value = gains

        def uses_capped() -> bool:
            return bool(polytope.beliefs.value.max(initial=0, where=capped) > _RESOLUTION)

        start = None if self.cavities is None else self._start(logs, self.cavities)
        run = solve_program(
            self.problem, settings, start, lambda: uses_capped() or plausible(), accuracy
        )
        if run.solved and uses_capped():
            self.largest_cost *= 100
            return self.solve(logs, settings, plausible, accuracy)
        if not run.solved:
            raise ConvergenceError(
                f"{run.solver} calls the program {run.status}, which we cannot confirm; "
                "Z may be 0, or the weights too far apart for it"
            )
        return run

    def solution(self, core: Core, logs: Floats) -> tuple[Floats, Floats]:
        """The solver's log-beliefs, and its multipliers as cavities for the tables of `core`.

        A child's cavity is minus its multiplier, and a parent's makes up its belief.
        """
        flat, beliefs = core.flat, self.polytope.state_beliefs()
        found = np.log(np.maximum(beliefs, _RESOLUTION**2))
        found = np.where(beliefs > _RESOLUTION**1.5, found, np.minimum(found, logs))
        cavities = np.full(len(core.message_state), -np.inf)
        for constraint in self.polytope.consistency:
            cavities[self.polytope.slots] = -constraint.dual_value
        cavities /= core.by_message(flat.counting[flat.leg_factor])
        slots = self.parent_slot
        cavities[slots] = 0
        for _ in range(_MENDING_ROUNDS):
            # What a solver leaves on a state of weight e^-1000000 would cost more than the gap.
            fall = np.where(beliefs < _RESOLUTION, self._overweight(core, logs, found, cavities), 0)
            found, cavities = found - fall, cavities - fall[core.message_state]
            if fall.max() < 1:
                break
        found = core.normalised(found)
        cavities[slots] = found[core.message_state[slots]] - respond(flat, cavities)[slots]
        return found, cavities

    def tables(self) -> Floats:
        """The solver's beliefs of the factors, with 0 for those that may be round-off."""
        polytope, tables = self.polytope, np.zeros(self.core.size)
        entries = polytope.beliefs.value[len(polytope.states) :]
        tables[polytope.entries.number] = np.where(entries > _RESOLUTION, entries, 0)
        return tables

    def _overweight(self, core: Core, logs: Floats, found: Floats, cavities: Floats) -> Floats:
        """How far each log-belief is above what the multipliers give it."""
        scores = dual_scores(core, cavities)[1] + self.slopes(logs)
        as_root = core.finite(found) - core.finite(core.normalised(scores))
        likeliest = scores[core.first_state + core.argmax(found)]
        as_child = core.finite(core.by_state(likeliest) - scores) / np.maximum(self.excess + 1, 1)
        return np.maximum(np.where(self.excess < 0, as_root, as_child), 0)

    def _log_conditional(self, entries: TableEntries, multipliers: Floats) -> Floats:
        """Each entry's log-probability given its parent's state."""
        counting = self.core.flat.counting[entries.factor]
        return entries.log_weights - entries.incidence @ multipliers / counting

    def _start(self, logs: Floats, cavities: Floats) -> Start:
        core, flat, polytope = self.centred, self.centred.flat, self.polytope
        entries = polytope.entries
        multipliers, scores = dual_scores(core, cavities)
        counting = core.by_message(flat.counting[flat.leg_factor])
        log_conditional = self._log_conditional(entries, multipliers)
        live_logs = logs[polytope.states]
        log_ratio = np.concatenate([log_conditional, live_logs[self.roots]])
        in_tables = np.exp(log_conditional + live_logs[self.parent_column])
        beliefs = np.exp(live_logs)
        t = np.concatenate([in_tables, beliefs[self.roots]]) * log_ratio

        multipliers[self.parent_slot] -= counting[self.parent_slot]
        gradient, excess = np.zeros(len(logs)), self.excess[polytope.states]
        gradient[polytope.states] = beliefs * (
            scores[polytope.states] + excess * live_logs - (excess < 0)
        )
        weights = self.cone_weights
        duals: dict[int, Any] = {
            constraint.id: multipliers[polytope.slots] for constraint in polytope.consistency
        }
        duals[polytope.normalisation.id] = core.sum_by_variable(gradient)
        duals[self.cone.id] = (-weights, -weights * (log_ratio + 1), weights * np.exp(log_ratio))
        values = {polytope.beliefs.id: np.concatenate([beliefs, in_tables]), self.t.id: t}
        return Start(values, duals, _STARTED_SCS)


def _centred(core: Core) -> Core:
    """The same model with each table's largest log-weight moved into the constant."""
    flat, peaks = core.flat, core.max_by_variable(core.flat.unary)
    return core.replaced(
        constant=flat.constant + peaks.sum() + flat.counting @ flat.peak,
        unary=flat.unary - core.by_state(peaks),
        log_tables=flat.own_tables() - np.repeat(flat.peak, flat.table_size),
    )
