"""From statements, and from an earlier programme's log, to a model with priors."""

import warnings
from collections.abc import Iterable
from dataclasses import replace
from pkgutil import resolve_name
from typing import Any

import pandas as pd

from bayes_collab.data.counts import Counts
from bayes_collab.data.ids import Id, as_distinct_ids, as_ids
from bayes_collab.data.limits import require_size
from bayes_collab.elicitation.beliefs import Beliefs
from bayes_collab.elicitation.effects import with_effects
from bayes_collab.elicitation.learning import fit_earlier, learnt
from bayes_collab.elicitation.matching import match, problems
from bayes_collab.elicitation.result import Elicitation, ElicitationWarning
from bayes_collab.elicitation.statements import Effect, Statement
from bayes_collab.errors import InputError, require_whole
from bayes_collab.inference.posterior.queries import Posterior
from bayes_collab.models.elicitation import PriorFamily
from bayes_collab.models.protocol import Model
from bayes_collab.models.registry import MODELS, default_model


def elicit(
    arms: Iterable[Id],
    statements: Iterable[Statement | Effect] | Statement | Effect = (),
    *,
    model: Model | None = None,
    past: pd.DataFrame | Posterior | None = None,
    strength: float | None = None,
    users: Iterable[Id] | None = None,
    seed: int = 0,
) -> Elicitation:
    """The prior nearest to `model`'s that meets `statements`, each to within 0.01.

    If they conflict or cannot be met, this warns and returns the nearest prior found. With no
    statements it shows what `model` implies.

    Args:
        arms: The arms' ids.
        statements: Any number of `PickUp`, `HardToReach`, `Routine` and `Effect`.
        model: The model whose prior is the starting point. The default is DefaultModel.
        past: An earlier programme's log, or a Posterior from one, which brings its own model.
        strength: How many people of `past` the prior is worth. The default is 100.
        users: Everyone. It is needed only to combine a group's prior with others' shares.
        seed: Seeds the draws from the prior, and the fit to `past`.

    Returns:
        An `Elicitation`, whose `model` has the prior.

    Example:
        >>> from bayes_collab.elicitation import PickUp
        >>> prior = elicit(["morning", "evening"], [PickUp("evening", low=0.3, high=0.6)])
        >>> prior.implied.loc["evening", ["low", "high"]].round(2).tolist()
        [0.3, 0.6]
    """
    require_whole("seed", seed, 0)
    arms = _checked_arms(arms)
    every = _checked(statements)
    said = [statement for statement in every if not isinstance(statement, Effect)]
    everyone = None if users is None else as_ids(users, "user").unique()
    if isinstance(past, Posterior):
        if model is not None and model not in (past.fit.settings.model, past.fit.asked):
            raise InputError("past was fitted with another model. Leave model out, or give a log")
        model = model or past.fit.asked or past.fit.settings.model
    family, origin = _family(default_model() if model is None else model, arms), None
    if past is not None:
        Beliefs(said, family, everyone)  # refuses a mistake before the slow part
        posterior = _posterior(past, family, strength, seed)
        fitted = _family(posterior.fit.settings.model, posterior.fit.arms)
        start, origin = learnt(fitted, posterior, strength)
        # The default may have stood for another model, and takes the priors that they share.
        shared = {x: getattr(start, x) for x in start.settings() if hasattr(family.model, x)}
        family = _family(replace(family.model, **shared), arms)
    elif strength is not None:
        raise InputError("strength says how much to trust an earlier log, but none was given")
    found = match(family, Beliefs(said, family, everyone), seed)
    messages = problems(family, found, seed)
    if messages:
        warnings.warn(" ".join(messages), ElicitationWarning, stacklevel=2)
    effects = [statement for statement in every if isinstance(statement, Effect)]
    built, rows = with_effects(
        family.built(found.candidate, everyone), effects, float(found.draws.population.mean())
    )
    return Elicitation(built, found, messages, origin, rows)


def _checked_arms(arms: Iterable[Id]) -> pd.Index:
    ids = as_distinct_ids(arms, "arm")
    if not len(ids):
        raise InputError("there must be at least one arm")
    require_size(0, len(ids))
    return ids


def _checked(statements: object) -> list[Statement | Effect]:
    if isinstance(statements, str) or not isinstance(statements, Iterable):
        statements = [statements]
    listed: list[Any] = list(statements)
    for statement in listed:
        if not isinstance(statement, Statement | Effect):
            raise InputError(
                f"a statement is a PickUp, HardToReach, Routine or Effect, not {statement!r}"
            )
    return list(dict.fromkeys(listed))


def _family(model: Model, arms: pd.Index) -> PriorFamily:
    paths = {kind: x.prior_family for kind, x in MODELS.entries.items() if x.prior_family}
    if (kind := MODELS.kind_of(model)) not in paths:
        known = ", ".join(f"{MODELS[kind].__name__}()" for kind in paths)
        raise InputError(f"elicitation knows the priors of {known}, and not of {model!r}")
    return resolve_name(paths[kind])(model, arms)


def _posterior(
    past: pd.DataFrame | Posterior, family: PriorFamily, strength: float | None, seed: int
) -> Posterior:
    if isinstance(past, Posterior):
        _require_shared_arm(past.fit.arms, family.arms)
        return past
    counts = Counts.of(past)
    _require_shared_arm(counts.arms, family.arms)
    return fit_earlier(past, strength, model=family.model, seed=seed)


def _require_shared_arm(earlier: pd.Index, arms: pd.Index) -> None:
    if not earlier.isin(arms).any():
        raise InputError(
            f"the earlier log's arms are {earlier.tolist()}, and none is among {arms.tolist()}"
        )
