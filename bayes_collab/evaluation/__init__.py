"""Simulation, metrics and off-policy estimates."""

__all__: list[str] = []
