"""Saved state and model files."""

__all__: list[str] = []
