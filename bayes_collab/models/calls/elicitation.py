"""How statements about pick-up, or an earlier log, move CallRegression's prior for each arm."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from bayes_collab.errors import InputError
from bayes_collab.models.calls.model import CallRegression
from bayes_collab.models.calls.weights import ANSWER, PLAIN_ARM_SD
from bayes_collab.models.elicitation import (
    Candidate,
    Hyperparameters,
    Offsets,
    PriorDraw,
    PriorFamily,
    Subjects,
    blended_normal,
)

_ARM_SPREAD = 0.5
_PERSON_CALLS = 2  # that everyone's rate is worth in a person's summary


def _arm_spread(model: CallRegression) -> float:
    return _ARM_SPREAD if model.history else PLAIN_ARM_SD


class CallFamily(PriorFamily[CallRegression]):
    by_arm, by_archetype = ("arm_logit", "arm_logit_sd"), ()

    @staticmethod
    def draw(model: CallRegression, arms: int) -> PriorDraw:
        prior = model.hyperparameters
        given, mu = prior["arm_logit"][0], numpyro.sample("mu", dist.Normal(0.0, prior["mu_sd"]))
        mean = jnp.where(jnp.isnan(given), mu, jnp.nan_to_num(given))
        sd = jnp.where(jnp.isnan(given), _arm_spread(model), prior["arm_logit_sd"][0])
        rates = jax.nn.sigmoid(numpyro.sample("slot", dist.Normal(mean, sd).expand([arms])))
        own = dist.Beta(_PERSON_CALLS * rates, _PERSON_CALLS * (1 - rates))
        return PriorDraw(rates, numpyro.sample("person", own), rates[None], jnp.ones(1))

    def require_support(self, subjects: Subjects) -> None:
        if len(subjects.peaks) or subjects.hard_to_reach or subjects.is_about_person:
            raise InputError(
                "CallRegression learns how people differ from their calls, so it takes only "
                "statements about the population's pick-up. The mixtures take the others"
            )

    def adjusted(self, subjects: Subjects, offsets: Offsets) -> Candidate:
        prior = dict(self.start)
        centre = np.nan_to_num(prior["arm_logit"]) + offsets.by_arm("centre", subjects)
        prior["arm_logit"] = np.where(subjects.has_interval, centre, prior["arm_logit"])
        prior["arm_logit_sd"] = prior["arm_logit_sd"] * np.exp(offsets.by_arm("width", subjects))
        return Candidate(prior)

    def tempered(self, sites: Mapping[str, np.ndarray], weight: float) -> Hyperparameters:
        start, draws = self.start, sites[ANSWER][:, : len(self.arms)]
        pooled_sd = np.hypot(start["mu_sd"], _arm_spread(self.model))
        before = np.where(np.isnan(start["arm_logit"]), pooled_sd, start["arm_logit_sd"])
        centre, sd = blended_normal(np.nan_to_num(start["arm_logit"]), before, draws, weight)
        return start | {"arm_logit": centre, "arm_logit_sd": sd}
