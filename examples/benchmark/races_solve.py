"""`solve` against other ways to minimise the free energy, and against `spa` on large models."""

from functools import partial

import cvxpy as cp
import numpy as np
from harness import Input, Race, Timed, agree, once, unrelated
from inputs import dominoes, image_model, ising, kernel, segmentation, table, uniform
from scipy.special import logit, xlogy

import betheopt as bo

FOUR_GB = 4096


def permanent_free_energy(beta, weights):
    beta = beta.clip(0, 1)
    return (xlogy(beta, beta / weights) - xlogy(1 - beta, 1 - beta)).sum()


def _doubly_stochastic(weights):
    beta = cp.Variable(weights.shape, value=np.full(weights.shape, 1 / len(weights)))
    convex_part = -cp.sum(cp.entr(beta)) - cp.sum(cp.multiply(np.log(weights), beta))
    return beta, convex_part, [cp.sum(beta, axis=0) == 1, cp.sum(beta, axis=1) == 1]


def dccp_permanent(weights, extras=lambda beta: (cp.Constant(0), [])):
    """`extras(beta)` gives a convex penalty and side constraints."""
    import dccp  # noqa: F401  (registers its method)

    beta, convex_part, margins = _doubly_stochastic(weights)
    penalty, constraints = extras(beta)
    concave_part = cp.Variable(value=len(weights))
    constraints = [*margins, *constraints, cp.sum(cp.entr(1 - beta)) <= concave_part]
    problem = cp.Problem(cp.Minimize(convex_part + concave_part + penalty), constraints)
    # With a first penalty below 1, dccp's first subproblem is unbounded.
    # With DPP, a quadratic penalty makes CVXPY allocate a dense matrix: 121 GB at n = 300.
    problem.solve(method="dccp", solver=cp.CLARABEL, tau_ini=2.0, ignore_dpp=True)
    return -permanent_free_energy(beta.value, weights) - penalty.value


def _ipopt(objective, constraints):
    import cyipopt  # noqa: F401  (CVXPY would raise a vaguer error)

    problem = cp.Problem(cp.Minimize(objective), constraints)
    return -problem.solve(nlp=True, solver=cp.IPOPT, print_level=0, sb="yes")


def ipopt_permanent(weights):
    beta, convex_part, margins = _doubly_stochastic(weights)
    return _ipopt(convex_part + cp.sum(cp.entr(1 - beta)), margins)


def ipopt_ising(edges, coupling, field):
    up = cp.Variable(len(field), value=np.full(len(field), 0.5))
    both = cp.Variable(len(edges), value=np.full(len(edges), 0.25))
    i, j = up[edges[:, 0]], up[edges[:, 1]]
    energy = -field @ (2 * up - 1) - coupling @ (1 - 2 * i - 2 * j + 4 * both)
    pairs = sum(cp.sum(cp.entr(p)) for p in (both, i - both, j - both, 1 - i - j + both))
    singles = (np.bincount(edges.ravel()) - 1) @ (cp.entr(up) + cp.entr(1 - up))
    return _ipopt(energy - pairs + singles, [])


def value(verb, build, **options):
    """The job of building a model and finding its log Z_B."""
    return lambda *data: verb(build(*data), **options).log_z_bethe


def dense(n):
    return Input(lambda n: (uniform(n),), n, 6)


def from_logs(logs):
    return bo.models.permanent(log_weights=logs)


def no_baseline(logs):
    raise ModuleNotFoundError("no --baseline was given")


def example_24(stack):
    """Huang and Vontobel's check that Z_B <= Z, on random tables."""
    like = table(uniform(7), 2)
    bethe, true = (bo.solve_many(stack, verb, like=like) for verb in (bo.solve, bo.exact))
    assert all(b.log_z_bethe <= t.log_z for b, t in zip(bethe, true, strict=True))


def dccp_on_as_many(stack):
    matrices = np.random.default_rng(0).random((min(len(stack), 20), 10, 10))
    return Timed(len(stack) * np.mean([once(dccp_permanent, m).seconds for m in matrices]), None)


def affinities(papers):
    """Log-weights of papers and half as many reviewers, most of them poor matches."""
    return (20 * np.random.default_rng(0).beta(1, 6, (papers, papers // 2)),)


def bids(papers):
    """A conference's bids: a few of yes, maybe and conflict, among ties."""
    levels, shares = [40, 20, 10, -np.inf], [0.035, 0.02, 0.94, 0.005]
    return (np.random.default_rng(0).choice(levels, (papers, papers * 5 // 6), p=shares),)


def reviews(logs, cols=6):
    return bo.models.assignment(log_weights=logs, rows=3, cols=cols)


def at_most_half(beta):
    return [beta <= 0.5]


def entropic_program(logs):
    """One plain program with the cap. It has Sinkhorn's entropy, so another value."""
    beta = cp.Variable(logs.shape)
    margins = [cp.sum(beta, axis=1) == 3, cp.sum(beta, axis=0) == 6]
    objective = cp.Maximize(cp.vdot(logs, beta) + cp.sum(cp.entr(beta)))
    return cp.Problem(objective, margins + at_most_half(beta)).solve(solver=cp.CLARABEL)


def repriced_spa(logs):
    """Tax each pair by the log-odds of its excess over the cap, until the taxes stay put."""
    model, taxes, found, change = reviews(logs), 0 * logs, True, np.inf
    while change > 1e-6:
        found = bo.spa(model.with_weights(log_weights=logs - taxes), warm_start=found)
        step = np.maximum(logit(found.marginals.clip(1e-300, 1 - 1e-12)), -taxes)
        taxes, change = taxes + step, np.abs(step).max()
    return found.log_z_bethe + taxes.sum() / 2


def conference_draw(logs):
    model = reviews(logs, (0, 6))
    beta = bo.solve(model, constraints=at_most_half).marginals
    return bo.polytope.lottery(model, beta, 1)[0].sum()


def capped_races():
    ours = value(bo.solve, reviews, constraints=at_most_half)
    cold = value(bo.solve, reviews, constraints=at_most_half, warm_start=False)
    given, peer = Input(affinities, 260, 30), {"one entropic program": entropic_program}
    yield Race("solve with a cap, 260 x 130 table", given, ours, peer, 5, unrelated)
    yield Race("cold solve with a cap, 260 x 130 table", given, cold, peer, 1 / 3, unrelated)
    given, peer = Input(affinities, 1000, 30), {"prices around our spa": repriced_spa}
    yield Race("solve with a cap, 1,000 x 500 table", given, ours, peer, 2, agree(1e-7))
    ranged = partial(reviews, cols=(0, 6))
    ours, peer = value(bo.solve, ranged, constraints=at_most_half), value(bo.spa, ranged)
    job, given = "solve with a cap, bids on 176 papers", Input(bids, 176, 30)
    yield Race(job, given, ours, {"our spa, with no cap": peer}, 1 / 10, unrelated)
    given = Input(lambda n: (20 * np.random.default_rng(0).beta(1, 6, (n, n * 5 // 2)),), 1000, 20)
    job = "solve with a cap and draw, 1,000 x 2,500 with ranges"
    yield Race(job, given, conference_draw, {}, megabytes=FOUR_GB)


def within_twice_the_memory(ours, theirs):
    ratio = ours.megabytes / theirs.megabytes
    return agree(1e-7)(ours, theirs)[0] and ratio <= 2, f"{ratio:.1f} times its memory (goal 2)"


def races(baseline=None):
    """`baseline` is a function from log-weights to a tuple that starts with log Z_B."""
    peer = {"plain CVXPY": (lambda logs: baseline(logs)[0]) if baseline else no_baseline}
    for n, dimensions, width, place in (100, 1, 1e-4, "on a line"), (300, 2, 5e-4, "in a square"):
        given = Input(lambda n, d=dimensions, w=width: (kernel(n, d, w),), n, 30)
        for verb, goal in (bo.solve, 2 * dimensions), (bo.spa, 1):
            job = f"{verb.__name__}, kernel of {n} points {place}"
            yield Race(job, given, value(verb, from_logs), peer, goal, agree(1e-7))

    warm, spa = value(bo.solve, bo.models.permanent), value(bo.spa, bo.models.permanent)
    cold = value(bo.solve, bo.models.permanent, warm_start=False)
    peers, hundred = {"dccp": dccp_permanent, "IPOPT": ipopt_permanent}, dense(100)
    yield Race("cold solve, permanent 30", dense(30), cold, peers, 2)
    yield Race("cold solve, permanent 100", hundred, cold, peers, 5)
    yield Race("solve, permanent 100", hundred, warm, peers, 200)
    yield Race("solve, permanent 300", dense(300), warm, peers, 200)
    peer, grid = {"IPOPT": ipopt_ising}, Input(ising, 50, 3)
    yield Race("solve, Ising 50 x 50", grid, value(bo.solve, bo.models.ising), peer, 4)
    stacks = Input(lambda count: (np.random.default_rng(0).random((count, 7, 7)),), 3000, 2)
    peer = {"dccp, scaled from 20": dccp_on_as_many}
    yield Race("Example 24, 3,000 models", stacks, example_24, peer, 20, unrelated)

    large = partial(Race, goal=1 / 5, check=within_twice_the_memory, megabytes=FOUR_GB)
    for n in 1000, 3000:
        yield large(f"solve, permanent {n}", dense(n), warm, {"our spa": spa})
    ours, peer = value(bo.solve, image_model), {"our spa": value(bo.spa, image_model)}
    for side in 512, 724:  # The second has a million edges.
        job = f"solve, {side} x {side} segmentation"
        yield large(job, Input(segmentation, side, 64), ours, peer)
    tilings = Input(lambda n: (dominoes(n),), 100, 12)
    yield Race("solve, 100 x 100 domino board", tilings, warm, {"our spa": spa}, 1 / 3)
    yield from capped_races()
