"""Races for one draw with given marginals, against the time that it takes to find them."""

import numpy as np
from harness import Input, Race

import betheopt as bo


def solved(n):
    """A table of 2n papers with three reviewers each, and its Bethe marginals."""
    logs = 20 * np.random.default_rng(0).beta(1, 6, (2 * n, n))
    return logs, bo.spa(table(logs)).marginals


def table(logs):
    return bo.models.contingency_table([3] * len(logs), [6] * len(logs.T), log_weights=logs)


def draw(logs, beta):
    return bo.polytope.lottery(table(logs), beta, 1)[0].sum()


def spa(logs, beta):
    return bo.spa(table(logs)).marginals.sum()


def races():
    for n in 150, 500:
        job = f"lottery, one table of {2 * n} x {n}"
        yield Race(job, Input(solved, n, 10), draw, {"our spa": spa}, 1)
