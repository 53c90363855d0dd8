"""From beliefs and past data to priors."""

__all__: list[str] = []
