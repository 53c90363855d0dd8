"""Mock diallers. Each loads a list, and reports its calls, as its vendor does."""

import csv
import re
from pathlib import Path

import numpy as np
import pandas as pd
from openpyxl import load_workbook

from bayes_collab.evaluation.programme.world import SCHEDULE, SLOTS, Programme, World
from tests.workflow.dialler import as_json

OUTS = {
    "csv": "now.csv",
    "exotel": "now.csv",
    "vicidial": "now.txt",
    "rapidpro": "now.xlsx",
    "asterisk": "spool",
}
EDGES = "8,10,12,14,16,18,20,22"


def number_of(person):
    return f"+9198{person:08d}"


def call_files(folder="spool"):
    """As pbx_spool.c reads them: any regular file, in lines of up to 255 bytes, less comments."""
    found = []
    for path in sorted(path for path in Path(folder).iterdir() if path.is_file()):
        lines = re.findall(rb"[^\n]{1,255}", path.read_bytes())
        lines = [re.split(r"(?:^|\s)#|(?<!\\);", line.decode())[0] for line in lines]
        found.append([tuple(part.strip() for part in line.split(":", 1)) for line in lines])
    return found


def loaded(layout):
    """The numbers that the dialler finds, as it takes the files away."""
    out, numbers = Path(OUTS[layout]), []
    if layout == "asterisk":
        for lines in call_files(out):
            (channel,) = [value for key, value in lines if key == "Channel"]
            assert {"Context", "Extension"} <= dict(lines).keys()
            numbers.append(re.fullmatch(r"Local/(\+\d+)@[\w-]+/n", channel)[1])
        for path in out.glob("*.call"):
            path.unlink()
        return numbers
    for path in sorted(Path().glob(f"now*{out.suffix}")):
        if layout == "rapidpro":
            header, *rows = load_workbook(path).worksheets[0].values
            own = [row[header.index("URN:tel")] for row in rows]
            assert len(set(own)) == len(own) <= 25_000
        elif layout == "vicidial":
            own = ["+" + "".join(x.split("\t")[3:5]) for x in path.read_text().splitlines()]
        else:
            with path.open(newline="") as file:
                own = [x["number" if layout == "exotel" else "phone"] for x in csv.DictReader(file)]
        numbers += own
        path.unlink()
    assert all(re.fullmatch(r"\+[1-9]\d{7,14}", number) for number in numbers)
    return numbers


def report(layout, calls):
    """`calls` has `user`, `number`, `time`, `reward` and `unreachable`."""
    kind = np.select([calls["reward"], calls["unreachable"]], [0, 2], 1)
    time, local = calls["time"], calls["time"].dt.tz_localize("Asia/Kolkata")

    def status(*words):
        return np.take(words, kind)

    columns = {
        "csv": {"user": calls["user"], "time": time},
        "exotel": {"number": calls["number"], "date_created": time},
        "vicidial": {"phone_number_dialed": calls["number"].str[3:], "call_date": time},
        "rapidpro": {"contact_urn": "tel:" + calls["number"], "created_on": local},
        "asterisk": {"dst": calls["number"], "start": local},
    }[layout]
    outcome = {
        "vicidial": {"status": status("PM", "NA", "DC")},
        "rapidpro": {"status": status("D", "N", "B")},
        "asterisk": {"disposition": status("ANSWERED", "NO ANSWER", "FAILED")},
    }.get(layout, {"status": status("completed", "no-answer", "failed")})
    return pd.DataFrame(columns | outcome)


class Centre:
    """A synthetic programme that is run by `due`, in the current folder."""

    def __init__(self, layout="csv", people=120, weeks=2, seed=0, shared=0):
        self.layout, self.world = layout, World(Programme(turnover=0), seed, people)
        self.rng, self.calls, self.files = np.random.default_rng(seed), [], []
        self.users = np.array([f"m{n:05d}" for n in range(people)])
        phones = np.arange(people)
        phones[: 2 * shared] //= 2
        self.roster = pd.DataFrame({"user": self.users, "phone": list(map(number_of, phones))})
        self.roster.to_csv("people.csv", index=False)
        log = pd.concat(
            self.world.dial(self.rng.integers(7, size=(people, 9))) for _ in range(weeks)
        )
        log.assign(user=self.users[log["user"]]).drop(columns="arm").to_csv("past.csv", index=False)

    def plan(self, options="", logs="past.csv", policy="real"):
        return as_json(
            f"plan {logs} --state state --policy {policy} --roster people.csv --carry phone "
            f"--timezone Asia/Kolkata --slot-edges {EDGES} --schedule 3,2,2,2 "
            f"--start {self.world.monday.date()} {options}"
        )

    def slots(self):
        """The start of each slot of the week, as the days go by."""
        for day in range(7):
            self.world.begin_day()
            for slot in range(len(SLOTS) * (day < len(SCHEDULE))):
                yield self.world.monday + pd.Timedelta(days=day, hours=8 + 2 * slot)
        self.world.end_week()

    def arguments(self, at, results=(), options=""):
        out = f"--format {self.layout} --out {OUTS[self.layout]}"
        return f"due {' '.join(results)} --state state --at '{at}' {out} {options}"

    def due(self, at, results=(), options=""):
        return as_json(self.arguments(at, results, options))

    def dial(self, at):
        """Load the list, and return its calls. The state says which sharer of a phone is meant."""
        numbers = loaded(self.layout)
        handed = self.handed() if numbers else pd.DataFrame({"user": [], "at": []})
        handed = handed[handed["at"] == at.value // 60e9].merge(self.roster)
        calls = pd.DataFrame({"phone": numbers}, dtype=str).merge(handed, how="left")
        who = pd.Index(self.users).get_indexer(calls["user"])
        assert (who >= 0).all()
        reward, unreachable = self.world.ring(who, (at.hour - 8) // 2)
        time = at + pd.to_timedelta(self.rng.integers(1200, size=len(who)), "s")
        fields = {"number": calls["phone"], "reward": reward, "unreachable": unreachable}
        self.calls.append(pd.DataFrame({"user": self.users[who], "time": time, **fields}))
        return self.calls[-1]

    def handed(self):
        path = max(Path("state/files").glob("handed-*"))
        return pd.read_parquet(path, columns=["user", "at", "arm", "source", "propensity"])

    def export(self, calls):
        self.files.append(f"results{len(self.files)}.csv")
        report(self.layout, calls).to_csv(self.files[-1], index=False)
        return self.files[-1]

    def week(self, options="", between=lambda at: None):
        """With prompt results. Returns the week's calls."""
        results, first = [], len(self.calls)
        for at in self.slots():
            between(at)
            self.due(at, results, options)
            results = [self.export(self.dial(at))]
        self.due(at + pd.Timedelta(hours=3), results)
        return pd.concat(self.calls[first:], ignore_index=True)
