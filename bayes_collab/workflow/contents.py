"""Listing what a state holds, and taking an export or an outage back out of it."""

from dataclasses import replace
from pathlib import Path

from bayes_collab.data.days import named
from bayes_collab.errors import InputError
from bayes_collab.history.segments import Segment
from bayes_collab.storage import folder
from bayes_collab.storage.folder import Record
from bayes_collab.storage.state import SavedState, read_state, write_state


def contents(state: SavedState) -> Record:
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
        "outages": [
            {"number": number, **vars(each), "calls": len(each.calls)}
            for number, each in enumerate(history.outages, 1)
        ],
        "reading": state.programme.reading,
        "settings": {name: _brief(value) for name, value in settings.items()},
    }


def drop_export(path: Path, export: str) -> tuple[SavedState, Segment]:
    """Take an export, given by its file's name or its number, out of the state in this folder."""
    with folder.locked(path):
        state = read_state(path)
        segment = _named(export, state.history.segments, path)
        state.history.drop(segment.source.number)
        for record in (each["due"] for each in state.programme.rounds if "due" in each):
            record["results"] = []  # so that `due` reads that file if it is given again
        _save_changed(path, state)
    return state, segment


def dismiss_outage(path: Path, number: int) -> SavedState:
    """Count the calls of this outage after all."""
    with folder.locked(path):
        outages = list((state := read_state(path)).history.outages)
        if not 1 <= number <= len(outages):
            raise InputError(f"{path} holds {len(outages)} outage(s), and none is number {number}")
        outages[number - 1] = replace(outages[number - 1], is_dismissed=True)
        state.history.leave_out(outages)
        _save_changed(path, state)
    return state


def _save_changed(path: Path, state: SavedState) -> None:
    history, policy, programme = state
    policy.observe(history)
    programme.files = {}
    programme.drop_chains()
    programme.latest["is_outdated"] = True  # so the next run makes the round again
    write_state(path, state)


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
    first, last = map(named, span) if span else (None, None)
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
