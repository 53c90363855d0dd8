"""An elicited prior, how well it meets the statements, and what else it implies."""

from collections.abc import Sequence
from functools import cached_property
from html import escape

import pandas as pd

from bayes_collab.elicitation.beliefs import interval
from bayes_collab.elicitation.effects import Row
from bayes_collab.elicitation.matching import TOLERANCE, Match
from bayes_collab.elicitation.statements import percent
from bayes_collab.errors import Notice
from bayes_collab.models.protocol import Model

SURE = 0.9
RARELY = 0.1
ALL_ARMS = "all arms"


class ElicitationWarning(Notice):
    """The prior misses one or more statements."""


class Elicitation:
    """Get one from `elicit`, and pass its `model` to `fit`, ThompsonSampling or `save_model`.

    Attributes:
        model: The model, with its priors labelled by arm.
        problems: Which statements conflict or cannot be met. It is empty if all are met.
        draws: Programmes and people drawn from the prior, from which `implied` is computed.
        beliefs: The statements, lined up with the arms.
    """

    def __init__(
        self,
        model: Model,
        found: Match,
        problems: tuple[str, ...],
        origin: str | None,
        effects: Sequence[Row] = (),
    ) -> None:
        self.model, self.problems = model, problems
        self.beliefs, self.draws = found.beliefs, found.draws
        self._discrepancies, self._origin, self._effects = found.discrepancies, origin, effects

    @property
    def table(self) -> pd.DataFrame:
        """A row a statement: what the prior gives, its largest `miss`, and whether it is `met`."""
        rows = [
            (str(statement), gap.got, gap.miss, gap.miss <= TOLERANCE)
            for statement, gap in zip(self.beliefs.statements, self._discrepancies, strict=True)
        ]
        return pd.DataFrame([*rows, *self._effects], columns=["statement", "prior", "miss", "met"])

    @cached_property
    def implied(self) -> pd.DataFrame:
        """A row an arm, then their average: the mean pick-up, and two 90% intervals.

        `low` and `high` are for the population's rate, `person_low` and `person_high` for one
        person's.
        """
        population, person = (
            [*rates, rates.mean(axis=0)] for rates in (self.draws.population, self.draws.person)
        )
        rows = [
            (float(everyone.mean()), *interval(everyone, SURE), *interval(one, SURE))
            for everyone, one in zip(population, person, strict=True)
        ]
        index = pd.Index([*self.beliefs.arms, ALL_ARMS], name="arm")
        return pd.DataFrame(rows, index, ["mean", "low", "high", "person_low", "person_high"])

    def __repr__(self) -> str:
        checks = [
            f"  {'met   ' if row.met else 'MISSED'}  {row.statement} (the prior: {row.prior})"
            for row in self.table.itertuples()
        ]
        parts = [[self.headline(), *checks], self.problems, [self._shown().to_string()]]
        return "\n\n".join([*("\n".join(part) for part in parts if part), self._footnote()])

    def _repr_html_(self) -> str:
        checks = self.table.drop(columns="miss").to_html(index=False) if len(self.table) else ""
        problems = "".join(f'<p style="color:#b2182b">{escape(p)}</p>' for p in self.problems)
        return (
            f"<p><b>{escape(self.headline())}</b></p>{checks}{problems}"
            f"{self._shown().to_html()}<p>{self._footnote()}</p>"
        )

    def headline(self) -> str:
        origin = f", {self._origin}" if self._origin else ""
        return f"A prior for {type(self.model).__name__}{origin}."

    def _shown(self) -> pd.DataFrame:
        rows, sure = self.implied.to_dict("records"), percent(SURE)
        templates = {
            "pick-up": "{mean:.0%}",
            f"population, {sure} sure": "{low:.0%} to {high:.0%}",
            f"one person, {sure} sure": "{person_low:.0%} to {person_high:.0%}",
        }
        columns = {name: [text.format_map(row) for row in rows] for name, text in templates.items()}
        return pd.DataFrame(columns, index=self.implied.index.rename(None))

    def _footnote(self) -> str:
        rare = self.draws.share_below(RARELY)
        return f"{rare:.0%} of people are expected to answer under {percent(RARELY)} of calls."
