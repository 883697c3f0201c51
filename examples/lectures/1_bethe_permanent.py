# ---
# jupyter:
#   jupytext:
#     text_representation: {extension: .py, format_name: percent}
#   kernelspec: {display_name: Python 3, language: python, name: python3}
# ---

# %% [markdown]
# # Lecture 1: the Bethe permanent as a cone program
#
# The permanent $Z = \sum_\sigma \prod_i A_{i\sigma(i)}$ is hard to compute. Its Bethe approximation
# is $\log Z_B = -\min F$, over doubly stochastic matrices $\beta$, where
#
# $$F(\beta) = \sum \beta \log(\beta / A) - \sum (1 - \beta) \log(1 - \beta).$$
#
# We see how good that is, what $F$ looks like, and two ways to minimise it.

# %%
import sys

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
from scipy.special import xlogy

import betheopt as bo

QUICK = "--quick" in sys.argv
rng = np.random.default_rng(0)

# %% [markdown]
# ## How close is it?
#
# Gurvits proved $Z_B \le Z$, and Anari and Rezaei $Z \le 2^{n/2} Z_B$. Blocks of ones reach the
# upper end, but a dense matrix stays near $\sqrt{2 \pi n / e}$.


# %%
def ratio(matrix):
    model = bo.models.permanent(matrix)
    return np.exp(bo.exact(model).log_z - bo.solve(model).log_z_bethe)


sizes = np.arange(2, 9 if QUICK else 21, 2)
families = {
    "blocks of 2 x 2 ones": lambda n: np.kron(np.eye(n // 2), np.ones((2, 2))),
    "uniform entries": lambda n: rng.random((n, n)),
    "log-normal entries, sigma = 4": lambda n: rng.lognormal(sigma=4, size=(n, n)),
}
ratios = {name: np.array([ratio(draw(n)) for n in sizes]) for name, draw in families.items()}
worst, typical = 2 ** (sizes / 2), np.sqrt(2 * np.pi * sizes / np.e)
assert all((own > 1 - 1e-6).all() and (own < worst * (1 + 1e-6)).all() for own in ratios.values())
assert np.allclose(ratios["blocks of 2 x 2 ones"], worst)
assert np.allclose(ratios["uniform entries"][2:], typical[2:], rtol=0.1)

_, ax = plt.subplots(layout="constrained")
ax.fill_between(sizes, 1, worst, color="0.92", label="what the theorems allow")
ax.plot(sizes, typical, "k:", label=r"$\sqrt{2 \pi n / e}$")
for name, own in ratios.items():
    ax.semilogy(sizes, own, "o", label=name)
ax.set(xticks=sizes, xlabel="n", ylabel="$Z / Z_B$")
ax.legend()
plt.show()

# %% [markdown]
# ## The shape of the free energy
#
# The mixtures of the three cyclic shifts form a triangle among the $3 \times 3$ doubly stochastic
# matrices. For ones plus $t$ on the diagonal, symmetry keeps the minimum in that triangle. It moves
# to the identity, and stays at that vertex from $t = 1$ on. There Bethe is certain of something
# that is far from certain.

# %%
steps = 6 if QUICK else 36
shifts = np.array([np.roll(np.eye(3), k, axis=1) for k in range(3)])
corners = np.array([[0, np.sqrt(3)], [-1, 0], [1, 0]])
mixtures = np.array([(i, j, steps - i - j) for i in range(steps + 1) for j in range(steps + 1 - i)])
mixtures = mixtures / steps

_, axes = plt.subplots(1, 4, figsize=(11, 3), layout="constrained")
for t, ax in zip((0, 0.5, 0.85, 1.2), axes, strict=True):
    model = bo.models.permanent(np.ones((3, 3)) + t * np.eye(3))
    energy = [bo.paper.edge_free_energy(model, np.tensordot(m, shifts, 1)).value for m in mixtures]
    result = bo.solve(model)
    assert min(energy) >= -result.log_z_bethe - 1e-6
    assert np.allclose(result.marginals, np.tensordot(result.marginals[0], shifts, 1), atol=1e-6)
    assert np.allclose(result.marginals, np.eye(3), atol=1e-6) == (t >= 1)
    ax.tricontourf(*(mixtures @ corners).T, energy, levels=20, cmap="viridis_r")
    ax.plot(*result.marginals[0] @ corners, "r*", markersize=14, clip_on=False)
    ax.set_title(f"t = {t}" + (", at a vertex" if result.at_vertex else ""), pad=14)
    ax.set_aspect("equal")
    ax.set_axis_off()
plt.show()

# %% [markdown]
# ## The cone program
#
# $F$ is convex on doubly stochastic matrices, but CVXPY cannot see that, since the second sum alone
# is concave. So each step keeps some convex terms as exponential cones, and replaces the rest by a
# tangent.
#
# The obvious step keeps $\sum \beta \log \beta$. A better one first rewrites each row. If its
# largest marginal is $1 - s$ and the others are $z$, then $\sum z \log z - s \log s = \sum z
# \log(z / s)$. That conditional entropy is convex, so the most curved of the concave terms can stay
# in the program.

# %%
A = np.random.default_rng(0).lognormal(sigma=4, size=(12, 12))  # uneven, so near a vertex
beta = cp.Variable(A.shape)


def plain_entropy(b):
    """The cones, and the slope at b of the concave terms that are left."""
    return -cp.sum(cp.entr(beta)), 1 + np.log1p(-b)


def conditional_entropy(b):
    others = np.arange(len(b)) != b.argmax(axis=1)[:, None]
    s, rows = 1 - beta[~others], others.nonzero()[0]
    cones = cp.sum(cp.rel_entr(beta[others], s[rows])) - cp.sum(cp.entr(1 - s))
    return cones, others * (1 + np.log1p(-b * others))


def descend(split, steps=8):
    b = np.full(A.shape, 1 / len(A))
    for _ in range(steps):
        cones, slope = split(b)
        cost = cones + cp.vdot(slope - np.log(A), beta)
        margins = [cp.sum(beta, axis=0) == 1, cp.sum(beta, axis=1) == 1]
        cp.Problem(cp.Minimize(cost), margins).solve(solver=cp.CLARABEL)
        b = beta.value.clip(0, 1)
        yield np.sum(xlogy(b, b / A) - xlogy(1 - b, 1 - b))


# %% [markdown]
# Both have one cone for each cell, and both descend to $-\log Z_B$. `bo.solve` also weights its
# cones to match the Hessian of $F$, which makes each program a Newton step.

# %%
model = bo.models.permanent(A)
minimum = -bo.solve(model, tol=1e-11).log_z_bethe
history = bo.solve(model, warm_start=False, polish=False).history
values = {
    "plain entropies": [*descend(plain_entropy)],
    "conditional entropies": [*descend(conditional_entropy)],
    "bo.solve, from a cold start": [-row.value for row in history],
}
plain, conditional, weighted = errors = [np.abs(np.array(v) - minimum) for v in values.values()]
assert (np.diff(plain) < 0).all() and conditional[-1] < plain[-1] / 1000
assert weighted[:8].min() < conditional[-1]

_, ax = plt.subplots(layout="constrained")
for label, error in zip(values, errors, strict=True):
    ax.semilogy(np.arange(len(error)) + 1, error, "o-", label=label)
ax.set(xlabel="cone programs", ylabel=r"$F(\beta) + \log Z_B$")
ax.legend()
plt.show()

# %% [markdown]
# ## Message passing
#
# The sum-product algorithm reaches the same point with no solver. Theorem 23 of Huang and Vontobel
# says that it converges geometrically whenever a fixed point has positive messages. That needs one
# more assumption, a strict minimum. For the $2 \times 2$ matrix of ones, $F$ is constant and the
# uniform messages are a fixed point, yet from other starts the plain messages rotate for ever.
# Damping stops them.

# %%
runs = {
    "random 6 x 6": (rng.random((6, 6)), 0),
    "ones + 4 I, whose minimum just reaches a vertex": (np.ones((6, 6)) + 4 * np.eye(6), 0),
    "ones, 2 x 2": (np.ones((2, 2)), 0),
    "ones, 2 x 2, damped": (np.ones((2, 2)), 0.2),
}
_, (left, right) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
settled = []
for label, (matrix, damping) in runs.items():
    start = rng.normal(size=(2, matrix.size))
    results = bo.sweeps(bo.models.permanent(matrix), 40, damping=damping, warm_start=start)
    beliefs = np.array([result.marginals for result in results])
    changes = np.abs(np.diff(beliefs, axis=0)).max(axis=(1, 2))
    left.plot([result.messages.to_left[0] for result in results], ".-")
    right.semilogy(changes.clip(1e-16), ".-", label=label)
    settled.append(changes[-1] < 1e-7)
assert settled == [True, False, False, True]
left.set(xlabel="sweep", ylabel="log-message on the first edge")
right.set(xlabel="sweep", ylabel="largest change of a belief")
right.legend()
plt.show()

# %% [markdown]
# ## Exercises
#
# 1. Show that $F$ is linear on the $2 \times 2$ doubly stochastic matrices, so that
#    $Z_B = \max(ad, bc)$. Check it with `bo.solve`.
# 2. For $n \times n$ ones plus $t$ on the diagonal, find the $t$ at which the minimum reaches the
#    vertex. How sure of the identity is the exact answer there?
# 3. Leave out the slope in `plain_entropy`. One program then gives Sinkhorn's scaling of $A$. Is it
#    nearer to the exact marginals than Bethe's answer, or further?
# 4. Add `cp.trace(beta) >= 3` to the margins in `descend`, and compare with `bo.solve(model,
#    constraints=...)`.
