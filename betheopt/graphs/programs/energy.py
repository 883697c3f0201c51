"""The convex free energies of a factor graph, as DCP expressions."""

from typing import Any

import cvxpy as cp
import numpy as np

from betheopt.conic.internals import indicator_of
from betheopt.foundations.errors import ModelError
from betheopt.graphs.messages.beliefs import excess_entropy, reweighted
from betheopt.graphs.model.beliefs import Beliefs
from betheopt.graphs.model.factor_graph import FactorGraph
from betheopt.graphs.model.flat import live_entries
from betheopt.graphs.presolve.core import Core
from betheopt.graphs.presolve.support import Infeasible

_CUSHION = 1e-20  # under a parent's belief, so that round-off cannot make `.value` infinite


def free_energy(model: FactorGraph, beliefs: Any, entropy: str = "bethe") -> cp.Expression:
    """F(b) = -⟨θ, b⟩ - Σ_a counting_a H(x_a | parent of a) - Σ_roots H(x_i), on its domain."""
    if entropy not in ("bethe", "reweighted"):
        raise ModelError(f"entropy must be 'bethe' or 'reweighted', not {entropy!r}")
    _check_beliefs(model, beliefs)
    try:
        core = Core(model)
    except Infeasible:
        return indicator_of([cp.sum(beliefs.vector) <= -1])
    if entropy == "bethe" and not core.convex:
        raise ModelError(
            "the Bethe free energy is not convex here, as a connected part has two cycles; use "
            'entropy="reweighted", or bo.solve(model, constraints=...) for a stationary point'
        )
    core = core if entropy == "bethe" else reweighted(core)

    # The presolved model sets the entropy, and the beliefs keep the layout of the user's.
    flat = model.flat._replace(unary=np.where(core.alive, model.flat.unary, -np.inf))
    entries = live_entries(flat)
    energy = -flat.constant - core.finite(flat.unary) @ beliefs.states
    if len(entries.number):
        energy -= entries.log_weights @ beliefs.entries[entries.number]
    weights, parents = np.zeros(len(flat.parent)), flat.parent.copy()
    weights[core.origin], parents[core.origin] = core.flat.counting, core.model_legs[core.parent]
    if len((entries := entries.subset(weights[entries.factor] > 0)).number):
        given = beliefs.states[flat.message_states()[entries.slot(flat, parents)]] + _CUSHION
        energy += weights[entries.factor] @ cp.rel_entr(beliefs.entries[entries.number], given)
    if len(roots := np.flatnonzero(core.by_state(excess_entropy(core) < 0) & core.alive)):
        energy -= cp.sum(cp.entr(beliefs.states[roots]))
    return energy + indicator_of(Beliefs(model, beliefs.states, beliefs.entries).constraints)


def _check_beliefs(model: FactorGraph, beliefs: Any) -> None:
    """Beliefs may come from another model with the same variables and joint factors."""
    if not isinstance(beliefs, Beliefs):
        raise ModelError(
            "the free energy of a factor graph takes b = model.variable(), "
            f"not a {type(beliefs).__name__}"
        )
    for field in ("state_start", "leg_start", "leg_variable"):
        if not np.array_equal(getattr(model.flat, field), getattr(beliefs.model.flat, field)):
            raise ModelError(
                "these beliefs are of a model with other variables or factors; "
                "write b = model.variable()"
            )
