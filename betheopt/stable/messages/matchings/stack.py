"""Moved."""

from betheopt.stable.messages.stack import (  # noqa: F401
    DISTANCE,
    LOWER,
    NOISE,
    SWEEPS,
    Swept,
    solve_stack,
)
