# ---
# jupyter:
#   jupytext:
#     text_representation: {extension: .py, format_name: percent}
#   kernelspec: {display_name: Python 3, language: python, name: python3}
# ---

# %% [markdown]
# # Lecture 3: covers and attractive models
#
# In an *attractive* model, neighbours prefer to agree. Its Bethe problem is not convex, yet again
# $Z_B \le Z$. We follow Ruozzi's proof, which goes through graph covers, and end with his Figure 2.

# %%
import sys

import matplotlib.pyplot as plt
import numpy as np

import betheopt as bo

QUICK = "--quick" in sys.argv
rng = np.random.default_rng(0)

# %% [markdown]
# ## Covers
#
# An $M$-cover is $M$ copies of a model, rewired so that each copy of a factor still meets one copy
# of each of its variables. From close up it looks like the model, so messages cannot tell the two
# apart. A triangle has two double covers, up to relabelling.

# %%
triangle = bo.models.ising([(0, 1), (1, 2), (0, 2)], coupling=0.7, field=[0.2, -0.1, 0.3])
stay, cross = [0, 1], [1, 0]
drawn = {
    "the model": triangle,
    "two copies": bo.covers.cover(triangle, [stay, stay, stay]),
    "one link crossed": bo.covers.cover(triangle, [stay, stay, cross]),
}
_, axes = plt.subplots(1, 3, figsize=(11, 3.8), layout="constrained")
for ax, (title, cover) in zip(axes, drawn.items(), strict=True):
    bo.plot.factor_graph(cover, ax, base=triangle)
    ax.set_title(f"{title}: log Z = {bo.exact(cover).log_z:.3f}")
plt.show()

# %% [markdown]
# ## Sorting the copies
#
# Take any configuration of a cover, and sort the $M$ values of each variable. That gives $M$
# configurations $z^1 \ge \dots \ge z^M$ of the model. An attractive factor gains when large values
# meet large ones, so the cover's configuration weighs at most $\prod_i f(z^i)$.

# %%
cover = bo.covers.random_cover(triangle, 4, rng)
configurations = rng.integers(2, size=(60 if QUICK else 400, 12))
print(configurations[1].reshape(4, 3), bo.covers.sorted_vectors(configurations[1], 4), sep="\n\n")

before = np.array([cover.log_weight(x) for x in configurations])
after = [sum(map(triangle.log_weight, bo.covers.sorted_vectors(x, 4))) for x in configurations]
assert (before <= np.array(after) + 1e-12).all()

_, ax = plt.subplots(layout="constrained")
ax.plot(before, after, ".")
ax.axline((0, 0), slope=1, color="k", linewidth=1)
ax.set(xlabel="log-weight in the cover", ylabel=r"$\sum_i \log f(z^i)$")
plt.show()

# %% [markdown]
# Many configurations sort to the same $z$, so we cannot just add these inequalities up. Ruozzi's
# correlation inequality (Theorem 3.2) says that the sums obey them all the same: $Z(H) \le Z^M$
# for every cover $H$.
#
# ## From $Z$ to $Z_B$
#
# Vontobel showed that the mean of $Z(H)$ over all $M$-covers grows as $Z_B^M$. Its $M$-th root
# $Z_{B,M}$ starts at $Z$ and tends to $Z_B$, which is therefore at most $Z$. One repelling edge
# can turn that round.

# %%
edges = [(0, 1), (0, 2), (0, 3), (1, 2), (2, 3)]
degrees = range(1, 5 if QUICK else 25)
_, ax = plt.subplots(layout="constrained")
for label, chord in (("attractive", 0.8), ("frustrated", -0.8)):
    model = bo.models.ising(edges, [0.5, chord, 0.3, 0.6, 0.7], [0.1, -0.2, 0.3, 0])
    values = [bo.covers.degree_m_bethe(model, degree).log_z for degree in degrees]
    (line,) = ax.plot(degrees, values, "o-", label=label)
    bethe = bo.solve(model).log_z_bethe
    assert abs(values[0] - bo.exact(model).log_z) < 1e-9
    assert 0 < np.sign(chord) * (values[-1] - bethe) < abs(values[0] - bethe)
    ax.axhline(bethe, color=line.get_color(), linestyle="--")
ax.set(xlabel="degree M", ylabel=r"$\log Z_{B,M}$", title="Covers lead from Z to $Z_B$ (dashed)")
ax.legend()
plt.show()

# %% [markdown]
# ## Continuous variables: Figure 2
#
# The proof carries over to integrals. Take $f(x) = \exp(-\sum_i |x_i|^3 + c \sum_{i<j} x_i x_j)$ on
# a triangle, which is attractive for $c \ge 0$.
#
# Ruozzi states that $Z_B \le Z_{EP}$, since expectation propagation (EP) asks beliefs to agree in
# two moments only. Our EP value lies *below* $Z_B$. It is the value at EP's fixed point, where each
# variable's belief is restricted to be Gaussian, and no maximum over a larger set.


# %%
def cubic(c):
    wells = [[0], [1], [2]], lambda x: -(np.abs(x) ** 3)
    pairs = [(0, 1), (0, 2), (1, 2)], lambda x, y: c * x * y
    return bo.ContinuousModel([(-np.inf, np.inf)] * 3, [wells, pairs])


couplings = np.linspace(-1, 1, 2) if QUICK else np.linspace(-1.5, 2.25, 16)
models = [cubic(c) for c in couplings]
curves = {
    "exact": [bo.exact(model, accuracy=1e-3).log_z for model in models],
    "Bethe": [bo.solve(model).log_z_bethe for model in models],
    "expectation propagation": [bo.graphs.expectation_propagation(model).log_z for model in models],
    "Bethe, Gaussian beliefs": [bo.graphs.gaussian_bethe(model).log_z for model in models],
}
exact, bethe, propagated, gaussian = map(np.array, curves.values())
assert (bethe < exact + 1e-3)[couplings >= 0].all()
assert bethe[0] > exact[0]  # With repulsion it is no bound.
assert (gaussian < bethe).all() and propagated[-1] < bethe[-1]

_, ax = plt.subplots(layout="constrained")
for (label, values), style in zip(curves.items(), ["k-", "o-", "--", ":"], strict=True):
    ax.plot(couplings, values, style, label=label, markersize=4)
ax.axvspan(0, couplings[-1], color="0.94", label="attractive")
ax.set(xlabel="coupling c", ylabel="log Z", title="Bethe is a lower bound where c ≥ 0")
ax.legend()
plt.show()

# %% [markdown]
# ## Exercises
#
# 1. Make every coupling of the triangle negative. Which double cover now has $Z(H) > Z^2$, and why?
# 2. Show that every cover of a tree is $M$ separate copies of it, and conclude that $Z_B = Z$.
# 3. For the $2 \times 2$ permanent of ones, show that $Z_{B,M}^M = M + 1$. Check it with
#    `bo.covers.degree_m_bethe`.
# 4. Find a positive definite $3 \times 3$ precision matrix with `bo.graphs.walk_radius` above 1,
#    and a double cover of it that has no finite integral.
