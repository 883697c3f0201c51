"""Nodes as automata that read their edges one at a time, and know the chance of each value."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import expit, log_expit

from betheopt.foundations.arrays import Floats, Ints, Mask, offsets
from betheopt.foundations.clock import check_time
from betheopt.foundations.errors import ModelError, TooLargeError
from betheopt.foundations.kernels import kernel
from betheopt.stable.nodes.diagram import trie
from betheopt.stable.nodes.protocol import Node

STATE_LIMIT = 40_000_000
PROBED_LIMIT = 20_000  # states
_CERTAIN = 30.0  # A logit beyond this is taken to be infinite.


class Automata(NamedTuple):
    """In state s the next edge has the value x with `chances[s, x]`, and leads to `moves[s, x]`."""

    roots: Ints
    moves: Ints
    chances: Floats


def automata(batch: Node, kept: Mask, order: Ints, fields: Floats) -> Automata:
    """The automata of the `kept` nodes of a batch, under the law f(S) exp(Σ_S fields).

    `order` lists the positions of the batch's edges, node by node, as they will be read.
    """
    if batch.counts_only:
        degrees, ranks = np.diff(batch.starts), batch.ranks
        firsts = offsets((ranks + 1) * (degrees - ranks + 1 + (batch.log_empty > -np.inf)) * kept)
        if firsts[-1] > STATE_LIMIT:
            raise TooLargeError(
                f"the sampler would need {firsts[-1]:,} states, and the limit is "
                f"{STATE_LIMIT:,}; bo.true_marginals, bo.corrected and bo.bounds have no such limit"
            )
        counters = _counters(firsts, batch.starts, ranks, batch.log_empty, fields[order])
        return Automata(firsts[:-1], *counters)
    return (_listed if batch.is_listable else _probed)(batch, order, fields)


def _listed(batch: Node, order: Ints, fields: Floats) -> Automata:
    """The trie of the bases, in which a state weighs as much as all the bases below it."""
    listing = batch.tabulate()
    nodes, cells = listing.row_owner, listing.bases[:, order].tocoo()
    words = np.zeros((len(nodes), np.diff(batch.starts).max()), dtype=bool)
    words[cells.row, cells.col - batch.starts[nodes[cells.row]]] = True
    rows, is_new = trie(words, nodes)
    scores = np.tile((listing.log_f + listing.bases @ fields)[rows], len(is_new))
    logs = np.logaddexp.reduceat(scores, np.flatnonzero(is_new))
    states, (depth, row) = np.cumsum(is_new).reshape(is_new.shape) - 1, np.nonzero(is_new[1:])
    tails, heads, values = states[depth, row], states[depth + 1, row], 1 * words[rows[row], depth]
    moves, chances = np.zeros((len(logs), 2), np.int32), np.zeros((len(logs), 2))
    moves[tails, values], chances[tails, values] = heads, np.exp(logs[heads] - logs[tails])
    return Automata(np.arange(len(batch.ranks)), moves, chances)


@kernel
def _counters(
    firsts: Ints, starts: Ints, ranks: Ints, log_empty: Floats, fields: Floats
) -> tuple[Ints, Floats]:
    """A fast path for cardinality nodes, whose state is the edges passed over and those taken."""
    moves, chances = np.empty((firsts[-1], 2), np.int32), np.zeros((firsts[-1], 2))
    onward = np.empty(firsts[-1])
    for node in range(len(ranks)):
        width, degree = ranks[node] + 1, starts[node + 1] - starts[node]
        for state in range(firsts[node + 1] - 1, firsts[node] - 1, -1):
            passed, taken = divmod(state - firsts[node], width)
            moves[state, 0], moves[state, 1] = state + width, state + 1
            if passed + taken >= degree:
                onward[state] = 0.0 if taken else log_empty[node]
                continue
            field = fields[starts[node] + passed + taken]
            without = onward[state + width] if state + width < firsts[node + 1] else -np.inf
            within = onward[state + 1] + field if taken < ranks[node] else -np.inf
            odds, likelier = math.exp(-abs(within - without)), int(within > without)
            chances[state, likelier] = 1 / (1 + odds)
            chances[state, 1 - likelier] = odds / (1 + odds)
            onward[state] = max(without, within) + math.log1p(odds)
    return moves, chances


def _probed(batch: Node, order: Ints, fields: Floats) -> Automata:
    """The automata of nodes of any family, found from their `messages` alone.

    Strong fields pin the edges read so far, and the messages give the law of the others. Prefixes
    that leave the same law share a state, so a node with structure stays small.
    """
    # Different laws may share their marginals at `fields`, but not at random ones.
    generic = fields + np.random.default_rng(0).random(len(fields))
    roots: list[int] = []
    moves: list[list[int]] = []
    chances: list[Floats] = []
    for edges in np.split(order, batch.starts[1:-1]):
        roots.append(len(moves))
        level = [(np.zeros(len(fields)), 0.0)]
        for count, edge in enumerate(edges, 1):
            numbers: dict[bytes, int] = {}
            first, following = len(moves) + len(level), []
            for pins, surprise in level:
                check_time()
                logit = _logits(batch, fields, pins, surprise, edge)
                logits = np.array([-logit, logit])
                chances.append(np.where(logits > -_CERTAIN, expit(logits), 0.0))
                moves.append([-1, -1])
                for value in np.flatnonzero(chances[-1]):
                    child = pins.copy(), surprise - log_expit(logits[value])
                    child[0][edge] = 2 * value - 1
                    law = _logits(batch, generic, *child, edges[count:]).round(7) + 0.0
                    if law.tobytes() not in numbers:
                        numbers[law.tobytes()] = first + len(numbers)
                        following.append(child)
                    moves[-1][value] = numbers[law.tobytes()]
                if first + len(following) - roots[-1] > PROBED_LIMIT:
                    raise TooLargeError(
                        f"the sampler needs more than {PROBED_LIMIT:,} states for {batch!r}; "
                        "use bo.true_marginals, bo.corrected or bo.bounds"
                    )
            level = following
        moves.append([-1, -1])
        chances.append(np.zeros(2))
    return Automata(np.array(roots), np.array(moves, dtype=np.int32), np.array(chances))


def _logits(batch: Node, fields: Floats, pins: Floats, surprise: float, edges: Ints) -> Floats:
    """Some edges' logits, given the pinned values, whose chance is e^-surprise."""
    pinned = fields + (surprise + 2 * _CERTAIN + len(pins)) * pins
    with np.errstate(divide="ignore"):
        logits = (pinned + batch.messages(pinned)[0])[edges]
    if np.isnan(logits).any():
        raise ModelError(f"the messages of {batch!r} are NaN at fields up to {pinned.max():.0f}")
    return np.clip(logits, -_CERTAIN, _CERTAIN)
