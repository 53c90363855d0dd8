"""From files to validated logs and counts. Nothing here imports JAX."""

__all__: list[str] = []
