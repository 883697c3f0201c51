# %% [markdown]
# # Record linkage, where Bethe is as good as a long chain
#
# Two files list the same people by first name, surname and year of birth, and each entry of the
# second may be wrong. Agreement on a rare value is strong evidence of a link, and on a common one
# weak (Fellegi and Sunter 1969). A record has at most one partner, so the links form a matching.

# %%
import sys

import matplotlib.pyplot as plt
import numpy as np
import scipy.sparse as sp

import betheopt as bo

people, typos = 400 if "--quick" in sys.argv else 5000, 0.3
rng = np.random.default_rng(0)
frequencies = [1 / np.arange(8, 8 + kinds) for kinds in (people // 8, people // 2)] + [np.ones(70)]
frequencies = [shares / shares.sum() for shares in frequencies]


def random_file():
    return np.array([rng.choice(len(shares), people, p=shares) for shares in frequencies])


first = random_file()
second = np.where(rng.random(first.shape) < typos, random_file(), first)

# Only pairs that share a name are compared. A fifth of each file might have no partner.
rows, cols = np.nonzero((first[:2, :, None] == second[:2, None]).any(axis=0))
odds = 0.8 / (0.2**2 * people)
for a, b, shares in zip(first[:, rows], second[:, cols], frequencies, strict=True):
    odds *= typos + (1 - typos) * (a == b) / shares[b]
model = bo.models.matching(sp.csr_array((odds, (rows, cols)), shape=(people, people)))

# %% [markdown]
# Each record has many weak rivals, so the graph has few tight cycles. That is where Bethe is right.
# Taking each pair on its own, with no matching, is what goes wrong.

# %%
true = bo.true_marginals(model, atol=0.02)
print(true)
truth = true.marginals[rows, cols]
guesses = {"Each pair on its own": odds / (1 + odds), "Bethe": bo.spa(model).marginals[rows, cols]}
errors = {name: np.abs(guess - truth).sum() / people for name, guess in guesses.items()}
for name, guess in guesses.items():
    links, right = (guess > 0.5).sum(), (rows == cols)[guess > 0.5].sum()
    print(f"{name}: {links:,} links, {right:,} right; a record's error is {errors[name]:.3f}")
noise = true.stderr.multiply(true.marginals > 0).sum() / people
print(f"The chain's own standard errors add up to {noise:.3f} for a record.")
assert errors["Bethe"] < 1.5 * noise < errors["Each pair on its own"] / 5

# %%
figure, axes = plt.subplots(1, 2, figsize=(8, 4), sharey=True, layout="constrained")
for ax, (name, guess) in zip(axes, guesses.items(), strict=True):
    ax.plot(guess, truth, ".", markersize=2, alpha=0.3, rasterized=True)
    ax.axline((0, 0), slope=1, color="0.3", linewidth=1)
    ax.set(xlabel=name, aspect="equal")
axes[0].set_ylabel("True chance of the link")
plt.show()
