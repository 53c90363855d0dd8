"""What became of each call, from a reward or a telephony status, and whether it was heard."""

import math
import re
from collections.abc import Callable
from functools import partial

import pyarrow as pa

from bayes_collab.errors import InputError
from bayes_collab.io import cells
from bayes_collab.io.cells import plain, quoted
from bayes_collab.io.layout import LAYOUTS, words
from bayes_collab.io.options import STATUSES, ReadOptions, option, status_key
from bayes_collab.io.pasted import HEADER_AGAIN
from bayes_collab.io.row_checks import RowChecks, present

ENGAGED_SHARE = 0.25
_LARGEST_SHIFT, _FEWEST_ALL_ANSWERED = 0.01, 50
ANSWERED, UNANSWERED, UNREACHABLE, NOT_PLACED, _HEADER, _SLIP = range(6)
_MACHINE = tuple(words(LAYOUTS["words"]["machine"]))


def read_outcomes(rows: RowChecks, options: ReadOptions) -> dict[str, str]:
    """Leave out the rows that are no call to a person, and give SQL for the others' outcomes."""
    vendor, statuses = rows.layout.vendor, _define_status(rows)
    meaning = partial(
        _meaning, known=_known_words(rows, options), header=rows.layout.name("reward")
    )
    codes = [meaning(status) for status in statuses]
    never_answered = words(vendor.get("never_answered", ""))
    stands = [status_key(status) in never_answered for status in statuses]
    rows.look_up("status", code=pa.array(codes, pa.int8()), stands=pa.array(stands, pa.bool_()))
    outcome = "code"
    if rows.has("answer_time"):
        connected = f"nullif({present('answer_time_cell')}, '0') IS NOT NULL"
        outcome = f"""CASE WHEN stands OR code = {_HEADER} THEN code WHEN {connected}
            THEN {ANSWERED} WHEN status IS NULL THEN {UNANSWERED} ELSE code END"""
    if rows.has("answered_by"):
        rows.interpret("answered_by", lambda cell: plain(cell).startswith(_MACHINE))
        by_machine = f"answered_by_value = 1 AND {outcome} = {ANSWERED}"
        outcome = f"if({by_machine}, {UNANSWERED}, {outcome})"
    rows.define(outcome=outcome, is_placed=f"outcome < {NOT_PLACED}")
    rows.define(is_answered=f"outcome = {ANSWERED}")

    rows.leave_out(f"outcome = {_HEADER}", HEADER_AGAIN)
    if rows.has("medium"):
        rows.interpret("medium", lambda cell: plain(cell) not in ("voice", ""))
        rows.leave_out("medium_value = 1", "not a voice call")
    if rows.has("direction"):
        inbound = re.compile(f"{LAYOUTS['words']['inbound']}|{vendor.get('inbound', 'in')}")
        rows.interpret("direction", lambda cell: bool(inbound.fullmatch(plain(cell))))
        rows.leave_out("direction_value = 1", "inbound, so never placed")
    if rows.has("parent"):
        own_id = "coalesce(call_id_cell, '')" if rows.has("call_id") else "''"
        rows.leave_out(f"{present('parent_cell')} != {own_id}", "a later leg of another call")
    if rows.has("first_leg") and plain(rows.layout.name("user")) == "to":
        rows.interpret("first_leg", lambda cell: meaning(cell) not in (ANSWERED, None))
        rows.leave_out("first_leg_value = 1", "the first leg failed, so never placed")
    rows.leave_out(f"outcome = {NOT_PLACED}", "never placed")
    if (first_leg := rows.layout.unseen_first_leg()) == "likely":
        _ask_whose_leg(rows, statuses, options)
    elif first_leg and not rows.has("second_leg"):
        rows.summary.warn(
            "'From' was taken for the programme's own line. If it is a phone that Exotel rings "
            "first, export Leg1Status and Leg2Status, or its missed calls count against people"
        )
    if rows.has("reward"):
        _check_statuses(rows, statuses, _SLIP in codes)

    found = {"reward": f"outcome = {ANSWERED}"}
    if rows.has("unreachable"):
        said = numbers(rows, "unreachable", cells.flag, "0 or 1")
        found["unreachable"] = f"outcome != {ANSWERED} AND (outcome = {UNREACHABLE} OR {said} = 1)"
    elif UNREACHABLE in (*codes, *_known_words(rows, options, own_only=True).values()):
        found["unreachable"] = f"outcome = {UNREACHABLE}"
    return found


def require_both_outcomes(rows: RowChecks) -> None:
    """After `settle`: the calls that are read must not have been picked by what became of them."""
    (calls, answered), summary = rows.outcomes(), rows.summary
    skipped, skipped_answered = rows.outcomes(skipped=True)
    if calls and skipped:
        rate = (answered + skipped_answered) / (calls + skipped)
        error = math.sqrt(rate * (1 - rate) * (1 / calls + 1 / skipped))
        gap = abs(answered / calls - skipped_answered / skipped)
        if gap > 3 * error and abs(answered / calls - rate) > _LARGEST_SHIFT:
            raise InputError(
                f"{summary.path}: leaving out its {skipped:,} bad rows would change the share of "
                f"calls answered from {rate:.0%} to {answered / calls:.0%}, so they cannot be "
                f"skipped. Read it without {option('skip_bad_rows')} to see the first"
            )
    if answered == calls >= _FEWEST_ALL_ANSWERED:
        summary.warn(f"all {calls:,} calls were answered, so the export may lack the missed ones")
    if rows.has("retries"):
        retries, status = rows.interpret("retries", cells.number), "false"
        if rows.has("reward"):  # an errored row is itself the latest of those that it counts
            status = rows.interpret("reward", lambda cell: plain(cell) in ("e", "errored"), "waits")
        query = f"SELECT sum(greatest({retries} - {status}::INT, 0)) FROM ({rows.query})"
        if lost := int(rows.db.execute(query).fetchall()[0][0] or 0):
            summary.notes.append(f"Missing from the export: {lost:,} earlier attempt(s).")
            summary.warn(
                f"{rows.layout.name('retries')!r} shows {lost:,} earlier attempt(s) that are "
                "missing, since a retry overwrites its call's row. Each row counts once, at the "
                "time of its first attempt, so answer rates are too high. Turn off the flow's "
                "retries, or export the calls from the telephone provider"
            )


def _check_statuses(rows: RowChecks, statuses: list[str], has_slips: bool) -> None:
    """Stop at statuses that have no meaning yet. Skipping them could drop every missed call."""
    problem = "is neither 0, 1 nor a known call status"

    def question(doubtful: str) -> str:
        found = rows.db.execute(f"SELECT status, count(*) FROM {doubtful} GROUP BY ALL").fetchall()
        counts = sorted(((statuses[at], n) for at, n in found), key=lambda each: (-each[1], each))
        listed = ", ".join(f"{quoted(word)} ({n:,} row{'s' * (n > 1)})" for word, n in counts[:200])
        return (
            f"{problem}. The unknown words are {listed}{', ...' * (len(counts) > 200)}. Say what "
            f"each means with {option('statuses')}, as WORD=answered, unanswered, unreachable or "
            f"not-placed, or name another column with {option('reward')}"
        )

    rows.refuse("outcome IS NULL AND status IS NULL", "reward", "is empty")
    # A stray 2 or -1 is a slip. Many of them are a programme's own codes.
    slips = f"SELECT count_if(outcome = {_SLIP}) <= greatest(2, count(*) / 20)"
    is_rare = not has_slips or rows.db.execute(f"{slips} FROM ({rows.query})").fetchall()[0][0]
    fix = f"Correct it, say what it means with {option('statuses')}"
    rows.refuse(f"outcome = {_SLIP} AND {is_rare}", "reward", problem, fix)
    rows.ask(f"outcome IS NULL OR outcome = {_SLIP}", "reward", question)


def read_engagement(rows: RowChecks, options: ReadOptions) -> dict[str, str]:
    """SQL for `engaged`, if the file tells: null for an answered call that has no value."""
    answered = f"outcome = {ANSWERED}"
    if rows.has("engaged"):
        flag = numbers(rows, "engaged", cells.flag, "0 or 1", answered)
        return {"engaged": f"{answered} AND {flag} = 1"}
    if not rows.has("seconds_heard") and not rows.has("play_end"):
        return {}
    if rows.has("message_length"):
        length = numbers(rows, "message_length", cells.seconds, "a length", answered)
        rows.refuse(f"{answered} AND {length} = 0", "message_length", "is not a length")
    elif options.message_seconds is not None:
        length = str(float(options.message_seconds))
    else:
        rows.summary.warn(f"engagement was not read: it needs {option('message_length')}")
        return {}
    if rows.has("seconds_heard"):
        heard = numbers(rows, "seconds_heard", cells.seconds, "a number of seconds", answered)
    else:  # epoch times, in seconds or milliseconds
        start, end = (f"try_cast(play_{edge}_cell AS DOUBLE)" for edge in ("start", "end"))
        rows.define(heard=f"({end} - {start}) / if({end} > 1e11, 1000, 1)")
        is_written = f"{present('play_start_cell')} || {present('play_end_cell')} IS NOT NULL"
        is_wrong = f"{answered} AND {is_written} AND NOT coalesce(heard >= 0, false)"
        rows.refuse(is_wrong, "play_end", "is not an epoch time after the message's start")
        heard = "heard"
    return {"engaged": f"{answered} AND {heard} > {ENGAGED_SHARE} * {length}"}


def numbers(
    rows: RowChecks, role: str, meaning: Callable[[str], float], wanted: str, matters: str = "true"
) -> str:
    """SQL for an optional column's numbers. A blank is null, and a wrong one is a bad row."""
    value = rows.interpret(role, meaning)
    is_wrong = f"{value} IS NULL AND {rows.is_present(role)}"
    rows.refuse(f"{is_wrong} AND {matters}", role, f"is not {wanted}")
    return value


def _define_status(rows: RowChecks) -> list[str]:
    """Add `status`: the position, in the list returned, of the cell that tells the outcome."""
    statuses = rows.cells.values["reward"].to_pylist() if rows.has("reward") else []
    status = "reward_code" if rows.has("reward") else "NULL::INTEGER"
    leg = {"to": "second_leg", "from": "first_leg"}.get(plain(rows.layout.name("user")), "")
    if rows.has(role := "reason" if rows.has("reason") and statuses else leg):
        wins = rows.is_present(role)
        if role == "reason":
            explained = words(rows.layout.vendor["see_reason"])
            wins += f" AND {rows.interpret('reward', lambda cell: plain(cell) in explained)} = 1"
        own = rows.cells.values[role].to_pylist()
        places = {word: at for at, word in enumerate(dict.fromkeys([*statuses, *own]))}
        rows.look_up(f"{role}_code", own_status=pa.array(map(places.get, own), pa.int32()))
        status, statuses = f"if({wins}, own_status, {status})", list(places)
    rows.define(status=status)
    return statuses


def _ask_whose_leg(rows: RowChecks, statuses: list[str], options: ReadOptions) -> None:
    """Exotel dials `To` only once `From` has answered, and its `Status` is the whole call's."""
    is_open = [status_key(status) not in options.status_words for status in statuses]
    rows.look_up("status", is_open=pa.array(is_open, pa.bool_()))
    is_told = "coalesce(status = own_status, false)" if rows.has("second_leg") else "false"
    rows.ask(
        f"outcome IN ({UNANSWERED}, {UNREACHABLE}) AND is_open AND NOT {is_told}",
        "reward",
        "may be what became of the call to 'From', which Exotel rings first, so that the person "
        "was never dialled. Export the calls with Leg1Status and Leg2Status, or say what each "
        f"such word means with {option('statuses')}, as in no-answer=unanswered or "
        "failed=not-placed",
    )


def _known_words(
    rows: RowChecks, options: ReadOptions, *, own_only: bool = False
) -> dict[str, int | None]:
    codes: dict[str, int | None] = {status: code for code, status in enumerate(STATUSES)}
    codes |= {"ask": None, "ended": UNANSWERED if rows.has("answer_time") else None}
    tables = [LAYOUTS["statuses"], rows.layout.vendor.get("statuses", {})][own_only:]
    known = {w: codes[status] for t in tables for status in t for w in words(t[status])}
    return known | {word: codes[status] for word, status in options.status_words.items()}


def _meaning(cell: str, known: dict[str, int | None], header: str) -> int | None:
    if (key := status_key(cell)) in known:
        return known[key]
    if not math.isnan(flag := cells.flag(cell)):
        return ANSWERED if flag else UNANSWERED
    if cell == header:
        return _HEADER
    return _SLIP if abs(cells.number(cell)) < 100 else None
