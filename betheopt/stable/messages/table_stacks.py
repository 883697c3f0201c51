"""Moved."""

from betheopt.stable.messages.stack import solve_tables  # noqa: F401
