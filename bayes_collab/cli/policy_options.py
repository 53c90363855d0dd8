"""Policies by name, with the fitting flags applied to each one that is Thompson sampling."""

from collections.abc import Iterable, Mapping
from typing import Any

from bayes_collab.cli.fit_options import fit_keywords
from bayes_collab.errors import InputError


def is_thompson(policy: str) -> bool:
    return policy.partition(":")[0] == "thompson"


def require_use(policies: Iterable[str], fitting: Mapping[str, Any]) -> None:
    if fitting and not any(map(is_thompson, policies)):
        flag = next(iter(fitting)).replace("_", "-")
        raise InputError(f"--{flag} applies to the policy thompson, which is not among these")


def factories(
    policies: Iterable[str], fitting: Mapping[str, Any], goal: str = "pickup"
) -> dict[str, Any]:
    """Thompson sampling fits engagement beside pick-up. The others see it as their reward."""
    from bayes_collab.evaluation.catalogue import named, on_engagement

    def thompson(name: str) -> Any:
        def make(arms: list[Any], seed: int) -> Any:
            keywords = fit_keywords(fitting, text_labels=isinstance(arms[0], str))
            del keywords["seed"]
            return named(name, **keywords, goal=goal)(arms, seed)

        return make

    require_use(policies, fitting)
    other = on_engagement if goal == "engagement" else named
    return {name: thompson(name) if is_thompson(name) else other(name) for name in policies}
