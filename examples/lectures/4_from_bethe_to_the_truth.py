# ---
# jupyter:
#   jupytext:
#     text_representation: {extension: .py, format_name: percent}
#   kernelspec: {display_name: Python 3, language: python, name: python3}
# ---

# %% [markdown]
# # Lecture 4: from Bethe to the truth
#
# The Bethe value is computed to eight digits, and it is still an approximation. We see where its
# marginals go wrong, bracket the true $Z$, and then reach the truth by sampling.

# %%
import sys

import matplotlib.pyplot as plt
import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import logsumexp

import betheopt as bo

QUICK = "--quick" in sys.argv
rng = np.random.default_rng(0)

# %% [markdown]
# ## When Bethe is good
#
# Sinkhorn's scaling also turns scores into a doubly stochastic matrix, as if the cells were
# independent. Bethe's allows for the competition within each row and column, and is several times
# closer to the true chances. Both get worse as the scores get sharper.


# %%
def sinkhorn(logs):
    for _ in range(200):
        logs = logs - logsumexp(logs, axis=2, keepdims=True)
        logs = logs - logsumexp(logs, axis=1, keepdims=True)
    return np.exp(logs)


n, count = (10, 8) if QUICK else (20, 20)
spreads, noise = [0.25, 0.5, 1, 2, 4], rng.normal(size=(count, n, n))
errors = {"Bethe": [], "Sinkhorn": []}
for spread in spreads:
    scores = spread * noise
    exact = bo.solve_many(log_weights=scores, verb=bo.exact, n_jobs=1, marginals=True).marginals
    bethe = bo.solve_many(log_weights=scores, verb=bo.spa).marginals
    for name, marginals in ("Bethe", bethe), ("Sinkhorn", sinkhorn(scores)):
        errors[name].append(np.abs(marginals - exact).sum(axis=2).mean() / 2)
assert all(2 * b < s for b, s in zip(errors["Bethe"], errors["Sinkhorn"], strict=True))

_, ax = plt.subplots(layout="constrained")
for name, curve in errors.items():
    ax.loglog(spreads, curve, "o-", label=name)
ax.minorticks_off()
ax.set_xticks(spreads, spreads)
ax.set(xlabel=f"standard deviation of the {n} x {n} scores", ylabel="total variation, per row")
ax.legend()
plt.show()

# %% [markdown]
# ## When it is not
#
# Match points in the plane with noisy copies of themselves. Each doubt is now between two or three
# neighbours, which is a short cycle, and on a single cycle the Bethe minimum is a vertex. So Bethe
# is too sure of itself.
#
# `bo.true_marginals` counts where that is cheap, and otherwise runs Markov chains. A step lets one
# row take another's column, whose row takes another, and so on until the cycle closes.

# %%
size = 60 if QUICK else 500
points = np.sqrt(size) * rng.random((size, 2))
copies = points + 0.3 * rng.normal(size=points.shape)
cloud = bo.models.permanent(log_weights=-cdist(points, copies, "sqeuclidean") / (2 * 0.3**2))
bethe, truth = bo.solve(cloud), bo.true_marginals(cloud, atol=0.01)
print(truth)

sure = bethe.marginals > 0.99
print(f"{sure.sum()} cells that Bethe puts above 0.99 average {truth.marginals[sure].mean():.2f}.")
assert truth.marginals[sure].mean() < 0.97 and truth.stderr.max() <= 0.01

shown = truth.marginals > 0.01
_, ax = plt.subplots(figsize=(5, 5), layout="constrained")
ax.errorbar(bethe.marginals[shown], truth.marginals[shown], 2 * truth.stderr[shown], fmt=".", ms=3)
ax.axline((0, 0), slope=1, color="k", linewidth=1)
ax.set(xlabel="Bethe marginal", ylabel="true marginal, with two standard errors")
plt.show()

# %% [markdown]
# ## The value itself
#
# Theorems bracket $\log Z$: Bethe from below, and from above the length of a code for the
# permutation. Within the bracket, a Gaussian integral around the Bethe point corrects the value,
# and importance sampling from that point estimates it without bias.

# %%
model = bo.models.permanent(rng.lognormal(size=(n, n)))
bracket, log_z = bo.bounds(model), bo.exact(model).log_z
corrected, estimate = bo.corrected(model), bo.estimate(model, rtol=0.02)
print(bracket, corrected, estimate, sep="\n")
assert bracket.lower < log_z < bracket.upper and abs(corrected.log_z - log_z) < 0.1
assert abs(estimate.log_z - log_z) < 4 * estimate.stderr

bo.plot.bounds(bracket, {"exact": log_z, "corrected": corrected, "estimate": estimate})
plt.show()

# %% [markdown]
# ## Exercises
#
# 1. For the matrix $[[0.6, 0.4], [0.5, 0.5]]$, work out the true and the Bethe marginals by hand.
# 2. Raise the cloud's noise from 0.3 to 1. Why does Bethe improve, though matching is harder?
# 3. Halve `atol`. How much longer should the chains run? Time it.
# 4. Run `bo.estimate` with 100 seeds. How often does `estimate.interval()` hold the exact value?
