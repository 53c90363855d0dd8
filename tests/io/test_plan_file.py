import csv
import io
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayes_collab import InputError, read_log, write_plan
from bayes_collab.data.ids import TEXT
from bayes_collab.io import plan_file
from bayes_collab.io.atomic import replacing
from bayes_collab.io.roster import read_allowed, read_roster

FORMULAS = ["=1+1", "@SUM(A1)", "+cmd|' /C calc'!A0", "-2+3", "+1-555", " =1", "\t=1", "'=1"]
PLAIN = ["+15550100", "-5", "007", "NA", "मीरा", "a-b", "o'neil", 'a,"b"', "two\nlines"]


def plan_for(ids):
    return pd.DataFrame({"user": ids, "attempt": 1, "arm": ids, "propensity": np.nan})


def cells(path, delimiter=","):
    return list(csv.reader(io.StringIO(path.read_bytes().decode(), ""), delimiter=delimiter))


@pytest.mark.parametrize("dtype", [TEXT, object, "category"])
def test_formulas_are_escaped_and_nothing_else(tmp_path, monkeypatch, dtype):
    monkeypatch.setattr(plan_file, "_BLOCK_ROWS", 4)
    write_plan(plan_for(pd.Series(FORMULAS + PLAIN, dtype=dtype)), tmp_path / "plan.csv")
    expected = [f"'{formula}" for formula in FORMULAS] + PLAIN
    expected[6] = "'\t'=1"
    found = cells(tmp_path / "plan.csv")
    assert found[0] == ["user", "attempt", "arm", "propensity"]
    assert [row[0] for row in found[1:]] == [row[2] for row in found[1:]] == expected


def test_phone_numbers_reach_the_dialler_bare(tmp_path):
    write_plan(plan_for(["+15550100", -5]), tmp_path / "plan.csv")
    assert (tmp_path / "plan.csv").read_text().splitlines()[1:] == [
        "+15550100,1,+15550100,",
        "-5,1,-5,",
    ]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.text("=+-@'\";,\t\r\n 1a", min_size=1, max_size=6), min_size=1))
def test_no_cell_is_a_formula_under_any_separator(tmp_path_factory, ids):
    path = tmp_path_factory.getbasetemp() / "plan.csv"
    write_plan(plan_for(ids), path)
    assert [row[0].replace("'", "") for row in cells(path)[1:]] == [i.replace("'", "") for i in ids]
    for delimiter in ",;\t":
        for cell in (cell for row in cells(path, delimiter) for cell in row):
            is_number = re.match(r"[+-]\d+(,|$)", cell)
            assert is_number or not cell.lstrip().startswith(("=", "+", "-", "@"))


@pytest.mark.parametrize("ids", [FORMULAS + PLAIN, [2**62, -5]])
def test_parquet_is_exact(tmp_path, ids):
    write_plan(plan_for(ids), tmp_path / "plan.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "plan.parquet"), plan_for(ids))


def test_an_empty_plan_keeps_its_header(tmp_path):
    write_plan(plan_for([]), tmp_path / "plan.csv")
    assert cells(tmp_path / "plan.csv") == [["user", "attempt", "arm", "propensity"]]


def test_bad_paths_are_refused(tmp_path):
    (tmp_path / "folder.csv").mkdir()
    for name in ("plan.xlsx", "missing/plan.csv", "folder.csv"):
        with pytest.raises(InputError, match=name):
            write_plan(plan_for(["a"]), tmp_path / name)


def test_a_failed_write_leaves_the_old_file_and_no_draft(write, tmp_path):
    path = write("old")
    with pytest.raises(OSError, match="disk full"), replacing(path) as file:
        file.write(b"half of the new")
        raise OSError("disk full")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_new_plan_is_private_and_has_compact_numbers(tmp_path):
    write_plan(plan_for(["+91 98765 43210", "+1-555-0100"]), path := tmp_path / "plan.csv")
    assert [row[0] for row in cells(path)[1:]] == ["+919876543210", "+15550100"]
    assert path.stat().st_mode & 0o777 == 0o600


def test_escaped_ids_read_back_as_themselves(tmp_path):
    ids = [*FORMULAS, *PLAIN, "a;=1", "''-x", "'a"]
    write_plan(plan_for(ids).assign(reward=1), path := tmp_path / "plan.csv")
    log, allowed = read_log(path), read_allowed(path, pd.Index(ids), ids)
    assert log["user"].tolist() == log["arm"].tolist() == read_roster(path).tolist() == ids
    assert allowed.index.tolist() == ids
    assert allowed.to_numpy().diagonal().all()


def test_a_private_plan_stays_private(write):
    path = write("old")
    path.chmod(0o600)
    write_plan(plan_for(["a"]), path)
    assert (path.stat().st_mode & 0o777, cells(path)[1][0]) == (0o600, "a")
