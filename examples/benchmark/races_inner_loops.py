"""Many small calls, against what trackers and learners use now."""

from functools import cache, partial

import numpy as np
from harness import Input, Race, agree, best
from inputs import MISS, scene

import betheopt as bo

SCENES, SINKHORN_SWEEPS = 20, 20


def scenes(tracks, density):
    return Input(lambda n: ([scene(n, density, seed) for seed in range(SCENES)],), tracks, 6)


def association(verb, scenes):
    return np.concatenate([verb(bo.models.matching(one, MISS)).marginals.ravel() for one in scenes])


def ehm2(scenes):
    """The peer's time leaves out the making of its two matrices."""
    from pyehm.core import EHM2

    likelihoods = [np.column_stack([np.full(len(one), MISS), one]) for one in scenes]
    inputs = [((one > 0).astype(np.int32), one) for one in likelihoods]
    return best(lambda: np.concatenate([EHM2().run(*pair)[:, 1:].ravel() for pair in inputs]))


def loopy_association(scenes):
    """Williams and Lau's messages, until none changes by a thousandth. There is no certificate."""
    found = []
    for likelihoods in scenes:
        ratios, to_tracks, change = likelihoods / MISS, np.ones(likelihoods.shape), np.inf
        while change > 1e-3:
            terms = ratios * to_tracks
            to_detections = ratios / (1 + terms.sum(axis=1, keepdims=True) - terms)
            last, to_tracks = to_tracks, 1 / (1 + to_detections.sum(axis=0) - to_detections)
            change = np.abs(np.log(to_tracks / last)).max()
        terms = ratios * to_tracks
        found.append(terms / (1 + terms.sum(axis=1, keepdims=True)))
    return np.concatenate([chances.ravel() for chances in found])


def our_stack(scores):
    return bo.solve_many(log_weights=scores, verb=bo.spa).marginals.sum(axis=1)


@cache
def sinkhorn_layer():
    import jax

    def sweep(_, logs):
        logs -= jax.nn.logsumexp(logs, axis=2, keepdims=True)
        return logs - jax.nn.logsumexp(logs, axis=1, keepdims=True)

    return jax.jit(lambda logs: jax.numpy.exp(jax.lax.fori_loop(0, SINKHORN_SWEEPS, sweep, logs)))


def jax_sinkhorn(scores):
    """Sinkhorn's marginals are other numbers, so only their column sums are compared."""
    import jax

    on_device = jax.numpy.asarray(scores)
    return best(lambda: np.asarray(sinkhorn_layer()(on_device)).sum(axis=1))


def scores(count, rows, spread):
    def make(count):
        rng = np.random.default_rng(0)
        return spread * rng.normal(size=(count, rows, rows)), rng.normal(size=(count, rows, rows))

    return Input(make, count, 4)


def training_step(layer, scores, slopes):
    """Forward and backward in float32. The columns' sums show that the marginals are balanced."""
    import torch

    layer = getattr(bo.torch, layer) if isinstance(layer, str) else layer
    w, slopes = (torch.tensor(x, dtype=torch.float32) for x in (scores, slopes))

    def step():
        marginals = layer(w.requires_grad_())
        torch.autograd.grad(marginals, w, slopes)
        return marginals.detach().sum(dim=1).numpy()

    return best(step)


def sinkhorn_by_softmax(logs):
    for _ in range(SINKHORN_SWEEPS):
        logs = logs.log_softmax(dim=2).log_softmax(dim=1)
    return logs.exp()


def sinkhorn_by_logsumexp(logs):
    for _ in range(SINKHORN_SWEEPS):
        logs = logs - logs.logsumexp(dim=2, keepdim=True)
        logs = logs - logs.logsumexp(dim=1, keepdim=True)
    return logs.exp()


def races():
    ours, peer = partial(association, bo.spa), {"loopy association in NumPy": loopy_association}
    for tracks in 6, 30:
        job = f"spa, {SCENES} scenes of {tracks} tracks"
        yield Race(job, scenes(tracks, 0.1), ours, peer, 2, agree(1e-2))
    ours = partial(association, partial(bo.exact, marginals=True))
    for tracks, density in (6, 0.1), (6, 0.3), (30, 0.1):
        job = f"exact marginals, {SCENES} scenes of {tracks} tracks at density {density}"
        yield Race(job, scenes(tracks, density), ours, {"pyehm": ehm2}, 2)
    stack = Input(lambda count: (np.random.default_rng(0).normal(size=(count, 20, 20)),), 256, 4)
    peer = {f"{SINKHORN_SWEEPS} Sinkhorn sweeps in JAX": jax_sinkhorn}
    yield Race("solve_many, 256 matrices of 20 x 20", stack, our_stack, peer, 2)
    forms = {"logsumexp": sinkhorn_by_logsumexp, "log_softmax": sinkhorn_by_softmax}
    peers = {
        f"{SINKHORN_SWEEPS} Sinkhorn sweeps by PyTorch's {name}": partial(training_step, form)
        for name, form in forms.items()
    }
    job = "exact layer, forward and backward, 256 matrices of 8 x 8"
    yield Race(job, scores(256, 8, 1), partial(training_step, "true_marginals"), peers, 2)
    for spread in 5, 10:
        job = f"Bethe layer, forward and backward, 64 matrices of 50 x 50, scores {spread} N(0, 1)"
        yield Race(job, scores(64, 50, spread), partial(training_step, "marginals"), peers, 1)
