"""The options that say how to read call logs, shared by every command that takes one."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import click


def _option(flag: str, keyword: str, text: str, **settings: Any) -> tuple[str, Callable[..., Any]]:
    # The prefix keeps these apart from a command's own parameters.
    return keyword, click.option(flag, f"log_{keyword}", help=text, **settings)


def _column(keyword: str, holds: str) -> tuple[str, Callable[..., Any]]:
    flag = f"--{keyword.replace('_', '-')}-column"
    return _option(flag, keyword, f"The log's column of {holds}.", metavar="NAME")


_OPTIONS = dict(
    [
        _column("user", "who was called"),
        _column("arm", "slots; '' takes slots from the times"),
        _column("reward", "outcomes: 0/1, yes/no or call statuses"),
        _column("time", "call times; '' for none"),
        _column("call_id", "call ids, each counted once; '' for none"),
        _column("engaged", "engagement flags; '' for none"),
        _column("seconds_heard", "seconds heard; over 25% of the message is engaged"),
        _option(
            "--message-length",
            "message_length",
            "The message's length in seconds, or the column that holds it.",
            metavar="SECONDS|NAME",
        ),
        _option(
            "--timezone",
            "timezone",
            "Where the people called live, such as Asia/Kolkata. UTC and epoch times need it.",
            metavar="ZONE",
        ),
        _option(
            "--slot-edges",
            "slot_edges",
            "Such as 8,12,16:30,20. By default, seven equal slots from 08:00 to 20:00.",
            metavar="TIMES",
        ),
        _option("--split-weekend", "split_weekend", "Give weekends their own slots.", is_flag=True),
        _option(
            "--date-order",
            "date_order",
            "How to read a date such as 03/04/2026.",
            type=click.Choice(["dmy", "mdy"]),
        ),
        _option("--since", "since", "Keep calls from this day on.", metavar="YYYY-MM-DD"),
        _option("--until", "until", "Keep calls up to and on this day.", metavar="YYYY-MM-DD"),
        _option(
            "--last-days",
            "last_days",
            "Keep the N days that end with the newest call.",
            type=int,
            metavar="N",
        ),
        _option(
            "--skip-bad-rows",
            "skip_bad_rows",
            "Leave out and count the rows that cannot be read.",
            is_flag=True,
        ),
        _option("--sheet", "sheet", "The sheet to read in a workbook.", metavar="NAME"),
        _option("--encoding", "encoding", "The log's text encoding.", metavar="NAME"),
    ]
)


def log_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the reading options. The command gets `reading`, for `read_log(paths, **reading)`."""

    @wraps(command)
    def with_reading(*args: Any, **given: Any) -> Any:
        reading = {keyword: given.pop(f"log_{keyword}") for keyword in _OPTIONS}
        return command(*args, reading=reading, **given)

    for option in reversed(_OPTIONS.values()):
        option(with_reading)
    return with_reading
