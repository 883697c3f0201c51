"""What every island's kernel needs: random numbers, and the bookkeeping of weighted particles.

An island's particles extend their configurations step by step, and are resampled when their
weights degenerate. The product of the steps' mean weights is an unbiased estimate of Z, and one
particle, picked by weight, is a sample whose importance weight is that estimate.
"""

import numpy as np

from betheopt.foundations.arrays import Floats, Ints
from betheopt.foundations.kernels import inline_kernel, kernel
from betheopt.foundations.simd import exp

DEGENERATE = 0.5  # the relative variance of the weights at which particles are resampled


@inline_kernel
def uniform(stream: Ints) -> float:
    """The next number in [0, 1) from SplitMix64, whose state is the one uint64 in `stream`.

    Each island has a stream of its own, so threads cannot change the result.
    """
    # Unlike the operators, NumPy's functions wrap around without a warning when uncompiled.
    bits = stream[0] = np.add(stream[0], np.uint64(0x9E3779B97F4A7C15))
    bits = np.multiply(bits ^ (bits >> np.uint64(30)), np.uint64(0xBF58476D1CE4E5B9))
    bits = np.multiply(bits ^ (bits >> np.uint64(27)), np.uint64(0x94D049BB133111EB))
    return np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53


@kernel
def resampling_step(
    weights: Floats, log_gains: Floats, parents: Ints, stream: Ints, threshold: float
) -> tuple[float, float]:
    """Multiply an island's weights by exp(`log_gains`), if there are any, and scale them to mean 1.

    If their variance then exceeds `threshold`, they become 1, and particle k is to become a copy of
    `parents[k]`. Every parent keeps its own place, so the caller can copy in place.

    Returns the logarithm of the mean that was divided out, and that variance. They are -inf and 0
    if every particle is dead.
    """
    top = -np.inf if len(log_gains) else 0.0
    for particle in range(len(log_gains)):
        top = max(top, log_gains[particle] if weights[particle] > 0 else -np.inf)
    for particle in range(len(log_gains)):
        weights[particle] *= exp(min(log_gains[particle] - top, 0.0)) if top > -np.inf else 0.0
    size, mean, variance = len(weights), 0.0, -1.0
    for particle in range(size):
        mean, parents[particle] = mean + weights[particle] / size, particle
    if not mean > 0:
        return -np.inf, 0.0
    for particle in range(size):
        weights[particle] /= mean
        variance += weights[particle] ** 2 / size
    if variance > threshold:
        _resample(weights, uniform(stream), parents)
    return top + np.log(mean), variance


@inline_kernel
def pick(weights: Floats, mass: float) -> int:
    """The entry in which the running total of the weights passes `mass`; never one of weight 0."""
    winner = 0
    for particle in range(len(weights)):
        if weights[particle] > 0 and mass >= 0:
            winner, mass = particle, mass - weights[particle]
    return winner


@kernel
def _resample(weights: Floats, offset: float, parents: Ints) -> None:
    """Systematic resampling, given a uniform `offset` and `parents` that start as the identity."""
    size, given, heaviest = len(weights), 0, np.argmax(weights)
    for particle in range(size):
        offset += weights[particle]
        weights[particle] = min(int(offset), size) - given  # from here on, its number of copies
        given += int(weights[particle])
    weights[heaviest] += size - given  # in case of round-off
    spare = 0
    for particle in range(size):
        if weights[particle] == 0:
            while weights[spare] < 2:
                spare += 1
            weights[spare] -= 1
            parents[particle] = spare
    weights[:] = 1.0
