from pathlib import Path

import pandas as pd
import pytest

import bayes_collab as bc
from bayes_collab.data.counts import Counts
from bayes_collab.storage.state import read_state, write_state
from tests.storage.programme import command, everything_in
from tests.workflow.weeks import (
    IDS,
    PHONES,
    SLOTS,
    export,
    plan,
    planned,
    roster,
    saved,
    set_clock,
    written,
)

STAYING = [user for user in IDS if user != "M7"]


@pytest.fixture(autouse=True)
def in_tmp(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def begin(options="--carry msisdn", users=IDS, **columns):
    people = roster(users, **columns or {"msisdn": PHONES})
    plan(f"{export('2026-02-23', users)} {people} {options} --user-column user")


@pytest.mark.parametrize(
    "how",
    [
        f"--forget {PHONES[7]}",
        "--forget '098765 43207'",
        "--forget ९८७६५४३२०७",
        "--forget-list leavers.csv",
        "--forget M7",
    ],
)
def test_she_is_forgotten_and_barred_under_both_names(how):
    begin()
    saved("leavers.csv", f"msisdn\n{PHONES[7]}")
    before, facts = written(), plan(how)
    assert (facts["forgotten"], facts["warnings"]) == (1, [])
    assert written().equals(before[before["user"] != "M7"].reset_index(drop=True))
    assert PHONES[7][3:] not in everything_in("state")
    assert bc.load("state").history.is_barred(["M7", PHONES[7]]).all()
    assert plan(how)["warnings"] == []
    facts = plan(f"{export('2026-03-02')} {roster([*STAYING[:7], 'M99'], msisdn=PHONES[:8])}")
    assert planned() == STAYING[:7] and "'M99'" in facts["warnings"][0]


@pytest.mark.parametrize("leaves", ["M7", "9876543207"])
@pytest.mark.parametrize("returns", ["M7", PHONES[7]])
def test_readmitting_either_name_lifts_both_and_the_summary_says_so(leaves, returns):
    begin()
    plan(f"--forget {leaves}")
    printed = command(f"plan --state state --readmit {returns}").stdout
    assert "Readmitted 1 user" in printed and "nothing" not in printed
    assert plan("--roster roster.csv")["warnings"] == []
    assert planned() == IDS


def test_a_carried_number_is_written_for_the_dialler_and_finds_her():
    begin(msisdn=[f"{phone[:3]} {phone[3:8]} {phone[8:]}" for phone in PHONES[:11]] + [None])
    plan(f"--forget {PHONES[0]}")
    assert written()["msisdn"].fillna("").tolist() == [*PHONES[1:11], ""]


def test_a_shared_phone_leaves_with_its_number_and_not_with_one_id():
    begin(msisdn=[*PHONES[:10], PHONES[0], PHONES[1]])
    plan("--forget M0")
    assert plan(f"--forget {PHONES[1]} --roster roster.csv")["forgotten"] == 2
    assert planned() == IDS[2:11]


@pytest.mark.parametrize(
    ("users", "columns", "options", "name"),
    [
        (IDS, {"numéro": PHONES}, "--carry numéro", PHONES[7]),
        (IDS, {"Mobile No": PHONES}, "", f"{PHONES[7]} --roster roster.csv"),
        (PHONES, {"card": IDS}, "--carry card", "M7"),
    ],
)
def test_other_columns_that_name_her(users, columns, options, name):
    begin(options, users, **columns)
    assert plan(f"--forget {name}")["forgotten"] == 1
    assert planned() == users[:7] + users[8:]


def test_columns_that_name_someone_else_erase_nobody():
    others = {"referrer": PHONES[1:] + PHONES[:1], "nurse": ["N1"] * 12, "age": range(12)}
    begin("--carry referrer,nurse,age", PHONES, **others)
    assert plan(f"--forget {PHONES[7]} --forget N1 --forget 3")["forgotten"] == 1
    plan("--roster roster.csv")
    assert len(planned()) == 11


def test_python_forgets_her_by_number_when_it_saves():
    begin()
    policy = bc.load("state")
    policy.forget([PHONES[7]])
    policy.save("state")
    assert bc.load("state").counts.users.tolist() == STAYING
    assert PHONES[7][3:] not in everything_in("state")


@pytest.mark.parametrize("flag", ["--forget", "--readmit"])
def test_what_matches_nobody_is_named(flag):
    begin()
    (warning,) = plan(f"{flag} M1,M2 {flag} M1x")["warnings"]
    assert "'M1,M2', 'M1x' matched nobody" in warning
    assert "'M2x'" in command(f"plan --state state {flag} M2x --quiet").stderr
    assert planned() == IDS


@pytest.mark.parametrize("again", ["", "2026-02-23.csv", "--config p.toml"])
def test_she_leaves_the_running_plan_and_its_file_and_nothing_else_changes(again, monkeypatch):
    saved("p.toml", 'start = "monday"\nroster = "roster.csv"\nschedule = [2, 1, 1, 1]')
    set_clock(monkeypatch, "2026-02-28 10:00")
    begin(f"{SLOTS} --config p.toml --out dial.csv")
    before = written("dial.csv")
    set_clock(monkeypatch, "2026-03-04 13:00")
    roster([*IDS, "M50"])
    again += " --config p.toml --out dial.csv" * again.endswith(".csv")
    warnings = plan(f"{again} --forget M7")["warnings"]
    assert ["keeps its roster" in each for each in warnings] == [True] * bool(again)
    assert written("dial.csv").equals(before[before["user"] != "M7"].reset_index(drop=True))
    assert not Path("plan.csv").exists()
    assert len(read_state("state").programme.rounds) == 1


def test_a_level_goes_with_the_only_person_who_had_it():
    people = pd.DataFrame({"status": ["rare-level", *["usual", "other"] * 5, "usual"]}, IDS)
    policy = bc.ThompsonSampling(["am", "pm"])
    policy.covariates = people
    policy.save("state")
    state = read_state("state")
    state.programme.set_table("extra", policy.covariates.rename_axis("user").reset_index())
    state.policy.forget(["M0"])
    state.policy.update(Counts.empty(policy.counts.arms), covariates=people)
    write_state("state", state)
    state = read_state("state")
    for table in (state.policy.covariates, state.programme.table("extra")):
        assert set(table["status"].cat.categories) == {"usual", "other"}
