"""Configurations with importance weights."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from copy import deepcopy
from typing import Any

import numpy as np

from betheopt.foundations.arrays import Floats, Ints, Seed, as_count, as_generator
from betheopt.foundations.errors import ConvergenceError, TooLargeError
from betheopt.foundations.montecarlo.sampler import Islands, Sampler
from betheopt.foundations.montecarlo.significance import (
    Alternative,
    NullTest,
    check_test,
    null_test,
    numbers_of,
)
from betheopt.foundations.progress import progress
from betheopt.foundations.report import Summary

SIZE_LIMIT = 50_000_000
BYTES_LIMIT = 10**9  # of the samples as they are stored
ENTRIES_LIMIT = 250_000_000  # of the samples as users see them
_STATISTICS_LIMIT = 30_000_000
_PILOT = 64
_EVEN = 0.6  # the relative variance of the weights that islands are grown to reach


class Samples(Summary, ABC):
    """Valid configurations. Only weighted averages over them follow the model.

    `samples[k]` is one configuration, in the kind that went in: array, DataFrame, sparse or dict.
    `resample` gives configurations that need no weights.

    Attributes:
        log_weights: The importance weights' logarithms. The mean weight estimates Z.
        independent: False if the samples come from Markov chains. They then weigh alike, and are
            spaced so that they are nearly independent.

    Example:
        >>> import numpy as np, betheopt as bo
        >>> samples = bo.sample(bo.models.permanent(np.ones((3, 3))), 1000)
        >>> round(float(np.exp(samples.log_weights).mean()))
        6
    """

    log_weights: Floats
    independent = True

    @abstractmethod
    def _configuration(self, number: int) -> Any:
        """One sample, in the kind that went in."""

    @abstractmethod
    def _imitator(self, observed: Any) -> Callable[[int], Any]:
        """Check `observed`, and return a function that gives sample k in the form that it has."""

    @property
    @abstractmethod
    def _entries(self) -> int:
        """The number of values in one configuration."""

    @property
    @abstractmethod
    def configurations(self) -> Any:
        """All the samples: an array with one for each row, or a list of sparse or keyed ones."""

    @property
    @abstractmethod
    def marginals(self) -> Any:
        """An estimate of the true marginals, with the weights taken into account."""

    def __len__(self) -> int:
        return len(self.log_weights)

    def __getitem__(self, number: int | slice) -> Any:
        numbers = range(len(self))[number]
        if isinstance(numbers, range):
            return [self._configuration(k) for k in numbers]
        return self._configuration(numbers)

    @property
    def weights(self) -> Floats:
        """The importance weights, scaled to add up to 1."""
        weights = np.exp(self.log_weights - self.log_weights.max())
        return weights / weights.sum()

    @property
    def ess(self) -> float:
        """The effective sample size (Σ w)² / Σ w²."""
        return min(float(1 / np.square(self.weights).sum()), len(self))

    def resample(self, size: int, rng: Seed = 0) -> Any:
        """Configurations that follow the model without weights, in random order.

        Sample k is taken `size * weights[k]` times, rounded up or down at random, so that as few
        as possible repeat. The draws are nearly independent while `size` is well below `ess`.

        Args:
            size: How many to draw.
            rng: A seed or a NumPy generator. None draws afresh each time.

        Returns:
            One array if `samples[k]` is an array, and otherwise a list of what `samples[k]` is.

        Raises:
            TooLargeError: If the draws would have more than 250 million entries.

        Example:
            >>> import numpy as np, betheopt as bo
            >>> bo.sample(bo.models.permanent(np.ones((3, 3))), 1000).resample(20).shape
            (20, 3, 3)
        """
        size, rng = as_count(size, "size"), as_generator(rng)
        self._check_entries(size)
        order = rng.permutation(len(self))
        totals = np.cumsum(self.weights[order])
        places = np.searchsorted(
            totals, (np.arange(1, size + 1) - rng.random()) / size * totals[-1]
        )
        draws = [self._configuration(k) for k in rng.permutation(order[places]).tolist()]
        return np.array(draws) if isinstance(draws[0], np.ndarray) else draws

    def test(
        self,
        statistic: Callable[[Any], Any],
        observed: object,
        alternative: Alternative = "two-sided",
    ) -> NullTest:
        """Test whether `observed` is typical of the model, with the weights taken into account.

        Args:
            statistic: A function of a configuration, which it is given in the form of `observed`.
                It returns a number, or an array, Series or DataFrame of numbers to test each.
            observed: A valid configuration: an array, DataFrame, sparse matrix, list or dict.
            alternative: "greater" asks whether the observed statistic is unusually large, "less"
                whether it is unusually small, and "two-sided" either.

        Returns:
            The p-value, its standard error, and the statistic's distribution under the model.

        Raises:
            ModelError: If `observed` is not valid, or the statistic is not finite.
            TooLargeError: If samples x statistics exceeds 30 million.

        Example:
            >>> import numpy as np, betheopt as bo
            >>> samples = bo.sample(bo.models.permanent(np.ones((12, 12))), 99)
            >>> round(samples.test(np.trace, np.eye(12), "greater").p_value, 3)
            0.01
        """
        check_test(statistic, alternative)
        imitate = self._imitator(observed)
        own = statistic(deepcopy(observed))
        values = [numbers_of(own, own)]
        if len(self) * values[0].size > _STATISTICS_LIMIT:
            raise TooLargeError(
                f"samples x statistics is limited to {_STATISTICS_LIMIT:,}; test the "
                f"{values[0].size:,} statistics a few at a time"
            )
        with progress("statistic", "samples", len(self)) as advance:
            for number in range(len(self)):
                values.append(numbers_of(statistic(imitate(number)), own))
                advance()
        return null_test(own, values, self.weights, alternative)

    def lines(self) -> Iterator[str]:
        if not self.independent:
            yield f"{len(self):,} draws of equal weight from Markov chains, nearly independent"
        elif not np.ptp(self.weights):
            yield f"{len(self):,} independent draws of equal weight"
        else:
            yield f"{len(self):,} independent weighted samples, of effective size {self.ess:,.0f}"
            yield "  Averages need .weights; .test, .marginals and .resample apply them."

    def _check_entries(self, size: int) -> None:
        if size * self._entries > ENTRIES_LIMIT:
            raise TooLargeError(
                f"{size:,} configurations have more than {ENTRIES_LIMIT:,} entries; "
                "take fewer at a time, as samples[k] does"
            )

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "configurations"}


def checked_size(size: int, stored_bytes: float) -> int:
    """The number of samples that was asked for, if so many of `stored_bytes` each can be kept."""
    size = as_count(size, "size")
    if size > SIZE_LIMIT or size * stored_bytes > BYTES_LIMIT:
        most = int(min(SIZE_LIMIT, BYTES_LIMIT / max(stored_bytes, 1)))
        raise TooLargeError(f"size is limited to {most:,} for this model; sample in batches")
    return size


def draw(sampler: Sampler, size: int) -> tuple[Floats, Ints]:
    """The log-weights and the stored form of `size` samples, each the pick of its own island.

    Islands are as small as keeps the weights even, often one particle.

    Raises:
        ConvergenceError: If the budget does not allow usable weights.
    """
    particles = _island_size(sampler, size)

    def digest(islands: Islands) -> tuple[Floats, Ints]:
        return islands.log_z.sum(axis=1), islands.samples

    chunks: list[tuple[Floats, Ints]] = []
    while (missing := size - sum(int((logs > -np.inf).sum()) for logs, _ in chunks)) > 0:
        chunks += sampler.run(missing, particles, digest, record=True)
    log_weights, samples = map(np.concatenate, zip(*chunks, strict=True))
    alive = log_weights > -np.inf
    # Dead islands count as zeros. This share of live ones is unbiased under our stopping rule.
    share = (size - 1) / (len(alive) - 1) if size > 1 else 1 / len(alive)
    return log_weights[alive] + sampler.proposal.log_scale + math.log(share), samples[alive]


def _island_size(sampler: Sampler, size: int) -> int:
    """The fewest particles for each sample that give even weights, by pilot runs."""
    largest = min(sampler.largest, sampler.budget // size)
    particles = 1 + int(2 * sampler.variance)
    if sampler.proposal.is_exact and largest:
        return 1
    # For a few samples, islands that are larger than they need be cost less than a pilot.
    ample = 1 + int(8 * sampler.variance)
    if size <= _PILOT / 3 and sampler.is_measured and ample <= largest:
        return ample
    count = int(np.clip(size, _PILOT / 4, _PILOT))
    while particles <= largest:
        logs = np.concatenate(sampler.run(count, particles, lambda run: run.log_z.sum(axis=1)))
        if logs.max() > -np.inf:
            weights = np.exp(logs - logs.max())
            if weights.var() <= (_EVEN if particles < largest else 4) * weights.mean() ** 2:
                return particles
        particles = 2 * particles if particles == largest else min(2 * particles, largest)
    raise ConvergenceError(
        f"{size:,} samples with usable weights need at least {size * particles:.1e} particles, "
        f"in islands of {particles:,}; the limits are {sampler.budget:.1e} and "
        f"{sampler.largest:,}. Try a smaller size, a larger max_particles, or bo.true_marginals"
    )
