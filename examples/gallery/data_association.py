# %% [markdown]
# # Data association: Bethe, the truth, and a side constraint
#
# Each track explains at most one detection. A track may be missed, and a detection may be clutter.
# The two tracks on the left are crossing, and there Bethe is far surer than it should be.

# %%
import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
from scipy.spatial.distance import cdist

import betheopt as bo

rng = np.random.default_rng(3)
tracks = np.array([[0, 0.9], [0.3, 0.3], [1.8, -0.3], [2.4, 1], [3.6, 0], [3.9, 1.6], [4.8, 0.7]])
hidden = tracks[:, 0] > 3
echoes = np.array([[-0.3, 0.55], [0.65, 0.65], [1.9, -0.8], [2.2, 1.5]])
detections = np.vstack([echoes, rng.uniform([2.5, -0.5], [5, 2], size=(4, 2))])

variance, detection_rate, clutter_density = 0.3, 0.95, 0.1
density = np.exp(-cdist(tracks, detections, "sqeuclidean") / (2 * variance)) / (
    2 * np.pi * variance
)
model = bo.models.matching(
    detection_rate * density, unmatched_rows=1 - detection_rate, unmatched_cols=clutter_density
)
bethe, true = bo.solve(model).marginals, bo.true_marginals(model).marginals
print(f"Track 0 made detection 0: {bethe[0, 0]:.2f} by Bethe, and {true[0, 0]:.2f} in truth.")
assert bethe[0, 0] > true[0, 0] + 0.15

# %% [markdown]
# A second sensor reports that the three tracks on the right are hidden, and return half a detection
# between them on average. Message passing cannot use that report, but the free energy can.

# %%
beta = model.variable()
report = cp.sum(beta[hidden]) <= 0.5
problem = cp.Problem(cp.Minimize(bo.free_energy(model, beta)), [report])
problem.solve(method="bethe")
print(f"{problem.status}, with a gap of {problem.solver_stats.extra_stats['gap']:.0e}")
print(f"The report divides the hidden tracks' likelihoods by {np.exp(report.dual_value):.0f}.")

discount = np.exp(-report.dual_value * hidden)[:, None]
discounted = bo.solve(model.with_weights(detection_rate * density * discount)).marginals
assert bethe[hidden].sum() > 2 and np.isclose(beta.value[hidden].sum(), 0.5)
assert np.allclose(discounted, beta.value, atol=1e-3)

# %%
panels = {"Bethe": bethe, "The truth": true, "Bethe, if hidden tracks are rarely seen": beta.value}
figure, axes = plt.subplots(1, 3, figsize=(12, 3), sharey=True, layout="constrained")
for ax, (title, chances) in zip(axes, panels.items(), strict=True):
    for (track, detection), chance in np.ndenumerate(chances):
        ends = np.transpose([tracks[track], detections[detection]])
        ax.plot(*ends, color="0.3", linewidth=6 * chance, alpha=chance**0.3, zorder=0)
    ax.scatter(*tracks[~hidden].T, s=90, marker="s", color="C0", label="track")
    ax.scatter(*tracks[hidden].T, s=90, marker="s", color="C9", label="hidden track")
    clutter = 1 - chances.sum(axis=0)
    dots = ax.scatter(
        *detections.T, s=90, c=clutter, cmap="Oranges", vmin=0, vmax=1, ec="k", label="detection"
    )
    ax.set(title=title, aspect="equal", xticks=[], yticks=[])
figure.colorbar(dots, ax=axes, label="chance of clutter", shrink=0.7)
figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
figure.suptitle("Line width is the chance that a track made a detection")
plt.show()
