"""What a model of dated calls tells the planner about the days ahead."""

from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
import pandas as pd
from jaxtyping import Float

from bayes_collab.data.recent import CallTable

Picked = slice | np.ndarray
ALL = slice(None)


class Outlook(NamedTuple):
    """Some users at the start of a plan, under each of a few draws of the shared sites.

    A user has a kind of phone and a class, and the phone is on or off. While it is on, a call is
    answered with chance `base + slope x rates[class, arm]`. A miss scales the next call's chance by
    1 - miss_drop x exp(-hours between them / busy_hours). On average every `spell_days`, the
    phone's state is drawn again, and is off with chance `off_share[kind]`.
    """

    on: Float[np.ndarray, "draws users kinds classes"]  # with `off`, these add up to 1 for a user
    off: Float[np.ndarray, "draws users kinds classes"]
    base: Float[np.ndarray, "draws users arms"]
    slope: Float[np.ndarray, "draws users arms"]
    evidence: Float[np.ndarray, "draws users arms"]  # how many calls that chance is worth
    rates: Float[np.ndarray, "draws classes arms"]
    level: Float[np.ndarray, " draws"]  # the trend's factor, which is in `base` and `slope`
    off_share: Float[np.ndarray, "draws kinds"]
    spell_days: Float[np.ndarray, " draws"]
    miss_drop: Float[np.ndarray, " draws"]
    busy_hours: Float[np.ndarray, " draws"]
    weeks_unreached: Float[np.ndarray, " users"]  # since the last answer, or else the first call
    # With engagement as the goal: the chance that an answer is engaged, against a typical one's.
    answer_worth: Float[np.ndarray, "users arms"] | None = None

    def take(self, users: slice | np.ndarray) -> "Outlook":
        """The same for some of the users."""
        own = {name: getattr(self, name)[:, users] for name in self._fields[:5]}
        worth = None if self.answer_worth is None else self.answer_worth[users]
        return self._replace(**own, weeks_unreached=self.weeks_unreached[users], answer_worth=worth)

    def first_chances(self) -> Float[np.ndarray, "draws users arms"]:
        """That a call made now is answered."""
        on = self.on.sum(axis=2)
        return self.base * on.sum(axis=2, keepdims=True) + self.slope * (on @ self.rates)

    def under(self, draws: Picked) -> "Outlook":
        return self._replace(**{name: getattr(self, name)[draws] for name in self._fields[:-2]})


@runtime_checkable
class LooksAhead(Protocol):
    """The rates of a model that knows how one call's outcome bears on the next."""

    def outlook(self, users: pd.Index, minute: int, draws: Picked = ALL) -> Outlook:
        """At this minute of local time since 1970. Every call picks from the same few draws."""

    def recent_chances(self, users: pd.Index) -> tuple[CallTable, Float[np.ndarray, "users calls"]]:
        """The fitted log's recent calls, and the chance of each given those before it."""
