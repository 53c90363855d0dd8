"""Where a call log's header is, and which column plays which role, by layouts.toml."""

import re
import tomllib
from importlib.resources import files
from typing import Any, Literal

from bayes_collab.errors import InputError
from bayes_collab.io.cells import plain, quoted
from bayes_collab.io.options import ReadOptions, option
from bayes_collab.io.table import Rows, Table

HEADER_WITHIN = 50
LAYOUTS = tomllib.loads((files(__package__) / "layouts.toml").read_text("utf-8"))
_MAIN_ROLES = ("user", "arm", "reward", "time")
# As in Start Time (GMT), Time [Asia/Kolkata] or time_utc.
_ZONE_SUFFIX = re.compile(r"(?i)\s*[(\[]([^()\[\]]+)[)\]]$|[\s_-]*(utc|gmt)$")


def words(text: str) -> list[str]:
    """An entry of layouts.toml, as `plain` gives its words."""
    return [plain(word) for word in text.split()]


def columns_called(header: list[str], name: str) -> list[int]:
    """Those with exactly this name, or else with it in another case or spacing."""
    exact = [at for at, each in enumerate(header) if each == name]
    return exact or [at for at, each in enumerate(map(plain, header)) if each == plain(name) != ""]


def _tiers(columns: dict[str, list[str]]) -> dict[str, list[list[str]]]:
    return {role: [words(tier) for tier in tiers] for role, tiers in columns.items()}


NAMES = _tiers(LAYOUTS["columns"])
_MARKS = [(name, set(words(w))) for name, each in LAYOUTS["vendors"].items() for w in each["when"]]


def resemblance(rows: Rows, options: ReadOptions) -> int:
    """How much these rows look like the start of a call log."""
    return _header_of(rows, options)[0]


def _header_of(rows: Rows, options: ReadOptions) -> tuple[int, list[str], int]:
    """The number of main roles recognised, the column names, and the first row of data."""
    known = [{plain(options.column_name(role) or role)}.union(*NAMES[role]) for role in _MAIN_ROLES]
    best: tuple[int, list[str], int] = (0, [], 0)
    for number, row in enumerate(rows[:HEADER_WITHIN]):
        if best[0] < 2 and (header := _unwritten_header(rows[number:])):
            return 3, header, number
        names = {plain(name) for cell in set(row) for name in (cell, _ZONE_SUFFIX.sub("", cell))}
        roles = max(sum(bool(names & wanted) for wanted in known), 3 * bool(_vendor_of(names)))
        if roles > best[0] or (any(row) and not best[1]):
            best = (roles, row, number + 1)
    return best if best[0] > 1 else (0, *best[1:])


def _unwritten_header(rows: Rows) -> list[str]:
    """The column names of a vendor who writes none, if the first row is such a vendor's."""
    for vendor in LAYOUTS["vendors"].values():
        names = vendor.get("header", "").split()
        cells, marks = dict(zip(names, rows[0], strict=False)), vendor.get("header_marks", {})
        if marks and all(re.fullmatch(marks[name], cells.get(name, "\n")) for name in marks):
            if "uniqueid" in names:  # Asterisk may leave it out, and put free text in its place
                at = names.index("uniqueid")
                ids = [row[at] for row in rows if any(row[at : at + 1])]
                if not ids or not all(re.search(r"\d{9}(\.\d+)?$", cell) for cell in ids):
                    del names[at]
            return names
    return []


def _vendor_of(names: set[str]) -> str:
    return next((vendor for vendor, marks in _MARKS if names >= marks), "")


class Layout:
    """A log's `header`, its `first_row` of data, and the position of each role in `columns`."""

    def __init__(self, table: Table, options: ReadOptions) -> None:
        _, self.header, self.first_row = _header_of(table.head, options)
        if not self.header:
            raise InputError(f"{table.path}: is empty; a log needs at least a header")
        self._path, self._rows, self._options = table.path, table.head[self.first_row :], options
        self._names = [plain(name) for name in self.header]
        self.vendor_name = _vendor_of({*self._names, *self._names_for("time")})
        self.vendor: dict[str, Any] = LAYOUTS["vendors"].get(self.vendor_name, {})
        self.columns: dict[str, int] = {}
        tiers = NAMES | _tiers(self.vendor.get("columns", {}))
        for role in sorted(tiers, key=lambda role: options.column_name(role) is None):
            self._assign(role, tiers[role])  # named columns first, so no other role takes them
        if options.reward is not None:  # the column that is named has the last word
            for role in ("answer_time", "reason", "second_leg"):
                self.columns.pop(role, None)
        self._settle_engagement()
        self._require_main_roles()
        self.kept = {name: self._kept_column(name) for name in options.kept}

    def name(self, role: str) -> str:
        """The file's name for a role's column, or "" if it has none."""
        return self.header[self.columns[role]] if role in self.columns else ""

    def zone_of_header(self) -> str:
        """What the time column's name, or else its vendor, says of its zone."""
        name = self.name("time")
        if suffix := _ZONE_SUFFIX.search(name):
            return suffix[1] or suffix[2]
        return {plain(k): v for k, v in self.vendor.get("zones", {}).items()}.get(plain(name), "")

    def unseen_first_leg(self) -> Literal["", "likely", "possible"]:
        """Whether it is Exotel's, with someone else called before the person and no word of how."""
        roles = (plain(self.name("user")), plain(self.name("reward")))
        if roles != ("to", "status") or "first_leg" in self.columns or self._is_twilio():
            return ""
        if "from" not in self._names or not {"sid", "callsid"} & set(self._names):
            return ""
        callers = self._sample(self._names.index("from"))
        if "phonenumbersid" in self._names:  # the programme's own line
            return "" if callers <= self._sample(self._names.index("phonenumbersid")) else "likely"
        return "likely" if len(callers) > 1 else "possible"

    def _kept_column(self, name: str) -> int:
        if not (found := columns_called(self.header, name)):
            raise self._error(f"has no column {name!r}, named by {option('keep')}")
        if len(found) > 1:
            raise self._error(f"has several columns called {name!r}")
        return found[0]

    def _names_for(self, role: str) -> list[str]:
        if role in ("time", "date"):
            return [name and plain(_ZONE_SUFFIX.sub("", name)) for name in self.header]
        return self._names

    def _assign(self, role: str, tiers: list[list[str]]) -> None:
        asked = self._options.column_name(role)
        if asked == "":
            return
        if asked is None:
            found = self._recognised(role, tiers)
        else:
            found = columns_called(self.header, asked)
            if not found:
                raise self._error(f"has no column {asked!r}, named by {option(role)}")
        if len(found) > 1:
            names = " or ".join(quoted(self.header[at]) for at in found)
            is_settable = hasattr(self._options, role) and asked is None
            fix = f"Choose with {option(role)}" if is_settable else "Rename all but one"
            raise InputError(f"{self._path}: the {role} column could be {names}. {fix}")
        if found and found[0] in self.columns.values():
            raise InputError(f"{self._path}: column {asked!r} is named for two roles")
        if found:
            self.columns[role] = found[0]

    def _recognised(self, role: str, tiers: list[list[str]]) -> list[int]:
        fallbacks = LAYOUTS["fallbacks"]
        if (role == "call_id" and set(words(fallbacks["status_names"])) & set(self._names)) or (
            role == "seconds_heard"
            and self._options.message_length is not None
            and not set(NAMES["play_end"][0]) & set(self._names)
        ):
            tiers = [*tiers, *map(words, fallbacks[role])]
        if role == "date" and not self._time_lacks_date():
            return []
        taken = set(self.columns.values())
        free = [(at, name) for at, name in enumerate(self._names_for(role)) if at not in taken]
        found = next(filter(None, ([at for at, n in free if n in tier] for tier in tiers)), [])
        if role == "time":  # time wins over time_utc
            found = [at for at in found if not _ZONE_SUFFIX.search(self.header[at])] or found
        return self._called_party(found) if role == "user" else found

    def _sample(self, at: int) -> set[str]:
        return {row[at] for row in self._rows if at < len(row) and row[at]}

    def _time_lacks_date(self) -> bool:
        times = self._sample(self.columns["time"]) if "time" in self.columns else ()
        return any(re.fullmatch(r"\D{0,3}\d\d?:[\d:.]+(\D*|\s*[+-][\d:]+)", t) for t in times)

    def _called_party(self, found: list[int]) -> list[int]:
        """Twilio dials `To`. Exotel may put the person in `From`, and its own number in `To`."""
        if [self._names[at] for at in found] != ["to"] or "from" not in self._names:
            return found
        to, origin = found[0], self._names.index("from")
        if self._is_twilio() or len(self._sample(origin)) <= 1:
            return [to]
        return [origin] if len(self._sample(to)) == 1 else [to, origin]

    def _is_twilio(self) -> bool:
        names = zip(self._names, self._names_for("time"), strict=True)
        marked = [
            at for at, pair in enumerate(names) if {"sid", "callsid", "starttime"} & set(pair)
        ]
        return "start_time" in self.header or any(
            re.search(r"^CA[0-9a-f]{32}$|:\d\d ?(Z|[A-Z]{3}|[+-]\d\d:?\d\d)\b", cell)
            for at in marked
            for cell in self._sample(at)
        )

    def _settle_engagement(self) -> None:
        """Keep the flags, or else the seconds heard with the message's length."""
        options, columns = self._options, self.columns
        wants_seconds = bool(options.seconds_heard) or options.message_length is not None
        unused = {"engaged"}
        if options.engaged or (
            not wants_seconds and ("engaged" in columns or options.engaged == "")
        ):
            unused = {"seconds_heard", "play_start", "play_end"}
        elif "seconds_heard" in columns or not {"play_start", "play_end"} <= set(columns):
            unused |= {"play_start", "play_end"}
        has_seconds = bool({"seconds_heard", "play_end"} & set(columns) - unused)
        for role in unused | (set() if has_seconds else {"message_length"}):
            columns.pop(role, None)
        if wants_seconds and not options.engaged:
            if not has_seconds:
                raise self._error(f"has no seconds heard. Name them with {option('seconds_heard')}")
            if "message_length" not in columns and options.message_seconds is None:
                raise self._error(f"has no message length. Give it with {option('message_length')}")

    def _require_main_roles(self) -> None:
        options, columns = self._options, self.columns
        for role, stand_in in (("user", ""), ("reward", "answer_time")):
            if role not in columns and stand_in not in columns:
                raise self._error(f"has no {role} column. Name it with {option(role)}")
        if "arm" not in columns and "time" not in columns:
            raise self._error(
                f"has no arm column, and no times to take slots from. Name one with "
                f"{option('arm')} or {option('time')}"
            )
        if "arm" in columns and (options.slot_edges is not None or options.slots.split_weekend):
            raise InputError(
                f"{self._path}: has the arm column {self.name('arm')!r}, so slot options would "
                f"do nothing. To take slots from times, pass '' to {option('arm')}"
            )
        if options.filters_dates and "time" not in columns:
            raise self._error(f"has no time column to filter by. Name it with {option('time')}")

    def _error(self, problem: str) -> InputError:
        names = list(filter(None, self.header))
        listed = ", ".join(map(quoted, names[:30])) + ", ..." * (len(names) > 30)
        return InputError(f"{self._path}: {problem}. Its columns are {listed}")
