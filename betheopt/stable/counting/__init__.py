"""Exact partition functions of real-stable models."""

from betheopt.stable.counting.plan import exact

__all__ = ["exact"]
