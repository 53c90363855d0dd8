"""Every form of a log gives its clean twin, or a message that says what to do."""

import csv
import gzip
import json
import re
from datetime import datetime
from pathlib import Path

import click
import openpyxl
import pandas as pd
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from bayes_collab import InputError, Notice, read_log
from bayes_collab.cli.log_options import log_options
from bayes_collab.data.calls import connect
from bayes_collab.history.old_ledger import WRITTEN
from bayes_collab.io.exports import read_export
from bayes_collab.io.options import ReadOptions, updated
from bayes_collab.io.reader import read_for_fitting

CLEAN = "user,arm,reward\n007,am,1\nJosé,pm,0\n7,am,0\n"
ROWS = [["007", "am", 1], ["José", "pm", 0], ["7", "am", 0]]
FORMS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "bom": CLEAN.encode("utf-8-sig"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "excel csv": CLEAN.encode("cp1252"),
    "excel unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "excel sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "title": "Calls, week 3, all districts, by user\n\n" + CLEAN,
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,\n"),
    "padded": CLEAN.replace(",", " ,\xa0").replace("\n", " \n"),
    "quoted": re.sub(r"([^,\n]+)", r' "\1"', CLEAN),
    "extra columns": 'n,user,arm,reward,note\n1,007,am,1,"a,\nb"\n2,José,pm,0\n3,7,am,0,,\n',
    "no last newline": CLEAN.rstrip(),
}


def rows(log):
    return log[["user", "arm", "reward"]].to_numpy().tolist()


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, content in sheets.items():
        sheet = book.create_sheet(name)
        for row in content:
            sheet.append(row)
    book.save(path)
    return path


@pytest.mark.parametrize("form", FORMS)
def test_text_forms_read_alike(write, form):
    log = read_log(write(FORMS[form]))
    assert rows(log) == ROWS
    assert list(log) == ["user", "arm", "reward"]
    assert log.attrs["left_out"] == {}


def test_gzip_parquet_and_xlsx_read_alike(write, tmp_path):
    clean = read_log(write(CLEAN))
    clean.astype({"arm": "category", "reward": bool}).to_parquet(tmp_path / "log.parquet")
    table = [["Week 3"], [], ["User", "Slot", "Answered"], *ROWS[:2], [7, "am", False]]
    for path in (
        write(gzip.compress(CLEAN.encode(), mtime=0), "log.csv.gz"),
        tmp_path / "log.parquet",
        workbook(tmp_path / "log.xlsx", about=[["A cover sheet"]], calls=table),
    ):
        pd.testing.assert_frame_equal(read_log(path), clean)


def test_typed_cells_become_text_and_times(tmp_path):
    noon = datetime(2026, 3, 4, 12)
    frame = pd.DataFrame({"user": [919876543210.0], "arm": [7], "reward": [1.0], "time": [noon]})
    frame.set_index("user").to_parquet(tmp_path / "log.parquet")
    frame.to_excel(tmp_path / "log.xlsx", index=False)
    for name in ("log.parquet", "log.xlsx"):
        assert read_log(tmp_path / name).to_numpy().tolist() == [["919876543210", "7", 1, noon]]


def test_two_sheets_of_calls_need_a_choice(tmp_path):
    header = ["user", "arm", "reward"]
    path = workbook(tmp_path / "log.xlsx", one=[header, ROWS[0]], two=[header, ROWS[1]])
    with pytest.raises(InputError, match=r"'one' or 'two'.*--sheet"):
        read_log(path)
    assert rows(read_log(path, sheet="two")) == [ROWS[1]]


def test_valid_utf8_is_never_taken_for_another_encoding(write):
    users = ["截肺堆陛", *(f"u{number}" for number in range(24))]
    path = write("user,arm,reward\n" + "".join(f"{user},x,1\n" for user in users))
    assert read_log(path)["user"].tolist() == users


def test_an_encoding_that_shows_late_is_refused_until_named(write):
    filler = "a,am,1," + "x" * 500 + "\n"
    path = write(("user,arm,reward,note\n" + filler * 2200 + "José,pm,0,\n").encode("cp1252"))
    with pytest.raises(InputError, match="--encoding"):
        read_log(path)
    assert rows(read_log(path, encoding="cp1252"))[-1] == ROWS[1]


@pytest.mark.parametrize("shift", range(3))
def test_a_long_utf8_file_is_not_taken_for_another_encoding(write, shift):
    row = "मीरा,am,1," + "म" * 3000 + "\n"
    log = read_log(write("user,arm,reward,note" + " " * shift + "\n" + row * 120))
    assert set(log["user"]) == {"मीरा"}


@pytest.mark.parametrize(
    "header",
    [
        "USER, Arm ,REWARD",
        "User ID,Slot,Answered",
        "beneficiary_id,slot,Status",
        "Msisdn,arm,reward",
        "To,arm,reward",
    ],
)
def test_common_headers_need_no_options(write, header):
    assert rows(read_log(write(CLEAN.replace("user,arm,reward", header)))) == ROWS


@pytest.mark.parametrize("name", ["time", "Timestamp", "StartTime", "start_time"])
def test_common_time_headers(write, name):
    log = read_log(write(f"user,{name},reward\na,2026-03-04 09:00,1\n"))
    assert log["time"].tolist() == [datetime(2026, 3, 4, 9)]


def test_two_candidates_ask_and_options_win(write):
    path = write("user_id,Msisdn,arm,reward,heard\na,555,am,1,0\n")
    with pytest.raises(InputError, match=r"'user_id' or 'Msisdn'.*--user-column"):
        read_log(path)
    assert rows(read_log(path, user="msisdn", reward="heard")) == [["555", "am", 0]]
    with pytest.raises(InputError, match=r"no column 'who'.*'user_id'"):
        read_log(path, user="who")


def test_ids_are_kept_as_typed(write):
    ids = ["007", "7", "+15550100", "NA", "null", "12345678901234567890", "मीरा", "1e5", "7.0"]
    log = read_log(write("user,arm,reward\n" + "".join(f"{i},{i},1\n" for i in ids)))
    assert log["user"].tolist() == log["arm"].tolist() == ids


def test_ids_that_look_like_slips_are_pointed_out(write):
    with pytest.warns(Notice) as notices:
        read_log(write("user,arm,reward\n1.0,AM,1\n2.0,am,0\n"))
    assert "users end in .0" in str(notices[0].message)
    assert "'AM' and 'am' look alike" in str(notices[1].message)


def test_reward_spellings(write):
    words = ["1", "1.0", "TRUE", "Yes", "0", "0.0", "false", "NO"]
    log = read_log(write("user,arm,reward\n" + "".join(f"a,am,{word}\n" for word in words)))
    assert log["reward"].tolist() == [1] * 4 + [0] * 4


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("b,am,2", ", column 'reward': '2'"),
        ("b,am,-1", ", column 'reward': '-1'"),
        ("b,am,0.5", ", column 'reward': '0.5'"),
        (",am,1", ", column 'user': '' is empty"),
        ("b,,1", ", column 'arm': '' is empty"),
        ("b,am,", ", column 'reward': '' is empty"),
        ("b,am", ", column 'reward': '' is empty"),
        ("9.19877E+11,am,1", ", column 'user': '9.19877E+11' is a rounded number"),
        ("#N/A,am,1", "is a spreadsheet's error"),
        ("b" * 1001 + ",am,1", "is over the limit of 1,000 characters"),
        ("b,am,1,note,1", ": the row has more cells"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_row_is_located_or_skipped(write, small_batches, row, message):
    good = 'a,am,1,"two\nlines"\n\n' + "a,am,1,\n" * 30
    path = write(f"Title\nuser,arm,reward,note\n{good}{row}\nc,pm,0,\n")
    with pytest.raises(InputError, match="--skip-bad-rows") as error:
        read_log(path)
    assert str(error.value).startswith(f"{path}, line 36")
    assert message in str(error.value)
    log = read_log(path, skip_bad_rows=True)
    assert log["user"].tolist() == ["a"] * 31 + ["c"]
    assert list(log.attrs["left_out"].values()) == [1]


def test_a_header_alone_is_an_empty_log(write, tmp_path):
    empty = read_log(write("user,arm,reward\n"))
    assert empty.empty
    assert empty.dtypes.equals(read_log(write(CLEAN)).dtypes)
    empty.to_parquet(tmp_path / "log.parquet")
    assert read_log(tmp_path / "log.parquet").empty
    assert list(read_log(write("To,StartTime,Status"))) == ["user", "arm", "reward", "time"]


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("", "log.csv", "is empty"),
        ("a,am,1\n", "log.csv", "no user column"),
        ('user,arm,reward,note\na,am,1,"oops\nb,am,0,\n', "log.csv", "never closed"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "log.csv.gz", "cannot be read"),
        (b"PAR1 cut short", "log.parquet", "cannot be read"),
        (b"PK\x03\x04 cut short", "log.xlsx", "cannot be read"),
        (b"\xd0\xcf\x11\xe0\0\0", "log.xls", "not text"),
    ],
)
def test_damaged_files_get_one_plain_error(write, content, name, message):
    with pytest.raises(InputError, match=f"{name}: .*{message}"):
        read_log(write(content, name), skip_bad_rows=True)


@pytest.mark.parametrize(
    "options",
    [
        {"timezone": "India"},
        {"encoding": "rot13"},
        {"slot_edges": [12, 8]},
        {"slot_edges": 7},
        {"since": "03/04/2026"},
        {"since": "2026-03-05", "until": "2026-03-04"},
        {"last_days": 0},
        {"message_length": 0},
        {"date_order": "ymd"},
        {"user": 0},
    ],
)
def test_bad_options_are_refused(write, options):
    with pytest.raises(InputError, match=next(iter(options))):
        read_log(write("user,time,reward\na,2026-03-04 09:00,1\n"), **options)


def test_missing_files(tmp_path):
    for paths in (tmp_path / "none.csv", tmp_path, [], None, pd.DataFrame()):
        with pytest.raises(InputError):
            read_log(paths)


def test_engagement_from_flags_and_from_seconds(write):
    flags = write("user,arm,reward,engaged\na,x,1,yes\na,x,1,0\na,x,0,1\na,x,0,\na,x,1,\n")
    assert read_log(flags)["engaged"].tolist() == [1, 0, 0, 0, pd.NA]
    heard = write(
        "user,arm,reward,heard,len\na,x,1,30,120\na,x,1,0:31,120\na,x,0,90,\na,x,1,31,200"
    )
    by_option = read_log(heard, seconds_heard="heard", message_length=120)
    by_column = read_log(heard, seconds_heard="heard", message_length="len")
    assert by_option["engaged"].tolist() == [0, 1, 0, 1]
    assert by_column["engaged"].tolist() == [0, 1, 0, 0]
    with pytest.raises(InputError, match="--message-length"):
        read_log(heard, seconds_heard="heard")


def test_several_files_keep_the_columns_that_any_has(write):
    extra = write("user;arm;reward;propensity;attempt;call_id\nb;pm;1;0,25;2;c1\n")
    log = read_log([write(CLEAN), extra])
    assert log.iloc[3].tolist() == ["b", "pm", 1, 0.25, 2, "c1"]
    assert log.iloc[:3, 3:].isna().all(axis=None)
    assert "Read 4 calls to 4 users in 2 arms; 50.0% were answered" in log.attrs["summary"]
    assert "propensity from 'propensity'" in log.attrs["summary"]


def test_the_commands_get_every_option(write):
    @click.command()
    @click.argument("log")
    @log_options
    @click.option("--user")
    def command(log, reading, user):
        assert set(reading) == {"user", "timezone", "slot_edges"}
        click.echo(f"{user} {rows(read_log(log, **reading))}")

    flags = {parameter.name for parameter in command.params}
    assert flags >= {f"reading_{keyword}" for keyword in read_log.__kwdefaults__}
    path = write("who,time,reward\na,1772620200,1\n")  # 10:30 UTC
    given = "--user me --user-column who --timezone Asia/Kolkata --slot-edges 8,15:30,20"
    result = CliRunner().invoke(command, [str(path), *given.split()], catch_exceptions=False)
    assert result.output == "me [['a', '15h30-20h00', 1]]\n"


@pytest.mark.parametrize("name", ["covidaffect", "openplay"])
def test_the_real_logs_need_no_options(name):
    path = Path(__file__).parents[3] / "shared" / "data" / f"{name}_log.csv"
    if not path.exists():
        pytest.skip("the real data, which the repository does not hold, is absent")
    expected = pd.read_csv(path, dtype={"user": str, "slot": str})
    assert rows(read_log(path)) == expected[["user", "slot", "reward"]].to_numpy().tolist()


def test_a_command_can_map_words_and_switch_options_off():
    @click.command()
    @log_options
    def command(reading):
        remembered = {"timezone": "UTC", "split_weekend": True, "statuses": {"pm": "unanswered"}}
        click.echo(json.dumps(updated(remembered | {"sheet": "a"}, reading)))

    given = "--status PM=answered --status X=not-placed --no-split-weekend --unset timezone"
    result = CliRunner().invoke(command, given.split(), catch_exceptions=False)
    assert json.loads(result.output) == {
        "statuses": {"PM": "answered", "X": "not-placed"},
        "sheet": "a",
    }
    for bad in ("--status PM", "--unset colour"):
        assert CliRunner().invoke(command, bad.split()).exit_code == 2


def test_options_survive_json():
    options = ReadOptions(slot_edges=[8, 12.5, "20:00"], since=datetime(2026, 3, 4).date(), arm="")
    again = ReadOptions(**json.loads(json.dumps(options.to_plain())))
    assert (again.slots.labels, again.window, again.arm) == (
        options.slots.labels,
        options.window,
        "",
    )


@pytest.mark.parametrize("closing", ['c,am,0,5" tall', '"c",am,0,'])
def test_a_stray_quote_that_swallows_rows_names_its_line(write, small_batches, closing):
    good = 'a,am,1,"12, High St,\nLeeds"\n' * 20
    path = write(f'user,arm,reward,note\n{good}a,am,1,"oops\nb,am,0,\n{closing}\nd,am,1,\n')
    with pytest.raises(InputError, match="a quote on line 42"):
        read_log(path, skip_bad_rows=True)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(
    st.lists(
        st.tuples(st.text('ab," ;', max_size=4), st.sampled_from(["", "x\ny", '"'])), max_size=30
    )
)
def test_any_csv_reads_as_it_was_written_across_blocks(tmp_path_factory, cells):
    path, expected = tmp_path_factory.getbasetemp() / "any.csv", []
    with path.open("w", newline="") as file:
        csv.writer(file).writerow(["user", "arm", "reward", "note"])
        for number, (user, note) in enumerate(cells):
            expected.append([f"u{user}{number}", "am", number % 2])
            csv.writer(file).writerows([[*expected[-1], note], []][: 1 + number % 2])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("bayes_collab.io.table.BATCH_CELLS", 20)
        assert rows(read_log(path)) == expected


def test_thousands_of_empty_columns_are_ignored(write):
    assert rows(read_log(write(CLEAN.replace("\n", "," * 16_000 + "\n")))) == ROWS


def test_a_header_repeated_by_joining_files_is_left_out(write):
    log = read_log(write(CLEAN + CLEAN))
    assert (rows(log), log.attrs["left_out"]) == (ROWS * 2, {"the header again": 1})


def test_odd_names_are_neither_patterns_nor_sql(write):
    write("user,arm,reward\nz,am,1\n", "a1.csv")
    path = write("x'); DROP,arm,reward\n'); --,o'clock,it's\n", "a[1].csv")
    log = read_log(path, user="x'); DROP", statuses={"it's": "answered"})
    assert rows(log) == [["'); --", "o'clock", 1]]


def test_propensity_scores_and_whole_call_ids(write):
    path = write("user,arm,reward,propensity_score,call_id\na,x,1,0.25,17.0\na,x,1,50%,17.10\n")
    assert read_log(path)[["propensity", "call_id"]].to_numpy().tolist() == [
        [0.25, "17"],
        [0.5, "17.10"],
    ]
    with pytest.raises(InputError, match=r"'1\.5' is not a probability"):
        read_log(write("user,arm,reward,p\na,x,1,1.5\n"), propensity="p")


def test_spellings_of_one_person_are_one_user(write):
    ids = ["919876543210.0", "+91 98765 43210", "919876543210", "Jos\u00e9", "Jose\u0301"]
    log = read_log(write("user,arm,reward\n" + "".join(f"{i},x,1\n" for i in ids)))
    assert log["user"].tolist() == ["+91 98765 43210"] * 3 + ["Jos\u00e9"] * 2


@pytest.mark.parametrize("files", [1, 2])
def test_a_near_match_stops_until_an_option_settles_it(write, files):
    lines = ["09876543210,x,1\n", "+919876543210,y,0\n"]
    paths = [
        write(f"user,arm,reward\n{text}") for text in (lines if files > 1 else ["".join(lines)])
    ]
    with pytest.raises(
        InputError, match=r"(?=.*'09876543210')(?=.*'\+919876543210').*--country-code"
    ):
        read_log(paths)
    assert read_log(paths, country_code="+91")["user"].nunique() == 1
    assert read_log(paths, similar_ids="different")["user"].nunique() == 2


def test_one_file_reads_alike_with_and_without_a_history(write):
    header = "user,time,status,attempt,propensity,call_id,engaged\n"
    calls = "b,2026-03-04 09:00,completed,1,0.5,c1,1\n"
    calls += "c,2026-03-04 05:00,busy,,,,\na,19:00,failed,2,,,\n"
    alone, beside = [write(header + calls)], [write(header + calls), write(header)]
    pd.testing.assert_frame_equal(read_log(alone), read_log(beside))
    assert read_log(alone).attrs["left_out"] == read_log(beside).attrs["left_out"]
    one, other = read_for_fitting(alone, False)[0], read_for_fitting(beside, False)[0]
    assert one.users.tolist() == other.users.tolist() == ["b", "a"]
    assert one.arms.equals(other.arms)
    assert [t.tolist() for t in one.tables] == [t.tolist() for t in other.tables]


def test_an_export_keeps_calls_outside_the_slots_and_the_cells_as_written(write):
    path = write(
        "Title\n\nuser,time,reward,call_id\n\n"
        "+1 555 0100,13/04/2026 5:00,1,17.0\nb,2026-04-13T10:00:07+01:00,0,\n"
    )
    with connect() as db:
        export = read_export(db, path, ReadOptions(), as_written=True)
        columns = ["row", "user", "second_of_day", "has_seconds", "utc_offset", "call_id", *WRITTEN]
        (calls,) = export.calls(columns)
        assert export.users.tolist() == ["+1 555 0100", "b"]
        assert [tuple(call.values()) for call in calls.to_pylist()] == [
            (4, 0, 18_000, False, None, "17",
             "+1 555 0100", None, "17.0", "13/04/2026 5:00", None),
            (5, 1, 36_007, True, 3600, None, "b", None, None, None, 1_776_070_807),
        ]  # fmt: skip
        export.drop()
        assert not db.execute("SHOW TABLES").fetchall()


@pytest.mark.parametrize(
    ("first", "second", "calls"),
    [
        ("2026-03-01 23:58:00,7", "2026-03-02 00:01:00,7", 1),
        ("2026-03-01T23:58:00-05:00,", "2026-03-02T10:28:00+05:30,", 1),
        ("2026-03-01 23:58:00,", "2026-03-02 00:01:00,", 2),
    ],
    ids=["legs", "zones", "neither"],
)
def test_exports_of_consecutive_days_may_share_a_call_across_midnight(write, first, second, calls):
    paths = [write(f"user,arm,reward,time,call_id\na,x,1,{cells}") for cells in (first, second)]
    assert len(read_log(paths)) == calls
