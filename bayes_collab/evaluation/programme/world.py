"""A synthetic programme that owes each person one message a week.

Its calls depend on each other as real ones do. Phones stay off for days, someone who is busy is
still busy soon after, routines change, interest fades, and people leave and are replaced.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from scipy.signal import lfilter
from scipy.special import ndtr

from bayes_collab.errors import InputError, require_number, require_one_of, require_whole

SLOTS = [f"{hour:02d}h00-{hour + 2:02d}h00" for hour in range(8, 22, 2)]
SCHEDULE = (3, 2, 2, 2)  # attempts on Monday, Tuesday, Wednesday and Thursday
ATTEMPT_DAYS = np.repeat(np.arange(len(SCHEDULE)), SCHEDULE)

_FIRST_MONDAY = pd.Timestamp("2026-01-05")
_DISTRICTS, _ROUTINES = 6, 4
_BUSY_CARRY = 0.5  # the correlation of busyness in neighbouring slots
_BUSY_SHARE = 0.6  # of the variance in a call's luck

Week = Int[np.ndarray, "people attempts"]  # a slot for each of ATTEMPT_DAYS, or -1 for no call


@dataclass(frozen=True, kw_only=True)
class Programme:
    """The constants of a simulated programme.

    Args:
        spells: Whether phones are ever off.
        spell_days: The mean time after which a phone's state is drawn again.
        slot_effect: How much a routine lowers a person's worst slots. At 0 all slots are alike.
        statuses: Whether the log says which calls were unreachable.
        off_reported: The chance that a call to a phone that is off is logged as unreachable.
        on_reported: The same chance for a missed call to a phone that is on.
        fading: The share by which everyone's chance of answering falls each week.
        routine_change: The weekly chance that a person takes up a new routine.
        turnover: The weekly chance that a newcomer takes a person's place.
        shift_week: After so many weeks, every routine moves by three slots. At 0 none does.

    Example:
        >>> Programme(spell_days=2, statuses=False).spells
        True
    """

    spells: bool = True
    spell_days: float = 8.0
    slot_effect: float = 0.65
    statuses: bool = True
    off_reported: float = 0.85
    on_reported: float = 0.1
    fading: float = 0.005
    routine_change: float = 0.015
    turnover: float = 0.02
    shift_week: int = 0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if name in ("spells", "statuses"):
                if not isinstance(value, bool):
                    raise InputError(f"{name} must be true or false, not {value!r}")
            elif name == "shift_week":
                require_whole(name, value, 0)
            else:
                require_number(name, value, *((1,) if name == "spell_days" else (0, 1)))

    def changed(self, pairs: Iterable[str]) -> Self:
        """With constants such as "spell_days=4" or "statuses=false"."""
        changes = {}
        for name, _, value in (pair.partition("=") for pair in pairs):
            require_one_of("a constant", name, vars(self))
            try:
                changes[name] = json.loads(value.lower())
            except ValueError:
                changes[name] = value
        return replace(self, **changes)


WORLDS = {
    "programme": Programme(),
    "no-spells": Programme(spells=False),
    "flat-slots": Programme(slot_effect=0.0),
    "no-statuses": Programme(statuses=False),
    "short-spells": Programme(spell_days=2.0),
    "shifting-slots": Programme(shift_week=15),
}


class World:
    """The truth. Its luck does not depend on the plans, so policies on one seed meet the same."""

    def __init__(self, programme: Programme, seed: int, size: int = 1000) -> None:
        self.programme, self.size, self.week = programme, size, 0
        self._rng = rng = np.random.default_rng([seed, 0])
        distance = np.arange(len(SLOTS)) - rng.uniform(0, len(SLOTS) - 1, (_ROUTINES, 1))
        self._routines = 1 - programme.slot_effect * (1 - np.exp(-0.5 * (distance / 1.3) ** 2))
        self._routine_shares = rng.dirichlet([0.7] * _ROUTINES, (_DISTRICTS, 2))
        self._enrolled = 0
        self._id, self._district, self._owns_phone = np.zeros((3, size), int)
        self._reach, self._off_share = np.zeros((2, size))
        self._profile, self._is_off = np.zeros((size, len(SLOTS))), np.zeros(size, bool)
        self._enrol(np.arange(size))

    @property
    def monday(self) -> pd.Timestamp:
        """Of the week to come."""
        return _FIRST_MONDAY + pd.Timedelta(weeks=self.week)

    @property
    def people(self) -> pd.DataFrame:
        """The roster, with what the programme knows of each person."""
        known = {
            "district": np.char.add("d", self._district.astype(str)),
            "phone": np.where(self._owns_phone, "own", "shared"),
        }
        return pd.DataFrame(known, index=pd.Index(self._id, name="user", copy=True))

    @property
    def rates(self) -> Float[np.ndarray, "people slots"]:
        """The chance of an answer while the phone is on."""
        return np.minimum(self._reach[:, None] * self._profile, 0.97)

    @property
    def first_call_chances(self) -> pd.DataFrame:
        """In the long run, by person and slot."""
        return pd.DataFrame(self.rates * (1 - self._off_share[:, None]), self.people.index, SLOTS)

    @property
    def ease(self) -> Float[np.ndarray, " people"]:
        """The chance that a call at a random time is answered."""
        return self.rates.mean(axis=1) * (1 - self._off_share)

    def dial(self, slots: Week, minutes: Week | None = None) -> pd.DataFrame:
        """Play a week, and return its log. Each person is called until they answer.

        `minutes` are the calls' times of day. Without them, calls are made early in their slots.
        """
        waiting, parts = np.ones(self.size, bool), []
        for day in range(7):
            self.begin_day()
            columns = np.flatnonzero(day == ATTEMPT_DAYS)
            in_clock_order = columns[np.argsort(slots[:, columns], axis=1, kind="stable")]
            for turn, column in enumerate(in_clock_order.T):
                chosen = slots[np.arange(self.size), column]
                who = np.flatnonzero(waiting & (chosen >= 0))
                answered, unreachable = self.ring(who, slot := chosen[who])
                early = 480 + 120 * slot + 10 * turn
                minute = 1440 * day + (early if minutes is None else minutes[who, column[who]])
                parts.append([self._id[who], slot, minute, answered, unreachable])
                waiting[who[answered]] = False
        log = self._log(*np.concatenate(parts, axis=1))
        self.end_week()
        return log

    def begin_day(self) -> None:
        """Some phones go on or off, and each person's busyness is a new standard normal series."""
        is_redrawn = self._rng.random(self.size) < 1 / self.programme.spell_days
        self._is_off[is_redrawn] = (self._rng.random(self.size) < self._off_share)[is_redrawn]
        shocks = self._rng.normal(size=self._profile.shape)
        shocks[:, 1:] *= np.sqrt(1 - _BUSY_CARRY**2)
        self._busy = lfilter([1], [1, -_BUSY_CARRY], shocks)

    def ring(self, who: np.ndarray, slot: np.ndarray | int) -> tuple[np.ndarray, np.ndarray]:
        """Whether the people in these places answer, and whether they are logged as unreachable."""
        rng, is_off = self._rng, self._is_off[who]
        luck = np.sqrt(1 - _BUSY_SHARE) * rng.normal(size=self.size)[who]
        luck += np.sqrt(_BUSY_SHARE) * self._busy[who, slot]
        answered = ~is_off & (ndtr(luck) < self.rates[who, slot])
        reported = np.where(is_off, self.programme.off_reported, self.programme.on_reported)
        return answered, ~answered & (rng.random(self.size)[who] < reported)

    def _log(self, *columns: np.ndarray) -> pd.DataFrame:
        user, slot, minute, reward, unreachable = columns
        time = self.monday + pd.to_timedelta(minute, "min")
        log = pd.DataFrame({"user": user, "arm": np.take(SLOTS, slot), "time": time})
        log["reward"] = reward
        return log.assign(unreachable=unreachable) if self.programme.statuses else log

    def end_week(self) -> None:
        self.week += 1
        if self.week == self.programme.shift_week:
            self._routines, self._profile = (
                np.roll(x, 3, axis=1) for x in (self._routines, self._profile)
            )
        self._reach *= 1 - self.programme.fading
        self._pick_routines(self._some(self.programme.routine_change))
        self._enrol(self._some(self.programme.turnover))

    def _some(self, share: float) -> np.ndarray:
        return np.flatnonzero(self._rng.random(self.size) < share)

    def _enrol(self, places: np.ndarray) -> None:
        rng, count = self._rng, len(places)
        self._id[places] = self._enrolled + np.arange(count)
        self._enrolled += count
        self._district[places] = rng.integers(_DISTRICTS, size=count)
        self._owns_phone[places] = owns = rng.random(count) < 0.5
        self._reach[places] = 1.2 * rng.beta(1 + 0.5 * owns, 0.8)
        self._off_share[places] = rng.beta(0.5, 2 + 1.5 * owns) * self.programme.spells
        self._is_off[places] = rng.random(count) < self._off_share[places]
        self._pick_routines(places)

    def _pick_routines(self, places: np.ndarray) -> None:
        shares = self._routine_shares[self._district[places], self._owns_phone[places]]
        routine = (shares.cumsum(axis=1)[:, :-1] < self._rng.random((len(places), 1))).sum(axis=1)
        quirk_sd = 0.15 * (self.programme.slot_effect > 0)
        quirks = self._rng.lognormal(0, quirk_sd, (len(places), len(SLOTS)))
        self._profile[places] = self._routines[routine] * quirks
