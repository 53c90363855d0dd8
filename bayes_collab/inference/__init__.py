"""Fitting, the convergence gate, the posterior and model checks."""

__all__: list[str] = []
