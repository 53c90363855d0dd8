"""The options that say how to read call logs, shared by every command that takes one.

The command gets `reading`, for `read_log(paths, **reading)`. It holds only the options that were
given, and None for those named by `--unset`.
"""

import click

from bayes_collab.cli.options import Member, column_names, option_group


def _statuses(pairs: tuple[str, ...]) -> dict[str, str]:
    statuses: dict[str, str] = {}
    for pair in pairs:
        word, _, meaning = (part.strip() for part in pair.rpartition("="))
        if not word or statuses.setdefault(word, meaning) != meaning:
            raise ValueError(f"give each word once, as WORD=answered, not {pair!r}")
    return statuses


def _unset(flags: tuple[str, ...]) -> dict[str, None]:
    keywords = []
    for flag in flags:
        name = flag.lstrip("-").replace("-", "_").removesuffix("_column")
        keywords.append("statuses" if name == "status" else name)
        if keywords[-1] not in _OPTIONS or name == "unset":
            raise ValueError(f"{flag!r} is not an option for reading logs")
    return dict.fromkeys(keywords)


_COLUMNS = {
    "user": "who was called",
    "arm": "slots; '' takes slots from the times",
    "reward": "outcomes: 0/1, yes/no or call statuses",
    "time": "call times; '' for none",
    "call_id": "call ids, each counted once; '' for none",
    "engaged": "engagement flags; '' for none",
    "seconds_heard": "seconds heard; over 25% of the message is engaged",
    "attempt": "attempt numbers; '' for none",
    "propensity": "the chance that the slot was chosen; '' for none",
}
_OPTIONS = {
    keyword: Member(f"--{keyword.replace('_', '-')}-column NAME", f"The log's column of {holds}.")
    for keyword, holds in _COLUMNS.items()
} | {
    "statuses": Member(
        "--status WORD=MEANING",
        "What a word of the log means: answered, unanswered, unreachable or not-placed.",
        _statuses,
        multiple=True,
    ),
    "keep": Member(
        "--keep NAME,...",
        "Further columns of the log, such as the agent, for --formula to use.",
        column_names,
        multiple=True,
    ),
    "message_length": Member(
        "--message-length SECONDS|NAME",
        "The message's length in seconds, or the column that holds it.",
    ),
    "timezone": Member(
        "--timezone ZONE",
        "Where the people called live, such as Asia/Kolkata. UTC and epoch times need it.",
    ),
    "file_timezone": Member(
        "--file-timezone ZONE", "The zone of the log's times where they name none, such as UTC."
    ),
    "slot_edges": Member(
        "--slot-edges TIMES",
        "Such as 8,12,16:30,20. By default, seven equal slots from 08:00 to 20:00.",
    ),
    "split_weekend": Member("--split-weekend/--no-split-weekend", "Give weekends their own slots."),
    "weekend": Member("--weekend DAYS", "Give these their own slots instead, such as fri-sat."),
    "date_order": Member(
        "--date-order dmy|mdy|year-first",
        "How to read a date such as 03/04/26.",
        click.Choice(["dmy", "mdy", "year-first"]),
    ),
    "since": Member("--since YYYY-MM-DD", "Keep calls from this day on."),
    "until": Member("--until YYYY-MM-DD", "Keep calls up to and on this day."),
    "last_days": Member(
        "--last-days N", "Keep the N days that end with the newest call.", click.INT
    ),
    "country_code": Member(
        "--country-code CODE", "The calling code of phone numbers written without one, such as 91."
    ),
    "similar_ids": Member(
        "--similar-ids same|different",
        "Whether ids such as Ab1 and ab1 are the same person.",
        click.Choice(["same", "different"]),
    ),
    "skip_bad_rows": Member(
        "--skip-bad-rows/--no-skip-bad-rows", "Leave out and count the rows that cannot be read."
    ),
    "sheet": Member("--sheet NAME", "The sheet to read in a workbook."),
    "encoding": Member("--encoding NAME", "The log's text encoding."),
    "unset": Member(
        "--unset OPTION",
        "Go back to the default for a reading option that a state remembers, such as timezone.",
        _unset,
        multiple=True,
    ),
}
log_options = option_group("reading", _OPTIONS, lambda given: given.pop("unset", {}) | given)
# Which calls count, and in which slots, cannot change in the middle of a week.
_PLAN_ONLY = ("slot_edges", "split_weekend", "weekend", "since", "until", "last_days", "unset")
result_options = option_group("reading", {k: v for k, v in _OPTIONS.items() if k not in _PLAN_ONLY})
