"""Policies to compare against. All have the `update` and `choose` of every other policy."""

from bayes_collab.policies.baselines.altmin import AltMin
from bayes_collab.policies.baselines.beta import PerUserThompson, PooledBeta, ShrunkBeta
from bayes_collab.policies.baselines.completing import GreedyMC, Lattice, PhasedMC
from bayes_collab.policies.baselines.contextual import OFUL, LinearThompson
from bayes_collab.policies.baselines.contextual_forced import LassoBandit, OLSBandit
from bayes_collab.policies.baselines.simple import PerUserUCB, Uniform

__all__ = [
    "OFUL",
    "AltMin",
    "GreedyMC",
    "LassoBandit",
    "Lattice",
    "LinearThompson",
    "OLSBandit",
    "PerUserThompson",
    "PerUserUCB",
    "PhasedMC",
    "PooledBeta",
    "ShrunkBeta",
    "Uniform",
]
