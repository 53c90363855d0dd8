"""Listing what a state holds, and taking an export back out of it."""

from pathlib import Path

import numpy as np

from bayes_collab.errors import InputError
from bayes_collab.history.segments import Segment
from bayes_collab.storage import folder
from bayes_collab.storage.folder import Record
from bayes_collab.storage.state import State, read_state, write_state


def contents(state: State) -> Record:
    """The exports, dates, calls and settings held, as JSON values that name no user."""
    policy, history = state.policy, state.history
    exports = [_export(segment, history.date_order) for segment in history.segments]
    dates = [day for export in exports for day in (export["first"], export["last"]) if day]
    settings = policy.snapshot().record["policy"]["settings"]
    return {
        "policy": policy.kind,
        "users": len(policy.counts.users),
        "calls": int(policy.counts.trials.sum()),
        "answered": int(policy.counts.successes.sum()),
        "first": min(dates, default=None),
        "last": max(dates, default=None),
        "undated_balance": int(history.balance.trials.sum()),
        "do_not_call": len(history.do_not_call),
        "plans": len(state.programme.rounds),
        "arms": policy.arms,
        "retired_arms": [arm for arm in policy.counts.arms.tolist() if arm not in policy.arms],
        "exports": exports,
        "reading": state.programme.reading,
        "settings": {name: _brief(value) for name, value in settings.items()},
    }


def drop_export(path: Path, export: str) -> tuple[State, Segment]:
    """Take an export, given by its file's name or its number, out of the state in this folder."""
    with folder.locked(path):
        state = read_state(path)
        history, policy, programme = state
        segment = _named(export, history.segments, path)
        history.drop(segment.source.number)
        policy.observe(history)
        programme.files = {}
        programme.drop_chains()
        programme.latest["is_outdated"] = True  # so the next run makes the round again
        write_state(path, state)
    return state, segment


def _named(export: str, segments: tuple[Segment, ...], path: Path) -> Segment:
    found = [each for each in segments if str(each.source.number) == export]
    found = found or [each for each in segments if each.source.name == Path(export).name]
    if len(found) > 1:
        numbers = ", ".join(str(each.source.number) for each in found)
        raise InputError(f"several exports are called {export}. Give its number: {numbers}")
    if not found:
        raise InputError(
            f"{path} holds no export called {export}. The same command without --drop lists them"
        )
    return found[0]


def _export(segment: Segment, date_order: str | None) -> Record:
    held, span = segment.contents, segment.contents.span(date_order)
    first, last = (str(np.datetime64(day, "D")) for day in span) if span else (None, None)
    return {
        "number": segment.source.number,
        "name": segment.source.name,
        "first": first,
        "last": last,
        "calls": held.rows,
        "answered": held.answered,
        "new": held.new,
        "changed": held.changed,
    }


def _brief(setting: object) -> object:
    """Without tables of priors, which are long and may be labelled with users' ids."""
    if not isinstance(setting, dict):
        return setting
    return {name: value for name, value in setting.items() if not isinstance(value, dict | list)}
