"""Calls' log odds under a fit's draws."""

import numpy as np
from jaxtyping import Float

from bayes_collab.models.calls.terms import VARYING, Terms, Weights
from bayes_collab.models.calls.weights import Regressions
from bayes_collab.models.rates import DrawNumbers
from bayes_collab.models.sites import Arrays


class Odds:
    """`sites` has the draws of each, on its natural scale and by draw number."""

    def __init__(self, shape: Regressions, sites: Arrays) -> None:
        self.shape, self.sites = shape, sites

    def drawn(
        self, site: str, terms: Terms, draws: DrawNumbers
    ) -> Float[np.ndarray, "draws options users"]:
        found = np.tensordot(self.sites[site][draws], self.shape.predictors(site, terms), 1)
        if self.shape.varying_sites(site):
            found += terms[VARYING].weighed(self._effects(site, draws))
        return found

    def under(self, site: str, draw: int | None = None) -> Weights:
        """One draw's weights, or else the mean's."""
        draws = slice(None) if draw is None else [draw]
        weights = self.shape.by_term(site, self.sites[site][draws].mean(axis=0))
        if self.shape.varying_sites(site):
            weights[VARYING] = self._effects(site, draws).mean(axis=0)
        return weights

    def _effects(self, site: str, draws: DrawNumbers | slice | list[int]) -> np.ndarray:
        return np.hstack([self.sites[name][draws] for name in self.shape.varying_sites(site)])
