"""Known answers to the planner's two questions, from hidden states and no part of any model."""

from dataclasses import dataclass, replace

import numpy as np

from bayes_collab.data.ordered import DAY
from bayes_collab.models.prospects import PlanStart


@dataclass(frozen=True)
class Hidden:
    """A phone is on or off for days, and a user of some class answers at that class's rates.

    `on` and `off` are kinds of phone x classes x options x users.
    """

    on: np.ndarray
    off: np.ndarray
    rates: np.ndarray  # classes x arms
    off_share: np.ndarray  # by kind
    day: int

    @classmethod
    def start(cls, weights, rates, off_share, minute, errors=(0,)):
        """`weights` is users x kinds x classes. Each of `errors` scales the rates of one draw."""
        weights, off_share = np.moveaxis(weights, 0, 2)[:, :, None], off_share[:, None, None, None]
        state = cls(weights * (1 - off_share), weights * off_share, rates, off_share, minute // DAY)

        def drawn(count):
            return [replace(state, rates=rates * (1 + error)) for error in errors]

        return PlanStart(state, drawn, lambda *_: state, np.zeros(weights.shape[-1]))

    def chance(self, arm, minute):
        on, _ = self._on_day(minute)
        return np.float32((on * self.rates[:, arm] * (arm >= 0)).sum(axis=(0, 1)))

    def after_miss(self, arm, minute):
        on, off = self._on_day(minute)
        on = on * (1 - self.rates[:, arm] * (arm >= 0))
        total = (on + off).sum(axis=(0, 1))
        return replace(self, on=on / total, off=off / total, day=minute.flat[0] // DAY)

    def __getitem__(self, options):
        return replace(self, on=self.on[:, :, options], off=self.off[:, :, options])

    def _on_day(self, minute):
        redrawn = 1 - np.exp((self.day - minute.flat[0] // DAY) / 5)
        switched = redrawn * (self.off_share * (self.on + self.off) - self.off)
        return self.on - switched, self.off + switched
