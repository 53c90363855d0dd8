"""A calendar plan while it is being filled, and its table."""

import numpy as np
import pandas as pd

from bayes_collab.data.ids import TEXT
from bayes_collab.data.ordered import DAY
from bayes_collab.planning.calendar import Calendar
from bayes_collab.planning.plan import Plan


class Draft:
    """Users x the schedule's attempts. Each day's calls are in clock order, and -1 is no call."""

    def __init__(self, users: int, calendar: Calendar) -> None:
        self.calendar, shape = calendar, (users, len(calendar.attempt_days))
        self.arm = np.full(shape, -1, np.int16)
        self.minute = np.zeros(shape, np.int16)  # of the day
        self.expected = np.zeros(shape, np.float32)
        self.propensity = np.full(shape, np.nan)
        # The messages delivered and the calls dialled that each draw of a posterior expects.
        self.draws: np.ndarray | None = None

    def plan(self, users: pd.Index, arms: pd.Index, source: str) -> Plan:
        """A row a call. Dates and times are text, so that a dialler's file has them as they are."""
        is_call = self.arm >= 0
        days = np.broadcast_to(self.calendar.attempt_days.astype(np.int8), is_call.shape)[is_call]
        clocks = [f"{minute // 60:02d}:{minute % 60:02d}" for minute in range(DAY)]

        def labelled(codes: np.ndarray, labels: list[str]) -> pd.Categorical:
            return pd.Categorical.from_codes(codes, pd.Index(labels, dtype=TEXT), ordered=True)

        columns = {
            "user": users.repeat(is_call.sum(axis=1)),
            "attempt": is_call.cumsum(axis=1, dtype=np.int8)[is_call],
            "arm": arms.take(self.arm[is_call]),
            "date": labelled(days, self.calendar.dates.astype(str).tolist()),
            "time": labelled(self.minute[is_call], clocks),
            "expected": self.expected[is_call],
            "propensity": self.propensity[is_call],
            "source": pd.Categorical.from_codes(np.zeros(len(days), np.int8), [source]),
        }
        rows = pd.DataFrame(columns, copy=False)
        if self.draws is None or (count := self.draws.shape[1]) < 2:
            return Plan(rows)
        sds = self.draws.std(axis=1, ddof=1) * np.sqrt(1 + 1 / count) / len(users)
        return Plan(rows, dict(zip(("delivered", "calls"), sds.tolist(), strict=True)))
