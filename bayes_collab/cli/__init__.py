"""The bayes-collab command."""

__all__: list[str] = []
