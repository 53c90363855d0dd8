"""NumPyro's No-U-Turn transition, on any model."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated

import numpyro.infer
from pydantic import Field

from bayes_collab.samplers.kernels.numpyro_kernel import NumPyroKernel
from bayes_collab.samplers.protocol import Kernel, Sampler, Target

_CAREFUL_ACCEPTANCE = 0.95


@dataclass(frozen=True, kw_only=True)
class NUTS(Sampler):
    """Exact on any model, and the reference for the other samplers.

    Args:
        target_accept: The acceptance rate that warm-up aims for. If too many transitions diverge,
            the chains go on at 0.95.
        max_tree_depth: A draw takes fewer than 2 ** max_tree_depth gradients.

    Example:
        >>> NUTS(max_tree_depth=10).settings()["max_tree_depth"]
        10
    """

    target_accept: Annotated[float, Field(ge=0.5, le=0.999)] = 0.85
    max_tree_depth: Annotated[int, Field(ge=1, le=20)] = 8

    def with_smaller_steps(self) -> "NUTS | None":
        if self.target_accept >= _CAREFUL_ACCEPTANCE:
            return None
        return replace(self, target_accept=_CAREFUL_ACCEPTANCE)

    def kernel(self, target: Target) -> Kernel:
        algorithm = partial(
            numpyro.infer.NUTS,
            target_accept_prob=self.target_accept,
            max_tree_depth=self.max_tree_depth,
        )
        return NumPyroKernel(algorithm).kernel(target)
