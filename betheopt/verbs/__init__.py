"""The verbs. Each checks its options, and hands the model to the implementation for its kind.

An implementation is imported where it is called, so that a job loads only what it needs.
"""

from betheopt.verbs.counting import exact, map_state
from betheopt.verbs.estimates import bounds, corrected
from betheopt.verbs.messages import spa, sweeps
from betheopt.verbs.programs import solve
from betheopt.verbs.sampling import estimate, sample, true_marginals

__all__ = [
    "bounds",
    "corrected",
    "estimate",
    "exact",
    "map_state",
    "sample",
    "solve",
    "spa",
    "sweeps",
    "true_marginals",
]
