"""What is kept of a fit's chains, as plain arrays."""

from collections.abc import Mapping
from typing import Generic, NamedTuple, Self, TypeVar

import numpy as np
from jaxtyping import Float

from bayes_collab.models.sites import Arrays

ArrayT = TypeVar("ArrayT")  # JAX's arrays for one draw, and NumPy's once draws are stacked


class GeneratedQuantities(NamedTuple, Generic[ArrayT]):
    """What is computed from each draw. A sample from the prior has only `shared`."""

    shared: dict[str, ArrayT]  # the shared and deterministic sites, on their natural scales
    log_likelihood: ArrayT
    arm_mean: ArrayT  # ... x columns: the population's mean rates
    cells: ArrayT  # ... x cells: a sample of theta, for the gate


class Draws(NamedTuple):
    """Every array starts with chains x draws, except theta's moments and the anchor."""

    generated: GeneratedQuantities[np.ndarray]
    statistics: Arrays  # the sampler's own, such as `diverging`
    shared: Arrays  # unconstrained
    local: Arrays  # unconstrained, of every `stride`-th draw
    stride: int = 1
    mean: Float[np.ndarray, "users columns"] | None = None
    variance: Float[np.ndarray, "users columns"] | None = None
    # Where a sample stood in for everyone: its point, their number, and the likelihood's power.
    anchor: Arrays | None = None
    users: int = 0
    power: float = 1.0

    @property
    def shape(self) -> tuple[int, int]:
        """The number of chains, and of draws in each."""
        chains, draws = self.generated.log_likelihood.shape[:2]
        return chains, draws

    def to_arrays(self) -> Arrays:
        """One flat dict for a file, with a site under a key such as "shared/kappa"."""
        parts = self.generated._asdict() | self._asdict() | {"generated": self.generated.shared}
        arrays: Arrays = {}
        for field, part in parts.items():
            if isinstance(part, dict):
                arrays |= {f"{field}/{name}": values for name, values in part.items()}
            elif part is not None:
                arrays[field] = np.asarray(part)
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        """The reverse of `to_arrays`."""
        generated, statistics, shared, local, anchor = (
            {key.removeprefix(prefix): x for key, x in arrays.items() if key.startswith(prefix)}
            for prefix in ("generated/", "statistics/", "shared/", "local/", "anchor/")
        )
        quantities = GeneratedQuantities(
            generated, arrays["log_likelihood"], arrays["arm_mean"], arrays["cells"]
        )
        moments = arrays.get("mean"), arrays.get("variance")
        stride, everyone = int(arrays["stride"]), (int(arrays["users"]), float(arrays["power"]))
        return cls(quantities, statistics, shared, local, stride, *moments, anchor, *everyone)


def pooled_chains(sites: Arrays) -> Arrays:
    """Chains x draws become one axis."""
    return {name: values.reshape(-1, *values.shape[2:]) for name, values in sites.items()}
