"""How everything is timed: in a process of its own, after a rehearsal, and within a limit."""

import math
import multiprocessing
import resource
import sys
import time
import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numba.core.event import Listener, install_listener

import betheopt as bo
from betheopt.foundations.kernels import patience

REPEAT_SECONDS, MOST_REPEATS = 0.25, 100
LONG_RUN = 3.0  # seconds; a run that takes longer is not repeated
REHEARSAL_LIMIT = 120  # seconds, which may go on compiling kernels


class Input(NamedTuple):
    """`make(size)` gives a job's arguments. The `small` ones load the code, off the clock."""

    make: Callable[[Any], tuple]
    size: Any
    small: Any


class Timed(NamedTuple):
    """A job returns this, in place of its bare answer, if only a part of its work counts."""

    seconds: float
    answer: Any


class Outcome(NamedTuple):
    """`state` is "done", "slow" (stopped after `seconds`), "missing", "refuses", "fails" or
    "not run". `answer` holds the reason for a refusal or a failure."""

    state: str
    seconds: float = math.nan
    answer: Any = None
    megabytes: float = math.nan


def agree(tolerance):
    """A check that two answers are the same, absolutely or relatively."""

    def check(ours, theirs):
        same = np.allclose(theirs.answer, ours.answer, tolerance, tolerance)
        return same, "" if same else "the answers differ"

    return check


def unrelated(ours, theirs):
    """The check for two jobs whose answers cannot be compared."""
    return True, ""


class Race(NamedTuple):
    """Our job and its peers' on one input. Each is a function from the arguments to an answer.

    Attributes:
        goal: How many times faster than the best peer we mean to be, if there is such a goal.
        check: From our outcome and a peer's, to whether ours is good enough and a note.
        seconds: The time limit on each side.
        megabytes: Our goal for peak memory.
    """

    job: str
    input: Input
    ours: Callable
    peers: Mapping[str, Callable]
    goal: float | None = None
    check: Callable = agree(1e-5)
    seconds: float = 30
    megabytes: float = math.inf


def once(job, *arguments):
    began = time.perf_counter()
    answer = job(*arguments)
    return answer if isinstance(answer, Timed) else Timed(time.perf_counter() - began, answer)


def best(job, *arguments, seconds=REPEAT_SECONDS):
    """The quickest of some runs. A short first run is always repeated, as it may load a kernel."""
    began = time.perf_counter()
    least, answer = once(job, *arguments)
    for _ in range(MOST_REPEATS if time.perf_counter() - began < LONG_RUN else 0):
        least = min(least, once(job, *arguments).seconds)
        if time.perf_counter() - began > seconds:
            break
    return Timed(least, answer)


class Compilations(Listener):
    """Stops the clock while numba compiles, since some kernels serve only large inputs."""

    def __init__(self, clock):
        self.clock, self.depth, self.happened = clock, 0, False

    def on_start(self, event):
        self.depth, self.happened = self.depth + 1, True
        self.clock(False)

    def on_end(self, event):
        self.depth -= 1
        self.clock(self.depth == 0)


class Stopwatch:
    """Measures each job once on each input, until its own time is up."""

    def __init__(self, quick, seconds):
        self.quick, self.deadline, self.outcomes = quick, time.monotonic() + seconds, {}

    def measure(self, job, given, seconds, repeat=REPEAT_SECONDS):
        if (job, given) not in self.outcomes:
            self.outcomes[job, given] = self._in_a_process(job, given, seconds, repeat)
        return self.outcomes[job, given]

    def _in_a_process(self, job, given, seconds, repeat):
        if time.monotonic() > self.deadline:
            return Outcome("not run")
        inbox, outbox = multiprocessing.Pipe(duplex=False)
        process = multiprocessing.get_context("fork").Process(
            target=lambda: outbox.send(self._run(job, given, repeat, outbox.send))
        )
        process.start()
        outbox.close()
        try:
            message = False  # The process says whether the clock runs, and at last the outcome.
            while isinstance(message, bool):
                limit = seconds if message else REHEARSAL_LIMIT
                left = self.deadline - time.monotonic()
                if inbox.poll(min(limit, left)):
                    message = inbox.recv()
                elif left < limit:
                    return Outcome("not run")
                else:
                    return Outcome("slow", seconds) if message else Outcome("fails", answer="stuck")
            return message
        except EOFError:
            return Outcome("fails", answer="the process died")
        finally:
            process.kill()
            process.join()

    @patience(0)  # No kernel runs as plain Python.
    def _run(self, job, given, repeat, clock):
        warnings.simplefilter("ignore")
        try:
            timed = once(job, *given.make(given.small))
            if not self.quick:
                arguments = given.make(given.size)
                clock(True)
                with install_listener("numba:compile", Compilations(clock)) as compilations:
                    timed = best(job, *arguments, seconds=repeat)
                if compilations.happened:
                    clock(True)
                    timed = best(job, *arguments, seconds=repeat)
        except ModuleNotFoundError as error:
            return Outcome("missing", answer=str(error))
        except Exception as error:
            refuses = isinstance(error, bo.ModelError | bo.TooLargeError | bo.ConvergenceError)
            reason = f"{type(error).__name__}: {error}"
            return Outcome("refuses" if refuses else "fails", answer=reason)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # in bytes on macOS, else kB
        return Outcome("done", *timed, peak / 2 ** (20 if sys.platform == "darwin" else 10))
