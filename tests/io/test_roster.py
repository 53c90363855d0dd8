import pandas as pd
import pytest

from bayes_collab import InputError, Notice
from bayes_collab.data import limits
from bayes_collab.io.matrix import read_matrix
from bayes_collab.io.roster import (
    numbers_if_all,
    read_allowed,
    read_capacity,
    read_roster,
    read_roster_columns,
)

USERS = ["007", "7", "NA", "+15550100"]


def allowed_in(path, *arms):
    return read_allowed(path, pd.Index(arms), arms)


def as_typed(values):
    return values if isinstance(values, list) else [str(values)]


@pytest.mark.parametrize(
    "text",
    [
        "007\n7\nNA\n+15550100\n",
        "\ufeff007\r\n\r\n 7 \r\nNA\r\n007\r\n+15550100",
        "user\n007\n7\nNA\n+15550100\n",
        "```\n007\n7\nNA\n+15550100\n```\n",
        "```csv\r\nuser\r\n007\r\n7\r\nuser\r\nNA\r\n+15550100\r\n```",
        "user,msisdn\n007,1\n7,2\nNA,3\n+15550100,4\n",
        "Week 3\n\nID\n007\n7\nNA\n+15550100\n",
        "name;Beneficiary ID\nA, B;007\nC;7\n;NA\nD;+15550100\n",
    ],
)
def test_roster_forms(write, text):
    assert read_roster(write(text)).tolist() == USERS


@pytest.mark.parametrize(
    "text",
    ["7\n8\n9\nTotal\n", "user,age\n7,1\n8,2\nTOTAL: 2,3\n,\n", "name,id\nA,7\nB,8\nTotal,2\n"],
)
def test_a_last_row_of_totals_is_not_a_person(write, text):
    with pytest.raises(InputError, match=r"line 4.*looks like a total"):
        read_roster(write(text))
    assert len(read_roster(write("user\nann\ntotal7\n"))) == 2


def test_roster_in_typed_files(tmp_path):
    pd.DataFrame({"who": USERS}).to_parquet(tmp_path / "roster.parquet")
    pd.DataFrame({"user": USERS}).to_excel(tmp_path / "roster.xlsx")
    for name in ("roster.parquet", "roster.xlsx"):
        assert read_roster(tmp_path / name).tolist() == USERS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("mother\n101\n102\n", "could be a header"),
        ("mother,age\n101,30\n", "none names the user"),
        ("Week 3\n\nmother\n101\n", "could be a header"),
        ("", "is empty"),
    ],
)
def test_a_doubtful_roster_is_refused(write, text, message):
    with pytest.raises(InputError, match=message):
        read_roster(write(text))
    if text:
        assert read_roster(write(text), user="Mother")[0] == "101"


@pytest.mark.parametrize(
    "text",
    [
        "user,am,pm\n007,1,0\n7,1,1\n",
        "Allowed slots\n;am;pm\n007;yes;NO\n7;TRUE;1.0\n",
        "id,am,pm\n007,x,\n7,x,x\n",
        "user,slot\n007,am\n7,pm\n7,am\n7,am\n",
        "user,arm,allowed\n007,am,1\n007,pm,0\n7,am,1\n7,pm,1\n",
    ],
)
def test_allowed_forms(write, text):
    allowed = allowed_in(write(text), "am", "pm")
    assert allowed.to_dict("index") == {
        "007": {"am": True, "pm": False},
        "7": {"am": True, "pm": True},
    }
    assert (allowed.dtypes == "bool").all()


def test_allowed_fills_in_arms(write):
    arms = pd.Index(["am", "pm"])
    assert read_allowed(write("user,arm\na,pm\n"), arms, arms).to_numpy().tolist() == [[0, 1]]
    retired = read_allowed(write("user,am\na,1\n"), arms=arms, offered=["am"])
    assert retired.to_numpy().tolist() == [[1, 0]]
    for text, message in [
        ("user,arm\na,noon\n", "unknown arm 'noon'"),
        ("user,am\na,0\n", "no column for 'pm'"),
        ("user,am\n", "no column for 'pm'"),
        ("user,am,pn\na,1,\n", "no column for 'pm'"),
        ("user,am,pm,night\na,1,0,1\n", "unknown arm 'night'"),
        ("user,am,AM,pm\na,1,0,1\n", "'am' is listed twice"),
        ("user,arm,ok\na,pm,1\na,am,0\n", "'ok' looks like flags"),
        ("user,am\na,1\na,0\n", "line 3, column 'user': 'a' is listed twice"),
        ("user,am\na,2\n", "line 2, column 'am': '2'"),
    ]:
        with pytest.raises(InputError, match=message):
            read_allowed(write(text), arms, arms)


@pytest.mark.parametrize(
    "text",
    [
        "User,MORNING,Late evening,Remarks\na,1,0,at work\nb,1,1,\n",
        "Name,user,Remarks,morning,late_evening,Age\nAnn,a,,x,,31\nBea,b,,x,x,22\n",
        "user,Slot,Remarks\na,MORNING,\nb,Morning,new\nb,late evening,\n",
        "```csv\nuser,morning,late_evening\na,1,0\nuser,morning,late_evening\nb,1,1\n```",
    ],
)
def test_allowed_takes_any_spelling_of_an_arm_and_passes_over_other_columns(write, text):
    allowed = allowed_in(write(text), "morning", "late_evening")
    assert allowed.to_dict("list") == {"morning": [True, True], "late_evening": [False, True]}


def test_capacity_forms(write):
    for values in (
        ["7=1200", "pm = 0"],
        "7=1200,PM=0",
        write("```\n7,1200\nPm,0\n```\n"),
        write("slot,capacity\n7,1200\npm,0\n"),
        [str(write("7;1,200\n")), "pm=0"],
        write("Lines\nLimit,note,Arm\n1200.0,a,7\n0,b,pm\n"),
        ["pm=0", "1200"],
    ):
        assert read_capacity(as_typed(values), ["7", "pm"]) == {"7": 1200, "pm": 0}
    for values in (
        "am=-1",
        "am=1.5",
        "am=1.000",
        "=3",
        ["am=1", "am=2"],
        "no-such-file",
        write("arm,max\n"),
    ):
        with pytest.raises(InputError):
            read_capacity(as_typed(values), ["am"])


def test_matrix(write, tmp_path):
    matrix = read_matrix(write("id;slot_7;slot_10;Remarks\n02;0,25;1;ok\n2;50%;0;\n"))
    assert matrix.to_dict("index") == {
        "02": {"slot_7": 0.25, "slot_10": 1},
        "2": {"slot_7": 0.5, "slot_10": 0},
    }
    matrix.rename_axis(index=None).to_parquet(tmp_path / "matrix.parquet")
    pd.testing.assert_frame_equal(read_matrix(tmp_path / "matrix.parquet"), matrix)
    for text, message in [
        ("id,a\n1,1.2\n", "line 2, column 'a': '1.2'"),
        ("id,a,b\n1,0.5,\n", "line 2, column 'b'"),
        ("1,0.5,0.25\n2,0.1,0.2\n", "needs a header"),
        ("a,b\n0.5,0.25\n0.1,0.2\n", "needs a header"),
        ("id,a,a\n1,0,1\n", "listed twice"),
    ]:
        with pytest.raises(InputError, match=message):
            read_matrix(write(text))


def test_a_capacity_with_separators_or_given_twice(write):
    for text, number in (("5,000", 5000), ("1,00,000", 100_000)):
        assert read_capacity([text], arms=["a"]) == {"a": number}
    assert read_capacity(["a=5,000,b=12"], ["a", "b"]) == {"a": 5000, "b": 12}
    for values, message in ((["1", "2"], "given twice, as 1 and 2"), (["5.000"], "whole number")):
        with pytest.raises(InputError, match=message):
            read_capacity(values, arms=["a"])


def test_a_roster_names_each_person_once(write):
    path = write("user\n91 98765 43210\nnew\n+919876543210\n")
    assert read_roster(path).tolist() == ["91 98765 43210", "new"]


def test_a_column_is_numbers_only_if_every_cell_is(write):
    rows = ["user;score;ward;phone;school", "a;1,5;07;+15550100;None", "b;N/A;8;+15550101;2"]
    columns = read_roster_columns(write("\n".join([*rows, "a;9;9;9;9"]))).apply(numbers_if_all)
    assert columns.fillna(-1).to_dict("index") == {
        "a": {"score": 1.5, "ward": "07", "phone": "+15550100", "school": "None"},
        "b": {"score": -1, "ward": "8", "phone": "+15550101", "school": "2"},
    }


@pytest.mark.parametrize(
    ("cells", "message"),
    [(["21", "30", "25", "#DIV/0!"], "categories.*#DIV/0!"), (["Pune", "PUNE"], "look alike")],
)
def test_a_slip_in_a_rosters_column_is_pointed_out(cells, message):
    with pytest.warns(Notice, match=message):
        assert numbers_if_all(pd.Series(cells)).tolist() == cells


def test_a_grid_past_the_limit_is_refused_before_its_cells_are_read(write, monkeypatch):
    monkeypatch.setattr(limits, "MAX_CELLS", 6)
    grid = "user,x,y\na,1,0\nb,1,1\nc,0,1\n"
    assert allowed_in(write(grid), "x", "y").shape == (3, 2)
    with pytest.raises(InputError, match="4 users x 2 arms"):
        allowed_in(write(grid + "d,1,1,one cell too many\n"), "x", "y")


def test_a_list_of_capacities_may_be_longer_than_a_files_name():
    capacity = {f"slot-{number}": 1000 + number for number in range(40)}
    typed = ",".join(f"{arm}={limit}" for arm, limit in capacity.items())
    assert read_capacity([typed], list(capacity)) == capacity
