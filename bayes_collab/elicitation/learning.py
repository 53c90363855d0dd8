"""A prior from an earlier programme: its likelihood, weakened to that of a stated few people."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayes_collab.data.counts import Counts
from bayes_collab.errors import ConvergenceError, InputError, require_number
from bayes_collab.inference.fitting import fit
from bayes_collab.inference.gate import Gate
from bayes_collab.inference.posterior.queries import Posterior
from bayes_collab.models.draws import pooled_chains
from bayes_collab.models.elicitation import Candidate, PriorFamily
from bayes_collab.models.protocol import Model

STRENGTH = 100
_FITTED_USERS = 2048  # are plenty for a prior that is worth far fewer


def checked_strength(strength: float | None, people: int) -> float:
    if strength is None:
        return min(STRENGTH, people)
    require_number("strength", strength, 1)
    if strength > people:
        raise InputError(
            f"strength is {strength:,g} people, but the earlier log offers only {people:,}"
        )
    return strength


def fit_earlier(log: pd.DataFrame | Counts, strength: float | None, **keywords: Any) -> Posterior:
    """`fit`, on at least `strength` people. No rule can stand in for a failed fit here."""
    gate = keywords.get("gate") or Gate()
    keywords["gate"] = replace(gate, on_fail="raise") if gate.on_fail == "fallback" else gate
    enough = int(np.ceil(checked_strength(strength, len(Counts.of(log).users))))
    keywords.setdefault("max_users", max(_FITTED_USERS, enough))
    return fit(log, **keywords)


def learnt(family: PriorFamily, posterior: Posterior, strength: float | None) -> tuple[Model, str]:
    """The model, and a few words on where it came from. `family` is over the posterior's arms."""
    settings, verdict = posterior.fit.settings, posterior.verdict
    if settings.goal != "pickup":
        raise InputError("a prior is learnt from a fit to pick-up, and not to engagement")
    if not verdict.passed and (settings.gate.on_fail != "warn" or not posterior.fit.is_finite):
        reasons = " ".join(verdict.reasons)
        raise ConvergenceError(f"The earlier log's fit failed the gate. {reasons}", verdict)
    people = round(posterior.fit.worth)
    strength = checked_strength(strength, people)
    sites = {
        name: x.astype(float) for name, x in pooled_chains(posterior.fit.aligned_sites).items()
    }
    model = family.built(Candidate(family.tempered(sites, strength / people)))
    everyone = len(posterior.fit.table.users)
    return model, f"worth {strength:,g} of an earlier log's {everyone:,} people"
