"""Kernels for elementary symmetric polynomials, free of overflow and of cancellation."""

import numpy as np

from betheopt.foundations.arrays import Floats, Ints, Mask
from betheopt.foundations.kernels import finite_kernel, kernel
from betheopt.foundations.simd import exp, from_ordinal, log, ordinal, select

# Chosen and unchosen fields this far apart interact by less than round-off.
_WIDEST_GAP = 200.0
_FOURIER_VARIANCE = 45.0  # With less, the arc would reach angles at which a factor may vanish.
_NEGLIGIBLE = 42.0  # minus the logarithm of the transform at the end of the arc
_POINTS = 24
_SPARSE = 40  # With more edges than this for each one chosen, most are peeled off.


@kernel
def send(
    edges: Ints,
    starts: Ints,
    ranks: Ints,
    log_empty: Floats,
    fields: Floats,
    messages: Floats,
    log_p: Floats,
) -> None:
    """Fill `messages` and `log_p` for some cardinality nodes, in O(edges x rank)."""
    widest, largest = 0, 0
    for node in range(len(ranks)):
        degree = starts[node + 1] - starts[node]
        widest = max(widest, degree)
        if 1 < ranks[node] < degree - 1:
            largest = max(largest, (degree + 3) * (min(ranks[node], degree - ranks[node]) + 2))
    # Buffers that lay close together would be given scalar loops, which round differently.
    scratch = np.empty((3, widest + 64))
    x, out, spare = scratch[0], scratch[1], scratch[2]
    table = np.empty(largest)
    for node in range(len(ranks)):
        first, degree, rank = starts[node], starts[node + 1] - starts[node], ranks[node]
        # Choosing the edges to leave out is the same problem with the fields negated.
        flipped = 2 * rank > degree and log_empty[node] == -np.inf
        sign, rank = (-1.0, degree - rank) if flipped else (1.0, rank)
        for k in range(degree):
            x[k] = sign * fields[np.uint64(edges[np.uint64(first + k)])]
        total = -x[:degree].sum() if flipped else 0.0
        if rank <= 0:
            out[:degree] = -np.inf
        elif rank == 1:
            total += _choose_one(x, degree, log_empty[node], out)
        else:
            total += _choose(x, degree, rank, out, spare, table)
        log_p[node] = total
        for k in range(degree):
            messages[np.uint64(edges[np.uint64(first + k)])] = sign * out[k]


@finite_kernel
def _choose_one(x: Floats, degree: int, log_empty: float, out: Floats) -> float:
    """p = empty + Σ e^x. The largest term stays apart, so removing another cannot cancel."""
    highest = ordinal(log_empty)
    for k in range(degree):
        highest = max(highest, ordinal(x[k]))
    top, highest, ties = from_ordinal(highest), ordinal(-np.inf), 0
    for k in range(degree):
        highest = max(highest, ordinal(x[k] if x[k] < top else -np.inf))
        ties += x[k] == top
    second = from_ordinal(highest)
    if log_empty < top:
        second = max(second, log_empty)
    else:
        ties += 1
    if ties > 1 or second == -np.inf:
        second = top
    rest = exp(log_empty - second) if log_empty < top else 0.0
    for k in range(degree):
        out[k] = exp(x[k] - second) if x[k] < top else 0.0
        rest += out[k]
    rest += ties - 1
    scale = exp(second - top)
    from_top = -second - np.log(rest)
    for k in range(degree):
        out[k] = -top - log(1.0 + scale * (rest - out[k])) if x[k] < top else from_top
    return top + log(1.0 + scale * rest)


@finite_kernel
def _choose(x: Floats, degree: int, rank: int, out: Floats, tails: Floats, table: Floats) -> float:
    """p = e_rank(e^x), as the chance that tilted independent coins show `rank` heads."""
    top, is_sparse = x[:degree], degree > _SPARSE * rank
    if is_sparse:  # Selection is slow, so a sample first narrows down the 2 x rank highest fields.
        top = top[top >= select(x, degree // 8, 2 * rank)]
    tilt, squeeze = _tilt(x, top, degree, rank)
    heads = out
    log_p, mean, variance = rank * (tilt + squeeze), 0.0, 0.0
    for k in range(degree):
        small = exp(-abs(x[k] - tilt))
        large = 1.0 / (1.0 + small)
        heads[k] = large if x[k] > tilt else small * large
        tails[k] = small * large if x[k] > tilt else large
        log_p += max(x[k] - tilt, 0.0) - log(large)
        mean, variance = mean + heads[k], variance + heads[k] * tails[k]
    if variance > _FOURIER_VARIANCE and (mean - rank) ** 2 < variance:
        chance = _invert(heads[:degree], tails, rank, variance, out)
    elif is_sparse:
        likely = np.flatnonzero(x[:degree] > select(top, len(top), 2 * rank))
        chance = _peel(heads[:degree], tails[:degree], likely, rank, table)
    else:
        table[: rank + 2], table[1] = 0.0, 1.0
        chance = _recur(heads[:degree], tails, rank, table, out)[rank]
    for k in range(degree):
        out[k] = log(out[k]) - tilt - (0.0 if x[k] > tilt else squeeze)
    return log_p + log(chance)


@finite_kernel
def _peel(heads: Floats, tails: Floats, likely: Ints, rank: int, table: Floats) -> float:
    """What `_invert` finds, with the ratios in `heads`, by vector passes over the unlikely coins.

    Without a coin of odds y, the law is P'(j) ∝ P(j) - y P'(j - 1), and j P(j) = Σ y P'(j - 1).
    As 2 x rank coins are no less likely than it, the subtraction takes at most half.
    """
    odds, without = heads / tails, np.zeros(len(heads))
    coins, ratios = (heads[likely], tails[likely]), np.empty(len(likely))
    odds[likely], tails[likely] = 0.0, 1.0
    table[0], table[1] = 0.0, tails.prod()
    for count in range(1, rank + 1):
        last, total = table[count], 0.0
        for k in range(len(odds)):
            without[k] = last - odds[k] * without[k]
            total += odds[k] * without[k]
        table[count + 1] = total / count
    law = _recur(*coins, rank, table, ratios)
    without[:] = 0.0
    for chance in law[:rank]:
        for k in range(len(odds)):
            without[k] = chance - odds[k] * without[k]
    for k in range(len(odds)):
        heads[k] = without[k] / (law[rank] - odds[k] * without[k])
    heads[likely] = ratios
    return law[rank]


@finite_kernel
def _recur(heads: Floats, tails: Floats, rank: int, table: Floats, out: Floats) -> Floats:
    """The law of the heads and the ratios of `_invert`, for any coins, in O(coins x rank).

    `table` starts with the law of any other coins, behind a zero, and row k adds the first k coins.
    Two more rows take turns to hold the chance that the later coins complete each count.
    """
    degree = len(heads)
    width = rank + 2
    laws = table[: (degree + 3) * width].reshape(degree + 3, width)
    laws[1:] = 0.0
    for k in range(degree):
        head, tail = heads[k], tails[k]
        for count in range(rank + 1):
            laws[k + 1, count + 1] = tail * laws[k, count + 1] + head * laws[k, count]
    later, sooner = degree + 1, degree + 2
    laws[later, rank] = 1.0
    for k in range(degree - 1, -1, -1):
        head, tail, taken, left = heads[k], tails[k], 0.0, 0.0
        for count in range(rank + 1):
            taken += laws[k, count + 1] * laws[later, count + 1]
            left += laws[k, count + 1] * laws[later, count]
            laws[sooner, count] = tail * laws[later, count] + head * laws[later, count + 1]
        out[k] = taken / left
        later, sooner = sooner, later
    return laws[degree, 1:]


@finite_kernel
def _tilt(x: Floats, top: Floats, degree: int, rank: int) -> tuple[float, float]:
    """A shift that makes `rank` heads likely, and how far the top fields were lowered for it."""
    spread, mean = 0.0, x[:degree].sum() / degree
    for k in range(degree):
        spread += abs(x[k] - mean) + 1.0
    if spread < 600.0:  # No outcome is unlikely enough to underflow.
        return mean, 0.0
    last_in, first_out = select(top, len(top), rank), select(top, len(top), rank + 1)
    squeeze = max(last_in - first_out - _WIDEST_GAP, 0.0)
    if squeeze > 0:
        for k in range(degree):
            x[k] = x[k] - last_in + first_out + _WIDEST_GAP if x[k] >= last_in else x[k]
        return first_out + _WIDEST_GAP / 2, squeeze
    tilt, step = (last_in + first_out) / 2, np.log(degree)
    for _ in range(50):
        excess = -float(rank)
        for k in range(degree):
            excess += 1.0 / (1.0 + exp(tilt - x[k]))
        if abs(excess) < 2:
            break
        tilt += step if excess > 0 else -step
        step /= 2
    return tilt, 0.0


@kernel
def choose_largest(starts: Ints, ranks: Ints, log_empty: Floats, scores: Floats) -> Mask:
    """Each node's `rank` best edges. An at-most-one node takes none unless one scores above 0."""
    chosen = np.zeros(len(scores), np.bool_)
    for node in range(len(ranks)):
        own, picks = scores[starts[node] : starts[node + 1]], chosen[starts[node] :]
        wanted = min(ranks[node], len(own))
        if wanted == 1:
            best, top = 0, own[0]
            for k in range(len(own)):
                if own[k] > top:
                    best, top = k, own[k]
            picks[best] = top > 0 or log_empty[node] == -np.inf
        elif wanted > 1:
            threshold = select(own, len(own), wanted)
            for k in range(len(own)):
                picks[k] = own[k] > threshold
                wanted -= picks[k]
            for k in range(len(own)):
                if wanted > 0 and own[k] == threshold:
                    picks[k] = True
                    wanted -= 1
    return chosen


@finite_kernel
def _invert(heads: Floats, tails: Floats, rank: int, variance: float, ratios: Floats) -> float:
    """P(rank heads). `ratios` gets P(rank - 1) / P(rank) without each coin, and may be `heads`.

    With variance σ², the Fourier transform Π (tail + head e^(iθ)) is below exp(-σ² (1 - cos θ)). A
    trapezoid rule on the short arc where it exceeds round-off is exact but for aliasing from counts
    15σ away. So a node costs a fixed number of passes over its edges, whatever its rank.
    """
    degree, step = len(heads), np.arccos(1 - _NEGLIGIBLE / variance) / _POINTS
    cosines, sines, real, imaginary = np.empty((4, _POINTS))
    for j in range(_POINTS):
        angle = (j + 0.5) * step
        cosines[j], sines[j] = np.cos(angle), np.sin(angle)
        real[j], imaginary[j] = np.cos(rank * angle), -np.sin(rank * angle)
    for k in range(degree):
        for j in range(len(real)):
            a, b = tails[k] + heads[k] * cosines[j], heads[k] * sines[j]
            real[j], imaginary[j] = real[j] * a - imaginary[j] * b, real[j] * b + imaginary[j] * a
    fewer, same, total = np.zeros(degree), np.zeros(degree), 0.0
    for j in range(_POINTS):
        x, y, cosine, sine = real[j], imaginary[j], cosines[j], sines[j]
        total += x
        for k in range(degree):
            a, b = tails[k] + heads[k] * cosine, heads[k] * sine
            inverse = 1 / (a * a + b * b)
            u, v = (x * a + y * b) * inverse, (y * a - x * b) * inverse
            same[k] += u
            fewer[k] += u * cosine - v * sine
    for k in range(degree):
        ratios[k] = fewer[k] / same[k]
    return total * step / np.pi
