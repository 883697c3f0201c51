# %% [markdown]
# # The Bethe permanent against the permanent
#
# For an n x n matrix, 1 <= Z / Z_B <= 2^(n/2). Blocks of 2 x 2 ones reach the upper end, but a
# dense matrix stays near sqrt(2 pi n / e).

# %%
import sys

import matplotlib.pyplot as plt
import numpy as np

import betheopt as bo

QUICK = "--quick" in sys.argv
rng = np.random.default_rng(0)
sizes = np.arange(2, 9 if QUICK else 21, 2)


def ratio(matrix):
    model = bo.models.permanent(matrix)
    return np.exp(bo.exact(model).log_z - bo.solve(model).log_z_bethe)


# %%
families = {
    "blocks of 2 x 2 ones": lambda n: np.kron(np.eye(n // 2), np.ones((2, 2))),
    "uniform entries": lambda n: rng.random((n, n)),
    "log-normal entries, sigma = 4": lambda n: rng.lognormal(sigma=4, size=(n, n)),
}
plt.fill_between(sizes, 1, 2 ** (sizes / 2), color="0.92", label="what the theorems allow")
plt.plot(sizes, np.sqrt(2 * np.pi * sizes / np.e), "k:", label=r"$\sqrt{2 \pi n / e}$")
for name, draw in families.items():
    plt.semilogy(sizes, [ratio(draw(n)) for n in sizes], "o", label=name)
plt.xticks(sizes)
plt.xlabel("n")
plt.ylabel("$Z / Z_B$")
plt.legend()
plt.show()
