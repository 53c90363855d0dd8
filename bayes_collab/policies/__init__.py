"""Policies that turn observations into plans."""

__all__: list[str] = []
