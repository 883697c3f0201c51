# ---
# jupyter:
#   jupytext:
#     text_representation: {extension: .py, format_name: percent}
#   kernelspec: {display_name: Python 3, language: python, name: python3}
# ---

# %% [markdown]
# # Lecture 2: stability, matroids and the dual
#
# What makes the Bethe permanent convex, and a lower bound? Huang and Vontobel's answer is that the
# polynomial of every row and column is *real stable*: it has no root at which all the variables
# have a positive imaginary part. Any other such polynomial can take a row's place.

# %%
import sys

import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import sympy

import betheopt as bo

QUICK = "--quick" in sys.argv
rng = np.random.default_rng(0)

# %% [markdown]
# ## A model is two lists of polynomials
#
# Each node lists the sets of edges that it may take, as monomials. Here the left node takes a
# spanning tree of a square with a diagonal, and the right nodes take one red edge and two blue
# ones. $Z$ sums over the monomials that the two sides' products share.

# %%
tree = bo.SpanningTree(range(5), [(0, 1), (1, 2), (2, 3), (3, 0), (0, 2)])
model = bo.StableModel([tree], [bo.Cardinality([0, 2], 1), bo.Cardinality([1, 3, 4], 2)])
left, right = model.polynomials()
print(left, right, sep="\n")

p, q = (set(sympy.expand(sympy.prod(side)).args) for side in (left, right))
assert len(p & q) == bo.exact(model).count

# %% [markdown]
# ## Stability is competition
#
# A multi-affine $p$ is real stable if and only if every Rayleigh difference $\partial_i p\,
# \partial_j p - p\, \partial_i \partial_j p$ is nonnegative at all real points (Brändén). At
# positive points that says that taking one edge makes another less likely. For a spanning tree
# each difference is a square.

# %%
(trees,) = left
x, y, *_ = sorted(trees.free_symbols, key=str)
difference = sympy.factor(trees.diff(x) * trees.diff(y) - trees * trees.diff(x, y))
print(difference)
assert all(power % 2 == 0 for _, power in sympy.factor_list(difference)[1])

# %% [markdown]
# Edges that come only in pairs help each other. Their sets are not the bases of a matroid, as a
# stable polynomial's must be, and the package refuses them.

# %%
a, b, c, d = sympy.symbols("a b c d")
try:
    bo.StableModel.from_polynomials([a * b + c * d], [(a + c) * (b + d)])
except bo.ModelError as error:
    print(error)

# %% [markdown]
# ## The polytope
#
# With a matroid on each side, Edmonds' intersection theorem says that beliefs which suit both sides
# are a mixture of valid configurations (Theorem 8). For permutations that is Birkhoff's theorem.
# Here are the Bethe marginals of trees that repeat no colour, as such a mixture.

# %%
graph = nx.wheel_graph(6)
colours = np.arange(10) % 6
rainbow = bo.models.rainbow_spanning_trees(graph, colours, rng.uniform(1, 3, 10))
marginals = bo.solve(rainbow).marginals
mixture = bo.polytope.decompose(rainbow, marginals)
assert len(mixture) <= bo.polytope.dimension(rainbow) + 1
assert all(
    np.isclose(sum(w * x[e] for w, x in mixture), marginals[e], atol=1e-6) for e in marginals
)

panels = [("marginals =", marginals), *((f"{w:.2f} × this, +", x) for w, x in mixture)]
places = nx.circular_layout(range(1, 6)) | {0: (0, 0)}
_, axes = plt.subplots(1, 5, figsize=(11, 2.6), layout="constrained")
for ax, (title, uses) in zip(axes, panels, strict=False):
    widths = [6 * uses[edge] for edge in graph.edges]
    nx.draw(graph, places, ax, width=widths, edge_color=plt.cm.tab10(colours), node_size=30)
    ax.set(title=title, aspect="equal")
plt.show()

# %% [markdown]
# ## The dual
#
# The free energy is a maximum, over two arrays $L$ and $R$, of a function that is concave in them
# and convex in the marginals (Theorems 14 and 15). A maximum of convex functions is convex, and
# that is the proof. Here is a slice through the saddle point, along one direction of each.

# %%
model = bo.models.permanent([[1, 2, 2], [2, 1, 3], [3, 2, 2]])
result = bo.solve(model, method="dual")
beta, L, R = result.saddle
swap = np.array([[1, -1, 0], [-1, 1, 0], [0, 0, 0]])  # keeps every margin
s, t = np.meshgrid(*(np.linspace(-end, end, 9 if QUICK else 41) for end in (0.1, 0.4)))


@np.vectorize
def objective(s, t):
    return bo.paper.dual_objective(model, beta + s * swap, L + t * swap, R - t * swap).value


values = objective(s, t)
middle = len(values) // 2
assert np.isclose(values[middle, middle], -result.log_z_bethe)
assert values[middle].argmin() == values[:, middle].argmax() == middle
assert (np.diff(values, 2, axis=1) > 0).all() and (np.diff(values, 2, axis=0) < 0).all()

ax = plt.figure().add_subplot(projection="3d", computed_zorder=False)
ax.plot_surface(s, t, values, cmap="coolwarm")
ax.scatter(0, 0, -result.log_z_bethe, color="k", label=r"the saddle, at $-\log Z_B$")
ax.set(xlabel=r"step in $\beta$", ylabel="step in (L, R)")
ax.legend()
plt.show()

# %% [markdown]
# ## The lower bound
#
# Stability also gives $Z_B \le Z$ (Theorem 11). The paper's Example 24 shows it on weighted 0/1
# tables with all margins 2 and uniform random weights.

# %%
_, axes = plt.subplots(1, 2, figsize=(9, 4.2), layout="constrained")
for n, ax in zip((6, 7), axes, strict=True):
    table = bo.models.contingency_table([2] * n, [2] * n)
    weights = rng.random((30 if QUICK else 3000, n, n))
    bethe = np.exp([result.log_z_bethe for result in bo.solve_many(weights, like=table)])
    true = np.exp([result.log_z for result in bo.solve_many(weights, bo.exact, like=table)])
    ratios = true / bethe
    assert ratios.min() > 1 and np.corrcoef(np.log(true), np.log(bethe))[0, 1] > 0.99
    ax.loglog(true, bethe, ".", markersize=3)
    ax.loglog(np.sort(true), np.sort(true), "k", linewidth=1, label="$Z_B = Z$")
    title = f"{n} x {n}: $Z / Z_B$ from {ratios.min():.2f} to {ratios.max():.2f}"
    ax.set(xlabel="$Z$", ylabel="$Z_B$", title=title)
    ax.legend()
plt.show()

# %% [markdown]
# ## Exercises
#
# 1. For which $t > 0$ is $ab + ac + ad + bc + bd + t\, cd$ real stable? Guess with
#    `from_polynomials`, and then prove it from a Rayleigh difference.
# 2. Give the rainbow trees a point with the right totals that lies outside their polytope. Which
#    rank inequality does `bo.polytope.violated_inequality` name?
# 3. Solve `bo.paper.dual_program(model, beta)` for a few `beta`, and compare its value with
#    `bo.paper.edge_free_energy`.
# 4. Join `bo.Table` nodes that are not stable, with `check=False`, into a model with $Z_B > Z$.
