# %% [markdown]
# # One step, written out in plain CVXPY
#
# For a permanent, F = sum of beta log(beta / A) - (1 - beta) log(1 - beta). It is convex on doubly
# stochastic matrices, but CVXPY cannot see that: the second term alone is concave. So each step
# replaces that term by its tangent, and what is left is one exponential cone for each entry.

# %%
import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np

import betheopt as bo

A = np.random.default_rng(0).random((8, 8))

beta, t = cp.Variable(A.shape), cp.Variable(A.shape)
tangent = cp.Parameter(A.shape, value=np.zeros(A.shape))
step = cp.Problem(
    cp.Minimize(cp.sum(t) + cp.vdot(tangent - np.log(A), beta)),
    [
        cp.ExpCone(-t, beta, np.ones(A.shape)),  # beta exp(-t / beta) <= 1: t >= beta log beta
        cp.sum(beta, axis=0) == 1,
        cp.sum(beta, axis=1) == 1,
    ],
)

# %% [markdown]
# The first step, with no tangent, is Sinkhorn scaling. The steps then descend to -log Z_B.

# %%
minimum = -bo.solve(bo.models.permanent(A), tol=1e-12).log_z_bethe
errors = []
for _ in range(6):
    step.solve(solver=cp.CLARABEL)
    b = beta.value
    errors.append(np.sum(b * np.log(b / A) - (1 - b) * np.log(1 - b)) - minimum)
    tangent.value = np.log(1 - b) + 1

plt.semilogy(range(1, 7), np.abs(errors), "o-")
plt.xlabel("cone programs")
plt.ylabel(r"$F(\beta) + \log Z_B$")
plt.show()
