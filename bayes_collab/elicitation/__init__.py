"""Beliefs and past data to priors."""

from bayes_collab.elicitation.eliciting import elicit
from bayes_collab.elicitation.result import Elicitation, ElicitationWarning
from bayes_collab.elicitation.statements import Effect, HardToReach, PickUp, Routine

__all__ = [
    "Effect",
    "Elicitation",
    "ElicitationWarning",
    "HardToReach",
    "PickUp",
    "Routine",
    "elicit",
]
