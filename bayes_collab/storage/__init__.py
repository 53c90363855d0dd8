"""Saved state and model files."""
