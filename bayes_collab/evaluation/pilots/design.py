"""Who is in a pilot's control group: a random, lasting and balanced assignment."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayes_collab.data.counts import Counts
from bayes_collab.data.ids import TEXT, located
from bayes_collab.errors import require_number
from bayes_collab.evaluation.intervals import Floats

CONTROL, TREATMENT = "control", "treatment"
LOWEST_SHARE, HIGHEST_SHARE = 0.01, 0.99
COVARIATE = "covariate "  # before the names of such columns of the members
_NOT_YET = np.iinfo(np.int32).max
_GOLDEN_RATIO = (5**0.5 - 1) / 2
_BANDS = 5  # that a number is cut into, to balance over it
_HARDEST_SHARE = 0.2
_FLOAT = r"-?(?:\d+\.\d+|\d(?:\.\d+)?e[-+]\d\d+)"  # as Python writes one. A code such as 007 is not


def _nobody() -> pd.DataFrame:
    types = {"draw": float, "joined": "int32", "earlier_calls": "int32", "earlier_answers": "int32"}
    return pd.DataFrame(columns=list(types)).astype(types)


@dataclass(frozen=True, eq=False)
class Design:
    """A pilot's assignment. A member is a control in the weeks whose share exceeds their draw.

    Attributes:
        shares: The control group's share in each week of the pilot.
        members: Indexed by user. `draw` is uniform on 0 to 1 and never changes, and `joined` is
            the week of their first plan, from 0. `earlier_calls` and `earlier_answers` are their
            totals at that moment, which the assignment cannot have affected. Further columns hold
            `covariates` as text. Someone whose only plan was replaced by one without them keeps
            their draw, and has a `joined` beyond the last week.
    """

    shares: tuple[float, ...] = ()
    members: pd.DataFrame = field(default_factory=_nobody)

    def enrol(
        self,
        week: int,
        share: float,
        users: pd.Index,
        counts: Counts,
        rng: np.random.Generator,
        covariates: pd.DataFrame | None = None,
    ) -> "Design":
        """The design after planning `week` for `users`. The latest week may be planned again.

        Newcomers are balanced over `covariates`, indexed by user, and their earlier pick-up rate.
        """
        require_number("the control group's share", share, LOWEST_SHARE, HIGHEST_SHARE)
        known = pd.DataFrame() if covariates is None else covariates
        places, joined = located(self.members.index, users), self.members["joined"].to_numpy()
        is_planned = np.bincount(places[places >= 0], minlength=len(joined)) > 0
        joined = np.where(joined < week, joined, np.where(is_planned, week, _NOT_YET))
        members, newcomers = self.members.assign(joined=joined.astype(np.int32)), users[places < 0]
        if unheld := [name for name in known if f"{COVARIATE}{name}" not in members]:
            members = members.assign(**_as_text(_rows_for(known[unheld], members.index)))
        rows = located(counts.users, newcomers)
        calls, answers = (
            np.append(table.sum(axis=1), 0).astype(np.int32)[rows]
            for table in (counts.trials, counts.successes)
        )
        given = _rows_for(known, newcomers)
        rates = pd.Series(pickup_rate(calls, answers))
        columns = {
            "draw": _balanced_draws([*(column for _, column in given.items()), rates], rng),
            "joined": np.int32(week),
            "earlier_calls": calls,
            "earlier_answers": answers,
            **_as_text(given),
        }
        added = pd.DataFrame(columns, newcomers)
        parts = [part for part in (members, added) if len(part)]
        return Design((*self.shares[:week], share), pd.concat(parts) if parts else added)

    def enrolled(self) -> "Design":
        """Without those who were drawn, but are in no plan that stands."""
        return replace(self, members=self.members[self.members["joined"] < len(self.shares)])

    @property
    def columns(self) -> list[str]:
        """The names of the covariates."""
        return [name.removeprefix(COVARIATE) for name in self.members if name.startswith(COVARIATE)]

    def covariates(self) -> pd.DataFrame:
        """As they were when each member joined, so that people who have left still have them."""
        found = {}
        for name in self.columns:
            text = self.members[COVARIATE + name].astype(TEXT)
            is_number = text.dropna().drop_duplicates().str.fullmatch(_FLOAT).all()
            found[name] = text.astype(float) if is_number else text
        return pd.DataFrame(found, self.members.index)

    def is_control(self, users: pd.Index) -> NDArray[np.bool_]:
        """Whether each of these members is in the control group in the latest week."""
        draws = self.members["draw"].to_numpy()[located(self.members.index, users)]
        return draws < self.shares[-1]

    def began_as_control(self) -> NDArray[np.bool_]:
        return self.members["draw"].to_numpy() < np.take(self.shares, self.members["joined"])

    def weights(self, week: int) -> Floats:
        """For each member, one over the chance of having been in their group ever since joining.

        It is 0 for those who join later, and for those whom a change of share has moved, since
        their first group may still affect them. The movers are a random sample, so the rest,
        weighted, stand for everyone.
        """
        backwards = np.array(self.shares[week::-1])
        draw, ago = self.members["draw"].to_numpy(), week - self.members["joined"].to_numpy()
        lowest, highest = (f.accumulate(backwards)[ago.clip(0)] for f in (np.minimum, np.maximum))
        return (ago >= 0) * ((draw < lowest) / lowest + (draw >= highest) / (1 - highest))

    def earlier_rates(self) -> Floats:
        """Each member's pick-up rate before joining, or NaN without an earlier call."""
        calls, answers = self.members[["earlier_calls", "earlier_answers"]].to_numpy().T
        return pickup_rate(calls, answers)

    def is_hardest(self) -> NDArray[np.bool_]:
        """Whether each member had a rate within the lowest fifth of the first week's members."""
        rates = self.earlier_rates()
        first = rates[(self.members["joined"].to_numpy() == 0) & ~np.isnan(rates)]
        return rates <= (np.quantile(first, _HARDEST_SHARE) if len(first) else -1)


def pickup_rate(calls: NDArray[np.integer], answers: NDArray[np.integer]) -> Floats:
    """The posterior mean under a uniform prior, so that one miss is not a rate of 0; or NaN."""
    return np.where(calls > 0, (answers + 1.0) / (calls + 2.0), np.nan)


def _rows_for(table: pd.DataFrame, users: pd.Index) -> pd.DataFrame:
    return table.reset_index(drop=True).reindex(located(table.index, users))


def _as_text(covariates: pd.DataFrame) -> dict[str, object]:
    return {f"{COVARIATE}{name}": column.astype(TEXT).array for name, column in covariates.items()}


def _balanced_draws(traits: list[pd.Series], rng: np.random.Generator) -> Floats:
    """A uniform draw each, spread evenly among people who are alike.

    People are lined up by their traits, and at random within them. Steps of the golden ratio from
    a random start then leave every stretch of the line close to even, whatever the share.
    """
    strata = sorted(map(_strata, traits), key=lambda codes: -codes.max(initial=0))
    order = np.lexsort([rng.permutation(len(traits[0])), *strata])  # the coarsest trait leads
    draws = np.empty(len(order))
    draws[order] = (rng.random() + _GOLDEN_RATIO * np.arange(len(order))) % 1
    return draws


def _strata(trait: pd.Series) -> NDArray[np.intp]:
    if pd.api.types.is_numeric_dtype(trait) and trait.nunique() > _BANDS:
        trait = np.ceil(trait.rank(pct=True) * _BANDS)
    return pd.factorize(trait, use_na_sentinel=False)[0]
