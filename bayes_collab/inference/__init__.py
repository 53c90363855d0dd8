"""Fitting, the convergence gate, the posterior and model checks."""

from bayes_collab.lazy import loader

_HOMES = {
    "Check": "findings",
    "calibration": "held_out",
    "compare": "comparison",
    "loo": "comparison",
    "predictive_check": "predictive",
    "simulation_based_calibration": "sbc",
}

__all__ = sorted(_HOMES)
__getattr__ = loader(__name__, _HOMES)
