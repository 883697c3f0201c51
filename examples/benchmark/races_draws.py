"""Races for true marginals, and for draws: a permutation, a k-DPP, and null tables."""

import shutil
import subprocess
from functools import partial

import numpy as np
import plain_chains
import scipy.sparse as sp
from harness import Input, Race, Timed, agree, once

import betheopt as bo

# vegan's own chain, with 30 trades for each row between two draws.
CURVEBALL = """
table <- as.matrix(read.table(file("stdin")))
null <- vegan::nullmodel(table, "curveball")
seconds <- system.time(draws <- simulate(null, 20, thin = 30 * nrow(table)))[["elapsed"]]
cat(seconds, sum(draws))
"""


def spectral_k_dpp(kernel, k=15, tuned=False):
    """The spectral sampler. It orthonormalises after each item or, if `tuned`, only projects."""
    rng, (values, vectors) = np.random.default_rng(0), np.linalg.eigh(kernel)
    sums = np.ones((k + 1, len(values) + 1))
    for count in range(1, k + 1):
        sums[count] = np.append(0, np.cumsum(values * sums[count - 1, :-1]))
    modes = []
    for mode in range(len(values) - 1, -1, -1):
        left = k - len(modes)
        if left and rng.random() < values[mode] * sums[left - 1, mode] / sums[left, mode + 1]:
            modes.append(mode)
    frame, items = vectors[:, modes], []
    for _ in range(k):
        chances = np.square(frame).sum(axis=1)
        items.append(rng.choice(len(chances), p=chances / chances.sum()))
        row = frame[items[-1]]
        if tuned:
            frame = frame - np.outer(frame @ row, row / (row @ row))
        else:
            pivot = np.abs(row).argmax()
            frame = frame - np.outer(frame[:, pivot], row / row[pivot])
            frame = np.linalg.qr(np.delete(frame, pivot, axis=1))[0]
    return len(set(items))


def curveball(table):
    if not shutil.which("Rscript"):
        raise ModuleNotFoundError("curveball needs R with vegan")
    text = "\n".join(" ".join(map(str, row)) for row in table.tolist())
    run = subprocess.run(["Rscript", "-e", CURVEBALL], input=text, capture_output=True, text=True)
    if run.returncode:
        raise ModuleNotFoundError("curveball needs R with vegan")
    return Timed(*map(float, run.stdout.split()))


def permutation(logs):
    return bo.sample(bo.models.permanent(log_weights=logs), 1)[0].sum()


def spa(logs):
    return bo.spa(bo.models.permanent(log_weights=logs)).marginals.sum()


def similarities(n):
    points = np.random.default_rng(0).normal(size=(n, 5))
    return (np.exp(-np.square(points[:, None] - points).sum(axis=2) / 5),)


def summary(kernel):
    return sum(bo.sample(bo.models.partition_dpp(kernel=kernel, quotas=15), 1)[0].values())


def presences(n):
    return ((np.random.default_rng(0).random((n, n)) < 0.01).astype(int),)


def tables(table):
    return sum(draw.sum() for draw in bo.sample(bo.models.fixed_margins(table), 20))


def uneven(n):
    odds = np.outer(*np.random.default_rng(0).lognormal(size=(2, n)))
    odds *= 12 / n / odds.mean()
    return ((np.random.default_rng(1).random((n, n)) < odds / (1 + odds)).astype(int),)


def null_tables(table):
    return bo.sample(bo.models.fixed_margins(table), 1000)[999].sum()


def cloud(spread, n):
    """The log-likelihoods that pair points of unit density with their noisy copies."""
    rng = np.random.default_rng(0)
    points = rng.uniform(0, np.sqrt(n), (n, 2))
    copies = rng.normal(points, spread)
    return (-np.square((points[:, None] - copies) / spread).sum(axis=2) / 2,)


def tracks(n, spread=0.3, seen=0.9, clutter=0.1):
    """Gated likelihood ratios for tracks of unit density, against echoes and clutter."""
    rng = np.random.default_rng(0)
    places, false = (rng.uniform(0, np.sqrt(n), (int(k), 2)) for k in (n, clutter * n))
    echoes = np.vstack([rng.normal(places, spread)[rng.random(n) < seen], false])
    squares = np.square((places[:, None] - echoes) / spread).sum(axis=2)
    density = np.exp(-squares / 2) * (squares < 16) / (2 * np.pi * spread**2)
    return (density * seen / (1 - seen) / clutter,)


def permanent_marginals(logs, seed):
    return bo.true_marginals(bo.models.permanent(log_weights=logs), rng=seed).marginals


def matching_marginals(weights, seed):
    model = bo.models.matching(sp.csr_array(weights))
    return bo.true_marginals(model, rng=seed).marginals.toarray()


def to_equal_error(chain, given):
    """The seconds that would bring the summed squared error to 0.01, judging by two runs."""
    (seconds, first), (again, second) = (once(chain, given, seed) for seed in (1, 2))
    error = np.square(first - second).sum() / 2
    return Timed(min(seconds, again) * max(error / 0.01, 0.1), np.vdot(first, second))


def marginal_races():
    ours, peer = (partial(to_equal_error, job) for job in (permanent_marginals, plain_chains.worm))
    jobs = {
        "300 points, noise 0.6": Input(partial(cloud, 0.6), 300, 60),
        "1000 points, noise 0.3": Input(partial(cloud, 0.3), 1000, 60),
        "300 x 300 scores of 5 N(0,1)": Input(lambda n: (5 * normal((n, n)),), 300, 60),
    }
    for name, given in jobs.items():
        job = f"true_marginals to equal error, {name}"
        yield Race(job, given, ours, {"worm in numba": peer}, 2, agree(0.02))
    ours, scene = partial(to_equal_error, matching_marginals), Input(tracks, 1000, 200)
    for kind, peer, goal in (
        ("sparse", plain_chains.sparse_metropolis, 5),
        ("dense", plain_chains.dense_metropolis, 2),
    ):
        peers = {f"{kind} Metropolis in numba": partial(to_equal_error, peer)}
        job = "true_marginals to equal error, 1000 tracks"
        yield Race(job, scene, ours, peers, goal, agree(0.02))


def normal(shape):
    return np.random.default_rng(0).normal(size=shape)


def races():
    """Draws are random, so the answers compared are only how many ones they hold."""
    yield from marginal_races()
    logs = Input(lambda n: (3 * normal((n, n)),), 150, 20)
    yield Race("sample, one permutation of 150", logs, permutation, {"our spa": spa}, 1 / 50)
    peers = {
        "NumPy spectral sampler": spectral_k_dpp,
        "the same without QR": partial(spectral_k_dpp, tuned=True),
    }
    yield Race("sample, one 15-DPP on 100 items", Input(similarities, 100, 30), summary, peers, 1)
    job, peer = "sample, 20 tables of 1000 x 1000, 1% full", {"vegan's curveball": curveball}
    yield Race(job, Input(presences, 1000, 200), tables, peer, 1, megabytes=2048)
    job = "sample, 1000 tables of 400 x 400, sparse and uneven"
    peer = {"curveball in numba": lambda table: len(plain_chains.curveball(table, 1000)[999])}
    yield Race(job, Input(uneven, 400, 100), null_tables, peer, 2)
