"""Policies to compare against. All have the `update` and `choose` of every other policy."""

from bayes_collab.policies.baselines.altmin import AltMin
from bayes_collab.policies.baselines.beta import PerUserThompson, PooledBeta, ShrunkBeta
from bayes_collab.policies.baselines.completing import GreedyMC, Lattice, PhasedMC
from bayes_collab.policies.baselines.simple import PerUserUCB, Uniform

__all__ = [
    "AltMin",
    "GreedyMC",
    "Lattice",
    "PerUserThompson",
    "PerUserUCB",
    "PhasedMC",
    "PooledBeta",
    "ShrunkBeta",
    "Uniform",
]
