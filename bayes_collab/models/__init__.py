"""NumPyro models, one a file, with their priors and Gibbs conditionals."""

__all__: list[str] = []
