"""The best fixed point of the sum-product algorithm from several starts, part by part."""

import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from betheopt.foundations.arrays import Floats, Ints, Mask, as_floats
from betheopt.foundations.clock import seconds_left
from betheopt.foundations.errors import ModelError
from betheopt.foundations.result import Result, Step
from betheopt.foundations.settings import Settings
from betheopt.graphs.messages import newton
from betheopt.graphs.messages.beliefs import BeliefPoint, at_messages
from betheopt.graphs.messages.propagation import Propagated, messages_from, propagate
from betheopt.graphs.messages.starts import best_on_mesh, extreme_states, leaning_to, other_guesses
from betheopt.graphs.messages.updates import log_beliefs
from betheopt.graphs.presolve.core import Core

SWEEPS = 10_000
_FIRST_SWEEPS = 200  # for each start; the best then goes on
_MAX_SEARCHED = 2**18  # entries of messages; a larger model tries only the starts that promise
_MAX_MESH_EDGES = 8_000
_RANDOM_STARTS = 12
_RANDOM_ENTRIES = 30_000  # table entries, shared among the random starts


class SweptPoint(NamedTuple):
    """Beliefs, and for each part whether they are a fixed point."""

    point: BeliefPoint
    settled: Mask


class Multistart:
    """Runs of the sum-product algorithm, of which each part keeps the best.

    With `settings.polish`, Newton's method takes over where the sweeps crawl. Without, they stop.

    Attributes:
        point: The best fixed point found or, where there is none, the best beliefs.
        settled: For each part, whether that is a fixed point.
        highest: The best beliefs found, whether or not they are a fixed point.
        history: A row for each run.
    """

    def __init__(
        self, core: Core, settings: Settings, sweeps: int, damping: float | None = None
    ) -> None:
        self.core, self.settings, self.sweeps, self.damping = core, settings, sweeps, damping
        self.history: list[Step] = []
        self._clock = time.perf_counter()
        # Beside zeros, a firmer start would take many sweeps to leave.
        self._strength = 10.0 if core.has_zeros else 2 * core.magnitude + 40
        self._tried: list[tuple[Floats, Floats]] = []
        candidates = self._candidates()
        highest = safest = next(candidates)
        while seconds_left() > 0 and (candidate := next(candidates, None)):
            highest = self._better(highest, candidate, settled_first=False)
            safest = self._better(safest, candidate, settled_first=True)
        # The highest run may still be going, and may never end.
        finished = self._finished(highest)
        self.point, self.settled = self._better(finished, safest, settled_first=True)
        self.highest = self._better(finished, highest, settled_first=False).point

    @property
    def messages(self) -> Floats:
        """The log-messages of `point`, as `warm_start=` takes them."""
        return self.point.model_messages(self.core)

    @property
    def envelope(self) -> Floats:
        """Each state's highest log-belief in any run, less that run's shortfall in value."""
        part = self.core.by_state(self.core.flat.variable_part)
        envelope = self.point.log_beliefs
        for logs, values in self._tried:
            envelope = np.maximum(envelope, logs + np.minimum(values - self.point.values, 0)[part])
        return envelope

    def _candidates(self) -> Iterator[SweptPoint]:
        core, start = self.core, self.settings.warm_start
        everywhere, size = np.ones(core.parts, dtype=bool), core.flat.message_start[-1]
        if not isinstance(start, bool):
            yield self._judged(self._run(_given_messages(core, start), everywhere))
        elif core.convex:
            yield self._judged(self._run(np.zeros(size), everywhere))
        elif size <= _MAX_SEARCHED or core.attractiveness:
            yield from self._search(everywhere)
        else:
            yield (uniform := self._judged(self._run(np.zeros(size), everywhere)))
            reached = core.log_weight(core.argmax(uniform.point.log_beliefs))
            for states in extreme_states(core):
                if reached <= core.log_weight(states) > -np.inf:
                    yield self._judged(self._run_from(states, everywhere))

    def _run_from(self, states: Ints, parts: Mask) -> Propagated:
        leaning = leaning_to(self.core, states, self._strength)
        return self._run(leaning[self.core.message_state], parts)

    def _search(self, everywhere: Mask) -> Iterator[SweptPoint]:
        core = self.core
        runs = (self._run_from(states, everywhere) for states in extreme_states(core))
        yield (top := self._judged(next(runs)))
        bottom_run, top_logs, bottom_logs = next(runs), top.point.log_beliefs, None
        open_parts = core.cycles > 1
        if core.attractiveness and not core.has_zeros:
            # Sweeps are monotone, so every fixed point lies between these two.
            bottom_logs = core.normalised(log_beliefs(core.flat, bottom_run.messages))
            apart = np.abs(np.exp(bottom_logs) - np.exp(top_logs)) > 1e-5
            open_parts &= np.bincount(core.by_state(core.flat.variable_part), apart) > 0
        if open_parts.any():
            yield self._judged(bottom_run)
            for guess in self._guesses(bottom_logs, top_logs):
                yield self._judged(self._run(messages_from(core, guess), open_parts))

    def _guesses(self, bottom: Floats | None, top: Floats) -> Iterator[Floats]:
        core = self.core
        yield from other_guesses(core, top, self._strength)
        if bottom is None or not core.binary_pairwise:
            rng = np.random.default_rng(0)
            for _ in range(min(_RANDOM_STARTS, _RANDOM_ENTRIES // core.size)):
                yield 3 * rng.gumbel(size=len(core.alive))
        elif len(core.flat.schedule) <= _MAX_MESH_EDGES:
            yield best_on_mesh(core, bottom, top)

    def _run(self, messages: Floats, parts: Mask, sweeps: int = _FIRST_SWEEPS) -> Propagated:
        """Sweep, and then, unless the damping is given, damp any part that may be oscillating."""
        core, tol, sweeps = self.core, self.settings.tol, min(sweeps, self.sweeps)
        run = propagate(core, messages, tol, sweeps, self.damping or 0.0, parts)
        may_damp = self.damping is None and sweeps < self.sweeps
        if may_damp and not run.settled.all() and not core.attractiveness:
            damped = propagate(core, run.messages, tol, sweeps, 0.5, ~run.settled)
            run = damped._replace(sweeps=run.sweeps + damped.sweeps)
        return run._replace(settled=run.settled & parts)

    def _judged(self, run: Propagated) -> SweptPoint:
        point = at_messages(self.core, run.messages)
        self._record("SPA", run.sweeps, point)
        self._tried.append((point.log_beliefs, point.values))
        # Beliefs can settle while messages drift to a zero, but a certificate needs the messages.
        at_rest = run.settled | (self.core.cycles > 1)
        return SweptPoint(point, at_rest & (point.residual <= 10 * self.settings.tol))

    def _better(self, old: SweptPoint, new: SweptPoint, settled_first: bool) -> SweptPoint:
        if new is old:
            return old
        margin = 1e-12 * np.abs(old.point.values) + 100 * new.point.violation
        higher = new.point.values > old.point.values + margin
        wins = np.where(settled_first & (new.settled != old.settled), new.settled, higher)
        return self._spliced(old, new, wins & (self.core.cycles > 1))

    def _spliced(self, old: SweptPoint, new: SweptPoint, parts: Mask) -> SweptPoint:
        point = old.point.merged(self.core, new.point, parts)
        return SweptPoint(point, np.where(parts, new.settled, old.settled))

    def _finished(self, best: SweptPoint) -> SweptPoint:
        """Where a run is still going, go on with ever longer ones."""
        core, settings = self.core, self.settings
        done = batch = _FIRST_SWEEPS
        while not best.settled.all() and done < self.sweeps and seconds_left() > 0:
            if settings.polish:
                point, found = newton.polish(core, best.point, ~best.settled, settings.tol)
                best = SweptPoint(point, best.settled | found)
                if found.any():
                    self._record("Newton", 1, point)
            if not best.settled.all():
                batch = min(3 * batch, self.sweeps - done)
                run = self._run(best.point.messages(core), ~best.settled, batch)
                before, best = best.point, self._spliced(best, self._judged(run), ~best.settled)
                done += batch
                nearer = best.point.residual.max() < before.residual.max() / 2
                noise = settings.allowed_gap(value := before.value(core))
                if not (settings.polish or nearer or best.point.value(core) > value + noise):
                    break
        if settings.polish and done > _FIRST_SWEEPS and not best.settled.all():
            # In a spin glass, the fixed point that repels every run often lies near uniform.
            uniform = at_messages(core, messages_from(core, np.zeros(len(core.alive))))
            point, found = newton.polish(core, uniform, ~best.settled, settings.tol)
            if (found := found & (point.values > best.point.values)).any():
                best = self._spliced(best, SweptPoint(point, found), found)
                self._record("Newton", 1, best.point)
        return best

    def _record(self, method: str, sweeps: int, point: BeliefPoint) -> None:
        began, self._clock = self._clock, time.perf_counter()
        step = Step(method, sweeps, 0.0, self._clock - began, point.value(self.core), None)
        self.history.append(step)
        self.settings.report(step)


def _given_messages(core: Core, start: Any) -> Floats:
    """The core's share of a user's `warm_start`."""
    messages = as_floats(start.messages if isinstance(start, Result) else start, "warm_start")
    size = core.model.flat.message_start[-1]
    if messages.shape != (size,) or not np.isfinite(messages).all():
        raise ModelError(
            "warm_start must be True, False, or a result or the messages of a model with the same "
            f"structure, which has {size} finite log-messages"
        )
    return messages if core.free.all() else messages[core.model_slots]
