"""Interchangeable MCMC kernels, and the runner that drives them."""

__all__: list[str] = []
