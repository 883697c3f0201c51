"""The best fixed point of the sum-product algorithm from several starts, part by part."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from betheopt.arrays import Floats, Mask, as_floats
from betheopt.errors import ModelError
from betheopt.graphs.discrete import newton
from betheopt.graphs.discrete.beliefs import Point, at_messages
from betheopt.graphs.discrete.core import Core
from betheopt.graphs.discrete.mesh import best_on_mesh
from betheopt.graphs.discrete.propagation import Propagated, log_beliefs, messages_from, propagate
from betheopt.graphs.discrete.starts import extreme_states, leaning_to, other_guesses
from betheopt.result import Result, Step
from betheopt.settings import Settings

_FIRST_SWEEPS = 200  # for each start; the best then goes on
_MAX_MESH_EDGES = 20_000
_RANDOM_STARTS = 12
_RANDOM_ENTRIES = 30_000  # table entries, shared among the random starts


class Multistart:
    """Runs of the sum-product algorithm, of which each part keeps the best.

    Attributes:
        point: The best beliefs found.
        settled: For each part, whether they are a fixed point.
        history: A row for each run.
    """

    point: Point

    def __init__(
        self, core: Core, settings: Settings, sweeps: int, damping: float | None = None
    ) -> None:
        self.core, self.settings, self.sweeps, self.damping = core, settings, sweeps, damping
        self.history: list[Step] = []
        self.settled = np.zeros(core.parts, dtype=bool)
        self._clock = time.perf_counter()
        everywhere = np.ones(core.parts, dtype=bool)
        if not isinstance(settings.warm_start, bool):
            self._offer(self._run(_given_messages(core, settings.warm_start), everywhere))
        elif core.convex:
            self._offer(self._run(np.zeros(len(core.message_state)), everywhere))
        else:
            self._search(everywhere)
        self._finish()

    def _search(self, everywhere: Mask) -> None:
        core = self.core
        # Beside zeros, a firmer start would take many sweeps to leave.
        strength = 10.0 if core.has_zeros else 2 * core.magnitude + 40
        top, bottom = (
            self._run(messages_from(core, leaning_to(core, states, strength)), everywhere)
            for states in extreme_states(core)
        )
        self._offer(top)
        open_parts = core.cycles > 1
        bracket = None
        if core.attractiveness and not core.has_zeros:
            # Sweeps are monotone, so every fixed point lies between these two.
            bracket = core.normalised(log_beliefs(core, core.flat, bottom.messages))
            apart = np.abs(np.exp(bracket) - np.exp(self.point.log_beliefs)) > 1e-5
            open_parts &= np.bincount(core.by_state(core.flat.variable_part), apart) > 0
        if not open_parts.any():
            return
        top_logs = self.point.log_beliefs
        self._offer(bottom)
        for guess in self._guesses(strength, bracket, top_logs):
            self._offer(self._run(messages_from(core, guess), open_parts))

    def _guesses(self, strength: float, bottom: Floats | None, top: Floats) -> Iterator[Floats]:
        core = self.core
        yield from other_guesses(core, self.point.log_beliefs, strength)
        binary = core.pairwise and (core.cardinalities == 2).all()
        if bottom is not None and binary:
            if len(core.flat.schedule) <= _MAX_MESH_EDGES:
                yield best_on_mesh(core, bottom, top)
            return
        rng = np.random.default_rng(0)
        for _ in range(min(_RANDOM_STARTS, _RANDOM_ENTRIES // core.flat.table_size.sum())):
            yield 3 * rng.gumbel(size=len(core.alive))

    def _run(self, messages: Floats, parts: Mask, sweeps: int = _FIRST_SWEEPS) -> Propagated:
        """Sweep, and then, unless the damping is given, damp any part that may be oscillating."""
        core, tol, sweeps = self.core, self.settings.tol, min(sweeps, self.sweeps)
        run = propagate(core, messages, tol, sweeps, self.damping or 0.0, parts)
        if self.damping is None and sweeps < self.sweeps and not run.settled.all():
            if not core.attractiveness:
                damped = propagate(core, run.messages, tol, sweeps, 0.5, ~run.settled)
                run = damped._replace(sweeps=run.sweeps + damped.sweeps)
        return run._replace(settled=run.settled & parts)

    def _offer(self, run: Propagated) -> None:
        core, point = self.core, at_messages(self.core, run.messages)
        settled = point.residual <= 10 * self.settings.tol
        settled &= run.settled | (core.cycles > 1)
        better = np.ones(core.parts, dtype=bool)
        if self.history:
            better = point.values > self.point.values + 1e-12 * np.abs(self.point.values)
            if core.has_zeros or not core.attractiveness:  # A run that is going on may never end.
                better = np.where(settled == self.settled, better, settled)
            better = np.where(core.cycles > 1, better, settled & ~self.settled)
        self.point = self.point.merged(core, point, better) if self.history else point
        self.settled[better] = settled[better]
        self._record("SPA", run.sweeps, point)

    def _finish(self) -> None:
        """Where the best run is still going, try Newton's method between ever longer runs."""
        core, settings = self.core, self.settings
        done = batch = _FIRST_SWEEPS
        while not self.settled.all() and done < self.sweeps:
            if settings.polish:
                self.point, found = newton.polish(core, self.point, ~self.settled, settings.tol)
                self.settled |= found
                if found.any():
                    self._record("Newton", 1, self.point)
            if self.settled.all():
                return
            batch = min(3 * batch, self.sweeps - done)
            run = self._run(self.point.messages(core), ~self.settled, batch)
            point = at_messages(core, run.messages)
            self.point = self.point.merged(core, point, ~self.settled)
            self.settled |= (point.residual <= 10 * settings.tol) & (
                run.settled | (core.cycles > 1)
            )
            self._record("SPA", run.sweeps, self.point)
            done += batch

    def _record(self, method: str, sweeps: int, point: Point) -> None:
        began, self._clock = self._clock, time.perf_counter()
        self.history.append(
            Step(method, sweeps, 0.0, self._clock - began, point.value(self.core), None)
        )
        self.settings.report(self.history[-1])


def _given_messages(core: Core, start: Any) -> Floats:
    given = start.messages if isinstance(start, Result) else start
    messages = as_floats(given, "warm_start")
    if messages.shape != core.message_state.shape or not np.isfinite(messages).all():
        raise ModelError(
            "warm_start must be True, False, or a result or the messages of a model with the same "
            f"structure, which has {len(core.message_state)} finite log-messages"
        )
    return messages
