# %% [markdown]
# # From bids to a drawn assignment of reviewers
#
# Each paper needs three reviewers, and each reviewer takes at most six papers. If the best
# assignment were always chosen, a reviewer could bid so as to be sure of a friend's paper. So the
# conference draws its assignment at random, and caps the chance of every pair (Jecmen et al. 2020).

# %%
import sys

import matplotlib.pyplot as plt
import numpy as np

import betheopt as bo

QUICK = "--quick" in sys.argv
papers, reviewers = (24, 20) if QUICK else (300, 240)
rng = np.random.default_rng(0)
topics, interests = (rng.dirichlet(np.full(8, 0.3), count) for count in (papers, reviewers))
liking = topics @ interests.T * rng.lognormal(sigma=0.7, size=(papers, reviewers))
bids = np.select([liking > q for q in np.quantile(liking, [0.97, 0.9])], [1, 0.5], 0.25)
conflict = rng.random(bids.shape) < 0.02

# Larger log-weights favour quality, and smaller ones randomness.
scores = np.where(conflict, -np.inf, 40 * bids)
model = bo.models.assignment(log_weights=scores, rows=3, cols=(0, 6))
best = np.vdot(bids, bo.polytope.max_weight_base(model))

# %% [markdown]
# A cap is a constraint on the marginals. The lower it is, the more quality it costs.

# %%
caps = [0.25, 0.5, 1] if QUICK else [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.8, 1]
chances = {cap: bo.solve(model, constraints=lambda b, c=cap: [b <= c]).marginals for cap in caps}
quality = np.array([np.vdot(bids, beta) / best for beta in chances.values()])
assert (np.diff(quality) > 0).all() and 0.98 < quality[-1] <= 1

# %% [markdown]
# A lottery turns the chances into assignments. Every draw obeys the loads and the conflicts, and
# each pair comes up exactly as often as its chance says. The conference would use the first.

# %%
beta = chances[0.5]
draws = np.asarray(bo.polytope.lottery(model, beta, size=200, rng=rng).configurations)
for paper in range(3):
    print(f"Paper {paper} goes to reviewers {np.flatnonzero(draws[0, paper]).tolist()}.")

assert (draws.sum(axis=2) == 3).all() and draws.sum(axis=1).max() <= 6
assert not draws[:, conflict].any() and beta.max() < 0.5 + 1e-6
assert np.abs(draws.mean(axis=0) - beta).max() < 5 * np.sqrt(0.25 / len(draws))

# %%
_, (curve, cells) = plt.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
curve.plot(caps, quality, "o-", label="expected")
drawn = np.tensordot(draws, bids) / best
curve.plot(np.full(len(drawn), 0.5), drawn, "_", color="C1", markersize=16, label="drawn")
curve.set(xlabel="cap on the chance of any pair", ylabel="total bid / the best possible")
curve.legend()
cells.plot(beta[beta > 1e-3], draws.mean(axis=0)[beta > 1e-3], ".", markersize=2, alpha=0.4)
cells.axline((0, 0), slope=1, color="k", linewidth=1)
cells.set(xlabel="chance of a pair, with the cap 0.5", ylabel=f"its share of {len(draws)} draws")
plt.show()
