import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pytest
from openpyxl import load_workbook

import bayes_collab as bc
from bayes_collab.evaluation.programme.world import SLOTS
from bayes_collab.io import diallers
from bayes_collab.storage.state import read_state
from bayes_collab.workflow.handed import with_propensities
from tests.storage.programme import command, everything_in
from tests.workflow.dialler import as_json
from tests.workflow.vendors import OUTS, Centre, call_files, loaded, number_of

HOUR = pd.Timedelta(hours=1)


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Killed(BaseException):
    pass


def killed(centre, at, results, monkeypatch, after_moves):
    """A run that dies once it has moved so many of its files into place."""
    replace, moves = Path.replace, iter(range(after_moves))

    def dying(path, target):
        if (
            path.parent.name.startswith(".due-")
            and path.name[0] != "."
            and next(moves, None) is None
        ):
            raise Killed
        return replace(path, target)

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(Path, "replace", dying)
        centre.due(at, results)


def check_week(calls, centre, budget, lines):
    assert set(calls["user"]) == set(centre.users)
    assert len(calls) <= budget
    assert calls.groupby(calls["time"].dt.floor("2h")).size().max() <= lines
    assert not calls.groupby("user")["reward"].shift(fill_value=False).any()  # none after an answer
    by_day = calls.groupby([calls["time"].dt.day_of_week, "user"]).size().groupby(level=0).max()
    assert (by_day <= np.take([3, 2, 2, 2], by_day.index)).all()
    assert calls.sort_values("time").groupby("number")["time"].diff().min() >= HOUR / 2


@pytest.mark.parametrize(
    "layout", [x if x == "asterisk" else pytest.param(x, marks=pytest.mark.slow) for x in OUTS]
)
def test_a_week_with_late_missing_and_repeated_results_and_a_kill(layout, monkeypatch):
    centre = Centre(layout, shared=10)
    centre.plan("--budget 230 --lines 25")
    past, unsent, lost, awaited = read_state("state").history.counts.trials.sum(), [], set(), set()
    for turn, at in enumerate(centre.slots()):
        if turn % 3 != 1 and unsent:  # a slot's results are late, and then all are sent again
            told = pd.concat(unsent)
            centre.export(told if turn % 4 else pd.concat(centre.calls).query("user not in @lost"))
            unsent, awaited = [], awaited - set(told["user"])
        if turn in (0, 2):
            killed(centre, at, centre.files, monkeypatch, 3 * (layout == "asterisk"))
        centre.due(at, centre.files)
        calls = centre.dial(at)
        assert not set(calls["user"]) & awaited
        awaited |= set(calls["user"])
        if turn == 1:
            lost = set(calls["user"][:5])
        unsent.append(calls[~calls["user"].isin(lost)])
    calls = pd.concat(centre.calls, ignore_index=True)
    check_week(calls, centre, 230, 25)
    assert len(calls) > 200 and len(lost) == 5
    assert not list(Path().rglob(".due-*"))

    # The week's export has every call once more, by number, and each lands on its own person.
    facts = centre.plan(logs=centre.export(calls))
    counts = read_state("state").history.counts
    assert counts.trials.sum() == past + len(calls) and set(counts.users) == set(centre.users)
    assert facts["last_week"]["delivered"] == pytest.approx(calls["reward"].sum() / 120)
    assert facts["last_week"]["as_written"] == 1 and facts["last_week"]["unplanned"] == 0


@pytest.mark.parametrize("layout", ["csv", "exotel", "vicidial", "rapidpro"])
def test_the_same_command_gives_the_same_file_and_a_later_one_repeats_nobody(layout):
    centre = Centre(layout)
    centre.plan()
    at = next(centre.slots())
    first, content = centre.due(at), Path(OUTS[layout]).read_bytes()
    again = centre.due(at)
    assert Path(OUTS[layout]).read_bytes() == content
    assert again["is_repeat"] and again["week_calls"] == first["week_calls"] == first["calls"] > 0
    assert centre.due(at + HOUR)["calls"] == 0 and not loaded(layout)


def test_late_results_for_the_same_time_add_calls_and_repeat_none():
    centre = Centre()
    centre.plan()
    first, second, *_ = centre.slots()
    centre.due(first)
    late = centre.export(centre.dial(first))
    centre.due(second)
    listed = set(centre.dial(second)["user"])
    done, content = centre.due(second, [late]), Path("now.csv").read_bytes()
    assert done["calls"] and not listed & set(pd.read_csv("now.csv")["user"])
    assert centre.due(second, [late])["is_repeat"] and Path("now.csv").read_bytes() == content


@pytest.mark.parametrize("is_down", [True, False])
def test_a_slot_in_which_nobody_answers_is_an_alert(is_down):
    centre = Centre(people=300)
    centre.plan()
    centre.world.begin_day()
    centre.due(at := centre.world.monday + 44 * HOUR)
    calls = centre.dial(at)
    results = centre.export(calls.assign(reward=calls["reward"] & (not is_down)))
    warnings = centre.due(at + 12 * HOUR, [results])["warnings"]
    assert any("only 0 of the 300 calls of 2026-01-20 20:00" in x for x in warnings) == is_down
    assert len(warnings) == is_down


def test_a_repeated_run_makes_no_call_file_again():
    centre = Centre("asterisk")
    centre.plan()
    centre.due(at := next(centre.slots()))
    assert len(centre.dial(at))
    assert centre.due(at)["calls"] == 0 and not call_files()


def test_a_run_with_no_time_goes_by_the_programmes_clock(monkeypatch):
    centre = Centre()
    centre.plan()
    at, zones = next(centre.slots()), []
    for late, is_repeat in [(1, False), (4, True), (31, False)]:
        now = (at + pd.Timedelta(minutes=late)).to_pydatetime()
        monkeypatch.setattr(
            "bayes_collab.workflow.due.local_now", lambda zone, now=now: zones.append(zone) or now
        )
        done = as_json("due --state state --out now.csv")
        assert done["is_repeat"] == is_repeat and bool(done["calls"]) == (late < 30)
    assert {str(zone) for zone in zones} == {"Asia/Kolkata"}
    utc = as_json(f"due --state state --out now.csv --at {at.date()}T04:30Z")
    assert utc["at"] == f"{at.date()} 10:00"


def test_calls_that_a_really_killed_run_never_delivered_go_out_in_the_next_slot():
    centre = Centre("exotel")
    centre.plan()
    slots = centre.slots()
    script = (
        "import os, shlex, sys; from bayes_collab.io.outbox import Outbox; "
        "from bayes_collab.cli.main import main; Outbox.deliver = lambda _: os._exit(9); "
        "main(shlex.split(sys.argv[1]))"
    )
    arguments = centre.arguments(next(slots))
    assert subprocess.run([sys.executable, "-c", script, arguments], check=False).returncode == 9
    recorded = set(centre.handed()["user"])
    assert recorded and not Path("now.csv").exists()
    done = centre.due(at := next(slots))
    assert recorded <= set(centre.dial(at)["user"]) and done["week_calls"] == done["calls"]


def test_a_bad_week_keeps_to_the_budget_and_still_calls_everyone():
    centre = Centre()
    centre.plan("--budget 200 --lines 20")
    centre.world.ring = lambda who, slot: (np.zeros(len(who), bool),) * 2
    calls = centre.week()
    check_week(calls, centre, 200, 20)
    assert len(calls) == 200


def test_first_calls_are_made_up_after_a_day_without_runs_but_only_in_allowed_slots():
    centre = Centre()
    Path("allowed.csv").write_text("user,arm\nm00000,18h00-20h00\n")
    centre.plan("--budget 120 --allowed allowed.csv")
    for at in centre.slots():
        if at.day_of_week == 1:
            centre.due(at)
            centre.dial(at)
    calls = pd.concat(centre.calls).set_index("user")
    assert sorted(calls.index) == list(centre.users) and calls["time"]["m00000"].hour == 18


def test_an_answer_outside_every_slot_counts_as_reached():
    centre = Centre()
    centre.plan()
    at = next(centre.slots())
    early = pd.DataFrame({"user": centre.users, "time": at - HOUR, "status": "completed"})
    early.to_csv("early.csv", index=False)
    done = centre.due(at, ["early.csv"])
    assert (done["reached"], done["calls"]) == (120, 0)


@pytest.mark.slow
def test_an_opt_out_in_midweek_covers_everyone_on_that_phone_and_keeps_the_week():
    centre = Centre("exotel", shared=60)
    centre.plan("--budget 260")
    centre.world.ring = lambda who, slot: (np.zeros(len(who), bool),) * 2
    tuesday, start = centre.world.monday + 32 * HOUR, str(centre.world.monday.date())

    def opt_out(at):
        if at == tuesday:
            assert as_json(f"plan --state state --forget {number_of(3)}")["forgotten"] == 2
            centre.files.clear()

    calls = centre.week(between=opt_out)
    later = calls[calls["time"] >= tuesday]
    assert len(later) and number_of(3) not in set(later["number"]) and len(calls) <= 260
    assert [each["start"] for each in read_state("state").programme.rounds] == [start]
    held = everything_in("state")
    assert number_of(4) in held and not any(x in held for x in (number_of(3), "m00006", "m00007"))


@pytest.mark.slow
def test_the_next_plan_needs_no_export_once_due_has_taken_the_results():
    centre = Centre()
    centre.plan()
    calls = centre.week()
    facts = as_json("plan --state state")
    assert pd.read_csv("plan.csv")["date"].min() == str(centre.world.monday.date())
    assert facts["last_week"]["dialled"] == len(calls)


@pytest.mark.slow
def test_a_pilots_groups_keep_their_shares_and_are_judged_by_the_calls_handed_over():
    centre = Centre(people=200)
    centre.plan("--budget 300 --control 0.5")
    groups = pd.read_csv("plan.csv").groupby("user")["group"].first()
    ring = centre.world.ring
    centre.world.ring = lambda who, slot: (np.zeros(len(who), bool), ring(who, slot)[1])
    calls = centre.week()
    assert (
        calls["user"].map(groups).value_counts().to_dict()
        == (3 * groups.value_counts() // 2).to_dict()
    )
    assert len(calls) < len(pd.read_csv("plan.csv"))  # so the plan alone would show lost calls
    returned = pd.DataFrame(as_json("impact --state state")["returned"])
    assert returned["planned"].sum() == 200 and not returned[["short", "extra"]].any(axis=None)


@pytest.mark.slow
def test_the_model_chooses_retries_again_and_evaluate_knows_which_calls_were_planned():
    centre = Centre(people=400, weeks=4)
    centre.plan("--budget 1000 --lines 150", policy="thompson")
    plan = pd.read_csv("plan.csv")
    calls = centre.week()
    check_week(calls, centre, 1000, 150)
    assert len(calls) > 950

    # A phone that was off is left until another day more often than one that rang out.
    calls["is_retried"] = calls.groupby("user")["time"].shift(-1).dt.date == calls["time"].dt.date
    firsts = calls.groupby("user").head(1).query("~reward")
    retried = firsts.groupby("unreachable")["is_retried"].mean()
    assert retried[True] < retried[False] - 0.15

    history, _, programme = read_state("state")
    log = with_propensities(history, programme).query("time >= @plan.date.min()")
    known = log.dropna(subset="propensity").merge(plan.query("attempt == 1"), on=["user", "arm"])
    assert len(log) == len(calls) and len(known) == log["propensity"].count() > 380
    assert np.allclose(known["propensity_x"], known["propensity_y"])
    assert as_json("evaluate --state state -p shrunk")["estimates"]

    # Forgetting someone deletes the posterior, and `due` needs another.
    command("plan --state state --forget m00001")
    assert bc.load("state").posterior is not None


@pytest.mark.slow
def test_a_first_week_with_no_history_keeps_to_its_budget():
    centre = Centre(people=400)
    centre.plan(f"--budget 1000 --arms {','.join(SLOTS)}", logs="", policy="thompson")
    check_week(calls := centre.week(), centre, 1000, 400)
    assert len(calls) > 950 and "retry" in set(centre.handed()["source"])


HOSTILE = [
    "=cmd|' /C calc'!A0",
    "x\nChannel: PJSIP/evil\r\nApplication: System",
    "a\tb|c,d;e # f \u2028g",
    "y" * 240 + "Application: System" + "z" * 900,
    "सुनीता",
]


@pytest.mark.parametrize("layout", ["exotel", "vicidial", "rapidpro", "asterisk"])
def test_the_rosters_text_stays_text(layout):
    centre = Centre(layout, people=5)
    centre.roster.assign(**{"first name": HOSTILE, "=SHELL(x)": "1"}).to_csv(
        "people.csv", index=False
    )
    centre.plan("--carry 'first name' --carry '=SHELL(x)'")
    assert centre.due(centre.world.monday + 44 * HOUR)["calls"] == 5
    if layout == "asterisk":
        keys = ["Channel", "Context", "Extension", "Priority", "MaxRetries", *["Setvar"] * 3]
        assert all([line[0] for line in lines] == keys for lines in call_files())
        cells = {unquote(lines[-2][1].removeprefix("BC_FIRST_NAME=")) for lines in call_files()}
        assert cells == {text[:180] for text in HOSTILE}
        assert all(lines[-1][1] == "BC__SHELL_X_=1" for lines in call_files())
        return
    if layout == "rapidpro":
        sheet = load_workbook("now.xlsx").worksheets[0]
        assert {cell.data_type for row in sheet.iter_rows() for cell in row} == {"s"}
        rows = list(sheet.values)[1:]
    else:
        lines = Path(OUTS[layout]).read_text().splitlines()
        assert len(lines) == 5 + (layout == "exotel")
        rows = [line.split("\t") for line in lines]
        rows = pd.read_csv("now.csv", dtype=str).to_numpy() if layout == "exotel" else rows
    assert {len(row) for row in rows} == {25 if layout == "vicidial" else 3}
    cells = [cell for row in rows for cell in row]
    assert "सुनीता" in cells and not any(cell.startswith("=") for cell in cells)


def test_a_long_list_is_split_and_no_part_of_an_earlier_one_is_left(monkeypatch):
    assert [diallers.FORMATS[x].rows_a_file for x in ("exotel", "rapidpro")] == [100_000, 25_000]
    monkeypatch.setitem(
        diallers.FORMATS, "exotel", diallers.FORMATS["exotel"]._replace(rows_a_file=50)
    )
    centre = Centre("exotel")
    centre.plan()
    done = centre.due(at := centre.world.monday + 44 * HOUR)
    assert [len(pd.read_csv(path)) for path in done["files"]] == [50, 50, 20]
    assert centre.due(at + 12 * HOUR)["files"] == ["now.csv"] == list(map(str, Path().glob("now*")))


def test_call_files_are_spread_over_the_slot():
    centre = Centre("asterisk", people=300)
    centre.plan()
    centre.due(next(centre.slots()))
    times = [path.stat().st_mtime for path in Path("spool").iterdir()]
    assert 3600 < np.ptp(times) < 2.1 * 3600


def test_numbers_without_a_calling_code_need_one():
    centre = Centre("exotel")
    centre.roster.assign(phone="0" + centre.roster["phone"].str[3:]).to_csv(
        "people.csv", index=False
    )
    centre.plan()
    at = next(centre.slots())
    assert "--country-code" in command(centre.arguments(at), 2).stderr
    centre.due(at, options="--country-code 91")
    assert set() < set(loaded("exotel")) <= set(centre.roster["phone"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--at monday --out now.csv", "--at must be a date and a time"),
        ("--at '2026-01-19 08:30' --out now.csv", "which is after 2026-01-19 08:30"),
        ("--at '2026-01-19 12:00' --out people.csv", "is not a list as `due` wrote it"),
        ("--at '2026-01-19 12:00' --out now.csv --format rapidpro", "must end in .xlsx"),
        ("undated.csv --at '2026-01-19 12:00' --out now.csv", "have no date"),
        ("absent.csv --at '2026-01-19 12:00' --out now.csv", "absent.csv"),
    ],
)
def test_bad_input_changes_nothing(arguments, message):
    centre = Centre()
    centre.plan()
    centre.due("2026-01-19 10:00")
    Path("undated.csv").write_text("user,time,reward\nm00001,10:05,1\n")
    before = everything_in(".")
    assert message in command(f"due --state state {arguments}", 2).stderr
    assert everything_in(".") == before


def test_a_plan_with_no_calendar_is_refused():
    Centre()
    command("plan past.csv --state state --policy real --attempts 3")
    assert "--start" in command("due --state state --out now.csv", 2).stderr


@pytest.mark.parametrize("is_sharer_called", [True, False])
def test_a_forgotten_persons_results_go_to_nobody_else_on_her_phone(is_sharer_called):
    centre = Centre("exotel", people=20, shared=10)
    centre.plan()
    centre.due(evening := centre.world.monday + 44 * HOUR)  # when every first call is overdue
    calls = centre.dial(evening).assign(reward=True)
    her, number = calls.loc[0, ["user", "number"]]
    (sharer,) = set(centre.roster.query("phone == @number")["user"]) - {her}
    if is_sharer_called:
        centre.due(evening + HOUR)
        calls = pd.concat([calls, centre.dial(evening + HOUR).assign(reward=False)])
    command(f"plan --state state --forget {her}")
    command(f"plan --state state --forget {calls['user'].iloc[1]}")
    before = read_state("state").history.counts

    done = centre.due(evening + 12 * HOUR, [centre.export(calls)])
    after = read_state("state").history.counts
    assert (done["new_results"], done["reached"]) == (len(calls) - 2, 8)
    assert after.users.equals(before.users)
    assert (after.trials - before.trials)[after.users == sharer].sum() == is_sharer_called
    assert her not in everything_in("state")
    command(f"plan --state state --forget {sharer}")
    assert number not in everything_in("state")
