# %% [markdown]
# # Training a matching layer: exact, Bethe or Sinkhorn?
#
# Each example has n workers and n jobs with features, and a permutation drawn with probability
# proportional to exp(Σ score), where score = worker' A job. We learn A in PyTorch by maximum
# likelihood, with three layers for log Z. The data are varied in one run, and nearly determined by
# the features in the other. Each layer is judged by its error in A, and by the log-loss of its own
# marginals on new examples.

# %%
import sys
from importlib.util import find_spec

import matplotlib.pyplot as plt
import numpy as np

import betheopt as bo

n, count = (6, 300) if "--quick" in sys.argv else (10, 1000)
rng = np.random.default_rng(0)


def examples(a):
    """Features and exact draws. Each worker's job is drawn given those of the earlier ones."""
    workers, jobs = torch.from_numpy(rng.normal(size=(2, count, n, 2)))
    scores, chosen = workers @ a @ jobs.mT, torch.zeros(count, n, n, dtype=bool)
    for row in range(n):
        noise = torch.from_numpy(rng.gumbel(size=(count, n)))
        logs = bo.torch.true_marginals(scores, log=True)[:, row]
        chosen[range(count), row, (logs + noise).argmax(dim=1)] = True
        scores[:, row][~chosen[:, row]] = -torch.inf
    return workers, jobs, chosen


def sinkhorn_log_z(scores):
    """max <scores, P> + entropy(P) over the doubly stochastic P. Its gradient is the best P."""
    logs = scores.detach()
    for _ in range(50):
        logs = logs.log_softmax(dim=2).log_softmax(dim=1)
    return (logs.exp() * (scores - logs)).sum(dim=(1, 2))


def train(log_z, workers, jobs, chosen):
    a = torch.zeros(2, 2, dtype=torch.float64, requires_grad=True)
    optimiser = torch.optim.LBFGS([a], max_iter=15, line_search_fn="strong_wolfe")

    def loss():
        scores = workers @ a @ jobs.mT
        value = (log_z(scores).sum() - scores[chosen].sum()) / (count * n)
        (a.grad,) = torch.autograd.grad(value, a)
        return value.detach()

    optimiser.step(loss)
    return a.detach()


def compare(truth, layers):
    """For each layer, the size of its A relative to the truth, and its log-loss."""
    training, (workers, jobs, chosen) = examples(truth), examples(truth)
    sizes, losses = {}, {}
    for name, log_z in layers.items():
        a = train(log_z, *training)
        scores = (workers @ a @ jobs.mT).requires_grad_()
        (marginals,) = torch.autograd.grad(log_z(scores).sum(), scores)
        sizes[name] = float(a.norm() / truth.norm())
        losses[name] = float(-marginals[chosen].log().mean())
        print(f"{name:>8}: |A| is {sizes[name]:.2f} of the truth, log-loss {losses[name]:.3f}")
    return sizes, losses


# %%
if find_spec("torch"):
    import torch

    layers = {"exact": bo.torch.log_z, "Bethe": bo.torch.log_z_bethe, "Sinkhorn": sinkhorn_log_z}
    truth = torch.tensor([[0.8, -0.4], [0.3, 0.6]], dtype=torch.float64)
    print("Varied data")
    varied, _ = compare(truth, layers)
    print("Sharp data")
    sharp, losses = compare(8 * truth, layers)

    # The exact layer always recovers A. So does Bethe's on varied data, where Sinkhorn's does not.
    assert max(abs(size - 1) for size in (varied["exact"], sharp["exact"], varied["Bethe"])) < 0.07
    assert varied["Sinkhorn"] > 1.15
    # On sharp data the Bethe marginals are overconfident, and Sinkhorn's predict better.
    assert sharp["Bethe"] < 0.93 and sharp["Sinkhorn"] > 1.5
    assert losses["exact"] < losses["Sinkhorn"] < losses["Bethe"]

    for sizes, label in (varied, "varied data"), (sharp, "sharp data"):
        plt.plot(list(sizes), list(sizes.values()), "o", label=label)
    plt.axhline(1, color="black")
    plt.ylabel("learned |A| / true |A|")
    plt.legend()
    plt.show()
else:
    print("This example needs PyTorch: pip install 'betheopt[torch]'")
